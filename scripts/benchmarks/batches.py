#!/usr/bin/env python3
"""Times one rank's work on a pretraining batch, as the only replica and as one of many.

The rank has equally many rows in both. The text is generated, and its tokens are in the page cache.
The figures are medians of the thread's CPU time, and no second rank is started.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from measuring import run

INPUT = """
[run]
output = "run"
[model]
preset = "t5-v1_1-base"
tokenizer = "bytes"
[data]
train = "text.txt"
max_target_tokens = 1024
workers = 1
[train]
steps = 200
"""
OBJECTIVES = ["span_corruption", "prefix_lm", "ul2"]


def write_text(path: Path, megabytes: int) -> None:
    draw = random.Random(0)
    letters = bytes(ord("a") + byte % 26 for byte in range(256))
    lines = (draw.randbytes(999).translate(letters) for _ in range(1000 * megabytes))
    path.write_bytes(b"\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default="build/test/tests/data_batches")
    parser.add_argument("--replicas", type=int, default=64)
    parser.add_argument("--rows", type=int, default=64, help="of each replica")
    parser.add_argument("--megabytes", type=int, default=40, help="of text")
    options = parser.parse_args()
    print(f"| objective | 1 replica | {options.replicas} replicas | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        job = Path(name) / "input.toml"
        job.write_text(INPUT)
        write_text(job.with_name("text.txt"), options.megabytes)
        run(options.driver.with_name("t5mpi"), "prepare", job, "data.objective=ul2")
        for objective in OBJECTIVES:
            words = [f"data.objective={objective}"]
            words.append(f"train.batch_size={options.rows * options.replicas}")
            times = run(options.driver, "time", options.replicas, job, *words).split()
            alone, among = (1e3 * statistics.median(map(float, times[i::2])) for i in (0, 1))
            print(f"| `{objective}` | {alone:.2f} ms | {among:.2f} ms | {among / alone:.2f} |")


if __name__ == "__main__":
    main()
