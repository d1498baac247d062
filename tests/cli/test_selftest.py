"""`t5mpi selftest` passes on a sound machine and fails on a broken one."""

import re

import emulated
import launch


def table(job):
    """Each row's result, by its name."""
    return dict(re.findall(r"^(.+?) +(ok|FAILED|-) ", job.stdout, re.MULTILINE))


def on_emulator(*overrides, ranks=1, expect=0, **machine):
    env = emulated.machine(**machine)
    return launch.t5mpi(
        "selftest", *overrides, program=launch.EMULATED, ranks=ranks, env=env, expect=expect
    )


def test_the_cpu_passes_on_both_axes_of_a_grid():
    rows = table(launch.t5mpi("selftest", "run.device=cpu", "run.precision=fp32", ranks=4))
    for name in (
        "attend",
        "fp32 all-gather, data parallel",
        "fp64 all-reduce, tensor parallel",
        "loss after training",
    ):
        assert rows[name] == "ok"
    assert rows["speed of all-reduce, tensor parallel"] == "-"
    assert "FAILED" not in rows.values()


def test_two_ranks_pass_on_one_emulated_gpu():
    job = on_emulator("grid.model=2", "run.devices=[0]", "run.share_devices=true", ranks=2)
    rows = table(job)
    assert rows["bf16 all-reduce, tensor parallel"] == rows["loss after training"] == "ok"
    assert "FAILED" not in rows.values()


def test_a_t4_passes_in_fp16():
    job = on_emulator("run.precision=fp16", card="T4")
    assert "TFLOP/s in fp16" in job.stdout
    assert table(job)["activate"] == table(job)["loss after training"] == "ok"


def test_a_gpu_that_computes_nothing_fails_with_the_first_op_named():
    job = on_emulator(dry_above_mib=0, expect=1)
    assert table(job)["multiply"] == "FAILED"
    assert "checks failed. The first: zero fails" in job.stderr
    assert "passed" not in job.stdout


def test_a_grid_that_does_not_fit_the_ranks_is_bad_input():
    assert "does not divide" in launch.t5mpi("selftest", "grid.model=2", expect=2).stderr
