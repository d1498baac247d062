"""What the parts of the benchmark share: ways to start programs, and the rows of its tables."""

import csv
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Word = str | Path | int
Text = dict[str, str]  # A source_text and a target_text.


@dataclass
class Figure:
    """A cost of t5mpi's beside another's. Less is better."""

    case: str
    ours: float
    other: str = ""
    theirs: float = math.nan
    unit: str = "s"
    remark: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def rounded(value: float) -> str:
    """To two significant digits: shared cores are too noisy for more."""
    value = float(f"{value:.2g}")
    return f"{value:.{max(0, 1 - math.floor(math.log10(abs(value) or 1)))}f}"


class Failure(Exception):
    """A program that was to be measured did not finish."""


def run(*command: Word) -> str:
    """Returns what the command printed."""
    words = list(map(str, command))
    job = subprocess.run(words, capture_output=True, text=True)
    if job.returncode:
        raise Failure(
            f"{' '.join(words)} ended with status {job.returncode}:\n{job.stderr[-2000:]}"
        )
    return job.stdout


def measure(*command: Word) -> Any:
    """For a command whose last line is a JSON object."""
    return json.loads(run(*command).splitlines()[-1])


def seconds_of(*command: Word) -> tuple[float, str]:
    started = time.perf_counter()
    printed = run(*command)
    return time.perf_counter() - started, printed


def peer(script: str, **options: Word) -> list[Word]:
    words: list[Word] = [sys.executable, Path(__file__).with_name(script)]
    return words + [f"--{name}={value}" for name, value in options.items()]


def core_count() -> int:
    return len(os.sched_getaffinity(0))


@dataclass
class Setup:
    program: Path
    device: str
    data: Path
    every: int
    scratch: Path
    failures: int = 0

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Reports a failure, so that it costs only its own figures."""
        try:
            yield
        except Failure as failure:
            print(failure, file=sys.stderr)
            self.failures += not re.search("out of (device )?memory|does not fit", str(failure))

    def t5mpi(self, *words: Word, precision: str = "fp32") -> list[Word]:
        return [self.program, *words, f"run.device={self.device}", f"run.precision={precision}"]

    def xquad(self) -> list[Text]:
        return [
            {
                "source_text": f"question: {item['question']} context: {paragraph['context']}",
                "target_text": item["answers"][0]["text"],
            }
            for article in json.loads((self.data / "xquad.en.json").read_text())["data"]
            for paragraph in article["paragraphs"]
            for item in paragraph["qas"]
        ]

    def e2e(self) -> list[Text]:
        with open(self.data / "devset.csv", newline="") as file:
            return [{"source_text": r["mr"], "target_text": r["ref"]} for r in csv.DictReader(file)]

    def write_job(self, rows: list[Text], model: str) -> Path:
        """Returns a new input file, for training on the rows or predicting them."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "input.toml").write_text(
            f'[run]\noutput = "run"\n[model]\n{model}\n[data]\ntrain = "rows.jsonl"\n'
            '[predict]\ninput = "rows.jsonl"\noutput = "predictions.txt"\n'
        )
        run(*self.t5mpi("check", folder / "input.toml"))  # Downloads are not to be timed.
        shutil.rmtree(folder / "run", ignore_errors=True)  # Tokenizing is.
        return folder / "input.toml"


def training_steps(job: Path) -> list[Any]:
    lines = (job.with_name("run") / "metrics.jsonl").read_text().splitlines()
    return [step for step in map(json.loads, lines) if step["event"] == "train"]
