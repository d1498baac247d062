"""Runs a command as a Slurm job, by the job scripts' logic, and follows its log."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from t5mpi import program
from t5mpi.errors import Error, Stopped, error_of
from t5mpi.log import Log

LONGEST_PAUSE = 10  # Seconds between questions to the controller.
# A job that is requeued passes through some of these, but only for a moment.
ENDED = "COMPLETED FAILED CANCELLED TIMEOUT NODE_FAIL OUT_OF_MEMORY BOOT_FAIL DEADLINE PREEMPTED"


def call(*words: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which(words[0]):
        raise Error(f"{words[0]} is not on PATH. Submit from a login node, or leave out slurm=.")
    return subprocess.run(words, input=stdin, capture_output=True, text=True, errors="replace")


def submit(words: list[str], options: Sequence[str]) -> str:
    """No shell reads the options, and the script quotes every word."""
    script = (
        "#!/bin/bash\n"
        f"export T5MPI={shlex.quote(program.path())}\n"
        f"source {shlex.quote(str(program.JOB_LOGIC))} || exit 2\n"
        f"run_job {shlex.join(words)}\n"
    )
    usual = [f"--job-name=t5mpi-{words[0]}", "--requeue"]
    needed = ["--parsable", "--open-mode=append", "--output=slurm-%j.out", "--error=slurm-%j.out"]
    done = call("sbatch", *usual, *options, *needed, f"--chdir={os.getcwd()}", stdin=script)
    if done.returncode != 0:
        raise Error(done.stderr.strip())
    return done.stdout.split()[-1].partition(";")[0]


def outcome(job: str) -> tuple[str, int] | None:
    """The state and exit status of a job that has ended. A silent controller ends nothing."""
    done = call("scontrol", "show", "job", job)
    if "Invalid job id" in done.stderr:
        return "UNKNOWN", 1
    found = re.search(r"(?ms)^ +JobState=(\w+).*? ExitCode=(\d+)", done.stdout)
    return (found[1], int(found[2])) if found and found[1] in ENDED.split() else None


class Job:
    def __init__(self, number: str, path: Path, quiet: bool) -> None:
        self.number, self.path = number, path
        self.log = Log(quiet)
        self._position = 0

    def wait(self) -> tuple[str, int]:
        pause, seen = 0.2, None
        while True:
            earlier, seen = seen, outcome(self.number)
            with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
                file.seek(self._position)
                self.log.add(file.read())
                self._position = file.tell()
            if seen and (seen == earlier or seen[0] == "COMPLETED"):
                return seen
            time.sleep(1 if seen else pause)
            pause = min(pause * 1.1, LONGEST_PAUSE)


def find_or_submit(words: list[str], options: Sequence[str], quiet: bool, note: Path) -> Job:
    """A job outlives Python. `note` lets a new Python follow that job, and not submit a second."""
    asked = shlex.join([*options, *words])
    if note.exists():
        number, path, earlier = note.read_text().split("\0")
        if not outcome(number):
            if earlier == asked:
                return Job(number, Path(path), quiet)
            raise Error(
                f"Slurm job {number} is working in {note.parent}, with other settings. Wait for "
                f"it, end it with `scancel {number}`, or give another output."
            )
    number = submit(words, options)
    job = Job(number, Path(f"slurm-{number}.out").absolute(), quiet)
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text("\0".join([number, str(job.path), asked]))
    return job


def run(words: list[str], options: Sequence[str], quiet: bool, folder: Path) -> str:
    """Waits for the job's end, and returns its log. `folder` is where the job writes."""
    note = folder / ".slurm-job"
    job = find_or_submit(words, options, quiet, note)
    try:
        if not quiet:
            print(f"Waiting for Slurm job {job.number}, with the log {job.path}.", file=sys.stderr)
        state, status = job.wait()
    except KeyboardInterrupt:
        call("scancel", job.number)  # A job that runs saves at this.
        job.wait()
        note.unlink(missing_ok=True)
        raise KeyboardInterrupt(job.log.message or f"job {job.number} is cancelled.") from None
    note.unlink(missing_ok=True)
    if state == "COMPLETED":
        return job.path.read_text(errors="replace")
    if state == "FAILED":
        raise error_of(status, job.log)
    kind = Stopped if state == "CANCELLED" else Error
    raise kind(f"Slurm job {job.number} has ended in the state {state}. See {job.path}.")
