#!/usr/bin/env python3
"""Times `t5mpi prepare` on 50 and 500 MB of text beside bare SentencePiece, and a job's start.

The text is the given file's words, in generated lines. Both programs use every core. Releases of
SentencePiece differ threefold in speed, so also run this with the one that t5mpi is linked to: on
Debian, /usr/bin/python3 with python3-sentencepiece.
"""

import argparse
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

import sentencepiece

CORES = len(os.sched_getaffinity(0))
INPUT = """
[run]
output = "run"
device = "cpu"
[model]
preset = "t5-v1_1-small"
tokenizer = "{tokenizer}"
d_model = 16
d_ff = 16
d_kv = 8
heads = 2
encoder_layers = 1
decoder_layers = 1
[data]
train = "text.txt"
objective = "span_corruption"
workers = {workers}
[train]
batch_size = 1
steps = 1
"""


def write_text(path: Path, words: list[str], megabytes: int) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            start = draw.randrange(len(words) - 400)
            file.write(" ".join(words[start : start + draw.randint(20, 400)]) + "\n")


def time_prepare(program: Path, folder: Path) -> tuple[float, float]:
    """Returns the seconds, and the most heap in MiB: resident memory that is no file's."""
    started, heap = time.perf_counter(), 0
    with subprocess.Popen([program, "prepare", "input.toml"], cwd=folder) as job:
        while job.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())
            heap = max(heap, int(found[1]) if found else 0)
            time.sleep(0.05)
    if job.returncode:
        raise SystemExit(job.returncode)
    return time.perf_counter() - started, heap / 1024


def time_sentencepiece(tokenizer: Path, text: Path) -> float:
    """Only its encoding counts, in its own threads."""
    processor = sentencepiece.SentencePieceProcessor(model_file=str(tokenizer))
    lines = text.read_text().splitlines()
    started = time.perf_counter()
    for first in range(0, len(lines), 2000):
        processor.encode(lines[first : first + 2000], num_threads=CORES)
    return time.perf_counter() - started


def time_to_first_step(program: Path, folder: Path) -> float:
    """From launch, so it includes making the tiny model's weights."""
    started = time.perf_counter()
    with subprocess.Popen([program, "input.toml"], cwd=folder, stderr=subprocess.PIPE) as job:
        assert job.stderr
        times = [time.perf_counter() for line in job.stderr if line.startswith(b"step 1/")]
    return times[0] - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a few hundred kB of running text")
    parser.add_argument("tokenizer", type=Path, help="spiece.model")
    parser.add_argument("--program", type=Path, default="t5mpi")
    options = parser.parse_args()
    words, program = options.text.read_text("utf-8-sig").split(), options.program.resolve()
    table = ["| text | program | time | MB/s | heap | launch to step 1 |", "|---" * 6 + "|"]
    for megabytes in (50, 500):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_text(folder / "text.txt", words, megabytes)
            settings = INPUT.format(tokenizer=options.tokenizer.resolve(), workers=CORES)
            (folder / "input.toml").write_text(settings)
            seconds, heap = time_prepare(program, folder)
            table.append(
                f"| {megabytes} MB | t5mpi | {seconds:.1f} s | {megabytes / seconds:.1f} "
                f"| {heap:.0f} MiB | {time_to_first_step(program, folder):.2f} s |"
            )
            if megabytes == 50:
                seconds = time_sentencepiece(options.tokenizer, folder / "text.txt")
                peer = f"SentencePiece {sentencepiece.__version__}"
                table.append(f"| 50 MB | {peer} | {seconds:.1f} s | {50 / seconds:.1f} | | |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
