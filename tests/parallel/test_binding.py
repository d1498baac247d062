"""How many threads a rank takes."""

import re
import subprocess

import launch
import pytest
from tiny import GRADIENT_STEP, STRIPED, assert_close, gradients


def test_the_launchers_binding_stays_and_idle_cores_draw_a_warning(tiny):
    if launch.uses_mpich():
        pytest.skip("needs Open MPI: only its mpirun binds by default, and draws the warning")
    defaults = {
        name: value for name, value in launch.environment().items() if "_policy" not in name
    }

    def threads_and_warnings(name, *launcher):
        words = [*launcher, *launch.command(*tiny.arguments(name, "train.steps=1"))]
        done = subprocess.run(words, env=defaults, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        threads = int(re.search(r"(\d+) CPU thread", done.stderr)[1])
        return threads, done.stderr.count("give mpirun `--bind-to none`")

    mpirun = [launch.MPIRUN, "-np", "1"]
    cores, warnings = threads_and_warnings("alone")
    assert warnings == 0
    assert threads_and_warnings("unbound", *mpirun, "--bind-to", "none") == (cores, 0)
    assert threads_and_warnings("bound", *mpirun, "--bind-to", "hwthread") == (1, int(cores > 1))
    threads, warnings = threads_and_warnings("default", *mpirun)
    assert warnings == int(threads < cores)


def test_limits_on_openmp_change_no_result(tiny):
    settings = [*STRIPED, *GRADIENT_STEP, "model.encoder_layers=1", "model.decoder_layers=1"]
    expected = gradients(tiny.train("one", *settings, "run.threads=1"))
    limits = {"OMP_THREAD_LIMIT": "2", "OMP_DYNAMIC": "true", "OMP_MAX_ACTIVE_LEVELS": "0"}
    for name, value in limits.items():
        output = tiny.train(name, *settings, "run.threads=5", env={name: value})
        assert_close(gradients(output), expected, 1e-4)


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
