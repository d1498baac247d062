#!/usr/bin/env python3
"""Times a training step's products with weights by themselves, and prints one JSON object.

On a CPU, fp32 goes straight to oneDNN's sgemm, since PyTorch would use another library. For all
else, PyTorch's `mm` calls oneDNN or cuBLAS.
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from shapes import SHAPES, VOCAB, Shape

Linear = tuple[int, int, int]  # Tokens, inputs, outputs.


def linears(shape: Shape, source: int, target: int) -> list[Linear]:
    width, inner = shape.d_model, 64 * shape.heads

    def layer(tokens: int) -> list[Linear]:
        hidden = shape.d_ff * (2 if shape.gated else 1)
        sides = [(width, 3 * inner), (inner, width), (width, hidden), (shape.d_ff, width)]
        return [(tokens, *side) for side in sides]

    cross = [(target, width, inner), (source, width, 2 * inner), (target, inner, width)]
    return (layer(source) + layer(target) + cross) * shape.layers + [(target, width, VOCAB)]


def time_sgemm(library: ctypes.CDLL, linear: Linear) -> float:
    """Of its three products: the output, the input's gradient and the weight's."""
    tokens, inputs, outputs = linear
    sides = [(tokens, inputs), (outputs, inputs), (tokens, outputs)]
    x, w, y = (np.full(side, 0.01, np.float32) for side in sides)
    started = time.perf_counter()
    for c, a, b, forms in [(y, x, w, b"NT"), (x, y, w, b"NN"), (w, y, x, b"TN")]:
        inner = a.shape[0 if forms == b"TN" else 1]
        a_at, b_at, c_at = (
            (ctypes.c_void_p(m.ctypes.data), ctypes.c_int64(m.shape[1])) for m in (a, b, c)
        )
        sizes = map(ctypes.c_int64, (*c.shape, inner))
        one, zero = ctypes.c_float(1), ctypes.c_float(0)
        if library.dnnl_sgemm(*map(ctypes.c_char, forms), *sizes, one, *a_at, *b_at, zero, *c_at):
            raise SystemExit("dnnl_sgemm failed")
    return time.perf_counter() - started


def time_torch(device: str, precision: str, linear: Linear) -> float:
    import torch  # Only here, as it brings an OpenMP of its own.

    tokens, inputs, outputs = linear
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    sides = [(tokens, inputs), (outputs, inputs), (tokens, outputs)]
    x, w, y = (torch.full(side, 0.01, dtype=dtype, device=device) for side in sides)
    y[0, 0].item()  # Waits for a GPU.
    started = time.perf_counter()
    for c, a, b in [(y, x, w.T), (x, y, w), (w, y.T, x)]:
        torch.mm(a, b, out=c)
    w[0, 0].item()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="libdnnl.so")
    parser.add_argument("--model", choices=SHAPES, default="t5-small")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    for name, default in [("batch", 8), ("source", 512), ("target", 114)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    seconds_of: Callable[[Linear], float] = partial(time_torch, options.device, options.precision)
    if (options.device, options.precision) == ("cpu", "fp32"):
        seconds_of = partial(time_sgemm, ctypes.CDLL(options.library))
    step = linears(
        SHAPES[options.model], options.batch * options.source, options.batch * options.target
    )
    for linear in set(step):  # The library prepares its code, and the system its pages.
        seconds_of(linear)
    seconds = sum(seconds_of(linear) for linear in step)
    flops = sum(6 * tokens * inputs * outputs for tokens, inputs, outputs in step)
    print(json.dumps({"tflops": flops / seconds / 1e12}))


if __name__ == "__main__":
    main()
