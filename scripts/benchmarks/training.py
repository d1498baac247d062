"""Training beside PyTorch: a step on full-length rows, and an epoch on real ones."""

import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from measuring import Figure, Setup, Word, measure, peer, rounded, run, seconds_of, training_steps

BATCHES = {
    "cpu": {"t5-small": 8, "t5-v1_1-small": 8},
    "cuda": {"t5-v1_1-base": 64, "t5-v1_1-large": 32, "t5-v1_1-xl": 16},
}
STEPS = {"cpu": 3, "cuda": 20}
TURNS = {"cpu": 3, "cuda": 1}  # The fastest counts: shared cores lose a third for minutes on end.
LIBRARIES = {"cpu": "oneDNN", "cuda": "cuBLAS"}
MODEL = "google-t5/t5-small"


def bench(setup: Setup, model: str, batch: int, precision: str = "fp32") -> list[Word]:
    """The command for the step that torch_step.py takes."""
    settings = [f"model.preset={model}", "model.dropout=0.1", f"train.batch_size={batch}"]
    settings += ["data.max_target_tokens=114", f"train.steps={STEPS[setup.device]}"]
    return setup.t5mpi("bench", *settings, precision=precision)


def precisions(setup: Setup) -> list[str]:
    if setup.device == "cuda":
        capability = run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
        return ["fp32" if capability.startswith("7.") else "bf16"]
    with open("/proc/cpuinfo") as processor:
        return ["fp32", "bf16"] if "avx512_bf16" in processor.read() else ["fp32"]


def onednn_of(setup: Setup) -> str:
    return str(re.findall(r"libdnnl\S* => (\S+)", run("ldd", setup.program))[0])


def in_turns(setup: Setup, commands: dict[str, list[Word]]) -> dict[str, list[Any]]:
    """A command that fails has no further turns. On a GPU, the peers often do not fit."""
    results: dict[str, list[Any]] = {name: [] for name in commands}
    for turn in range(TURNS[setup.device]):
        for name, command in commands.items():
            if len(results[name]) == turn:
                with setup.going_on():
                    results[name].append(measure(*command))
    return {name: runs for name, runs in results.items() if runs}


def fastest(runs: list[Any]) -> Any:
    return min(runs, key=lambda result: result["step_s"])


def range_of_ratios(ours: list[Any], theirs: list[Any]) -> str:
    ratios = [other["step_s"] / own["step_s"] for own, other in zip(ours, theirs, strict=False)]
    return f"{rounded(min(ratios))} to {rounded(max(ratios))} by turn"


def time_shares(ours: Any) -> str:
    ops, total = ours["ops"], sum(ours["ops"].values())
    attention = ops["attend"] + ops["attend_backward"]
    return f"matmuls take {ops['multiply'] / total:.0%}, attention {attention / total:.0%}"


def one_step(setup: Setup, model: str, batch: int, precision: str) -> Iterator[Figure]:
    case, library = f"{model}, batch {batch}, {precision}", LIBRARIES[setup.device]
    step: dict[str, Word] = dict(model=model, batch=batch, precision=precision, device=setup.device)
    torch_step = peer("torch_step.py", steps=STEPS[setup.device], **step)
    results = in_turns(
        setup,
        {
            library: peer("product_rate.py", library=onednn_of(setup), **step),
            "t5mpi": bench(setup, model, batch, precision),
            "PyTorch": [*torch_step, "--compile=no"],
            "torch.compile": [*torch_step, "--compile=whole"],
        },
    )
    rates = [result["tflops"] for result in results.pop(library, [])]
    if not (our_runs := results.pop("t5mpi", None)):
        return
    ours = fastest(our_runs)
    if rates:
        other = f"its FLOPs at {library}'s {max(rates) * 1000:.0f} GFLOP/s"
        ideal = ours["step_s"] * ours["tflops"] / max(rates)
        yield Figure(case, ours["step_s"], other, ideal, remark=time_shares(ours))
    for name, runs in results.items():
        theirs, remark = fastest(runs), range_of_ratios(our_runs, runs)
        yield Figure(case, ours["step_s"], name, theirs["step_s"], remark=remark)
    for name, runs in results.items():
        yield Figure("its memory", ours["peak_gib"], name, fastest(runs)["peak_gib"], "GiB")


def step(setup: Setup) -> Iterator[Figure]:
    """A training step"""
    for precision in precisions(setup):
        for model, batch in BATCHES[setup.device].items():
            with setup.going_on():
                yield from one_step(setup, model, batch, precision)


def epoch(setup: Setup) -> Iterator[Figure]:
    """An epoch, from launch to exported model"""
    for name, rows in [("XQuAD", setup.xquad()), ("E2E", setup.e2e())]:
        rows = rows[:: setup.every]
        case, job = f"{name}, {len(rows)} rows", setup.write_job(rows, f'from = "{MODEL}"')
        trainer = peer(
            "trainer_epoch.py", model=MODEL, rows=job.with_name("rows.jsonl"), device=setup.device
        )
        run(*trainer, "--steps=1")  # Fills the Trainer's caches.
        ours, _ = seconds_of(*setup.t5mpi(job, "train.epochs=1"))
        theirs, printed = seconds_of(*trainer)

        losses = [step["loss"] for step in training_steps(job)]
        their_loss = json.loads(printed.splitlines()[-1])["mean_loss"]
        remark = f"mean loss {statistics.mean(losses):.3f} and {their_loss:.3f}"
        yield Figure(case, ours, "Trainer", theirs, remark=remark)
