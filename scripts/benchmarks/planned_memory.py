#!/usr/bin/env python3
"""Compares the bytes that `t5mpi check` plans with the peak memory of real runs on the CPU.

Each run takes one step on rows of full length, saves and exports; or it evaluates. The peak is the
largest rank's resident set, less that of the same job with a tiny model. It needs 7 GiB of memory
and 7 GiB in the temporary folder, and prints the figures behind docs/internals/planner.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

GIB = 2**30
COMMON = """model.tokenizer=bytes run.device=cpu run.precision=fp32 train.steps=1 train.batch_size=4
    data.max_source_tokens=32 data.max_target_tokens=8"""
TINY = """model.d_model=8 model.d_ff=16 model.d_kv=4 model.heads=2 model.encoder_layers=2
    model.decoder_layers=2 model.vocab_size=384 train.batch_size=4 decode.batch_size=1"""
NARROW = """model.preset=t5-v1_1-base model.vocab_size=384 model.d_kv=16 data.max_source_tokens=128
    data.max_target_tokens=32"""
# What it is, its ranks, and its settings.
RUNS = [
    ("t5-v1_1-small, AdamW", 1, "model.preset=t5-v1_1-small"),
    ("t5-base, Adafactor, bf16", 1,
     "model.preset=t5-base optimizer.name=adafactor run.precision=bf16"),
    ("a narrow model, 128 rows in 2 micro-batches", 1,
     f"{NARROW} model.d_model=32 model.d_ff=1024 model.heads=2 train.batch_size=128 "
     "train.accumulate=2"),
    ("48 thin layers, recomputed, 96 rows", 1,
     f"{NARROW} model.d_model=512 model.d_ff=16 model.heads=1 model.encoder_layers=24 "
     "model.decoder_layers=24 train.batch_size=96 grid.recompute=layers"),
    ("mt5-small with 100,000 entries, AdamW, bf16, optimizer sharded", 2,
     "model.preset=mt5-small model.vocab_size=100000 run.precision=bf16 grid.shard=optimizer"),
    ("t5-v1_1-base, Adafactor, parameters sharded", 2,
     "model.preset=t5-v1_1-base optimizer.name=adafactor grid.shard=parameters"),
    ("t5-base, AdamW, split in 2, optimizer sharded", 4,
     "model.preset=t5-base grid.model=2 grid.shard=optimizer"),
    ("Switch base with 3 experts, Adafactor, split in 2", 2,
     "model.preset=switch-base-8 model.experts=3 optimizer.name=adafactor grid.model=2"),
    ("flan-t5-base, LoRA", 1,
     "model.preset=flan-t5-base lora.rank=16 data.max_source_tokens=128"),
    ("evaluation with 16 beams for 64 rows", 1,
     f"{NARROW} model.d_model=32 model.d_ff=32 model.d_kv=32 model.encoder_layers=1 "
     "eval.metrics=exact_match decode.beams=16 decode.min_tokens=32 decode.max_tokens=32 "
     "eval.max_rows=64"),
]  # fmt: skip


def peak_of(words: list[str]) -> int:
    """The largest resident set among a command's processes."""
    with tempfile.TemporaryFile() as log:
        job = subprocess.Popen(words, stdout=log, stderr=log)
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = status
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return usage.ru_maxrss * 1024


def compare(program: str, folder: Path, ranks: int, settings: str) -> tuple[int, int]:
    """Returns the planned bytes and the measured ones."""
    evaluates = "eval.metrics" in settings
    rows = [{"source_text": f"{i} source " * 40, "target_text": "target " * 10} for i in range(128)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    path = folder / "input.toml"
    path.write_text(f'[data]\n{"validation" if evaluates else "train"} = "rows.jsonl"\n')
    words = [str(path), f"run.output={folder / 'run'}", *COMMON.split(), *settings.split()]

    check = [program, "check", *words, f"--ranks={ranks}", "--json"]
    plan = json.loads(subprocess.run(check, capture_output=True, check=True).stdout)
    mpirun = ["mpirun", "--bind-to", "none", "-np", str(ranks)]
    job = [*mpirun, program, "eval" if evaluates else "train", *words]
    idle = peak_of([*job, *TINY.split(), f"run.output={folder / 'idle'}"])
    return plan["bytes_per_rank"], peak_of(job) - idle


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="./t5mpi")
    parser.add_argument("--only", default="", help="a part of the names of the runs to make")
    options = parser.parse_args()
    print("| run | ranks | planned, GiB | measured, GiB | error |\n|---|---|---|---|---|")
    errors = []
    for name, ranks, settings in (run for run in RUNS if options.only in run[0]):
        with tempfile.TemporaryDirectory() as folder:
            planned, measured = compare(options.program, Path(folder), ranks, settings)
        errors.append(planned / measured - 1)
        sizes = f"{planned / GIB:.2f} | {measured / GIB:.2f}"
        print(f"| {name} | {ranks} | {sizes} | {errors[-1]:+.1%} |", flush=True)
    return max(map(abs, errors)) > 0.1


if __name__ == "__main__":
    sys.exit(main())
