"""Signals, the STOP file and time limits, in each phase of a job; and jobs that are killed."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from launch import (
    MPIRUN,
    ending,
    environment,
    events,
    ranks_of,
    read_jsonl,
    running,
    t5mpi,
    uses_mpich,
)
from launch import command as command_line
from tiny import (
    ENDLESS,
    assert_identical,
    checkpoints,
    generated_rows,
    lines_logged,
    state,
    wait_until,
    write_jsonl,
)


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
def test_the_start_gives_way_to_the_job_script(tiny, reason):
    asking = {"T5MPI_DEADLINE": "1"} if reason == "time_limit" else {"T5MPI_STOP_REQUEST": "."}
    assert "while starting" in tiny.run("train", "run", env=asking, ranks=2, expect=75).stderr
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_at_mpirun_leaves_time_for_a_slow_save(tiny, faults, number):
    """mpirun sends SIGTERM after a second, and SIGKILL after another."""
    if uses_mpich():
        pytest.skip("needs Open MPI: the ranks pause only its mpirun")
    env = {**faults.environment("slow", seconds=2), "OMPI_MCA_odls_base_sigkill_timeout": "1"}
    with running(*tiny.arguments("run", ENDLESS), ranks=2, env=env) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
        job.send_signal(number)
        assert "stopped by a signal at step" in ending(job)[1]
    assert_stopped_with_nothing_lost(tiny, "signal", grid=(2, 1))


def test_a_hangup_under_nohup_and_a_closed_log_stop_nothing(tiny):
    words = ["nohup", *command_line(*tiny.arguments("run", ENDLESS, "run.log_every=1"))]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment(), **pipes) as job:
        try:
            wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
            job.stderr.close()
            job.send_signal(signal.SIGHUP)
            steps = lines_logged(tiny.folder / "run")
            wait_until(lambda: lines_logged(tiny.folder / "run") >= steps + 100, job)
        finally:
            job.terminate()
    assert job.returncode == 75
    assert_stopped_with_nothing_lost(tiny, "signal")


def test_a_log_that_is_closed_from_the_start_goes_into_no_file(tiny):
    tiny.train("run", "run.log_every=1", preexec_fn=lambda: os.closerange(0, 3))
    assert_identical(tiny.folder / "run", tiny.train("plain"))


@pytest.mark.parametrize(
    ("command", "setting", "reads"),
    [
        ("train", "data.train", 2),  # While it is hashed.
        ("train", "data.train", 50),  # While it is tokenized.
        ("eval", "data.validation", 2),
        ("predict", "predict.input", 2),
    ],
)
def test_reading_data_heeds_a_stop(tiny, faults, command, setting, reads):
    large = tiny.folder / "large.jsonl"
    large.write_bytes(tiny.data.read_bytes() * 20_000)
    env = faults.environment("signal", path="*/large.jsonl", after=reads)
    log = tiny.run(command, "run", f"{setting}={large}", env=env, expect=75).stderr
    assert "stopped by a signal" in log


def test_loading_and_exporting_heed_a_stop(tiny, faults):
    output, expected = tiny.folder / "run", tiny.train("unbroken")
    stopped = {"state": "stopped", "step": 4, "reason": "signal", "saved_step": 4}
    exporting = faults.environment("signal", path="*/.export.partial/config.json*")
    tiny.run("train", "run", env=exporting, expect=75)
    assert state(output) == stopped and not (output / "model" / "config.json").exists()

    verifying = faults.environment("signal", path="*.h5")
    log = tiny.run("train", "run", env=verifying, expect=75).stderr
    assert "while starting. The same command goes on from step 4" in log
    assert state(output) == stopped
    assert_identical(tiny.train("run"), expected)
    tiny.run("train", "run", env=verifying, expect=75)
    assert state(output)["state"] == "finished"

    (tiny.folder / "from.toml").write_text('model.from = "run/model"\ndata.train = "train.jsonl"')
    loading = faults.environment("signal", path="*/model.safetensors", after=5)
    t5mpi("from.toml", env=loading, cwd=tiny.folder, expect=75)


def test_a_stop_at_a_waiting_rank_reaches_the_one_that_works(tiny):
    """Rank 1 reads its input file from a pipe that nobody writes to."""
    for name in "ab":
        (tiny.folder / name).mkdir()
    shutil.copy(tiny.input, tiny.folder / "a")
    os.mkfifo(tiny.folder / "b" / "input.toml")
    first, second = (
        ["-np", "1", "-wdir", tiny.folder / n, *command_line("input.toml")] for n in "ab"
    )
    with running(*first, ":", *second, program=MPIRUN) as job:
        wait_until(lambda: len(ranks_of(job)) == 2, job)
        pipe = os.open(tiny.folder / "b" / "input.toml", os.O_WRONLY)  # It waits for the reader.
        os.kill(ranks_of(job)[0], signal.SIGUSR1)
        assert ending(job)[0] == 75
        os.close(pipe)


@pytest.mark.parametrize(
    ("command", "key"),
    [("train", "data.train"), ("eval", "data.validation"), ("predict", "predict.input")],
)
def test_a_pipe_is_refused_as_data(tiny, command, key):
    os.mkfifo(pipe := tiny.folder / "pipe.csv")
    log = tiny.run(command, "run", f"{key}={pipe}", expect=2, timeout=60).stderr
    assert "pipe.csv: this is a pipe or a device" in log


def test_a_killed_job_is_called_dead_and_leaves_the_stop_file_to_others(tiny):
    output = tiny.folder / "run"
    with running(*tiny.arguments("run", ENDLESS, "checkpoint.every=2")) as job:
        wait_until(lambda: lines_logged(output) >= 5, job)
    deadline = time.monotonic() + 60
    while state(output)["state"] == "running" and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (state(output)["state"], state(output)["reason"]) == ("failed", "the job was killed")

    # As a power cut leaves it.
    (output / "status.json").write_text(json.dumps({"state": "running", "step": 4, "reason": None}))
    assert "failed at step 4: the job was killed" in t5mpi("inspect", output).stdout
    for command in ("eval", "predict"):
        (output / "STOP").touch()
        settings = [f"data.validation={tiny.dev}", f"predict.input={tiny.dev}"]
        assert "the STOP file" in tiny.run(command, "run", *settings, expect=75).stderr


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
        ("run.precision=int8", "the settings have changed"),
    ]:
        assert words in t5mpi(*arguments, change, expect=2).stderr
    assert "Resuming after row" in t5mpi(*arguments).stderr
    assert not (tiny.folder / "out.jsonl.partial").exists()
    tiny.run(command, "run", *settings)
    name = "scores.jsonl" if command == "score" else "predictions.jsonl"
    assert read_jsonl(output) == read_jsonl(tiny.folder / "run" / name)
