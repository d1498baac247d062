"""The reader of .npy files, against numpy."""

import itertools
import json
import os

import numpy as np
import pytest
from launch import driver, t5mpi
from model_folders import LFS_POINTER

pytestmark = pytest.mark.sanitize


def read(paths):
    lines = t5mpi(*paths, program=driver("io_npy")).stdout.splitlines()
    return dict(zip(paths, map(json.loads, lines), strict=True))


def test_every_type_order_and_version_reads_back(tmp_path):
    draw, expected = np.random.default_rng(0), {}
    ways = itertools.product("<>", ["f2", "f4", "f8"], "CF", [1, 2, 3], [(7,), (3, 5), (4, 1)])
    for byte_order, kind, order, version, shape in ways:
        array = draw.standard_normal(shape).astype(byte_order + kind, order=order)
        path = tmp_path / f"{len(expected)}.npy"
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
        expected[path] = np.atleast_2d(array).tolist()
    assert read(expected) == expected


def test_other_files_are_refused_with_the_cause(tmp_path):
    causes = {
        "whole.npy": "the array's type is <i8",
        "objects.npy": "the array's type is |O",
        "records.npy": "the array's type is records",
        "short.npy": "the file is cut short",
        "several.npz": "not numpy.savez",
        "pointer.npy": "Git LFS pointer",
        "absent.npy": "cannot open it",
    }
    for name, dtype in {
        "whole": "i8",
        "objects": object,
        "records": "f4,f4",
        "short": "f4",
    }.items():
        np.save(tmp_path / name, np.zeros(3, dtype))
    os.truncate(tmp_path / "short.npy", 139)
    np.savez(tmp_path / "several", np.zeros(3))
    (tmp_path / "pointer.npy").write_text(LFS_POINTER)
    for path, message in read([tmp_path / name for name in causes]).items():
        assert message.startswith(f"{path}: ") and causes[path.name] in message
