"""Training in fp8: which matmuls take it, how near it stays to bf16, and that it repeats."""

import emulated
import numpy as np
import pytest
from launch import EMULATED
from tiny import Tiny, assert_identical, gradients, losses

MODEL = """
    model.d_model=32 model.d_ff=64 model.d_kv=16 model.heads=2 model.encoder_layers=1
    model.decoder_layers=1 train.batch_size=4 train.steps=3 run.precision=fp8
""".split()
# The weights stay as they are, and the checkpoint's first moment is the last gradient.
LAST_GRADIENT = [
    "run.device=reference",
    "optimizer.learning_rate=0",
    "optimizer.betas=[0.0, 0.999]",
    "optimizer.clip_norm=0",
]
PROJECTIONS = 4 + 7  # Of an encoder's and a decoder's layer, with Q, K and V or K and V as one.


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("fp8"), rows=12, longest=12)


def on_gpu(small, name, *overrides, grid=(1, 1), **machine):
    env = emulated.machine(**machine)
    settings = [*MODEL, "run.device=cuda", *overrides]
    return small.train(name, *settings, grid=grid, program=EMULATED, env=env)


def distance(ours, theirs):
    """Of all gradients together, relative to their size."""
    apart = sum(np.square(ours[name] - theirs[name]).sum() for name in theirs)
    return np.sqrt(apart / sum(np.square(array).sum() for array in theirs.values()))


@pytest.mark.parametrize(
    "model",
    [[], ["model.preset=t5-small", "train.accumulate=2"], ["lora.rank=2"]],
    ids=["gated", "relu", "lora"],
)
def test_the_first_step_is_in_bf16_and_later_ones_are_near_it(small, request, model):
    """An operand is off by up to 2^-4 of itself, and a gradient by 2^-3."""
    name, settings = request.node.callspec.id, [*MODEL, *LAST_GRADIENT, *model]
    ours = small.train(f"{name}-fp8", *settings)
    theirs = small.train(f"{name}-bf16", *settings, "run.precision=bf16")
    assert losses(ours)[0] == losses(theirs)[0]
    assert losses(ours)[1:] == pytest.approx(losses(theirs)[1:], rel=0.01)
    assert 0.02 < distance(gradients(ours), gradients(theirs)) < 0.3


def test_neither_a_resume_nor_recomputing_changes_a_bit(small, tmp_path):
    unbroken = on_gpu(small, "unbroken", counts=tmp_path / "counts")
    (counted,) = emulated.counts(tmp_path / "counts")
    in_start_up_check = 2
    assert counted["lt_products"] == in_start_up_check + 2 * 2 * PROJECTIONS
    expected = small.train("reference", *MODEL, "run.device=reference")
    assert losses(unbroken) == pytest.approx(losses(expected), rel=0.01)

    on_gpu(small, "resumed", "train.steps=2", card="L4", order="reverse")
    assert_identical(on_gpu(small, "resumed", "grid.recompute=layers", order="reverse"), unbroken)


def test_casts_within_the_norms_equal_the_separate_ones_of_sequence_parallelism(small):
    settings = [*MODEL, *LAST_GRADIENT, "grid.shard=parameters"]
    plain, divided = (
        small.train(f"sp-{choice}", *settings, f"grid.sequence_parallel={choice}", grid=(2, 2))
        for choice in ["false", "true"]
    )
    assert distance(gradients(divided), gradients(plain)) < 1e-6
    alone = small.train("alone", *settings)
    assert losses(plain) == pytest.approx(losses(alone), rel=0.01)
    assert distance(gradients(plain), gradients(alone)) < 0.3


def test_only_shards_whose_sides_are_multiples_of_16_take_fp8(small, tmp_path):
    """The two ranks have 33 and 32 of d_ff, and 24 and 16 of the heads' features."""
    sizes = ["model.d_ff=65", "model.d_kv=8", "model.heads=5", "train.steps=2"]
    on_gpu(small, "uneven", *sizes, grid=(1, 2), counts=tmp_path / "counts")
    first, second = (counted["lt_products"] for counted in emulated.counts(tmp_path / "counts"))
    assert first < second


@pytest.mark.parametrize(
    ("device", "card", "remedy"),
    [("cuda", "A100", '"bf16"'), ("cuda", "T4", '"fp16"'), ("cpu", "H100", '"bf16"')],
)
def test_it_is_refused_where_there_is_none(small, device, card, remedy):
    options = {"program": EMULATED, "env": emulated.machine(card=card), "expect": 2}
    log = small.run("train", "refused", *MODEL, f"run.device={device}", **options).stderr
    assert "fp8" in log and remedy in log.splitlines()[-1]
