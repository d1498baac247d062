"""The Python package of the checkout, on the program that the tests have built."""

import os
from pathlib import Path

import launch
from t5mpi import program
from tiny import SMALL

VARIABLES = {"T5MPI": str(launch.PROGRAM), "PYTHONPATH": str(launch.ROOT / "python")}
TINY = {
    key: int(value) if value.isdigit() else value
    for key, _, value in (word.partition("=") for word in SMALL)
}


def use(monkeypatch, folder):
    """Makes `folder` the working directory, by which `processes_in` knows a test's processes."""
    for name, value in launch.environment(VARIABLES).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(program, "JOB_LOGIC", launch.ROOT / "jobs" / "t5mpi-job.sh")
    monkeypatch.chdir(folder)


def processes_in(folder):
    """The names of the other processes that work in this folder, by their ids."""
    found = {}
    for link in Path("/proc").glob("[0-9]*/cwd"):
        process = int(link.parent.name)
        try:
            if link.readlink() == folder and process != os.getpid():
                found[process] = launch.process_name(process)
        except OSError:
            continue
    return found
