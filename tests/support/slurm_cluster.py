"""A private Slurm on loopback, whose daemons are children of the test process."""

import contextlib
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import launch
import pytest

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"}
# Slurm binds to the host's CPUs by number, which fails where a container allows only some of them.
CONFINES_CPUS = len(os.sched_getaffinity(0)) == os.cpu_count()

CONFIGURATION = """\
ClusterName=tests
SlurmctldHost={host}({address})
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n/spool
TmpFS={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n/pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin={task_plugin}
# A node's tasks share the job's CPUs. The host may have too few for each task to get its own.
TaskPluginParam=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=2000
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=30
MinJobAge=3600
GresTypes=gpu
# Open MPI names its shared memory after the job, so two clusters must not share ids.
FirstJobId={port}000
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=120 Default=YES
PartitionName=abrupt Nodes=ALL PriorityTier=1 GraceTime=0
PartitionName=cancelling Nodes=ALL PriorityTier=1 GraceTime=0 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
NodeName=DEFAULT CPUs=8 Sockets=1 CoresPerSocket=8 RealMemory=64000 Gres=gpu:2
"""


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what()}"
        time.sleep(0.1)
    return result


def loopback_address():
    """The daemons listen wherever the host's name points, so that must be private."""
    with contextlib.suppress(OSError):
        if (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    pytest.skip("this host's name does not resolve to a loopback address")


def free_port(address):
    """One below the range that outgoing connections use."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with contextlib.suppress(OSError), socket.create_server((address, port)):
            return port


class Cluster:
    """Nodes of 8 CPUs, 64 GB and 2 pretended GPUs. The partition `urgent` preempts the others.

    A job is bound to the CPUs that it was granted; a node's 8 wrap around the host's own.

    A single node takes the host's name, so that mpirun forks the ranks itself. With more, it starts
    them through its daemons, as on remote nodes.
    """

    def __init__(self, nodes):
        if os.geteuid() != 0:
            pytest.skip("only root can start a private Slurm")
        for name in ("munged", "slurmctld", "slurmd", "sbatch"):
            if not shutil.which(name, path=SEARCH_PATH):
                pytest.skip(f"{name} is not installed")
        self.address = loopback_address()
        self.host = socket.gethostname().split(".")[0]
        self.nodes = [self.host] if nodes == 1 else [f"node{i}" for i in range(nodes)]
        self.daemons = []

    def __enter__(self):
        self.home = Path(tempfile.mkdtemp(prefix="slurm-"))  # Short, since it holds sockets.
        self.environment = {
            name: value
            for name, value in launch.environment().items()
            if not re.match("SLURM|SBATCH|SQUEUE|SCANCEL|SRUN|T5MPI", name)
        } | {
            "PATH": SEARCH_PATH,
            "SLURM_CONF": str(self.home / "slurm.conf"),
            # The nodes are one host, where their shared memory would collide.
            "OMPI_MCA_btl": "self,vader" if len(self.nodes) == 1 else "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
        try:
            self._configure()
            self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_):
        try:
            if jobs := self.ask("squeue", "-h", "-o", "%F").split():
                self.ask("scancel", *set(jobs))
            wait_until(lambda: not self.ask("squeue", "-h"), self.logs, 60)
        finally:
            self._stop()

    def _configure(self):
        home = self.home
        text = CONFIGURATION.format(
            host=self.host,
            address=self.address,
            port=free_port(self.address),
            home=home,
            task_plugin="task/affinity" if CONFINES_CPUS else "task/none",
        )
        for node in self.nodes:
            (home / node / "spool").mkdir(parents=True)
            text += f"NodeName={node} NodeHostname={self.host} NodeAddr={self.address} "
            text += f"Port={free_port(self.address)}\n"
        (home / "slurm.conf").write_text(text)
        for gpu in ("gpu0", "gpu1"):
            (home / gpu).symlink_to("/dev/null")
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        # slurmd insists on a cgroup plugin; this one finds nothing to act on.
        (home / "cgroups").mkdir()
        (home / "cgroup.conf").write_text(
            f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={home}/cgroups\n"
        )

    def _daemon(self, name, *words):
        with open(self.home / f"{name}.log", "w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.daemons.append(subprocess.Popen(words, env=self.environment, **options))

    def _start(self):
        home = self.home
        self.ask("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        place = [f"--socket={home}/munge.socket", f"--origin={self.address}"]
        self._daemon("munge", "munged", "--foreground", "--force", *place, *files)
        wait_until((home / "munge.socket").exists, self.logs, 30)
        self._daemon("controller", "slurmctld", "-D", "-c")
        for node in self.nodes:
            self._daemon(node, "slurmd", "-D", "-N", node)
        idle = ["idle", str(len(self.nodes))]
        summary = ("sinfo", "-h", "-p", "urgent", "-o", "%t %D")
        wait_until(lambda: self.ask(*summary, check=False).split() == idle, self.logs, 60)

    def _stop(self):
        for daemon in reversed(self.daemons):
            daemon.terminate()
            try:
                daemon.wait(10)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def logs(self):
        return "".join(path.read_text()[-1500:] for path in self.home.glob("*.log"))

    def ask(self, *words, check=True, env=None, cwd=None):
        """Runs one of Slurm's commands and returns what it prints."""
        done = subprocess.run(
            list(map(str, words)),
            env=self.environment | (env or {}),
            cwd=cwd or self.home,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def facts(self, job):
        """What `scontrol show job` says."""
        return dict(re.findall(r"(\w+)=(\S*)", self.ask("scontrol", "show", "job", job)))

    def preempt(self):
        """Takes every node for a moment."""
        nodes = f"--nodes={len(self.nodes)}"
        self.ask("sbatch", "--partition=urgent", "--exclusive", nodes, "--wrap=true")
