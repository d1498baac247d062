#!/usr/bin/env python3
"""Times `t5mpi prepare` on Parquet files of 500 MB and 5 GB, and measures its memory.

The files hold generated rows as `datasets` writes them, and are deleted afterwards. Every byte is
read and tokenized, by the byte tokenizer so that reading is a large part of the time.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

GROUP_ROWS, ROW_BYTES = 25_000, 4000
INPUT = """
[run]
output = "run"
device = "cpu"
[model]
preset = "t5-v1_1-small"
tokenizer = "bytes"
vocab_size = 384
[data]
train = "train.parquet"
source = "document"
target = "summary"
max_source_tokens = 32
workers = 1
"""


def write_rows(path: Path, megabytes: int) -> None:
    """Random letters, which Snappy cannot shrink, in row groups of 100 MB."""
    letters = np.random.default_rng(0).integers(97, 123, (GROUP_ROWS, ROW_BYTES), np.uint8)
    documents = [row.tobytes().decode() for row in letters]
    group = pyarrow.table({"document": documents, "summary": [text[:16] for text in documents]})
    with pyarrow.parquet.ParquetWriter(path, group.schema, write_statistics=False) as writer:
        for _ in range(megabytes * 10**6 // (GROUP_ROWS * ROW_BYTES)):
            writer.write_table(group)


def measure_prepare(program: Path, folder: Path) -> str:
    """The peak is polled, since a child's ru_maxrss starts at its parent's."""
    started, before, peaks = time.perf_counter(), os.times(), {"RssAnon:": 0, "VmHWM:": 0}
    with subprocess.Popen([program, "prepare", "input.toml"], cwd=folder) as job:
        while job.poll() is None:
            for line in Path(f"/proc/{job.pid}/status").read_text().splitlines():
                name, *rest = line.split()
                if name in peaks:
                    peaks[name] = max(peaks[name], int(rest[0]))
            time.sleep(0.05)
    if job.returncode:
        raise SystemExit(job.returncode)
    seconds, after = time.perf_counter() - started, os.times()
    user = after.children_user - before.children_user
    system = after.children_system - before.children_system
    heap, resident = (kibibytes / 1024 for kibibytes in peaks.values())
    return f"{seconds:.1f} s | {user:.1f} s | {system:.1f} s | {heap:.0f} MiB | {resident:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default="t5mpi")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[500, 5000])
    options = parser.parse_args()
    table = ["| file | time | user | system | heap | resident |", "|---" * 6 + "|"]
    for megabytes in options.megabytes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_rows(folder / "train.parquet", megabytes)
            (folder / "input.toml").write_text(INPUT)
            with (folder / "train.parquet").open("rb") as file:
                os.fsync(file)  # Then both sizes come from the disk, whatever the page cache holds.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            figures = measure_prepare(options.program.resolve(), folder)
            table.append(f"| {megabytes} MB | {figures} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
