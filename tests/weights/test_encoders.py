"""Encoders and sentence-transformers folders, in and out."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from launch import t5mpi
from model_folders import edit_json, refusal, run_card, save_bin, save_family
from sentence_folders import load_embedder, save_embedder
from t5x_checkpoints import assert_holds, generated_tensors, packed, t5x_arrays
from tiny import Tiny

TEXTS = ["A short one", "and a Longer Text, which the limit on tokens cuts", "z"]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_embedder(
        tmp_path_factory.mktemp("embedder") / "model",
        ("weightedmean", "cls"),
        "tanh normalize linear",
        include_prompt=False,
        max_seq_length=20,
        prompts={"query": "find: "},
        default_prompt_name="query",
    )


@pytest.mark.parametrize(
    "prefix, keys",
    [
        ("T5", {}),
        ("MT5", {}),
        ("UMT5", {}),
        ("SwitchTransformers", {"num_experts": 2, "num_sparse_encoder_layers": 1}),
    ],
)
def test_an_encoder_of_each_family_comes_back_from_its_export(
    tmp_path: Path, prefix: str, keys: dict[str, Any]
) -> None:
    import torch
    import transformers

    whole = save_family(tmp_path / "encoder", prefix, has_head=True, **keys)
    state = whole.state_dict()
    # As in a published file: the whole model's configuration, and the embedding's other name.
    (tmp_path / "encoder" / "model.safetensors").unlink()
    save_bin(tmp_path / "encoder", {n: t for n, t in state.items() if n.startswith("encoder.")})
    t5mpi("export", tmp_path / "encoder", tmp_path / "out")
    kind = getattr(transformers, f"{prefix}EncoderModel")
    exported, report = kind.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()) and exported.config.architectures == [kind.__name__]
    ids = torch.tensor([[5, 9, 200, 1]])
    assert torch.allclose(exported(ids)[0], whole.encoder(ids)[0], atol=1e-6)
    if prefix != "UMT5":  # For which AutoTokenizer has no tokenizer of bytes.
        assert type(run_card(tmp_path / "out")["model"]) is kind


def test_a_t5x_checkpoint_may_hold_only_an_encoder(tmp_path: Path) -> None:
    whole = generated_tensors(tied=True)
    tensors = {name: array for name, array in whole.items() if not name.startswith("decoder.")}
    (tmp_path / "checkpoint_1").write_bytes(packed(t5x_arrays(tensors)))
    t5mpi("export", tmp_path / "checkpoint_1", tmp_path / "out")
    assert assert_holds(tmp_path / "out", tensors)["architectures"] == ["T5EncoderModel"]


def test_an_embedders_export_gives_the_same_vectors(embedder: Path, tmp_path: Path) -> None:
    t5mpi("export", embedder, tmp_path / "sharded", "--shard-size", "20kB", ranks=2)
    assert len(list((tmp_path / "sharded").glob("model-*.safetensors"))) > 1
    for _ in range(2):  # The second replaces the first.
        t5mpi("export", tmp_path / "sharded", tmp_path / "out")
    expected = load_embedder(embedder).encode(TEXTS)
    assert np.array_equal(load_embedder(tmp_path / "out").encode(TEXTS), expected)
    assert run_card(tmp_path / "out")["vectors"].shape == expected[:1].shape


@pytest.mark.parametrize("command", ["predict", "score", "eval", "train", "check"])
def test_a_job_that_needs_a_decoder_refuses_an_encoder(
    embedder: Path, tiny: Tiny, command: str
) -> None:
    files = [f"predict.input={tiny.dev}", f"data.validation={tiny.dev}"]
    message = tiny.run(command, "run", f"model.from={embedder}", *files, expect=2).stderr
    assert message.count("t5mpi: ") == 1 and "is an encoder with no decoder" in message


def set_in_list(path: Path, index: int, changes: dict[str, Any]) -> None:
    modules = json.loads(path.read_text())
    modules[index] |= changes
    path.write_text(json.dumps(modules))


@pytest.mark.parametrize(
    "file, changes, expected",
    [
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "a LSTM module is not"),
        ("modules.json", {"type": "mine.Dense"}, "only sentence_transformers' own"),
        ("modules.json", {"path": "../elsewhere"}, "must be a subfolder's name"),
        ("modules.json", {"path": "absent"}, "absent/config.json is missing"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, '"pooling_mode" must be'),
        ("2_Dense/config.json", {"in_features": 24}, '"in_features" must be 48'),
        ("2_Dense/config.json", {"out_features": 7}, "config.json gives it [7, 48]"),
        ("2_Dense/config.json", {"bias": False}, "no place for the tensor linear.bias"),
        ("4_Dense/config.json", {"bias": True}, "linear.bias is missing"),
        ("2_Dense/config.json", {"use_residual": True}, '"use_residual" is true'),
        ("2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}, "Identity and Tanh"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, '"max_seq_length" must be'),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "not among the"),
    ],
)
def test_modules_that_would_compute_something_else_are_refused(
    embedder: Path, tmp_path: Path, file: str, changes: dict[str, Any], expected: str
) -> None:
    folder = shutil.copytree(embedder, tmp_path / "model")
    if file == "modules.json":
        set_in_list(folder / file, 2, changes)
    else:
        edit_json(folder / file, **changes)
    assert expected in refusal(folder)
