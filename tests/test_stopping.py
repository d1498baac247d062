"""Signals, the STOP file, time limits and stalls."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from launch import events, read_jsonl, start, t5mpi
from tiny import (
    assert_identical,
    checkpoints,
    generated_rows,
    lines_logged,
    state,
    wait_until,
    write_jsonl,
)

ENDLESS = "train.steps=1000000"


def ranks_of(job):
    """The process ids that this mpirun started."""
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text()
    return sorted(map(int, children.split()))


@contextlib.contextmanager
def running(*arguments, **options):
    with start(*arguments, **options) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                for process in [*ranks_of(job), job.pid]:
                    os.kill(process, signal.SIGKILL)


def ending(job):
    log = job.communicate(timeout=120)[1]
    return job.returncode, log


def assert_stopped_with_nothing_lost(tiny, reason, *overrides, grid=(1, 1)):
    output = tiny.folder / "run"
    step = state(output)["step"]
    assert state(output) == {"state": "stopped", "step": step, "reason": reason, "saved_step": step}
    assert lines_logged(output) == step == int(checkpoints(output)[-1].stem[5:])
    settings = [*overrides, f"train.steps={step + 2}"]
    unbroken = tiny.train("unbroken", *settings, grid=grid)
    assert_identical(tiny.train("run", *settings, grid=grid), unbroken)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_at_one_rank_saves_and_exits_75(tiny, number):
    settings = ["train.accumulate=2", "grid.model=2"]
    with running(*tiny.arguments("run", ENDLESS, *settings), ranks=4) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
        for _ in range(2):  # Slurm sends it more than once.
            os.kill(ranks_of(job)[-1], number)
        status, log = ending(job)
    assert status == 75
    assert log.count("stopped by a signal") == 1
    assert_stopped_with_nothing_lost(tiny, "signal", *settings, grid=(2, 2))


@pytest.mark.sanitize
def test_the_stop_file_is_obeyed_and_removed(tiny):
    stop_file = tiny.folder / "run" / "STOP"
    with running(*tiny.arguments("run", ENDLESS)) as job:
        wait_until(lambda: lines_logged(stop_file.parent) >= 2, job)
        assert state(stop_file.parent)["state"] == "running"
        stop_file.touch()
        assert ending(job)[0] == 75
    assert not stop_file.exists()
    assert_stopped_with_nothing_lost(tiny, "stop_file")


@pytest.mark.parametrize("command", ["eval", "predict"])
def test_the_stop_file_of_a_training_job_is_left_to_it(tiny, command):
    stop_file = tiny.folder / "run" / "STOP"
    settings = [f"data.validation={tiny.dev}", f"predict.input={tiny.dev}", "decode.max_tokens=2"]
    with running(*tiny.arguments("run", ENDLESS)) as job:
        wait_until(lambda: lines_logged(stop_file.parent) >= 2, job)
        job.send_signal(signal.SIGSTOP)
        stop_file.touch()
        tiny.run(command, "run", *settings)
        job.send_signal(signal.SIGCONT)
        assert ending(job)[0] == 75

    stop_file.touch()
    assert "the STOP file" in tiny.run(command, "run", *settings, expect=75).stderr
    tiny.run(command, "run", *settings, "decode.max_tokens=3")  # No finished row forbids it.


@pytest.mark.parametrize("source", ["setting", "job"])
def test_the_time_limit_stops_the_run(tiny, source):
    limit = ["run.time_limit=3s"] if source == "setting" else []
    deadline = {"T5MPI_DEADLINE": str(int(time.time()) + 3)} if source == "job" else {}
    tiny.run("train", "run", ENDLESS, *limit, env=deadline, expect=75)
    assert state(tiny.folder / "run")["reason"] == "time_limit"
    steps = state(tiny.folder / "run")["step"] + 1
    output = tiny.train("run", f"train.steps={steps}")
    assert [event["step"] for event in events(output, "train")] == list(range(1, steps + 1))


@pytest.mark.parametrize("reason", ["time_limit", "signal"])
def test_tokenizing_gives_way_to_the_job_script(tiny, reason):
    asking = {"T5MPI_DEADLINE": "1"} if reason == "time_limit" else {"T5MPI_STOP_REQUEST": "."}
    assert "while tokenizing" in tiny.run("train", "run", env=asking, ranks=2, expect=75).stderr
    stopped = {"state": "stopped", "step": 0, "reason": reason, "saved_step": 0}
    assert state(tiny.folder / "run") == stopped
    assert state(tiny.train("run"))["state"] == "finished"


@pytest.mark.parametrize("metric", ["loss", "chrf"])
def test_a_stop_cuts_an_evaluation_short_and_the_resume_repeats_it(tiny, metric):
    rows = generated_rows(4000 if metric == "loss" else 8)
    settings = [f"data.validation={write_jsonl(tiny.dev, rows)}", f'eval.metrics=["{metric}"]']
    settings += [
        "eval.every=2",
        "train.steps=2",
        "decode.min_tokens=2000",
        "decode.max_tokens=2000",
    ]
    output = tiny.folder / "run"
    with running(*tiny.arguments("run", *settings), ranks=2) as job:
        wait_until(lambda: lines_logged(output) >= 2, job)
        time.sleep(0.05)
        os.kill(ranks_of(job)[-1], signal.SIGUSR1)
        assert ending(job)[0] == 75
    assert (state(output)["saved_step"], events(output, "eval")) == (2, [])
    tiny.train("run", *settings)
    assert [(e["step"], e["rows"]) for e in events(output, "eval")] == [(2, len(rows))]


def test_a_stalled_collective_ends_the_job_with_a_message(tiny):
    with running(*tiny.arguments("run", ENDLESS, "run.stall_timeout=5s"), ranks=2) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
        os.kill(ranks_of(job)[-1], signal.SIGSTOP)
        status, log = ending(job)
    assert status == 1
    assert "another rank has stalled" in log
    assert state(tiny.folder / "run")["state"] == "failed"


def test_separate_tasks_are_refused_but_one_process_in_an_allocation_runs(tiny):
    tasks = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    refused = tiny.run("train", "run", env=tasks, expect=2).stderr
    assert "srun --mpi=pmix" in refused
    assert "mpirun" in refused
    assert not (tiny.folder / "run").exists()
    assert state(tiny.train("run", env={"SLURM_NTASKS": "4"}))["state"] == "finished"


@pytest.mark.parametrize("command", ["predict", "score"])
def test_a_stopped_file_goes_on_unless_its_basis_changed(tiny, command):
    tiny.train("run")
    rows = generated_rows(3000)
    source, output = write_jsonl(tiny.folder / "in.jsonl", rows), tiny.folder / "out.jsonl"
    settings = [f"predict.input={source}", "decode.batch_size=2", "decode.max_tokens=2"]
    settings += ["decode.sample=true"]
    arguments = [command, *tiny.arguments("run", *settings, f"predict.output={output}")]
    with running(*arguments) as job:
        wait_until((tiny.folder / "out.jsonl.partial" / "progress").exists, job)
        job.send_signal(signal.SIGTERM)
        assert ending(job)[0] == 75
    assert not output.exists()

    other = write_jsonl(tiny.folder / "other.jsonl", rows[::-1])
    for change, words in [
        ("--weights=initial", "the weights have changed"),
        (f"predict.input={other}", "the input has changed"),
        ("data.max_source_tokens=9", "the settings have changed"),
    ]:
        assert words in t5mpi(*arguments, change, expect=2).stderr
    assert "Resuming after row" in t5mpi(*arguments).stderr
    assert not (tiny.folder / "out.jsonl.partial").exists()
    tiny.run(command, "run", *settings)
    assert read_jsonl(output) == read_jsonl(tiny.folder / "run" / "predictions.jsonl")
