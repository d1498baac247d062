"""mpirun binds a lone rank to one core by default, which t5mpi undoes unless it was asked for."""

import re
import subprocess

import launch


def test_only_a_binding_that_was_asked_for_stays(tiny):
    defaults = {
        name: value for name, value in launch.environment().items() if "_policy" not in name
    }

    def threads(name, *launcher):
        words = [*launcher, *launch.command(*tiny.arguments(name, "train.steps=1"))]
        done = subprocess.run(words, env=defaults, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return int(re.search(r"(\d+) CPU thread", done.stderr)[1])

    assert threads("default", "mpirun", "-np", "1") == threads("alone")
    assert threads("asked", "mpirun", "-np", "1", "--bind-to", "hwthread") == 1
