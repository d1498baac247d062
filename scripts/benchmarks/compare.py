#!/usr/bin/env python3
"""Runs t5mpi and its peers in turn on the same cores, and prints their figures in Markdown."""

import argparse
import importlib
import importlib.metadata
import os
import re
import sys
import tempfile
from pathlib import Path

import embedding
import long_inputs
import prediction
import scaling
import torch
import training
from measuring import Figure, Setup, core_count, rounded, run

PARTS = {
    "step": training.step,
    "epoch": training.epoch,
    "prediction": prediction.prediction,
    "embedding": embedding.embedding,
    "grids": scaling.grids,
    "growth": scaling.growth,
    "start": scaling.start,
    "long": long_inputs.long_inputs,
}
ALL_COLUMNS = ["case", "t5mpi", "baseline", "its figure", "ratio", "notes"]
COLUMNS = {
    "grids": ["case", "ratio", "notes"],
    "growth": ALL_COLUMNS[:-1],
    "start": ["case", "t5mpi", "notes"],
}
DATA_FILES = ["xquad.en.json", "devset.csv"]
PARTS_WITHOUT_DATA = {"step", "grids", "long"}
PEERS = ("PyTorch", "torch.compile", "Trainer", "CTranslate2", "transformers", embedding.PEER)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("t5mpi"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, default=Path("data"), help=" and ".join(DATA_FILES))
    parser.add_argument("--every", type=int, default=1, help="an epoch has every Nth row")
    parser.add_argument("--plot", type=Path, help="an .svg or .png file to write")
    options = parser.parse_args()
    if not options.program.is_file():
        parser.error(f"there is no {options.program}. Run scripts/setup.sh, or give --program.")
    if options.device == "cuda":  # The Trainer would take every GPU, or else the CPU.
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        os.environ["CUDA_VISIBLE_DEVICES"] = first_gpu
        if not torch.cuda.is_available():
            parser.error("this PyTorch sees no GPU. Set PYTHON to one that has PyTorch for CUDA.")
    if options.every < 1:
        parser.error("--every must be at least 1.")
    for name in DATA_FILES if set(options.only) - PARTS_WITHOUT_DATA else []:
        if not (options.data / name).is_file():
            parser.error(f"there is no {options.data / name}: see docs/reference/performance.md.")
    return options


def describe_machine(setup: Setup) -> str:
    processor = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", processor) or ["an unnamed processor"]
    sets = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in processor]
    hardware = f"{core_count()} cores of {names[0]} ({', '.join(sets) or 'no AVX2'})"
    if setup.device == "cuda":
        gpus = run("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
        hardware = f"{gpus.splitlines()[0]}, {hardware}"
    versions = "; ".join(run(setup.program, "--version").splitlines())
    peers = [
        f"{package.name} {package.version}"
        for name in ("torch", "transformers", "ctranslate2", "sentence-transformers")
        for package in importlib.metadata.distributions(name=name)
    ]
    return f"- Hardware: {hardware}\n- Program: {versions}\n- Peers: {', '.join(peers)}"


def table_row(figure: Figure, above: Figure | None, columns: list[str]) -> str:
    """Leaves out t5mpi's figure where the row above has it."""
    cells = {"notes": figure.remark}
    if not above or above.case != figure.case:
        cells |= {"case": figure.case, "t5mpi": f"{rounded(figure.ours)} {figure.unit}"}
    if figure.other:
        cells["baseline"], cells["ratio"] = figure.other, rounded(figure.ratio)
        cells["its figure"] = f"{rounded(figure.theirs)} {figure.unit}"
    return f"| {' | '.join(cells.get(column, '') for column in columns)} |"


def plot(figures: list[Figure], path: Path) -> None:
    """Only the times that were measured beside a peer's."""
    figures = [figure for figure in figures if figure.other in PEERS and figure.unit == "s"]
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "t5mpi"})
    page, axes = pyplot.subplots(figsize=(8, 1 + 0.3 * len(figures)), layout="constrained")
    labels = [f"{figure.case}: {figure.other}" for figure in figures]
    axes.bar_label(axes.barh(labels, [figure.ratio for figure in figures]), fmt=rounded, padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the peer, on this one machine")
    axes.spines[["top", "right"]].set_visible(False)
    page.savefig(path)


def main() -> None:
    options = parse_arguments()
    figures: list[Figure] = []
    with tempfile.TemporaryDirectory() as scratch:
        program = options.program.resolve()
        setup = Setup(program, options.device, options.data, options.every, Path(scratch))
        print(describe_machine(setup))
        for name in options.only:
            part, columns, above = PARTS[name], COLUMNS.get(name, ALL_COLUMNS), None
            print(f"\n### {part.__doc__}\n")
            print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
            with setup.going_on():
                for figure in part(setup):
                    print(table_row(figure, above, columns), flush=True)
                    above = figure
                    figures.append(figure)
    if options.plot:
        plot(figures, options.plot)
    sys.exit(setup.failures > 0)


if __name__ == "__main__":
    main()
