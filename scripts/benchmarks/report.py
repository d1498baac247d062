#!/usr/bin/env python3
"""Times `t5mpi report --baseline` on a generated sweep, beside `wc -l` on the same metrics.

Each run has an evaluation every 1,000 steps, and BLEU on 500 validation and 500 test inputs. The
runs share their large files through hard links, so these are read from memory, not from a disk.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sacrebleu

SEEDS, INPUTS, MOST_SECONDS, MOST_BYTES = 5, 500, 30, 1e9
SETTINGS = """
[run]
output = "."
seed = {seed}
[optimizer]
learning_rate = {rate}
[eval]
metrics = ["loss", "bleu"]
best = "bleu"
"""


def records(rng: random.Random) -> Iterator[dict[str, Any]]:
    for row in range(INPUTS):
        words = [f"w{rng.randrange(900)}" for _ in range(25)]
        prediction = " ".join(word for word in words if rng.random() < 0.8)
        texts = {"source": " ".join(words[::-1]), "references": [" ".join(words)]}
        yield {"row": row, **texts, "prediction": prediction, "bleu": 100 * rng.random()}


def events(rng: random.Random, steps: int, bleu: float) -> Iterator[dict[str, Any]]:
    for step in range(1, steps + 1):
        now = round(1.7e9 + step / 7, 3)
        values = {"loss": 1 + rng.random(), "grad_norm": rng.random(), "learning_rate": 0.1 / step}
        sizes = {"rows": 32, "source_tokens": 4000, "target_tokens": 900, "seconds": rng.random()}
        yield {"event": "train", "step": step, **values, **sizes, "time": now}
        if step % 1000 == 0:
            scores = {"loss": 1 + 1 / step, "bleu": bleu * step / steps}
            yield {"event": "eval", "step": step, "rows": INPUTS, **scores, "time": now}
    scores = {"loss": 1.0, "bleu": bleu}
    yield {"event": "test", "step": steps, **scores, "predictions": "evaluations/test.jsonl"}


def generate(folder: Path, runs: int, steps: int) -> None:
    rng = random.Random(0)
    rows = list(records(rng))
    references = [[row["references"][0] for row in rows]]
    bleu = sacrebleu.corpus_bleu([row["prediction"] for row in rows], references).score
    for name, objects in (("records", iter(rows)), ("metrics", events(rng, steps, bleu))):
        with (folder / name).open("w") as file:
            file.writelines(json.dumps(each) + "\n" for each in objects)
    for number in range(runs):
        rate, seed = (1 + number // SEEDS) / 10_000, number % SEEDS
        run = folder / f"sweep/learning_rate={rate},seed={seed}"
        (run / "evaluations").mkdir(parents=True)
        (run / "settings.toml").write_text(SETTINGS.format(seed=seed, rate=rate))
        (run / "status.json").write_text('{"state": "finished"}')
        (run / "metrics.jsonl").hardlink_to(folder / "metrics")
        for name in ("test", f"step-{steps:08}"):
            (run / f"evaluations/{name}.jsonl").hardlink_to(folder / "records")


def measure(*command: str | Path) -> tuple[float, float, int]:
    """Seconds on the clock and on the processor, and the peak of resident bytes."""
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="t5mpi")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sweep = Path(name) / "sweep"
        generate(Path(name), arguments.runs, arguments.steps)
        logs = list(sweep.glob("*/metrics.jsonl"))
        size = sum(log.stat().st_size for log in logs)
        print(f"wc -l on {size / 1e9:.1f} GB: {measure('wc', '-l', *logs)[0]:.1f} s")
        seconds, busy, peak = measure(
            arguments.program, "report", sweep, "--baseline", "learning_rate=0.0001"
        )
        page = (sweep / "report.html").stat().st_size
    print(f"report: {seconds:.1f} s, {busy:.1f} s of processor time, {peak / 1e6:.0f} MB")
    print(f"the page: {page / 1e6:.1f} MB")
    if seconds > MOST_SECONDS or peak > MOST_BYTES:
        raise SystemExit(f"that is over {MOST_SECONDS} s or {MOST_BYTES / 1e9:.0f} GB")


if __name__ == "__main__":
    main()
