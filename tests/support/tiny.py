"""A tiny byte-level run on generated, ragged rows, and readers for what it leaves."""

import json
import random
import time
from pathlib import Path

import h5py
import numpy as np
from launch import driver, events, t5mpi

INPUT = """\
[run]
device = "cpu"
precision = "fp32"

[model]
preset = "t5-v1_1-small"
tokenizer = "bytes"
vocab_size = 388
d_model = 24
d_ff = 44
d_kv = 8
heads = 6
encoder_layers = 2
decoder_layers = 2
dropout = 0.1

[data]
train = "train.jsonl"

[train]
batch_size = 8
steps = 4

[optimizer]
learning_rate = 1e-2
"""

# With one of these rows in the data, Adafactor factors, and attention reaches its far buckets.
WIDE = ["model.d_model=128", "model.d_kv=64", "model.d_ff=136", "model.encoder_layers=1"]
LONG_ROW = 140
# A checkpoint then has five stripes, whose edges cut tensors that are split by columns.
STRIPED = ["model.d_ff=11001"]
ENDLESS = "train.steps=1000000"
# Overrides that turn any input file into three steps of a small model.
SMALL = """
    model.preset=t5-v1_1-small model.tokenizer=bytes model.vocab_size=384 model.d_model=16
    model.d_ff=32 model.d_kv=8 model.heads=2 model.encoder_layers=1 model.decoder_layers=1
    train.steps=3 decode.max_tokens=4 run.device=cpu run.precision=fp32 run.threads=1
""".split()


def generated_rows(count, seed=0, longest=30):
    """Random words, and as the target the first few of them. The first row has `longest` bytes."""
    generator = random.Random(seed)
    rows = []
    for index in range(count):
        length = generator.randint(1, min(longest, 30)) if index else longest
        source = "".join(generator.choices("abcdefgh ", k=length - 1)) + "z"
        target = source[: generator.randint(1, length) if index else length]
        rows.append({"source_text": source, "target_text": target})
    return rows


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Tiny:
    """A folder with input.toml, train.jsonl and dev.jsonl, which input.toml does not name."""

    def __init__(self, folder, rows=21, longest=30):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.input = self.folder / "input.toml"
        self.input.write_text(INPUT)
        self.rows = generated_rows(rows, longest=longest)
        self.dev_rows = generated_rows(7, seed=1)
        self.data = write_jsonl(self.folder / "train.jsonl", self.rows)
        self.dev = write_jsonl(self.folder / "dev.jsonl", self.dev_rows)

    def arguments(self, name, *overrides):
        """The words that follow the command, for a run into the folder `name`."""
        return [self.input, f"run.output={self.folder / name}", *overrides]

    def run(self, command, name, *overrides, **options):
        return t5mpi(command, *self.arguments(name, *overrides), **options)

    def train(self, name, *overrides, grid=(1, 1), **options):
        """Trains on a data x model grid, and returns the run's folder."""
        options.setdefault("ranks", grid[0] * grid[1])
        self.run("train", name, f"grid.model={grid[1]}", *overrides, **options)
        return self.folder / name


def losses(output):
    return [event["loss"] for event in events(output, "train")]


def state(output):
    return json.loads((Path(output) / "status.json").read_text())


def checkpoints(output):
    return sorted((Path(output) / "checkpoints").glob("step-*.h5"))


def tensors(output, group="parameters"):
    """Every array under a group of a run's newest checkpoint, by its path in that group."""
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[...]

    with h5py.File(checkpoints(output)[-1]) as file:
        file[group].visititems(visit)
    assert found
    return found


def assert_identical(output, expected):
    """The two runs end with the same bits, and logged the same losses."""
    for group in ("parameters", "optimizer"):
        ours, theirs = tensors(output, group), tensors(expected, group)
        assert ours.keys() == theirs.keys()
        for name in ours:
            assert ours[name].tobytes() == theirs[name].tobytes(), name
    assert losses(output) == losses(expected)


def assert_close(ours, theirs, tolerance):
    """Each array is within `tolerance` of its twin, relative to the twin's largest value."""
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert ours[name].shape == expected.shape, name
        assert np.abs(ours[name] - expected).max() <= tolerance * np.abs(expected).max(), name


# After one such AdamW step, the first moment in the checkpoint is the gradient itself.
GRADIENT_STEP = ["train.steps=1", "optimizer.betas=[0.0, 0.999]", "optimizer.clip_norm=0"]


def gradients(output):
    found = tensors(output, "optimizer").items()
    return {name.removesuffix("/m"): array for name, array in found if name.endswith("/m")}


def wait_until(condition, job, seconds=120):
    """Waits for `condition()` while the job lives."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert job.poll() is None, job.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def lines_logged(output):
    path = Path(output) / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def batches_and_validation(tiny, *overrides, **options):
    """The rows that a run would see, each as [source ids, target ids]."""
    printed = t5mpi(*tiny.arguments("rows", *overrides), program=driver("data_rows"), **options)
    *batches, validation = map(json.loads, printed.stdout.splitlines())
    return batches, validation
