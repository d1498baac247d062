"""Reads and changes checkpoint files, with the code that the manual gives to users."""

import re
from contextlib import contextmanager

import h5py
from launch import ROOT
from tiny import checkpoints

_documented = {}
exec(
    re.search(
        r"```python\n(.*?)```", (ROOT / "docs/internals/checkpoint-format.md").read_text(), re.S
    )[1],
    _documented,
)
seal, read = _documented["seal"], _documented["read"]


def steps(output):
    return [int(path.stem.removeprefix("step-")) for path in checkpoints(output)]


def progress(path):
    with h5py.File(path) as file:
        return dict(file["progress"].attrs)


def version(output):
    with h5py.File(checkpoints(output)[-1]) as file:
        return file.attrs["format_version"]


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


@contextmanager
def edited(path):
    """Opens a checkpoint for changes, and seals it again."""
    with h5py.File(path, "r+") as file:
        yield file
    with open(path, "r+b") as file:
        file.write(seal(path))


def snapshot(folder):
    """Every file under a folder, with its contents."""
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
