#!/usr/bin/env python3
"""Times a CPU training step of t5mpi and of PyTorch in turn, and prints a table."""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def measure(*command: str) -> dict[str, float]:
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    result: dict[str, float] = json.loads(printed.splitlines()[-1])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="./t5mpi")
    parser.add_argument("--model", default="t5-small")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--steps", default="3")
    options = parser.parse_args()
    peer = [sys.executable, str(Path(__file__).with_name("torch_step.py"))]
    bench = [options.program, "bench", "run.device=cpu", "data.max_target_tokens=114"]
    bench += [f"model.preset={options.model}", f"train.steps={options.steps}"]

    print("| precision | t5mpi | PyTorch | times as fast | memory, t5mpi | PyTorch |")
    print("|---|---|---|---|---|---|")
    for precision in options.precisions:
        ours = measure(*bench, f"run.precision={precision}")
        theirs = measure(
            *peer, "--model", options.model, "--precision", precision, "--steps", options.steps
        )
        print(
            f"| {precision} | {ours['step_s']:.2f} s | {theirs['step_s']:.2f} s "
            f"| {theirs['step_s'] / ours['step_s']:.2f} "
            f"| {ours['peak_gib']:.1f} GiB | {theirs['peak_gib']:.1f} GiB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
