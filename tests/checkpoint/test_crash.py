"""SIGKILL at seeded moments changes no result. T5MPI_CRASH_KILLS sets the number of kills."""

import itertools
import os
import random
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from checkpoint_files import progress, read, snapshot, steps
from faults import Faults
from launch import read_jsonl, start, t5mpi, uses_mpich
from tiny import assert_identical, checkpoints, state

KILLS = int(os.environ.get("T5MPI_CRASH_KILLS", "9"))
RANKS = 2

# Chance alone would seldom hit the short phases. For each, the paths that it changes, a bound on
# the calls that pass before the kill, and the ranks that make such calls.
PHASES = {
    "saving": ("*.h5.partial", 16, 1),
    "renaming and pruning": ("*.h5", 5, 1),
    "evaluating": ("*/evaluations/*", 4, 1),
    "logging": ("*/metrics.jsonl", 5, 1),
    "exporting": ("*/model/*", 51, 1),
}
IS_MPICH = uses_mpich()
AT_ANY_TIME = ["one rank", "all ranks", "all ranks and mpirun"]
IN_A_SAVE = "while a save is in flight"
WRITE_SECONDS = 0.01  # A save then has three writes of that length.


def children_of(pid):
    children = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return children


def ranks_of(job):
    """The process ids of mpirun's children. MPICH has a proxy in between."""
    parents = children_of(job.pid) if IS_MPICH else [job.pid]
    return [rank for parent in parents for rank in children_of(parent)]


def kill(job, victims, rank=0):
    ranks = ranks_of(job) if job.poll() is None else []
    for pid in ranks[rank : rank + 1] if victims == "one rank" else ranks:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    if victims == "all ranks and mpirun":
        job.kill()


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def was_killed(job):
    try:
        log = job.communicate(timeout=30)[1]
    except subprocess.TimeoutExpired:
        survivors = list(filter(is_running, ranks_of(job)))
        kill(job, "all ranks and mpirun")
        assert len(survivors) < RANKS, "the job hangs with no rank killed"
        # Ending the others is mpirun's work, and it can hang when a rank dies as it connects.
        print(f"mpirun hung, with {len(survivors)} ranks running")
        return True
    assert not re.search(r"Skipped .*\.h5:|t5mpi:|Process received signal", log), log
    return job.returncode != 0


def partials(output):
    """The unfinished routine saves, each with a time that tells it from an earlier one."""
    found = set()
    for path in output.glob("checkpoints/step-0000000[1-8].h5.partial"):
        with suppress(OSError):
            found.add((path.name, path.stat().st_ctime_ns))
    return found


class Crashes:
    def __init__(self, tiny):
        self.tiny = tiny
        self.options = [
            f"grid.model={RANKS}",
            "train.steps=9",
            "checkpoint.every=2",
            "eval.every=3",
        ]
        self.options += [f"data.validation={tiny.dev}", 'eval.metrics=["loss", "chrf"]']
        self.options += ["decode.max_tokens=8"]
        self.faults = Faults(tiny.folder)
        self.generator = random.Random(int(os.environ.get("T5MPI_CRASH_SEED", "0")))
        # What killed ranks leave behind stays in the test's folder.
        litter = str(tiny.folder)
        self.env = {"OMPI_MCA_btl_vader_backing_directory": litter, "TMPDIR": litter}
        started = time.monotonic()
        self.unbroken = self.finish("unbroken")
        self.seconds = time.monotonic() - started

    def finish(self, name):
        return self.tiny.train(name, *self.options, ranks=RANKS, env=self.env)

    def kill_at_some_moment(self, job, victims):
        started = time.monotonic()
        while job.poll() is None and len(ranks_of(job)) < RANKS:
            time.sleep(0.005)
        try:
            job.wait(self.generator.uniform(0, self.seconds))
        except subprocess.TimeoutExpired:
            kill(job, victims, self.generator.randrange(RANKS))
            self.seconds *= 1.1
        else:  # The span of the moments follows the machine's speed, which changes with its load.
            self.seconds = max(self.seconds / 2, time.monotonic() - started)

    def kill_in_a_save(self, job, output, left):
        """`left` holds what an earlier kill left, which this job has yet to sweep."""
        saves = self.generator.randint(1, 2)
        seen = set()
        while job.poll() is None and len(seen) < saves:
            seen |= {name for name, _ in partials(output) - left}
            time.sleep(0.001)
        time.sleep(self.generator.uniform(0, 3.5 * WRITE_SECONDS))
        kill(job, self.generator.choice(AT_ANY_TIME), self.generator.randrange(RANKS))

    def attempt(self, name, kind):
        """True if the job was killed, and false if it finished first."""
        env = self.env
        if kind in PHASES:
            path, calls, ranks = PHASES[kind]
            after, rank = self.generator.randrange(calls), self.generator.randrange(ranks)
            env = env | self.faults.environment("kill", path=path, after=after, rank=rank)
        if kind == IN_A_SAVE:
            env = env | self.faults.environment("latency", seconds=WRITE_SECONDS)
        left = partials(name)
        with start(*self.tiny.arguments(name, *self.options), ranks=RANKS, env=env) as job:
            if kind == IN_A_SAVE:
                self.kill_in_a_save(job, name, left)
            if kind in AT_ANY_TIME:
                self.kill_at_some_moment(job, kind)
            return was_killed(job)


def history(output):
    """metrics.jsonl without its timings and its marks of a resume."""
    return [
        {key: value for key, value in event.items() if key not in ("seconds", "time", "resumed")}
        for event in read_jsonl(output / "metrics.jsonl")
    ]


def assert_resumable(output, unbroken):
    for path in checkpoints(output):
        read(path)
    if checkpoints(output):
        assert progress(checkpoints(output)[-1])["best_step"] in [-1, *steps(output)]
    if (output / "model/config.json").exists():
        assert snapshot(unbroken / "model").items() <= snapshot(output / "model").items()


def assert_same_run(output, unbroken):
    assert_identical(output, unbroken)
    assert history(output) == history(unbroken)
    assert snapshot(output / "model") == snapshot(unbroken / "model")
    assert state(output) == state(unbroken)
    assert set(steps(unbroken)) <= set(steps(output))
    assert [*output.rglob("*.h5.partial*"), *output.glob(".owner-*")] == []


def test_a_run_that_is_killed_again_and_again_ends_as_the_unbroken_one(tiny):
    crashes = Crashes(tiny)
    unbroken = crashes.unbroken
    assert [event["step"] for event in history(unbroken) if event["event"] == "train"] == [
        *range(1, 10)
    ]
    t5mpi("export", unbroken / "model", tiny.folder / "loaded")

    kills = run = 0
    others = [*AT_ANY_TIME, *PHASES]
    kinds = itertools.chain([IN_A_SAVE, *others], itertools.cycle([IN_A_SAVE] * 16 + others))
    kind = next(kinds)
    while kills < KILLS:
        run += 1
        assert run <= 10 * KILLS, f"no kill lands while {kind}"
        output = tiny.folder / f"run-{run}"
        while kills < KILLS and crashes.attempt(output, kind):
            kills += 1
            print(f"kill {kills}, in run {run}: {kind}; unfinished saves: {len(partials(output))}")
            kind = next(kinds)
            assert_resumable(output, unbroken)
        if kills == KILLS:
            crashes.finish(output)
        assert_same_run(output, unbroken)
