"""Starts the programs under test, alone or under mpirun, and reads what a run leaves."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("T5MPI_BUILD", ROOT / "build" / "test")).resolve()
PROGRAM = BUILD / "tests" / "t5mpi"  # With no cuda back end. test_install.py runs the real one.
EMULATED = BUILD / "tests" / "emulator" / "t5mpi-emulated"
MPIRUN = os.environ.get("T5MPI_MPIRUN", "mpirun")  # That of the MPI which the build links.
EVERY_COMBINATION = bool(os.environ.get("T5MPI_EVERY_COMBINATION"))

# Lets any user start many ranks on few cores, quickly.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # The same two, for Open MPI 5.
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    # Components that would be loaded, and never chosen on one host.
    "OMPI_MCA_coll": "^adapt,han,inter,monitoring,sm,sync",
    "OMPI_MCA_osc": "^monitoring,pt2pt,rdma,sm,ucx",
    "OMPI_MCA_shmem": "mmap",
    "OMPI_MCA_reachable": "weighted",
    "PMIX_MCA_gds": "hash",  # The others build a store in shared files.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "HWLOC_PLUGINS_PATH": "",  # Looking for displays and PCI devices is a third of a short job.
    "HWLOC_COMPONENTS": "-linuxio,-x86",
    "UCX_TLS": "self,sm",  # MPICH then opens no port.
    "OMP_WAIT_POLICY": "passive",
}
SESSION_FOLDERS = tempfile.TemporaryDirectory(prefix="mpi-", ignore_cleanup_errors=True)


@functools.cache
def mpirun_version():
    return subprocess.run([MPIRUN, "--version"], capture_output=True, text=True).stdout


def uses_mpich():
    return "HYDRA" in mpirun_version()


def crossed(first, second):
    """Each of `first` with one of `second` in turn; in the long form, with all of them."""
    pairs = [
        (a, b, i % len(second) == j) for i, a in enumerate(first) for j, b in enumerate(second)
    ]
    return [(a, b) for a, b, is_turn in pairs if is_turn or EVERY_COMBINATION]


def driver(name):
    return BUILD / "tests" / name


def executable(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{script}")
    path.chmod(0o755)
    return path


def command(*arguments, ranks=1, program=PROGRAM):
    launcher = [MPIRUN, "-np", str(ranks)] if ranks > 1 else []
    return [*launcher, str(program), *map(str, arguments)]


def environment(extra=None):
    # In Open MPI 4, a job that ends removes the shared folder under one that is starting.
    own_folder = {"OMPI_MCA_orte_tmpdir_base": tempfile.mkdtemp(dir=SESSION_FOLDERS.name)}
    return {**os.environ, **MPI_ENVIRONMENT, **own_folder, **(extra or {})}


def start(*arguments, ranks=1, program=PROGRAM, env=None, **options):
    """Starts a job and returns at once."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    words = command(*arguments, ranks=ranks, program=program)
    return subprocess.Popen(words, env=environment(env), **options)


def process_name(process):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{process}/comm").read_text().strip()


def send_signal(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(process, number)


def ranks_of(job):
    """The process ids of the ranks that this mpirun started, itself or through a daemon."""
    found, launchers = [], [job.pid]
    for launcher in launchers:
        for child in Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split():
            name = process_name(child) or ""
            if name.startswith(("t5mpi", "hydra")):
                (found if name.startswith("t5mpi") else launchers).append(int(child))
    return sorted(found)


@contextlib.contextmanager
def running(*arguments, **options):
    """Starts a job, and kills it at the end if it is still there."""
    with start(*arguments, **options) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                for process in [*ranks_of(job), job.pid]:
                    send_signal(process, signal.SIGKILL)


def ending(job):
    """The exit status and the log."""
    log = job.communicate(timeout=120)[1]
    return job.returncode, log


def t5mpi(*arguments, expect=0, timeout=300, stdin="", **options):
    """Runs a job to its end and asserts its exit status."""
    with start(*arguments, stdin=subprocess.PIPE, **options) as job:
        try:
            stdout, stderr = job.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            job.terminate()
            try:
                job.wait(10)
            except subprocess.TimeoutExpired:
                job.kill()
            raise
    assert job.returncode == expect, f"exit {job.returncode}, not {expect}:\n{stderr}"
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def shell(line, cwd, timeout=300, **variables):
    """Runs a line of bash and returns its stdout."""
    env = environment({name: str(value) for name, value in variables.items()})
    done = subprocess.run(
        ["bash", "-c", line], cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def events(output, kind):
    return [event for event in read_jsonl(Path(output) / "metrics.jsonl") if event["event"] == kind]
