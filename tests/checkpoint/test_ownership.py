"""One job at a time in a run's folder. Another host is played by rewriting a job's claim."""

import json
import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from checkpoint_files import snapshot
from faults import Faults
from launch import start, t5mpi
from slurm_cluster import wait_until
from tiny import state

ENDLESS = ["train.steps=1000000", "run.threads=1"]
SILENT_SECONDS = 15


def claims(output):
    return list(output.glob(".owner-*"))


@contextmanager
def job_in(tiny, env=None):
    with start(*tiny.arguments("run", *ENDLESS), env=env) as job:
        try:
            yield job
        finally:
            job.kill()


@contextmanager
def owner(tiny, env=None):
    """A job that is training in the folder "run", and is killed at the end."""
    with job_in(tiny, env) as job:
        wait_until((tiny.folder / "run/metrics.jsonl").exists, lambda: "the first step")
        yield job


def move_to_another_host(output):
    (path,) = claims(output)
    claim = {**json.loads(path.read_text()), "host": "far", "machine": "another boot"}
    path.write_text(json.dumps(claim))
    return path


def slurm(folder, job, restarts=0, squeue="RUNNING"):
    """The environment of a Slurm job, with an squeue that always gives one reply."""
    mock = folder / "bin/squeue"
    mock.parent.mkdir(exist_ok=True)
    mock.write_text(f"#!/bin/sh\necho '{squeue}'\n")
    mock.chmod(0o755)
    return {
        "SLURM_JOB_ID": str(job),
        "SLURM_RESTART_COUNT": str(restarts),
        "SLURM_CLUSTER_NAME": "test",
        "PATH": f"{mock.parent}:{os.environ['PATH']}",
    }


@contextmanager
def beating(path):
    """Touches a claim as a live owner does."""
    done = threading.Event()

    def beat():
        while not done.wait(0.1):
            os.utime(path)

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def assert_taken_at_once(tiny, env=None):
    started = time.monotonic()
    output = tiny.train("run", env=env)
    assert time.monotonic() - started < SILENT_SECONDS
    assert state(output)["state"] == "finished" and claims(output) == []


@pytest.mark.sanitize
def test_a_second_job_is_refused_and_changes_nothing_until_the_first_is_killed(tiny):
    output = tiny.folder / "run"
    with owner(tiny) as first:
        first.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, first.pid, os.WSTOPPED)
        before = snapshot(output)
        log = tiny.run("train", "run", expect=2).stderr
        assert "in use" in log and f"process {first.pid}" in log
        assert snapshot(output) == before

        copy = shutil.copytree(output, tiny.folder / "copy")
        assert state(tiny.train(copy))["state"] == "finished"

        first.kill()  # It stays a zombie, which owns nothing.
        assert_taken_at_once(tiny)


def test_of_jobs_that_start_together_without_locks_exactly_one_wins(tiny):
    env = Faults(tiny.folder).environment("no_locks")
    with ExitStack() as stack:
        jobs = [stack.enter_context(job_in(tiny, env)) for _ in range(4)]
        wait_until(
            lambda: sum(job.poll() is not None for job in jobs) >= 3, lambda: "three refusals"
        )
        assert sorted(job.poll() or 0 for job in jobs) == [0, 2, 2, 2]
        assert len(claims(tiny.folder / "run")) == 1


def test_a_live_owner_on_another_host_is_known_by_its_beat(tiny):
    with owner(tiny):
        move_to_another_host(tiny.folder / "run")
        assert "on far" in tiny.run("train", "run", expect=2).stderr


def test_a_silent_owner_on_another_host_loses_the_folder_and_ends_when_it_wakes(tiny):
    with owner(tiny) as first:
        first.send_signal(signal.SIGSTOP)
        move_to_another_host(tiny.folder / "run")
        assert state(tiny.train("run"))["state"] == "finished"
        first.send_signal(signal.SIGCONT)
        assert "claim to its folder is gone" in first.communicate(timeout=30)[1]
        assert first.returncode == 1


@pytest.mark.parametrize(
    ("successor", "is_free"),
    [
        ({"job": 7, "restarts": 1}, True),
        ({"job": 8, "squeue": "CANCELLED"}, True),
        ({"job": 8, "squeue": "slurm_load_jobs error: Invalid job id specified"}, True),
        ({"job": 7}, False),
        ({"job": 8}, False),
        ({"job": 8, "squeue": "slurm_load_jobs error: Unable to contact slurm controller"}, False),
    ],
)
def test_slurm_shows_at_once_that_a_job_on_another_node_has_ended(tiny, successor, is_free):
    with owner(tiny, slurm(tiny.folder, 7)):
        pass
    claim = move_to_another_host(tiny.folder / "run")
    env = slurm(tiny.folder, **successor)
    if is_free:
        assert_taken_at_once(tiny, env)
    else:
        with beating(claim):
            assert "Slurm job 7" in tiny.run("train", "run", env=env, expect=2).stderr


def test_a_job_that_slurm_has_suspended_keeps_its_folder_and_is_not_called_dead(tiny):
    with owner(tiny, slurm(tiny.folder, 7)) as first:
        first.send_signal(signal.SIGSTOP)
        move_to_another_host(tiny.folder / "run")
        env = slurm(tiny.folder, 8, squeue="SUSPENDED")
        assert "Slurm job 7" in tiny.run("train", "run", env=env, expect=2).stderr
        described = t5mpi("inspect", tiny.folder / "run", env={"PATH": env["PATH"]}).stdout
        assert "running at step" in described


@pytest.mark.sanitize
def test_a_half_written_claim_holds_nothing(tiny):
    (tiny.folder / "run").mkdir()
    (tiny.folder / "run/.owner-1").write_text("")
    (tiny.folder / "run/.owner-2").write_text('{"host": "far", "pid"')
    assert_taken_at_once(tiny)
