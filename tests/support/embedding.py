"""Runs `t5mpi embed` on a model's folder, and reads its outputs with each format's own library."""

import sys
from pathlib import Path

import h5py
import numpy as np
from launch import PROGRAM, t5mpi

INPUT = '[run]\noutput = "run"\ndevice = "cpu"\nprecision = "fp32"\nthreads = 1\n'
# A child's peak is at least its parent's size, so the parent must be small.
MEASURING = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Embedding:
    def __init__(self, folder, model, rows):
        self.folder, self.log = Path(folder), ""
        (self.folder / "input.toml").write_text(
            f'{INPUT}[model]\nfrom = "{model}"\n[predict]\ninput = "{rows}"\n'
        )

    def arguments(self, output, *overrides):
        named = [f"predict.output={self.folder / output}"] if output else []
        return [self.folder / "input.toml", *named, *overrides]

    def run(self, output, *overrides, command="embed", **options):
        self.log = t5mpi(command, *self.arguments(output, *overrides), **options).stderr
        return self.folder / output

    def arrays(self, output, *overrides, **options):
        return read_arrays(self.run(output, *overrides, **options))

    def peak_kib(self, output, *overrides):
        words = ["-Sc", MEASURING, PROGRAM, "embed", *self.arguments(output, *overrides)]
        return int(t5mpi(*words, program=sys.executable).stdout)

    def refusal(self, output, *overrides, **options):
        before = set(self.folder.iterdir())
        self.run(output, *overrides, expect=2, **options)
        assert self.log.count("t5mpi: ") == 1 and set(self.folder.iterdir()) == before
        return self.log


def read_arrays(path):
    """By name, in the file's order."""
    if path.suffix == ".npy":
        beside = path.parent.glob(f"{path.stem}.*.npy")
        return {"embeddings": np.load(path)} | {p.suffixes[0][1:]: np.load(p) for p in beside}
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return {name: dataset[...] for name, dataset in file["/"].items()}
    import torch
    from safetensors.torch import load_file

    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        for name, tensor in load_file(path).items()
    }


def keys_of(arrays):
    return [bytes(key).rstrip(b"\0").decode() for key in arrays["keys"]]


def load_encoder(folder):
    from transformers import AutoModelForTextEncoding

    return AutoModelForTextEncoding.from_pretrained(folder).eval().requires_grad_(False)


def hidden_states(encoder, ids):
    import torch

    return encoder(torch.tensor([ids])).last_hidden_state[0].numpy()


def assert_near(found, expected, tolerance=1e-5):
    assert found.shape == expected.shape
    error = np.abs(found - expected).max()
    assert error <= tolerance, error
