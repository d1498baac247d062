"""Builds faults.c, whose first comment lists the faults, and gives environments that load it."""

import subprocess
from pathlib import Path


class Faults:
    def __init__(self, folder):
        self.library = Path(folder) / "faults.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self.library, source, "-ldl"], check=True)

    def environment(self, fault, **details):
        """`details` are path, after, rank, seconds, error, gate and trace."""
        return {
            "LD_PRELOAD": str(self.library),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "FAULT": fault,
            **{f"FAULT_{name.upper()}": str(value) for name, value in details.items()},
        }


def traced(path, call):
    """The rank and the two numbers of each such call in a trace."""
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    return [(int(rank), int(a), int(b)) for rank, name, a, b in lines if name == call]
