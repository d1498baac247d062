"""How many threads a rank takes."""

import re
import subprocess

import launch


def test_only_a_binding_that_was_asked_for_stays(tiny):
    """mpirun binds a lone rank to one core by default, which t5mpi undoes."""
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


def test_ranks_share_the_cores_unless_threads_are_set(tiny):
    def threads(*overrides, **options):
        log = tiny.run(
            "bench",
            "run",
            "data.max_source_tokens=2",
            "data.max_target_tokens=2",
            *overrides,
            **options,
        ).stderr
        return list(map(int, re.findall(r"(\d+) CPU thread", log)))

    (cores,) = threads()
    assert threads(ranks=2) == [max(cores // 2, 1)] * 2
    assert threads(env={"SLURM_CPUS_ON_NODE": "1"}) == [1]
    assert threads(f"run.threads={cores + 1}") == [cores + 1]
