"""The sizes of the presets whose steps are timed. Every head has 64 features."""

from typing import NamedTuple

VOCAB = 32128


class Shape(NamedTuple):
    d_model: int
    d_ff: int
    heads: int
    layers: int
    gated: bool
    has_global_tokens: bool = False


SHAPES = {
    "t5-small": Shape(512, 2048, 8, 6, gated=False),
    "t5-v1_1-small": Shape(512, 1024, 6, 8, gated=True),
    "t5-v1_1-base": Shape(768, 2048, 12, 12, gated=True),
    "t5-v1_1-large": Shape(1024, 2816, 16, 24, gated=True),
    "t5-v1_1-xl": Shape(2048, 5120, 32, 24, gated=True),
    "long-t5-tglobal-base": Shape(768, 2048, 12, 12, gated=True, has_global_tokens=True),
}
