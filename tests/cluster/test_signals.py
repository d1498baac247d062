"""Signals at random moments, at widths that reach oneDNN's kernels, and where handlers run."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from launch import driver, ending, running, t5mpi
from tiny import ENDLESS, Tiny, assert_identical, checkpoints, lines_logged, state, wait_until

SIGNALS = int(os.environ.get("T5MPI_STOP_SIGNALS", 12))
STOPS = [getattr(signal, f"SIG{name}") for name in "TERM USR1 INT HUP USR2 XCPU".split()]
STOPS_IN_A_RUN = 6
SMALL_WIDTHS = [
    *["model.d_model=512", "model.d_ff=2048", "model.d_kv=64", "model.heads=8"],
    *["model.encoder_layers=1", "model.decoder_layers=1", "optimizer.learning_rate=1e-4"],
    "train.batch_size=16",
]


def blocked_signals(thread):
    lines = (thread / "status").read_text().splitlines()
    mask = int(next(line for line in lines if line.startswith("SigBlk")).split()[1], 16)
    return {number for number in range(1, 32) if mask >> (number - 1) & 1}


def stop_at_random(tiny, settings, number, generator, timing):
    """One time in four the signal comes during the start, and else within the next three steps."""
    output = tiny.folder / "run"
    before = state(output)["saved_step"] if output.exists() else 0
    not_ignored = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}  # For nohup.
    with running(*tiny.arguments("run", ENDLESS, *settings), **not_ignored) as job:
        wait_until(lambda: number in blocked_signals(Path(f"/proc/{job.pid}")), job)
        if generator.random() < 0.25 and timing:
            time.sleep(generator.uniform(0, timing["start"]))
        else:
            began = time.monotonic()
            wait_until(lambda: lines_logged(output) > before, job)
            timing["start"] = time.monotonic() - began
            wait_until(lambda: lines_logged(output) > before + 1, job)
            time.sleep(generator.uniform(0, 3) * (time.monotonic() - began - timing["start"]))
        for _ in range(generator.randint(1, 3)):
            job.send_signal(number)
        status, log = ending(job)
    assert status == 75, f"{number.name}: {log}"
    step = lines_logged(output)
    assert state(output) == {
        "state": "stopped",
        "step": step,
        "reason": "signal",
        "saved_step": step,
    }
    assert int(checkpoints(output)[-1].stem[5:]) == step


@pytest.mark.parametrize("seed", range(SIGNALS // STOPS_IN_A_RUN))
def test_every_stop_signal_saves_and_the_resumed_run_is_an_unbroken_one(tmp_path, seed):
    tiny, generator, timing = Tiny(tmp_path, rows=64), random.Random(seed), {}
    settings = [*SMALL_WIDTHS, f"run.threads={1 + seed % 2}", "checkpoint.keep=1"]
    for number in generator.sample(STOPS, STOPS_IN_A_RUN):
        stop_at_random(tiny, settings, number, generator, timing)
    settings.append(f"train.steps={lines_logged(tmp_path / 'run') + 1}")
    assert_identical(tiny.train("run", *settings), tiny.train("unbroken", *settings))
    for path in [*tmp_path.rglob("*.h5"), *tmp_path.rglob("*.safetensors")]:
        path.unlink()  # A long campaign would fill the disk.


def test_one_thread_alone_can_take_a_signal(tiny):
    with running(*tiny.arguments("run", ENDLESS, *SMALL_WIDTHS, "run.threads=3")) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 1, job)
        threads = list(Path(f"/proc/{job.pid}/task").iterdir())
        others = {signal.SIGALRM, signal.SIGPROF, signal.SIGCHLD, signal.SIGWINCH, signal.SIGQUIT}
        takers = [thread for thread in threads if not {*STOPS, *others} <= blocked_signals(thread)]
        assert len(threads) > 3 and len(takers) == 1 and takers[0].name != str(job.pid)


def test_a_callers_handlers_stay_off_the_computing_threads_and_come_back(tiny):
    arguments = tiny.arguments("run", *SMALL_WIDTHS, "run.threads=2", "train.steps=6")
    printed = t5mpi(*arguments, program=driver("cli_caller"), cwd=tiny.folder).stdout.split()
    on_computing_threads, elsewhere, is_restored = map(int, printed)
    assert (on_computing_threads, is_restored) == (0, 1) and elsewhere > 0
