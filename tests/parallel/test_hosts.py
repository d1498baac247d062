"""Jobs across several test hosts, with local disks, frozen ranks and cut links."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from checkpoint_files import read
from faults import traced
from hosts import Hosts
from launch import ending, t5mpi
from tiny import (
    ENDLESS,
    STRIPED,
    assert_identical,
    checkpoints,
    lines_logged,
    state,
    wait_until,
)


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    hosts = Hosts(tmp_path_factory.mktemp("hosts"), 4)
    yield hosts
    hosts.close()


@pytest.fixture
def hosts(machines):
    yield machines
    machines.reset()


def start_training(hosts, tiny, *settings, **options):
    job = hosts.start(*tiny.arguments("run", ENDLESS, *settings), hosts=hosts.names[:3], **options)
    wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
    return job


@pytest.mark.parametrize(("fault", "rank"), [("frozen", 2), ("frozen", 0), ("cut", 1)])
def test_a_lost_rank_is_named_and_the_launcher_ends(hosts, tiny, fault, rank):
    job = start_training(hosts, tiny, "run.stall_timeout=3s")
    host = hosts.names[rank]
    if fault == "cut":
        hosts.cut(host)
    else:
        os.kill(hosts.rank_on(host), signal.SIGSTOP)
    job.wait(60)  # TCP would take many minutes.
    hosts.reset()
    status, log = ending(job)
    assert status != 0
    first = next(line for line in log.splitlines() if line.startswith("t5mpi: "))
    assert first.startswith(f"t5mpi: rank {rank} on {host} stopped answering")
    assert state(tiny.folder / "run").items() >= {"state": "failed", "stalled": True}.items()


def test_ctrl_c_at_mpirun_saves_on_every_host(hosts, tiny, faults):
    job = start_training(hosts, tiny, env=faults.environment("slow", seconds=2))
    job.send_signal(signal.SIGINT)
    ending(job)
    step = lines_logged(tiny.folder / "run")
    stopped = {"state": "stopped", "step": step, "reason": "signal", "saved_step": step}
    assert state(tiny.folder / "run") == stopped
    for name in ("run", "unbroken"):
        words = tiny.arguments(name, f"train.steps={step + 1}")
        assert ending(hosts.start(*words, hosts=hosts.names[:3]))[0] == 0
    assert_identical(tiny.folder / "run", tiny.folder / "unbroken")


def test_four_hosts_write_at_once_through_caches_of_their_own_and_lose_no_byte(hosts, tiny, faults):
    """Each mount has its own page cache and its own locks, as NFS with `nolock` has."""
    store, mount, trace = tiny.folder / "store", tiny.folder / "nfs", tiny.folder / "trace"
    store.mkdir(), mount.mkdir()
    for name in hosts.names:
        if subprocess.run(hosts.on(name, "bindfs", store, mount)).returncode:
            pytest.skip("FUSE cannot mount here")
    settings = [*STRIPED, "train.steps=2", "checkpoint.every=1"]
    env = faults.environment("latency", seconds=0.002, trace=trace)
    status, log = ending(
        hosts.start(*tiny.arguments("nfs/run", *settings, "grid.model=2"), env=env)
    )
    assert status == 0, log
    owners = {(offset >> 23, rank) for rank, offset, _ in traced(trace, "write") if offset >= 0}
    assert owners == {(stripe, stripe % 4) for stripe in range(5)}
    assert [read(path)[0] for path in checkpoints(store / "run")] == [1, 2]
    assert_identical(store / "run", tiny.train("plain", *settings, grid=(2, 2)))


def test_copies_on_local_disks_must_agree(hosts, tiny):
    local = tiny.folder / "local"
    disks = [hosts.local_disk(name, local) for name in hosts.names]
    for disk in disks:
        shutil.copy(tiny.data, disk)
    arguments = tiny.arguments("run", f"data.train={local}/train.jsonl")

    (disks[2] / "train.jsonl").write_text(tiny.data.read_text().replace("a", "b", 1))
    status, log = ending(hosts.start(*arguments))
    assert status == 2
    assert f"{local}/train.jsonl differs between rank 0 on node1 and rank 2 on node3" in log

    (disks[0] / "train.jsonl").unlink()
    status, log = ending(hosts.start(*arguments))
    assert status == 2
    assert "No such file or directory. (Seen by rank 0 on node1.)" in log

    for disk in disks:
        shutil.copy(tiny.data, disk)
    assert ending(hosts.start(*arguments))[0] == 0

    status, log = ending(hosts.start(*arguments, f"run.output={local}/run"))
    assert status == 2
    assert "is not the same folder for rank 1 on node2 as for rank 0 on node1" in log


def test_a_file_system_that_remembers_absent_files(hosts, tiny):
    """As NFS does. Every host has looked for what the job is about to make."""
    store, mount, names = tiny.folder / "store", tiny.folder / "nfs", hosts.names[:2]
    store.mkdir(), mount.mkdir()
    memory = "negative_timeout=4,entry_timeout=4,attr_timeout=4"
    for name in names:
        if subprocess.run(hosts.on(name, "bindfs", "-o", memory, store, mount)).returncode:
            pytest.skip("FUSE cannot mount here")
        assert subprocess.run(hosts.on(name, "test", "-e", mount / "run")).returncode == 1
    for steps in (2, 4):
        arguments = tiny.arguments("nfs/run", f"train.steps={steps}", "checkpoint.every=1")
        status, log = ending(hosts.start(*arguments, hosts=names))
        assert status == 0, log
    assert_identical(store / "run", tiny.train("plain", grid=(2, 1)))


def test_a_run_whose_host_has_died_is_called_dead(hosts, tiny):
    job = start_training(hosts, tiny)
    output = tiny.folder / "run"
    assert json.loads(t5mpi("inspect", output, "--json").stdout)["state"] == "running"
    hosts.reset()
    ending(job)
    assert state(output)["state"] == "running"
    [claim] = output.glob(".owner-*")
    os.utime(claim, (0, 0))  # As after a night, which spares the test the wait for a sign of life.
    described = json.loads(t5mpi("inspect", output, "--json").stdout)
    assert (described["state"], described["reason"]) == ("failed", "the job was killed")
    t5mpi("report", output)
    assert "the job was killed" in (output / "report.html").read_text()
