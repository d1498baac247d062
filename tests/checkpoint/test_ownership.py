"""One job at a time in a run's folder. Another host is played by rewriting a job's lease."""

import json
import os
import shutil
import signal
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from checkpoint_files import snapshot
from faults import Faults
from launch import start, t5mpi
from slurm_cluster import wait_until
from tiny import state

ENDLESS = ["train.steps=1000000", "run.threads=1"]
SILENT_SECONDS = 15


def leases(output):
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


def move_to_another_host(output, shares_locks=False):
    """Unless hosts share locks, the lease becomes a new file, which nobody has locked."""
    (path,) = leases(output)
    lease = {**json.loads(path.read_text()), "host": "far"}
    target = path if shares_locks else output / "moved"
    target.write_text(json.dumps(lease))
    return target.replace(path)


def slurm(job, restarts=0, cluster="test"):
    return {
        "SLURM_JOB_ID": str(job),
        "SLURM_RESTART_COUNT": str(restarts),
        "SLURM_CLUSTER_NAME": cluster,
    }


def freeze(job):
    job.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.pid, os.WSTOPPED)


def inspected_state(output, env=None):
    return json.loads(t5mpi("inspect", output, "--json", env=env).stdout)["state"]


def kill_with_its_exit_hook(job):
    """As when a node's processes all die, so that status.json is left saying "running"."""
    for child in children_of(job):
        os.kill(child, signal.SIGKILL)
    job.kill()
    job.wait()


def children_of(job):
    children = []
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{job.pid}\n" in path.read_text():
                children.append(int(path.parent.name))
    return children


@contextmanager
def beating(path):
    """Touches a lease as a live owner does."""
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
    assert state(output)["state"] == "finished" and leases(output) == []


@pytest.mark.sanitize
def test_a_second_job_is_refused_and_changes_nothing_until_the_first_is_killed(tiny):
    output = tiny.folder / "run"
    with owner(tiny) as first:
        freeze(first)
        before = snapshot(output)
        log = tiny.run("train", "run", expect=2).stderr
        assert "in use" in log and f"process {first.pid}" in log
        assert inspected_state(output) == "running"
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
        assert len(leases(tiny.folder / "run")) == 1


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
        assert "lease on its folder is gone" in first.communicate(timeout=30)[1]
        assert first.returncode == 1


@pytest.mark.parametrize(
    ("successor", "is_free"),
    [
        ({"job": 7, "restarts": 1}, True),
        ({"job": 7}, False),
        ({"job": 8, "restarts": 1}, False),
        ({"job": 7, "restarts": 1, "cluster": "other"}, False),
    ],
)
def test_only_a_requeued_job_takes_over_from_another_node_at_once(tiny, successor, is_free):
    with owner(tiny, slurm(7)):
        pass
    lease = move_to_another_host(tiny.folder / "run")
    env = slurm(**successor)
    if is_free:
        assert_taken_at_once(tiny, env)
    else:
        with beating(lease):
            assert "Slurm job 7" in tiny.run("train", "run", env=env, expect=2).stderr


def test_a_job_suspended_on_another_host_keeps_its_folder_until_it_is_requeued(tiny):
    """To the requeued job, the lock is one that a file server keeps for a dead host."""
    output = tiny.folder / "run"
    with owner(tiny, slurm(7)) as first:
        freeze(first)
        os.utime(move_to_another_host(output, shares_locks=True), (0, 0))
        assert "Slurm job 7" in tiny.run("train", "run", env=slurm(8), expect=2).stderr
        assert "running at step" in t5mpi("inspect", output).stdout
        assert_taken_at_once(tiny, slurm(7, restarts=1))


def test_a_dead_job_on_this_host_is_called_dead_at_once(tiny):
    output = tiny.folder / "run"
    with owner(tiny) as job:
        kill_with_its_exit_hook(job)
    assert state(output)["state"] == "running"
    with beating(*leases(output)):  # So only the free lock can show it.
        assert inspected_state(output) == "failed"
        t5mpi("report", output)
    assert "the job was killed" in (output / "report.html").read_text()


def test_no_child_process_inherits_the_lock(tiny):
    def has_lease_open(pid):
        return any(".owner-" in os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())

    with owner(tiny) as job:
        assert has_lease_open(job.pid)
        assert [has_lease_open(child) for child in children_of(job)] == [False]


def test_an_owner_without_locks_is_judged_by_its_beat(tiny):
    """The others can lock, and must not take the free lock for a sign of death."""
    output = tiny.folder / "run"
    with owner(tiny, Faults(tiny.folder).environment("no_locks")) as job:
        assert inspected_state(output) == "running"
        assert "in use" in tiny.run("train", "run", expect=2).stderr
        kill_with_its_exit_hook(job)
    os.utime(*leases(output), (0, 0))  # Spares inspect most of the wait.
    assert inspected_state(output) == "failed"


@pytest.mark.sanitize
def test_a_half_written_lease_holds_nothing(tiny):
    (tiny.folder / "run").mkdir()
    (tiny.folder / "run/.owner-1").write_text("")
    (tiny.folder / "run/.owner-2").write_text('{"host": "far", "pid"')
    assert_taken_at_once(tiny)
