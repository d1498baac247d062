#!/usr/bin/env python3
"""Times oneDNN's sgemm on a training step's products with weights, and prints one JSON object."""

import argparse
import ctypes
import json
import time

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


def seconds_of(library: ctypes.CDLL, linear: Linear) -> float:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="libdnnl.so")
    parser.add_argument("--model", choices=SHAPES, default="t5-small")
    for name, default in [("batch", 8), ("source", 512), ("target", 114)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    library = ctypes.CDLL(options.library)
    step = linears(
        SHAPES[options.model], options.batch * options.source, options.batch * options.target
    )
    for linear in set(step):  # oneDNN generates its code, and the system its pages.
        seconds_of(library, linear)
    seconds = sum(seconds_of(library, linear) for linear in step)
    flops = sum(6 * tokens * inputs * outputs for tokens, inputs, outputs in step)
    print(json.dumps({"tflops": flops / seconds / 1e12}))


if __name__ == "__main__":
    main()
