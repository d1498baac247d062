"""Which tensors of a folder make the model: missing and surplus ones, wrappers, and embeddings."""

import argparse
import collections
import json
import shutil

import numpy as np
import oracle
import pytest
from checkpoint_files import version
from launch import t5mpi
from model_folders import (
    assert_same_tensors,
    edit_json,
    new_folder,
    refusal,
    rewrite,
    save_family,
    tensors_of,
)
from pair import FP64, Pair
from tiny import GRADIENT_STEP, Tiny, assert_close, gradients

HEAD, BIAS = "lm_head.weight", "encoder.block.0.layer.1.DenseReluDense.wo.bias"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = new_folder(tmp_path_factory.mktemp("original"), tied=False, scaled=False)
    edit_json(folder / "config.json", tie_word_embeddings=False)
    return folder


@pytest.fixture
def folder(tmp_path, original):
    return shutil.copytree(original, tmp_path / "model")


def start_from(folder, name, *overrides):
    """The tensors that a run starts with."""
    settings = [f"model.from={folder}", "train.steps=0", *overrides]
    return tensors_of(Tiny(folder.parent).train(name, *settings) / "model")


def test_a_missing_head_is_refused_unless_a_setting_says_what_it_is(folder):
    rewrite(folder, lambda tensors: tensors.pop(HEAD))
    assert f"{HEAD} is missing" in refusal(folder, ranks=2)
    fresh = start_from(folder, "fresh", f"model.load_skip={HEAD}")
    assert not fresh[HEAD].equal(fresh["shared.weight"])
    tied = start_from(folder, "tied", "model.tie_embeddings=true")
    assert tied[HEAD].equal(tied["shared.weight"])


def test_a_tensor_with_no_place_is_refused_unless_it_is_skipped(folder, original):
    rewrite(folder, lambda tensors: tensors.update({BIAS: tensors[HEAD][0].clone()}))
    assert f"no place for {BIAS}" in refusal(folder)
    assert_same_tensors(start_from(folder, "run", "model.load_skip=*.bias"), tensors_of(original))
    Tiny(folder.parent).run("check", "run", f"model.from={folder}")  # That run has settled it.
    edit_json(folder / "config.json", num_hidden_layers=1)
    assert "encoder.block.1.layer.0.SelfAttention.k.weight" in refusal(folder)


def test_an_encoder_alone_starts_a_model_that_loads_only_that(folder, original):
    from transformers import T5EncoderModel

    T5EncoderModel.from_pretrained(original).save_pretrained(folder)
    started = start_from(folder, "run", "model.load_only=shared.weight,encoder.*")
    encoder = tensors_of(folder)
    assert "decoder.final_layer_norm.weight" in started
    assert_same_tensors({name: started[name] for name in encoder}, encoder)


class Hyperparameters(dict):
    pass


@pytest.mark.sanitize
def test_wrapped_weights_and_trainers_checkpoints_load(tmp_path, folder, original):
    import torch

    def under(prefix):
        return {prefix + name: tensor for name, tensor in tensors_of(original).items()}

    def assert_loads(path):
        t5mpi("export", path, tmp_path / "out")
        assert_same_tensors(tensors_of(tmp_path / "out"), tensors_of(original))

    rewrite(folder, lambda tensors: (tensors.clear(), tensors.update(under("module._orig_mod."))))
    assert_loads(folder)
    rewrite(folder, lambda tensors: tensors.update(under("teacher.")))
    assert '"module._orig_mod." and "teacher."' in refusal(folder)
    (folder / "model.safetensors").unlink()

    others = {
        "hyper_parameters": Hyperparameters(args=argparse.Namespace(path=tmp_path), rate=0.5),
        "callbacks": collections.defaultdict(list, seen=[{1, 2}, b"state", np.float64(3)]),
        "optimizer_states": [{"state": {0: {"step": torch.tensor(3)}}}],
    }
    torch.save({**others, "state_dict": under("model.")}, folder / "epoch=1.ckpt")
    assert_loads(folder)
    torch.save({**others, "model_state_dict": under("")}, folder / "a.ckpt", pickle_protocol=4)
    assert "several checkpoints" in refusal(folder)
    assert_loads(folder / "a.ckpt")
    assert "no config.json beside" in refusal((folder / "a.ckpt").rename(tmp_path / "a.ckpt"))


@pytest.mark.parametrize("apart", [False, True])
def test_the_stacks_own_embeddings_prevail_over_a_stale_shared_one(tmp_path, apart):
    import torch

    def change(tensors):
        encoder = torch.randn_like(tensors["shared.weight"])
        tensors["encoder.embed_tokens.weight"] = encoder
        tensors["decoder.embed_tokens.weight"] = encoder.flip(0) if apart else encoder.clone()

    pair = Pair(tmp_path, "original")
    rewrite(tmp_path / "start", change)
    pair.model = oracle.load_model(tmp_path / "start", "float64")
    settings = [*FP64, *GRADIENT_STEP, "optimizer.learning_rate=1e-12"]
    output = pair.tiny.train("run", *settings, grid=(1, 1 + apart))
    assert version(output) == 1 + apart
    expected = pair.gradients(pair.loss(1))
    expected[HEAD] = expected["shared.weight"]
    expected["shared.weight"] = expected.pop("encoder.embed_tokens.weight")
    if not apart:
        expected["shared.weight"] += expected.pop("decoder.embed_tokens.weight")
    assert_close(gradients(output), expected, 1e-9)
    batch = oracle.byte_batch(pair.tiny.rows)
    exported = oracle.mean_loss(oracle.load_model(output / "model"), *batch)
    assert exported == pytest.approx(oracle.mean_loss(pair.model, *batch), rel=1e-5)


def test_a_switch_keeps_the_embeddings_of_its_stacks(tmp_path):
    save_family(tmp_path / "in", "SwitchTransformers", True, tie_word_embeddings=False)
    t5mpi("export", tmp_path / "in", tmp_path / "out")
    expected = tensors_of(tmp_path / "in")
    expected["shared.weight"] = expected["encoder.embed_tokens.weight"]
    assert_same_tensors(tensors_of(tmp_path / "out"), expected)


def test_settings_apply_to_a_checkpoint_or_are_named(tiny):
    switch = ["model.preset=switch-base-8", f"data.validation={tiny.dev}"]
    output = tiny.train("run", *switch, "train.steps=1")

    def loss(*overrides):
        return json.loads(tiny.run("eval", "run", *switch, *overrides).stdout)["loss"]

    tight = "model.expert_capacity=1"
    assert loss() != loss(tight)
    printed = tiny.run("eval", "other", f"model.from={output}", switch[1], tight).stdout
    assert json.loads(printed)["loss"] == loss(tight)
    for change in ["model.add_tokens=<a>", "model.tie_embeddings=false", "lora.rank=2"]:
        message = tiny.run("eval", "run", *switch, change, expect=2).stderr
        assert f"{change.split('=')[0]} cannot change the model" in message
    tiny.input.write_text(tiny.input.read_text().replace("d_ff = 44", "d_ff = 48"))
    assert "model.d_ff has no effect" in tiny.run("eval", "run", *switch).stderr
