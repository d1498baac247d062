"""pytorch_model.bin in each of its forms, written by torch and read by `t5mpi export`."""

import os
import shutil
import zipfile
from unittest import mock

import pytest
from launch import t5mpi
from model_folders import (
    LFS_POINTER,
    assert_same_tensors,
    new_folder,
    refusal,
    save_bin,
    tensors_of,
)

BIN = "pytorch_model.bin"
QUERY = "encoder.block.1.layer.0.SelfAttention.q.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return new_folder(tmp_path_factory.mktemp("original"))


@pytest.fixture
def state(original):
    """As a model gives it: with four names for the embedding's storage, and with metadata."""
    from transformers import T5ForConditionalGeneration

    return T5ForConditionalGeneration.from_pretrained(original).state_dict()


@pytest.fixture
def folder(tmp_path, original):
    return shutil.copytree(original, tmp_path / "in", ignore=shutil.ignore_patterns("*tensors"))


def assert_loads(folder, original, dtype="float32", ranks=1):
    import torch

    assert "warning" not in t5mpi("export", folder, folder.parent / "out", ranks=ranks).stderr
    expected = {n: t.to(getattr(torch, dtype)).float() for n, t in tensors_of(original).items()}
    assert_same_tensors(tensors_of(folder.parent / "out"), expected)


def repack(path, change=lambda name, body: body, **options):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, body in members.items():
            archive.writestr(name, change(name, body))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_each_form_loads_to_identical_weights(folder, original, state, form, shards, dtype):
    import torch

    state.update({name: tensor.to(getattr(torch, dtype)) for name, tensor in state.items()})
    save_bin(folder, state, form, shards)
    assert_loads(folder, original, dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize(("form", "protocol"), [("zip", 2), ("legacy", 4)])
def test_parameters_and_views_of_one_storage_load(folder, original, state, form, protocol):
    import torch

    pool = torch.zeros(6 * sum(tensor.numel() for tensor in state.values()))
    rooms = pool.split([6 * tensor.numel() for tensor in state.values()])
    for number, (room, (name, tensor)) in enumerate(zip(rooms, state.items(), strict=True)):
        rows, cols = len(tensor), tensor[0].numel()
        views = [
            room[-rows * cols :].view(cols, rows).T,
            room.view(2 * rows, 3 * cols)[1::2, 2::3],
            room.view(3 * cols, 2 * rows)[::3, 1::2].T,
            room.view(rows, 6 * cols)[:, cols : 2 * cols],
        ]
        state[name] = torch.nn.Parameter(views[number % 4].squeeze().copy_(tensor))
    save_bin(folder, state, form, pickle_protocol=protocol)
    assert_loads(folder, original, ranks=2)


def test_zip64_and_the_other_byte_order_load(folder, original, state):
    import numpy as np
    import torch

    def swap(name, body):
        if "/data/" in name:
            return np.frombuffer(body, "f4").byteswap().tobytes()
        return b"big" if name.endswith("/byteorder") else body

    save_bin(folder, state)
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 0):
        repack(folder / BIN, swap)
    assert torch.load(folder / BIN)[QUERY].equal(state[QUERY])
    assert_loads(folder, original)


def test_safetensors_come_first(folder, original):
    shutil.copy(original / "model.safetensors", folder)
    (folder / BIN).write_text(LFS_POINTER)
    assert_loads(folder, original)


@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_a_call_in_the_file_is_refused_and_not_made(folder, state, form):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "made"),)

    save_bin(folder, {**state, "extra": MakesFolder()}, form)
    assert f"{BIN}: it calls for Python's posix.mkdir" in refusal(folder)
    assert not (folder / "made").exists()


@pytest.mark.sanitize
@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_a_bad_shard_is_refused_by_name(folder, state, form):
    save_bin(folder, state, form, shards=3)
    shard = sorted(folder.glob("*.bin"))[1]
    for size in [shard.stat().st_size - 1, 200]:
        os.truncate(shard, size)
        message = refusal(folder)
        assert f"{shard.name}: " in message and "cut short" in message
    shard.write_text(LFS_POINTER)
    assert f"{shard.name}: this is a Git LFS pointer" in refusal(folder)
    shard.unlink()
    assert f"{shard.name}, which the index names, is missing" in refusal(folder, ranks=2)


def test_other_contents_are_refused_with_the_cause(folder, state):
    import torch

    save_bin(folder, {**state, QUERY: state[QUERY].T})
    assert f"{QUERY} has shape [24, 15], but config.json gives it [15, 24]" in refusal(folder)
    save_bin(folder, {**state, QUERY: state[QUERY].char()})
    assert f"{QUERY} has type torch.CharStorage" in refusal(folder)
    save_bin(folder, {"epoch": 1, "weights": state})
    assert "Save only the model's state_dict()" in refusal(folder)
    torch.save(torch.nn.Linear(1, 1), folder / BIN)
    assert "Python's torch.nn.modules.linear.Linear" in refusal(folder)
    save_bin(folder, state)
    repack(folder / BIN, lambda name, body: body[:-4] if name.endswith("/data/0") else body)
    assert "the tensor shared.weight does not lie in its data" in refusal(folder)
    repack(folder / BIN, compression=zipfile.ZIP_DEFLATED)
    assert "data.pkl is compressed" in refusal(folder)
    (folder / BIN).write_text("<html>Sign in to continue</html>")
    assert f"{BIN}: not a file that torch.save wrote" in refusal(folder)
