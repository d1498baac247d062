#!/usr/bin/env python3
"""Times the save of an AdamW state from a 2x2 grid beside dd, and a stop from signal to exit.

The default, t5-v1_1-base, takes about 10 GiB of memory and 6 GiB of disk. The exit status is 1 if a
target is missed.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SAVED = re.compile(r"Saved step \d+ \(.*\) in ([\d.]+) s")
DD_BLOCK = 4 << 20

INPUT = """
[run]
output = "{output}"
log_every = 1
[model]
preset = "{preset}"
tokenizer = "bytes"
[grid]
model = 2
[data]
train = "rows.tsv"
[train]
batch_size = 2
accumulate = 1
steps = 1000000
[checkpoint]
every = "24h"
keep = 1
"""


@dataclass
class Stop:
    micro_batch: float  # At most: the time of a whole step, which has one.
    save: float
    signal_to_exit: float
    size: int


def step_seconds(output: Path) -> list[float]:
    path = output / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line)["seconds"] for line in lines]


def train_and_stop(program: Path, folder: Path, preset: str) -> Stop:
    """Signals a generated run in its third step."""
    output = folder / "run"
    rows = [f"generated source {i:04}\ttarget {i:04}" for i in range(100)]
    (folder / "rows.tsv").write_text("\n".join(["source_text\ttarget_text", *rows, ""]))
    (folder / "input.toml").write_text(INPUT.format(output=output.name, preset=preset))
    command = [*"mpirun --bind-to none --oversubscribe -np 4".split(), str(program), "input.toml"]
    # Or mpirun waits for a second or two after a rank's exit with 75.
    environment = {**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": "0"}
    with open(folder / "log", "w+") as log:
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=log) as job:
            while job.poll() is None and len(step_seconds(output)) < 2:
                time.sleep(0.05)
            signalled = time.monotonic()
            job.send_signal(signal.SIGUSR1)
            job.wait()
            elapsed = time.monotonic() - signalled
        log.seek(0)
        text = log.read()
    saved = SAVED.search(text)
    if job.returncode != 75 or not saved:
        sys.exit(f"t5mpi did not save and stop:\n{text}")
    (checkpoint,) = (output / "checkpoints").iterdir()
    return Stop(step_seconds(output)[-1], float(saved[1]), elapsed, checkpoint.stat().st_size)


def time_dd(path: Path, size: int) -> float:
    started = time.monotonic()
    options = [f"bs={DD_BLOCK}", f"count={size}", "iflag=count_bytes", "conv=fsync", "status=none"]
    subprocess.run(["dd", "if=/dev/zero", f"of={path}", *options], check=True)
    return time.monotonic() - started


def report(name: str, seconds: float, limit: float, rule: str) -> bool:
    verdict = "within" if seconds <= limit else "MISSES"
    print(f"{name:<15}{seconds:7.2f} s   {verdict} {limit:.2f} s, {rule}")
    return seconds <= limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[2] / "t5mpi")
    parser.add_argument("--folder", type=Path, default=Path.cwd(), help="on the disk to measure")
    parser.add_argument("--preset", default="t5-v1_1-base")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.folder, prefix="benchmark-") as name:
        stop = train_and_stop(arguments.program.resolve(), Path(name), arguments.preset)
        dd = time_dd(Path(name) / "zeros", stop.size)

    gigabytes = stop.size / 1e9
    print(f"{arguments.preset} with AdamW on a 2x2 grid: {gigabytes:.2f} GB")
    print(f"{'dd conv=fsync':<15}{dd:7.2f} s")
    print(f"{'micro-batch':<15}{stop.micro_batch:7.2f} s")
    save_is_fast = report("save", stop.save, 2 * dd + 3 * gigabytes, "twice dd and 3 s per GB")
    stop_limit = stop.micro_batch + stop.save + 2
    stop_is_fast = report(
        "signal to exit", stop.signal_to_exit, stop_limit, "a micro-batch, a save and 2 s"
    )
    return 0 if save_is_fast and stop_is_fast else 1


if __name__ == "__main__":
    sys.exit(main())
