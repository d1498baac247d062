"""Real flan-t5-small, saved again in each format, loads to identical weights. It writes 8 GB."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from launch import t5mpi
from model_folders import assert_same_tensors, save_bin, tensors_of
from t5x_checkpoints import packed, save_t5x, t5x_arrays

NAME = "google/flan-t5-small"
BINS = itertools.product(["zip", "legacy"], [1, 3], ["float32", "float16", "bfloat16"])

pytestmark = pytest.mark.skipif(
    not os.environ.get("T5MPI_REAL_FILES"), reason="a long form: set T5MPI_REAL_FILES"
)


@pytest.fixture(scope="module")
def published():
    from huggingface_hub import hf_hub_download

    names = ["config.json", "spiece.model", "model.safetensors"]
    return [Path(hf_hub_download(NAME, name)) for name in names]


@pytest.fixture(scope="module")
def tensors(published):
    return tensors_of(published[-1].parent)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    yield tmp_path / "in"
    shutil.rmtree(tmp_path)


def assert_loads(folder, tensors):
    assert "warning" not in t5mpi("export", folder, folder.parent / "out").stderr
    expected = {name: t.float() for name, t in tensors.items() if "embed_tokens" not in name}
    assert_same_tensors(tensors_of(folder.parent / "out"), expected)


@pytest.mark.parametrize(("form", "shards", "dtype"), list(BINS))
def test_as_pytorch_model_bin(folder, published, tensors, form, shards, dtype):
    import torch

    for path in published[:-1]:
        shutil.copy(path, folder)
    state = {name: tensor.to(getattr(torch, dtype)) for name, tensor in tensors.items()}
    save_bin(folder, state, form, shards)
    assert_loads(folder, state)


@pytest.mark.parametrize("form", ["zarr", "one-file"])
def test_as_a_t5x_checkpoint(folder, tensors, form):
    arrays = t5x_arrays({name: t for name, t in tensors.items() if "embed_tokens" not in name})
    if form == "zarr":
        save_t5x(folder / "checkpoint_1198000", arrays)
    else:
        (folder / "checkpoint_1198000").write_bytes(packed(arrays, piece_bytes=2**24))
    assert_loads(folder, tensors)
