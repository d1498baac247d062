#!/usr/bin/env python3
"""Fine-tunes a T5 on E2E in PyTorch, in bf16 and with simulated fp8 products, on the CPU.

    fp8-study.py devset.csv testset_w_refs.csv [--steps 80] [--seeds 2] [--arms bf16 fp8]

Runs with one seed share their batches and dropout masks, so they differ only by rounding.
docs/internals/fp8.md has the method and the results.
"""

import argparse
import csv
import math
import random
import time
from typing import Any, ClassVar

import torch
import transformers

Rows = list[dict[str, str]]
Batch = dict[str, torch.Tensor]

# A format, and how many times the last step's maximum still fits in it.
ACTIVATIONS = (torch.float8_e4m3fn, 2)
WEIGHTS = (torch.float8_e4m3fn, 1)
GRADIENTS = (torch.float8_e5m2, 16)
BF16_VALUES = torch.arange(65536, dtype=torch.int32).to(torch.int16).view(torch.bfloat16).float()


class Caster:
    """Rounds one bf16 tensor of each step to fp8, with a scale from the step before."""

    # For a format and a scale, what each bf16 value rounds to.
    tables: ClassVar[dict[tuple[torch.dtype, float], torch.Tensor]] = {}

    def __init__(self, dtype: torch.dtype, headroom: int) -> None:
        self.dtype, self.headroom, self.maximum = dtype, headroom, 0.0

    def __call__(self, x: torch.Tensor, record: bool = True) -> torch.Tensor:
        before = self.maximum
        if record:
            low, high = torch.aminmax(x)
            self.maximum = max(-low.item(), high.item())
        if not before:
            return x
        largest = torch.finfo(self.dtype).max
        scale = 2.0 ** math.floor(math.log2(largest / (self.headroom * before)))
        if (self.dtype, scale) not in self.tables:
            rounded = (BF16_VALUES * scale).clamp(-largest, largest).to(self.dtype)
            self.tables[self.dtype, scale] = (rounded.float() / scale).bfloat16()
        bits = x.contiguous().view(torch.uint16).flatten().int()
        return self.tables[self.dtype, scale].index_select(0, bits).view(x.shape)


class Product(torch.autograd.Function):  # type: ignore[misc]  # mypy skips torch.
    """The forward and the input's gradient take fp8 operands; the weight's gradient takes bf16."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, weight: torch.Tensor, layer: torch.nn.Linear
    ) -> torch.Tensor:
        w = layer.cast_weight(weight.bfloat16(), layer.training)
        ctx.save_for_backward(x, w)
        ctx.layer = layer
        return layer.cast_input(x, layer.training) @ w.T

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        x, w = ctx.saved_tensors
        dw = dy.flatten(0, -2).T @ x.flatten(0, -2)
        return ctx.layer.cast_gradient(dy) @ w, dw.float(), None


def simulate_fp8(layer: torch.nn.Linear) -> None:
    layer.cast_input, layer.cast_weight = Caster(*ACTIVATIONS), Caster(*WEIGHTS)
    layer.cast_gradient = Caster(*GRADIENTS)
    layer.forward = lambda x: Product.apply(x.bfloat16(), layer.weight, layer)


def batches_of(rows: Rows, size: int, tokenizer: transformers.T5Tokenizer) -> list[Batch]:
    """Rows of like length share a batch, which saves padding."""
    rows = sorted(rows, key=lambda row: len(row["mr"]) + 2 * len(row["ref"]))
    batches = []
    for first in range(0, len(rows), size):
        part = rows[first : first + size]
        batch = tokenizer(
            [row["mr"] for row in part],
            text_target=[row["ref"] for row in part],
            padding=True,
            return_tensors="pt",
        )
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        batches.append(batch)
    return batches


def loss_of(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return model(**batch, use_cache=False).loss


def validate(model: torch.nn.Module, batches: list[Batch]) -> float:
    model.eval()
    counts = [(batch["labels"] >= 0).sum().item() for batch in batches]
    with torch.no_grad():
        losses = [loss_of(model, batch).item() for batch in batches]
    return float(
        sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)
    )


def run(
    options: argparse.Namespace,
    arm: str,
    seed: int,
    rows: Rows,
    validation: list[Batch],
    tokenizer: transformers.T5Tokenizer,
) -> None:
    model = transformers.T5ForConditionalGeneration.from_pretrained(options.model).train()
    simulated = [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and ".block." in name and arm != "bf16"
        if not (arm == "fp8-but-wo" and name.endswith(".wo"))
    ]
    for layer in simulated:
        simulate_fp8(layer)
    chance = random.Random(seed)
    batches = batches_of(chance.sample(rows, options.steps * 8), 8, tokenizer)
    chance.shuffle(batches)
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 5, options.steps)
    for batch in batches:
        loss_of(model, batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    as_trained = validate(model, validation)
    for layer in simulated:
        del layer.forward
    in_bf16 = validate(model, validation) if simulated else as_trained
    print(f"seed {seed} {arm}: {in_bf16:.4f} scored in bf16, {as_trained:.4f} as trained,", end=" ")
    print(f"after {time.process_time():.0f} CPU seconds", flush=True)


def read(path: str) -> Rows:
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("validation")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--held-out", type=int, default=256, help="rows of validation")
    arms = ["bf16", "fp8", "fp8-but-wo"]
    parser.add_argument("--arms", nargs="+", choices=arms, default=arms[:2])
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    held_out = random.Random(0).sample(read(options.validation), options.held_out)
    validation = batches_of(held_out, 32, tokenizer)
    for seed in range(1, options.seeds + 1):
        for arm in options.arms:
            run(options, arm, seed, read(options.train), validation, tokenizer)


if __name__ == "__main__":
    main()
