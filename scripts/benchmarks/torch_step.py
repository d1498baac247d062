#!/usr/bin/env python3
"""Times a training step of transformers' T5 as `t5mpi bench` does, and prints one JSON object.

Fresh weights, random rows of full length, dropout 0.1, clipping at 1 and fused AdamW.
"""

import argparse
import json
import resource
import statistics
import time

import torch
import transformers
from shapes import SHAPES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SHAPES, default="t5-small")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--compile", choices=["no", "blocks", "whole"], default="no")
    for name, default in [("batch", 8), ("source", 512), ("target", 114), ("steps", 5)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--warm-up", type=int, help="cuts the first step's source to this length")
    return parser.parse_args()


def make_model(options: argparse.Namespace) -> torch.nn.Module:
    shape = SHAPES[options.model]
    keys = {
        "d_model": shape.d_model,
        "d_ff": shape.d_ff,
        "num_heads": shape.heads,
        "num_layers": shape.layers,
        "feed_forward_proj": "gated-gelu" if shape.gated else "relu",
        "decoder_start_token_id": 0,
    }
    if shape.has_global_tokens:
        keys["encoder_attention_type"] = "transient-global"
    config = transformers.AutoConfig.for_model(
        "longt5" if shape.has_global_tokens else "t5", **keys
    )
    with torch.device(options.device):
        model: torch.nn.Module = transformers.AutoModelForSeq2SeqLM.from_config(config)
    for name, module in model.named_modules():
        is_block = name.split(".")[-2:-1] == ["block"]
        if options.compile == ("whole" if module is model else "blocks" if is_block else None):
            module.compile()
    return model.train()


def main() -> None:
    options = parse_arguments()
    model, on_gpu = make_model(options), options.device == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    source, target = (
        torch.randint(2, 32000, (options.batch, length), device=options.device)
        for length in (options.source, options.target)
    )
    finished = []
    for length in [options.warm_up] + [None] * options.steps:  # The first step only warms up.
        with torch.autocast(options.device, torch.bfloat16, options.precision == "bf16"):
            loss = model(input_ids=source[:, :length], labels=target, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        finished.append(time.perf_counter())

    step = statistics.median(b - a for a, b in zip(finished, finished[1:], strict=False))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if on_gpu else resident
    print(
        json.dumps({"step_s": step, "rows_per_s": options.batch / step, "peak_gib": peak / 2**30})
    )


if __name__ == "__main__":
    main()
