#!/usr/bin/env python3
"""Times saves beside dd: what a routine save adds, and signal to exit.

--writes counts a 2x2 save's writes with strace at each shard level, and times saves on a file
system that adds 2 ms to every write and lock. The sizes 0.7 and 7 take 2 and 17 GB of memory. The
exit status is 1 if a target is missed.
"""

import argparse
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SAVED = re.compile(r"Saved step \d+ \(.*\) in ([\d.]+) s")
MODELS = {
    "0.7": ["model.preset=t5-small"],
    "7": ["model.preset=t5-v1_1-large", "model.encoder_layers=17", "model.decoder_layers=17"],
    "3.1": ["model.preset=t5-v1_1-large", "optimizer.name=adafactor"],
}
ROUTINE_SAVES, TURNS = 3, 3
CONTIGUOUS_COLLECTIVE = "4"  # Of H5D_mpio_actual_io_mode_t.

INPUT = """
[run]
output = "run"
device = "cpu"
precision = "fp32"
log_every = 1
[model]
tokenizer = "bytes"
[data]
train = "rows.tsv"
[train]
batch_size = 2
accumulate = 1
steps = 1000000
[checkpoint]
every = "24h"
"""


@dataclass
class Bench:
    program: Path
    folder: Path
    model: list[str]

    def start(
        self, ranks: int, *settings: str, wrapper: tuple[str, ...] = ()
    ) -> subprocess.Popen[str]:
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        launcher = f"mpirun --bind-to none --oversubscribe -np {ranks}".split() if ranks > 1 else []
        grid = ["grid.model=2", "grid.shard=parameters"] if ranks > 1 else []
        words = [*launcher, *wrapper, str(self.program), "input.toml", *self.model, *grid]
        # Or mpirun waits for a second or two after a rank's exit with 75.
        environment = {**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": "0"}
        return subprocess.Popen(
            [*words, *settings], cwd=self.folder, env=environment, stderr=subprocess.PIPE, text=True
        )

    def checkpoint_bytes(self) -> int:
        return next((self.folder / "run/checkpoints").iterdir()).stat().st_size

    def dd(self, size: int) -> float:
        path = self.folder / "zeros"
        options = ["bs=4M", f"count={size}", "iflag=count_bytes", "conv=fsync", "status=none"]
        times = []
        for _ in range(TURNS):
            started = time.monotonic()
            subprocess.run(["dd", "if=/dev/zero", f"of={path}", *options], check=True)
            times.append(time.monotonic() - started)
            path.unlink()
            os.sync()
        return statistics.median(times)


def lines_of(job: subprocess.Popen[str]) -> Iterator[str]:
    assert job.stderr
    log = []
    for line in job.stderr:
        log.append(line)
        yield line
    sys.exit("t5mpi ended early:\n" + "".join(log[-20:]))


def stop(job: subprocess.Popen[str]) -> float:
    """The seconds from a signal to the exit."""
    signalled = time.monotonic()
    job.send_signal(signal.SIGUSR1)
    log = job.communicate()[1]
    if job.returncode != 75:
        sys.exit(f"t5mpi did not save and stop:\n{log}")
    return time.monotonic() - signalled


def added_by_saves(job: subprocess.Popen[str], quiet: float) -> list[float]:
    """For each save after the first, how much longer its cycle took than its steps would alone.

    A cycle runs from the end of one save to that of the next, and starts with `quiet` seconds."""
    cycles: list[list[float]] = []
    for line in lines_of(job):
        if line.startswith("step ") and cycles:
            cycles[-1].append(time.monotonic())
        if SAVED.match(line):
            if len(cycles) == ROUTINE_SAVES:
                break
            cycles.append([time.monotonic()])
    added = []
    for ends in cycles:
        alone = statistics.mean(b - a for a, b in pairwise(ends) if b < ends[0] + quiet)
        added.append(ends[-1] - ends[0] - (len(ends) - 1) * alone)
    return added


def report(name: str, values: list[float], dd: float, most: float) -> bool:
    ratio = statistics.median(values) / dd
    listed = ", ".join(f"{value:.2f}" for value in values)
    verdict = "within" if ratio <= most else "MISSES"
    print(f"  {name}: {listed} s; {ratio:.2f} times dd, {verdict} {most}", flush=True)
    return ratio <= most


def time_saves(bench: Bench, quiet: float) -> bool:
    cores = len(os.sched_getaffinity(0))
    is_fast = True
    for name, ranks, threads, most in [
        ("one rank, with a spare core", 1, cores - 1, 1),
        ("a 2x2 grid, with no spare core", 4, -(-cores // 4), 2),
    ]:
        with bench.start(ranks, f"run.threads={threads}", f"checkpoint.every={quiet}s") as job:
            added = added_by_saves(job, quiet)
            to_exit = stop(job)
        size = bench.checkpoint_bytes()
        dd = bench.dd(size)
        print(f"{size / 1e9:.2f} GB from {name}. dd conv=fsync takes {dd:.2f} s.")
        is_fast &= report("a routine save adds", added, dd, most)
        is_fast &= report("signal to exit", [to_exit], dd, 2.5)
    return is_fast


def save_once(bench: Bench, ranks: int, *settings: str, wrapper: tuple[str, ...]) -> float:
    """The seconds of the save at a stop after the first step."""
    with bench.start(ranks, *settings, wrapper=wrapper) as job:
        next(line for line in lines_of(job) if line.startswith("step "))
        (bench.folder / "run/STOP").touch()
        log = job.communicate()[1]
    saved = SAVED.search(log)
    if not saved:
        sys.exit(f"t5mpi did not save:\n{log}")
    return float(saved[1])


def preload_faults(bench: Bench) -> tuple[str, ...]:
    library = bench.folder / "faults.so"
    source = ROOT / "tests/support/faults.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return ("env", f"LD_PRELOAD={library}")


def count_writes(bench: Bench) -> bool:
    trace = bench.folder / "trace"
    tracing = (*preload_faults(bench), f"FAULT_TRACE={trace}")
    calls = "trace=write,writev,pwrite64,pwritev,pwritev2"
    strace = ("strace", "--seccomp-bpf", "-ff", "-y", "-s0", "-e", calls, "-o", "calls")
    are_large = True
    for shard in ("none", "optimizer", "parameters"):
        save_once(bench, 4, f"grid.shard={shard}", wrapper=(*strace, *tracing))
        modes = re.findall(r" transfer (\d+)", trace.read_text())
        trace.unlink()
        collective = modes.count(CONTIGUOUS_COLLECTIVE)
        sizes: list[int] = []
        for path in list(bench.folder.glob("calls.*")):
            sizes += map(int, re.findall(r"\.h5\.partial>.* = (\d+)$", path.read_text(), re.M))
            path.unlink()
        mean = statistics.mean(sizes) / 1024
        print(f"2x2, grid.shard={shard}: {len(sizes)} writes of {mean:.0f} KiB on average")
        print(f"  HDF5 reports {collective} of {len(modes)} transfers as collective", flush=True)
        are_large &= mean >= 512 and collective == len(modes) > 0
    return are_large


def time_with_latency(bench: Bench) -> bool:
    slow = (*preload_faults(bench), "FAULT=latency", "FAULT_SECONDS=0.002")
    turns = [[save_once(bench, ranks, wrapper=slow) for ranks in (1, 4)] for _ in range(TURNS)]
    alone, split = map(statistics.median, zip(*turns, strict=True))
    print(f"With 2 ms for each write and lock: 1x1 {alone:.2f} s, 2x2 {split:.2f} s")
    return bool(split <= 2 * alone)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "t5mpi")
    parser.add_argument("--folder", type=Path, default=Path.cwd(), help="on the disk to measure")
    parser.add_argument("--size", choices=MODELS, default="0.7", help="in GB")
    parser.add_argument("--writes", action="store_true", help="in place of the times beside dd")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.folder, prefix="benchmark-") as name:
        bench = Bench(arguments.program.resolve(), Path(name).resolve(), MODELS[arguments.size])
        rows = [f"generated source {i:04}\ttarget {i:04}" for i in range(100)]
        (bench.folder / "rows.tsv").write_text("\n".join(["source_text\ttarget_text", *rows, ""]))
        (bench.folder / "input.toml").write_text(INPUT)
        if arguments.writes:
            return 0 if count_writes(bench) & time_with_latency(bench) else 1
        return 0 if time_saves(bench, quiet=max(3, 1.5 * float(arguments.size))) else 1


if __name__ == "__main__":
    sys.exit(main())
