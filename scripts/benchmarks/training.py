"""Training beside PyTorch: a step on full-length rows, and an epoch on real ones."""

import json
import re
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from measuring import Failure, Figure, Setup, Word, measure, peer, run, seconds_of, training_steps

BATCHES = {
    "cpu": {"t5-small": 8, "t5-v1_1-small": 8},
    "cuda": {"t5-v1_1-base": 64, "t5-v1_1-large": 32, "t5-v1_1-xl": 16},
}
STEPS = {"cpu": 3, "cuda": 20}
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


def onednn_tflops(setup: Setup, model: str, batch: int) -> float:
    library = re.findall(r"libdnnl\S* => (\S+)", run("ldd", setup.program))[0]
    rate = measure(*peer("onednn_rate.py", library=library, model=model, batch=batch))
    return float(rate["tflops"])


def time_shares(ours: Any) -> str:
    ops, total = ours["ops"], sum(ours["ops"].values())
    attention = ops["attend"] + ops["attend_backward"]
    return f"products take {ops['multiply'] / total:.0%}, attention {attention / total:.0%}"


def measure_if_it_fits(*command: Word) -> Any:
    try:
        return measure(*command)
    except Failure as failure:
        if not re.search("out of (device )?memory|does not fit", str(failure)):
            raise
        print(f"Left out for want of memory: {failure}", file=sys.stderr)
        return None


def one_step(setup: Setup, model: str, batch: int, precision: str) -> Iterator[Figure]:
    case = f"{model}, batch {batch}, {precision}"
    has_sgemm = setup.device == "cpu" and precision == "fp32"
    rates = [onednn_tflops(setup, model, batch)] if has_sgemm else []
    if (ours := measure_if_it_fits(*bench(setup, model, batch, precision))) is None:
        return
    step, work = ours["step_s"], ours["step_s"] * ours["tflops"]
    if has_sgemm:
        rate = statistics.mean([*rates, onednn_tflops(setup, model, batch)])
        remark = f"{rate * 1000:.0f} GFLOP/s"
        yield Figure(case, step, "its FLOPs at oneDNN's rate", work / rate, remark=remark)
    at_own_rate = work / ours["gemm_tflops"]
    yield Figure(
        case, step, "its FLOPs at its products' rate", at_own_rate, remark=time_shares(ours)
    )

    command = peer("torch_step.py", model=model, batch=batch, precision=precision)
    command += [f"--device={setup.device}", f"--steps={STEPS[setup.device]}"]
    for name, part in [("PyTorch", "no"), ("torch.compile", "whole")]:
        if (theirs := measure_if_it_fits(*command, f"--compile={part}")) is None:
            continue
        yield Figure(case, step, name, theirs["step_s"])
        yield Figure(f"{case}: memory", ours["peak_gib"], name, theirs["peak_gib"], "GiB")


def step(setup: Setup) -> Iterator[Figure]:
    """A training step"""
    for precision in precisions(setup):
        for model, batch in BATCHES[setup.device].items():
            yield from one_step(setup, model, batch, precision)


def epoch(setup: Setup) -> Iterator[Figure]:
    """An epoch, from launch to exported model"""
    padded_step = None
    for name, rows in [("XQuAD", setup.xquad()), ("E2E", setup.e2e())]:
        rows = rows[:: setup.every]
        case, job = f"{name}, {len(rows)} rows", setup.write_job(rows, f'from = "{MODEL}"')
        trainer = peer(
            "trainer_epoch.py", model=MODEL, rows=job.with_name("rows.jsonl"), device=setup.device
        )
        if padded_step is None:  # This also fills the Trainer's caches.
            padded_step = measure(*trainer, "--padding=max_length", "--steps=3")["step_s"]
        ours, _ = seconds_of(*setup.t5mpi(job, "train.epochs=1"))
        theirs, printed = seconds_of(*trainer)

        losses = [step["loss"] for step in training_steps(job)]
        their_loss = json.loads(printed.splitlines()[-1])["mean_loss"]
        remark = f"mean loss {statistics.mean(losses):.3f} and {their_loss:.3f}"
        yield Figure(case, ours, "Trainer", theirs, remark=remark)
        remark = f"calculated: {len(losses)} steps of {padded_step:.3g} s"
        yield Figure(case, ours, "Trainer, padded to 512", len(losses) * padded_step, remark=remark)
