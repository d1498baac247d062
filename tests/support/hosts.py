"""Several test hosts on this machine, each with its own name, network stack and /dev/shm.

They share the rest of the file system, as a cluster's nodes share a home. Their switch is in a
namespace of its own, so no packet leaves them. Needs root, iproute2 and Open MPI 4.
"""

import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import launch
import pytest

NETWORK = "10.213.7"
SETUP = """hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount -t tmpfs shm /dev/shm &&
mount --bind "$2/$1.boot" /proc/sys/kernel/random/boot_id && mount -t tmpfs tmp "$2/tmp" &&
echo ready && exec sleep infinity"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder, count):
        if "(Open MPI) 4" not in launch.mpirun_version():
            pytest.skip("needs Open MPI 4, whose launch agent the test hosts replace")
        self.folder, self.prefix = Path(folder), f"t5mpi-{os.getpid()}-"
        if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
            pytest.skip("only root can make network namespaces")
        self.names = [f"node{number}" for number in range(1, count + 1)]
        self.switch = self.prefix + "switch"
        self.keepers = {}  # A sleeping process holds each host's name and mounts.
        (self.folder / "tmp").mkdir()
        addresses = {name: f"{NETWORK}.{name[4:]}" for name in self.names}
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        ip(f"netns add {self.switch}")
        ip(f"-n {self.switch} link add br0 up type bridge")
        for name, address in addresses.items():
            self.add(name, address)
        cases = "".join(f"{name}) p={keeper.pid} ;; " for name, keeper in self.keepers.items())
        self.agent = launch.executable(  # It stands in for ssh.
            self.folder / "agent",
            f'case $1 in {cases}esac\nshift\nexec nsenter -t $p -n -u -m --wdns="$PWD" sh -c "$*"',
        )

    def add(self, name, address):
        space = self.prefix + name
        ip(f"netns add {space}")
        ip(f"-n {self.switch} link add {name} type veth peer name eth0 netns {space}")
        ip(f"-n {self.switch} link set {name} master br0 up")
        ip(f"-n {space} addr add {address}/24 dev eth0")
        ip(f"-n {space} link set eth0 up")
        ip(f"-n {space} link set lo up")
        (self.folder / f"{name}.boot").write_text(f"{uuid.uuid4()}\n")
        words = ["ip", "netns", "exec", space, "unshare", "--uts", "--mount", "sh", "-c", SETUP]
        keeper = subprocess.Popen([*words, "sh", name, self.folder], stdout=subprocess.PIPE)
        self.keepers[name] = keeper
        with keeper.stdout:
            assert keeper.stdout.readline() == b"ready\n"

    def on(self, name, *words):
        """The command that runs `words` on that host."""
        return ["nsenter", "-t", str(self.keepers[name].pid), "-n", "-u", "-m", *map(str, words)]

    def local_disk(self, name, folder):
        """Gives the host an empty `folder` of its own, and returns the path by which to fill it."""
        folder.mkdir(exist_ok=True)
        subprocess.run(self.on(name, "mount", "-t", "tmpfs", "local", folder), check=True)
        return Path(f"/proc/{self.keepers[name].pid}/root{folder}")

    def start(self, *arguments, hosts=None, env=None):
        """Starts one rank on each host, with mpirun on the first."""
        names = hosts or self.names
        options = {
            "plm": "rsh",
            "plm_rsh_agent": self.agent,
            "plm_rsh_no_tree_spawn": 1,
            "routed": "direct",
            "rtc": "^hwloc",
            "btl": "self,tcp",
            "odls_base_sigkill_timeout": 1,  # Open MPI's default.
            "orte_tmpdir_base": self.folder / "tmp",
        }
        variables = {f"OMPI_MCA_{key}": str(value) for key, value in options.items()}
        env = launch.environment({**variables, **(env or {})})
        words = [launch.MPIRUN, "--host", ",".join(names), launch.PROGRAM, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self.on(names[0], *words), env=env, text=True, **pipes)

    def processes(self, name):
        found = map(int, ip(f"netns pids {self.prefix}{name}").split())
        return [process for process in found if process != self.keepers[name].pid]

    def rank_on(self, name):
        [rank] = [p for p in self.processes(name) if launch.process_name(p) == "t5mpi"]
        return rank

    def cut(self, name):
        """Packets vanish, and the host's own link stays up."""
        ip(f"-n {self.switch} link set {name} nomaster")

    def power_off(self, name):
        """No process there gets to see another's end."""
        self.cut(name)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in self.processes(name):
                launch.send_signal(process, number)

    def reset(self):
        for name in self.names:
            while self.processes(name):
                self.power_off(name)
                time.sleep(0.01)
            ip(f"-n {self.switch} link set {name} master br0")
            ip(f"-n {self.prefix}{name} neigh flush all")

    def close(self):
        self.reset()
        for name, keeper in self.keepers.items():
            keeper.kill()
            keeper.wait()
            ip(f"netns del {self.prefix}{name}")
        ip(f"netns del {self.switch}")
