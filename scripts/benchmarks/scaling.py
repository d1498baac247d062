"""t5mpi beside itself: on more ranks, with more work, and at its start."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import Failure, Figure, Setup, Word, core_count, measure, rounded, training_steps
from training import MODEL, bench, fastest, in_turns, range_of_ratios

TINY = 'preset = "t5-small"\ntokenizer = "bytes"\nvocab_size = 384\nd_model = 64\nd_ff = 128\n'
TINY += "d_kv = 16\nheads = 4\nencoder_layers = 2\ndecoder_layers = 2"
LONG_RUN = 2000


def grids(setup: Setup) -> Iterator[Figure]:
    """The step of t5-small on other grids"""
    if setup.device != "cpu":
        return
    command = bench(setup, "t5-small", 8)
    mpirun: list[Word] = ["mpirun", "--bind-to", "none", "--oversubscribe"]
    mpirun += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    alone = f"one rank of {core_count()} threads"
    commands = {alone: command} | {
        f"{data} data parallel x {model} tensor parallel": [
            *mpirun,
            "-np",
            data * model,
            *command,
            f"grid.model={model}",
        ]
        for data, model in [(2, 1), (1, 2), (8, 1), (4, 2)]
    }
    results = in_turns(setup, commands)
    if not (one_rank := results.pop(alone, None)):
        return
    for grid, runs in results.items():
        best = fastest(runs)
        waiting = best["ops"]["communication"] / sum(best["ops"].values())
        remark = f"{range_of_ratios(runs, one_rank)}; communication takes {waiting:.0%}"
        yield Figure(grid, best["step_s"], alone, fastest(one_rank)["step_s"], remark=remark)


def logged_steps(setup: Setup, job: Path, steps: int) -> Iterator[tuple[int, int]]:
    """Trains, and yields each step's number and the process's id as the step is logged."""
    command = setup.t5mpi(job, f"train.steps={steps}", "run.log_every=1")
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        line = ""
        for line in process.stderr or []:
            if line.startswith("step "):
                yield int(line.split()[1].split("/")[0]), process.pid
    if process.returncode:
        raise Failure(line)


def resident_mib(process: int) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def more_steps(setup: Setup) -> Iterator[Figure]:
    job, short = setup.write_job(setup.e2e(), TINY), LONG_RUN // 10
    steps = logged_steps(setup, job, LONG_RUN + 20)  # So that it still runs when it is looked at.
    memory = {step: resident_mib(process) for step, process in steps if step in (short, LONG_RUN)}

    def per_token(count: int) -> float:
        steps = training_steps(job)[:count]
        tokens = sum(step["source_tokens"] + step["target_tokens"] for step in steps)
        return float(sum(step["seconds"] for step in steps) / tokens * 1e6)

    case, other = f"{LONG_RUN} steps of a tiny model", f"{short} steps"
    yield Figure(f"time per token, {case}", per_token(LONG_RUN), other, per_token(short), "µs")
    yield Figure("its memory", memory[LONG_RUN], other, memory[short], "MiB")


def larger_batch(setup: Setup) -> Figure:
    def per_token(batch: int) -> float:
        lengths = ["data.max_source_tokens=64", "data.max_target_tokens=16"]
        result = measure(
            *setup.t5mpi("bench", *lengths, f"train.batch_size={batch}", "train.steps=2")
        )
        return float(1e6 / result["rows_per_s"] / (64 + 16))

    return Figure("time per token, batch 80", per_token(80), "batch 8", per_token(8), "µs")


def longer_source(setup: Setup) -> Figure:
    def peak_kib(length: int) -> float:
        settings = ["model.preset=t5-small", "model.encoder_layers=2", "model.decoder_layers=2"]
        settings += ["train.batch_size=1", "train.steps=1", f"data.max_source_tokens={length}"]
        return float(measure(*setup.t5mpi("bench", *settings))["peak_gib"] * 2**20)

    peaks = {length: peak_kib(length) for length in (512, 2560, 5120)}
    near, far = ((peaks[length] - peaks[512]) / (length - 512) for length in (2560, 5120))
    return Figure("memory per source token, up to 5120", far, "up to 2560", near, "KiB")


def growth(setup: Setup) -> Iterator[Figure]:
    """Larger batches, longer runs and longer rows"""
    yield larger_batch(setup)
    yield from more_steps(setup)
    yield longer_source(setup)


def start(setup: Setup) -> Iterator[Figure]:
    """From launch to the start of step 1"""

    def wait() -> float:
        job = setup.write_job(setup.e2e(), f'from = "{MODEL}"')
        launched = time.perf_counter()
        (logged,) = [time.perf_counter() for _ in logged_steps(setup, job, 1)]
        return float(logged - launched - training_steps(job)[0]["seconds"])

    waits = [wait() for _ in range(5)]
    remark = f"the median of 5, from {rounded(min(waits))} to {rounded(max(waits))} s"
    yield Figure("t5-small, E2E", statistics.median(waits), remark=remark)
