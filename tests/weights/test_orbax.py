"""T5X's checkpoints in Orbax's format, written by orbax-checkpoint and by tensorstore."""

import json
import shutil

import numpy as np
import pytest
from launch import t5mpi
from model_folders import LFS_POINTER, refusal
from t5x_checkpoints import (
    assert_loads,
    generated_tensors,
    packed,
    save_ocdbt,
    save_t5x,
    t5x_arrays,
    tree_of,
)
from tiny import Tiny

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
DEEP = {"max_decoded_node_bytes": 250, "max_inline_value_bytes": 100}


@pytest.fixture(scope="module")
def tensors():
    return generated_tensors(layers=(2, 1))


def save_orbax(folder, tensors, **options):
    """As T5X does, with the optimizer's state beside the parameters."""
    import jax
    import orbax.checkpoint as orbax

    target = tree_of(t5x_arrays(tensors))
    moments = {"encoder": {"v": np.ones(600, "f4")}}
    state = {"target": target, "state": {"step": np.array(7), "param_states": moments}}
    handler = orbax.PyTreeCheckpointHandler(**{"use_ocdbt": True, **options})
    orbax.Checkpointer(handler).save(folder / "state", jax.device_put(state))
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory, tensors):
    return save_orbax(tmp_path_factory.mktemp("original") / "checkpoint_7", tensors)


@pytest.mark.sanitize
def test_orbax_gives_the_loss_of_the_same_weights_in_safetensors(tmp_path, original, tensors):
    unfinished = original.parent / "checkpoint_8.orbax-checkpoint-tmp-0"
    shutil.copytree(original, unfinished)
    log, _ = assert_loads(original.parent, tmp_path / "out", tensors)
    assert "checkpoint_7/state" in log and "has not finished" in refusal(unfinished)
    tiny = Tiny(tmp_path)

    def loss(model, *overrides, ranks=1):
        settings = [f"model.from={model}", "model.tokenizer=bytes", f"data.validation={tiny.dev}"]
        printed = tiny.run("eval", "run", *settings, *overrides, ranks=ranks).stdout
        return json.loads(printed)["loss"]

    expected = loss(tmp_path / "out")
    assert loss(original) == expected
    assert loss(original / "state", "grid.model=2", ranks=2) == pytest.approx(expected, rel=1e-5)


def test_arrays_in_folders_and_in_an_early_msgpack_file_load(tmp_path, tensors):
    assert_loads(save_orbax(tmp_path / "a", tensors, use_ocdbt=False), tmp_path / "a-out", tensors)
    arrays = t5x_arrays(tensors)
    large = {name: array for name, array in arrays.items() if array.ndim > 1}
    small = arrays | {name: f"PLACEHOLDER://target.{name.replace('/', '.')}" for name in large}
    for name, save in [("b", save_ocdbt), ("c", save_t5x)]:
        (save(tmp_path / name / "state", large) / "checkpoint").write_bytes(packed(small))
        assert_loads(tmp_path / name, tmp_path / f"{name}-out", tensors)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("config", "compressor", "dtype"),
    [(DEEP, "zstd", "bfloat16"), ({**DEEP, "compression": None}, None, "float32")],
)
def test_the_newest_version_of_a_deep_tree_loads(tmp_path, config, compressor, dtype):
    import ml_dtypes  # noqa: F401 (It gives numpy bfloat16.)
    import tensorstore

    tensors = generated_tensors(bias_per_layer=True, layers=(2, 1))
    tensors = {name: array.astype(dtype) for name, array in tensors.items()}
    arrays = list(t5x_arrays(tensors, scanned=True).items())
    for part in arrays[::2], arrays[1::2]:
        folder = save_ocdbt(tmp_path / "state", dict(part), config, compressor)
    base = tensorstore.KvStore.open(f"file://{folder}/").result()
    assert tensorstore.ocdbt.dump(base).result()["versions"][-1]["root_height"] >= 3
    assert_loads(folder, tmp_path / "out", tensors, ranks=2 if compressor else 1)


def test_other_variants_are_refused_by_name(tmp_path, tensors):
    one = {"token_embedder/embedding": tensors["shared.weight"]}
    assert "use_zarr3=False" in refusal(save_ocdbt(tmp_path / "a", one, driver="zarr3"))
    numbered = save_ocdbt(tmp_path / "b", one, {"manifest_kind": "numbered"})
    assert '"manifest_kind" is "numbered"' in refusal(numbered)
    assert "packed by zstd" in refusal(save_ocdbt(tmp_path / "c", one, compressor="blosc"))


@pytest.mark.sanitize
def test_a_damaged_or_cut_file_is_refused_by_name(tmp_path, original):
    state = shutil.copytree(original, tmp_path / "checkpoint_7") / "state"
    manifest, (node,) = state / "manifest.ocdbt", state.glob("d/*")
    # Orbax fills these files as its threads finish, also with nodes that the merged tree replaces.
    files = state.glob("ocdbt.process_0/d/*")
    values = next(path for path in files if path.read_bytes().startswith(ZSTD_MAGIC))

    def flipped(body):
        return body[:40] + bytes([body[40] ^ 1]) + body[41:]

    for path, damage, words in [
        (manifest, lambda body: body[:-1], "the file is cut short"),
        (manifest, lambda body: LFS_POINTER.encode(), "this is a Git LFS pointer"),
        (node, flipped, "the file is damaged: its checksum is wrong"),
        (node, lambda body: body[:-1], "the file is cut short"),
        (values, lambda body: body[:100], "the file is cut short"),
        (values, lambda body: bytes(len(body)), "the file is damaged"),
    ]:
        body = path.read_bytes()
        path.write_bytes(damage(body))
        message = t5mpi("export", state, tmp_path / "out", expect=2).stderr
        assert f"{path}: {words}" in message and message.count("t5mpi: ") == 1
        path.write_bytes(body)
    values.unlink()
    assert f"{values}: cannot open it" in refusal(state, ranks=2)
    manifest.unlink()
    assert "there is no manifest.ocdbt" in refusal(state)
