"""Hugging Face folders in and out, through `t5mpi export`, against transformers."""

import fcntl
import itertools
import json
import os
import resource
import shutil
import signal

import pytest
from faults import Faults
from launch import t5mpi
from model_folders import (
    LFS_POINTER,
    SIZES,
    assert_same_tensors,
    edit_json,
    new_folder,
    refusal,
    rewrite,
    save_family,
    save_model,
    tensors_of,
    train_spiece,
    use_bytes,
)

WEIGHTS = "model.safetensors"
QUERY = "encoder.block.1.layer.0.SelfAttention.q.weight"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def logits_of(model):
    import torch

    with torch.no_grad():
        source, target = torch.arange(5, 45)[None], torch.arange(0, 90, 9)[None]
        return model(input_ids=source, decoder_input_ids=target).logits


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return new_folder(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="module")
def reference(tmp_path_factory, original):
    folder = tmp_path_factory.mktemp("reference")
    t5mpi("export", original, folder)
    return contents(folder)


@pytest.fixture
def folder(tmp_path, original):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return new_folder(tmp_path / "sharded", shard_size="40KB")


@pytest.mark.parametrize(
    ("tied", "scaled", "feed_forward"),
    [
        (True, True, "relu"),
        (False, False, "gated-gelu"),
        (True, False, "gated-silu"),
        (False, True, "gelu"),
    ],
)
def test_transformers_loads_an_export_with_equal_logits(tmp_path, tied, scaled, feed_forward):
    import torch
    from transformers import T5ForConditionalGeneration

    source, output = tmp_path / "in", tmp_path / "out"
    model = save_model(source, tied, scaled, feed_forward_proj=feed_forward, num_decoder_layers=1)
    use_bytes(source)
    assert "warning" not in t5mpi("export", source, output, ranks=1 if tied else 3).stderr

    loaded, report = T5ForConditionalGeneration.from_pretrained(output, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(logits_of(loaded), logits_of(model), rtol=1e-5, atol=1e-5)
    assert loaded.generate(torch.tensor([[5, 6, 1]]), max_new_tokens=2)[0, 0] == 0
    # transformers 4 reads both tying and scaling from this one key.
    is_plain_tied = json.loads((output / "config.json").read_text())["tie_word_embeddings"]
    assert is_plain_tied == (tied and scaled) == ("lm_head.weight" not in tensors_of(output))


@pytest.mark.parametrize(
    ("stored", "option", "written"),
    [
        ("float32", "fp32", "float32"),
        ("bfloat16", "bf16", "bfloat16"),
        ("float32", "bf16", "bfloat16"),
        ("float16", "fp32", "float32"),
        ("float64", "fp32", "float32"),
    ],
)
def test_tensors_are_bit_identical_or_rounded_as_by_torch(tmp_path, stored, option, written):
    import torch

    # The embedding takes several blocks, and the ranks' shares end in the middle of its rows.
    source = new_folder(tmp_path / "in", tied=False, scaled=False, dtype=stored, vocab_size=100003)
    t5mpi(
        "export", source, tmp_path / "out", "--dtype", option, ranks=3 if stored == written else 1
    )
    expected = {name: t.to(getattr(torch, written)) for name, t in tensors_of(source).items()}
    assert_same_tensors(tensors_of(tmp_path / "out"), expected)


@pytest.mark.sanitize
def test_shards_and_rank_counts_give_the_same_files(tmp_path, sharded, reference):
    assert len(list(sharded.glob("*.safetensors"))) > 2
    t5mpi("export", sharded, tmp_path / "out", ranks=3)
    assert contents(tmp_path / "out") == reference


@pytest.mark.parametrize(
    "names",
    [["decoder.embed_tokens"], ["lm_head"], ["shared", "encoder.embed_tokens", "lm_head"]],
)
def test_aliases_of_the_embedding_and_the_stray_bias_load_quietly(folder, reference, names):
    def change(tensors):
        embedding = tensors.pop("shared.weight")
        tensors.update({f"{name}.weight": embedding.clone() for name in names})
        stray = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
        tensors[stray] = embedding[:32, :3].clone()

    rewrite(folder, change)
    assert "warning" not in t5mpi("export", folder, folder.parent / "out").stderr
    assert contents(folder.parent / "out") == reference


def test_a_head_that_differs_in_its_last_value_is_kept(tmp_path):
    def change(tensors):
        tensors["lm_head.weight"] = tensors["shared.weight"].clone()
        tensors["lm_head.weight"][-1, -1] += 1

    source = new_folder(tmp_path / "in", vocab_size=30000)
    rewrite(source, change)
    t5mpi("export", source, tmp_path / "out")
    assert "lm_head.weight" in tensors_of(tmp_path / "out")


@pytest.mark.parametrize(("value", "dtype"), [(float("nan"), "fp32"), (3.4e38, "bf16")])
def test_weights_that_are_not_finite_are_not_exported(tmp_path, folder, value, dtype):
    rewrite(folder, lambda tensors: tensors[QUERY][-1, -1].fill_(value))
    log = t5mpi("export", folder, tmp_path / "out", "--dtype", dtype, ranks=2, expect=2).stderr
    assert f"{QUERY} has values that are not finite in {dtype}" in log
    assert os.listdir(tmp_path / "out") == []


def test_a_wrong_shape_or_type_or_a_missing_tensor_is_refused_by_name(folder):
    rewrite(folder, lambda tensors: tensors.update({QUERY: tensors[QUERY].T.contiguous()}))
    assert f"{QUERY} has shape [24, 15], but config.json gives it [15, 24]" in refusal(folder, 3)
    rewrite(folder, lambda tensors: tensors.update({QUERY: tensors[QUERY].char()}))
    assert f"{QUERY} has type I8" in refusal(folder)
    rewrite(folder, lambda tensors: tensors.pop(QUERY))
    assert f"{QUERY} is missing" in refusal(folder)


@pytest.mark.sanitize
def test_a_bad_shard_is_refused_by_name(sharded):
    shard = sorted(sharded.glob("*.safetensors"))[1]
    os.truncate(shard, shard.stat().st_size - 1)
    assert f"{shard.name}: the file is cut short" in refusal(sharded)
    shard.unlink()
    assert f"{shard.name}, which the index names, is missing" in refusal(sharded)
    edit_json(sharded / f"{WEIGHTS}.index.json", weight_map={QUERY: "../other.safetensors"})
    assert "is not the name of a file in this folder" in refusal(sharded)


def test_files_that_are_not_weights_are_refused_with_the_remedy(folder):
    (folder / WEIGHTS).write_text(LFS_POINTER)
    message = refusal(folder)
    assert f"{WEIGHTS}: this is a Git LFS pointer" in message and "git lfs pull" in message
    (folder / WEIGHTS).write_text("<html>Sign in to continue</html>")
    assert f"{WEIGHTS}: not a safetensors file" in refusal(folder)
    (folder / WEIGHTS).rename(folder / "tf_model.h5")
    assert "there is no model.safetensors or pytorch_model.bin" in refusal(folder)
    edit_json(folder / "config.json", model_type="bart")
    assert 'config.json: "model_type" is "bart"' in refusal(folder)


@pytest.fixture
def exported(tmp_path, original):
    t5mpi("export", original, tmp_path / "exported", "--shard-size=13kB")
    return tmp_path / "exported"


def test_an_export_replaces_an_earlier_one_and_nothing_else(exported, original, reference):
    train_spiece(exported / "spiece.model")
    for name in ["tokenizer.json", "added_tokens.json", "notes.txt"]:
        (exported / name).write_text("{}")
    (exported / ".export.partial").mkdir()
    (exported / ".export.partial" / WEIGHTS).write_text("left by a job that was killed")
    t5mpi("export", original, exported)
    assert contents(exported) == {**reference, "notes.txt": b"{}"}


@pytest.mark.sanitize
def test_transformers_loads_a_sharded_export(tmp_path, original, reference):
    from safetensors.torch import load_file
    from transformers import T5ForConditionalGeneration

    output = tmp_path / "out"
    t5mpi("export", original, output, "--shard-size", "20kB", ranks=3)
    index = json.loads((output / f"{WEIGHTS}.index.json").read_text())
    shards = {path.name: load_file(path) for path in sorted(output.glob("*.safetensors"))}
    assert list(shards) == [f"model-{i:05}-of-00005.safetensors" for i in range(1, 6)]
    assert index["weight_map"] == {name: file for file in shards for name in shards[file]}
    sizes = [sum(tensor.nbytes for tensor in shard.values()) for shard in shards.values()]
    assert sizes[0] == 400 * 24 * 4 and max(sizes[1:]) <= 20000
    assert index["metadata"]["total_size"] == sum(sizes)

    loaded, report = T5ForConditionalGeneration.from_pretrained(output, output_loading_info=True)
    assert not any(report.values())
    assert logits_of(loaded).equal(logits_of(T5ForConditionalGeneration.from_pretrained(original)))
    t5mpi("export", original, output)
    assert contents(output) == reference
    assert "its unit" in t5mpi("export", original, output, "--shard-size=5", expect=2).stderr


def test_no_earlier_weights_outlive_a_sharded_export(tmp_path, exported, original):
    (exported / "training_args.bin").write_text("kept")
    for output in [exported, tmp_path / "new"]:
        t5mpi("export", original, output, "--shard-size=50kB", ranks=1 + (output == exported))
    assert contents(exported) == {**contents(tmp_path / "new"), "training_args.bin": b"kept"}


def test_a_kill_among_the_shards_leaves_nothing_that_loads_or_lingers(
    tmp_path, exported, original, reference
):
    faults, arrivals = Faults(tmp_path), []
    for calls in itertools.count(2, 4):
        output = shutil.copytree(exported, tmp_path / f"killed-{calls}")
        kill = faults.environment("kill", path=f"{output}/[!.]*", after=calls)
        t5mpi("export", original, output, "--shard-size=20kB", env=kill, expect=-signal.SIGKILL)
        assert not (output / "config.json").exists()
        arrivals.append(len(list(output.glob("*-of-00005.safetensors"))))
        t5mpi("export", original, output)
        assert contents(output) == reference
        if arrivals[-1]:
            break
    assert arrivals[0] == 0 < arrivals[-1] < 5


def test_an_export_leaves_alone_what_is_not_its_to_replace(tmp_path, original):
    (tmp_path / "config.json").write_text('{"editor": "vi"}')
    assert "holds config.json" in t5mpi("export", original, tmp_path, expect=2).stderr
    assert "is a file" in t5mpi("export", original, tmp_path / "config.json", expect=2).stderr
    assert contents(tmp_path) == {"config.json": b'{"editor": "vi"}'}

    (tmp_path / "config.json").unlink()
    holder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    assert "another job" in t5mpi("export", original, tmp_path, expect=2).stderr
    os.close(holder)

    (tmp_path / "settings.toml").touch()
    (tmp_path / "checkpoints").mkdir()
    assert "a run's folder" in t5mpi("export", original, tmp_path, expect=2).stderr
    assert not (tmp_path / "config.json").exists()


def test_no_room_is_reported_and_the_earlier_model_stays(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, 16 << 20))

    large, output = new_folder(tmp_path / "large", vocab_size=200000), tmp_path / "out"
    t5mpi("export", large, output, "--dtype=bf16")
    before = contents(output)
    message = t5mpi("export", large, output, expect=1, preexec_fn=limit_file_size).stderr
    assert "It takes 18." in message
    assert contents(output) == before


@pytest.mark.parametrize(
    ("prefix", "has_head", "ties", "scales"),
    [
        ("MT5", True, True, False),
        ("MT5", False, True, False),
        ("UMT5", True, True, False),
        ("UMT5", False, True, True),
        ("UMT5", False, None, True),
        ("UMT5", True, False, False),
        ("SwitchTransformers", False, True, True),
        ("SwitchTransformers", True, False, False),
    ],
)
def test_each_family_ties_and_scales_by_its_own_rule(tmp_path, prefix, has_head, ties, scales):
    import torch
    from transformers import AutoModelForSeq2SeqLM

    source, output = tmp_path / "in", tmp_path / "out"
    model = save_family(source, prefix, has_head, num_decoder_layers=2)
    edit_json(source / "config.json", tie_word_embeddings=ties, scale_decoder_outputs=None)
    t5mpi("export", source, output)
    assert json.loads((output / "config.json").read_text())["tie_word_embeddings"] == scales

    states = []
    model.decoder.final_layer_norm.register_forward_hook(lambda *seen: states.append(seen[2]))
    logits_of(model)
    expected = states[0] @ model.lm_head.weight.T * (SIZES["d_model"] ** -0.5 if scales else 1)
    loaded, report = AutoModelForSeq2SeqLM.from_pretrained(
        output, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(report.values())
    torch.testing.assert_close(logits_of(loaded), expected, rtol=1e-5, atol=1e-5)


def test_the_tensors_tell_which_layers_of_a_switch_are_sparse(tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    sparse = {"num_sparse_encoder_layers": 2, "num_sparse_decoder_layers": 3}
    save_family(
        source,
        "SwitchTransformers",
        False,
        num_layers=4,
        num_decoder_layers=2,
        num_experts=2,
        **sparse,
    )
    edit_json(source / "config.json", **dict.fromkeys(sparse, 1))
    assert "warning" not in t5mpi("export", source, output).stderr
    assert json.loads((output / "config.json").read_text()).items() >= sparse.items()
    assert_same_tensors(tensors_of(output), tensors_of(source))

    def swap_layers(tensors):
        other = {"encoder.block.1.": "encoder.block.2.", "encoder.block.2.": "encoder.block.1."}
        moved = {other[n[:16]] + n[16:]: tensors.pop(n) for n in list(tensors) if n[:16] in other}
        tensors.update(moved)

    rewrite(source, swap_layers)
    assert "the encoder has experts in layers 2, 3 of 4" in refusal(source)
