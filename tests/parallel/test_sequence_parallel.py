"""Sequence parallelism divides the saved activations, and never changes the result."""

import functools
import itertools
import json
import random

import emulated
import pytest
from launch import EMULATED, EVERY_COMBINATION, events
from tiny import Tiny, assert_close, assert_identical, gradients, losses, tensors, write_jsonl

FP64 = ("run.device=reference", "run.precision=fp64")
SWITCH = ("model.preset=switch-base-8", "model.experts=3", "model.expert_capacity=20")
LORA = ("lora.rank=2", "lora.dropout=0.2")
VARIANTS = {
    "untied": (),
    "tied": ("model.preset=t5-small",),
    "umt5": ("model.preset=umt5-small",),
    "switch": SWITCH,
    "lora": (*LORA, 'lora.targets=["q", "v", "wo", "lm_head"]'),
    "switch-lora": (*SWITCH, *LORA, 'lora.targets=["wi", "classifier"]'),
    "frozen-bottom": ('model.freeze=["shared.*", "encoder.block.0.*", "*.layer_norm.*"]',),
    "frozen-middle": (*SWITCH, 'model.freeze=["*.block.1.*"]'),
    "final-norms-only": ('model.freeze=["shared.*", "*.block.*", "lm_head.*"]',),
}
# Data ranks, model ranks and the shard level, which needs several data ranks to matter.
LAYOUTS = [(1, 4, "none"), (2, 2, "parameters"), (1, 3, "none"), (2, 2, "optimizer")]
LAYOUTS += [(2, 2, "none"), (1, 2, "none"), *((2, 3, s) for s in ("optimizer", "parameters"))]
RECOMPUTE = ["none", "layers"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The first batch's rows are so long that, on a GPU too, the last ranks own more than padding.
    The second is one row of two tokens a side: some ranks own no token of it, and some
    micro-batches have none at all."""
    tiny = Tiny(tmp_path_factory.mktemp("sequence"))
    draw = random.Random(0)
    texts = ["".join(draw.choices("abcdéß", k=draw.randint(40, 46))) for _ in range(14)]
    pairs = [*zip(texts[:7], texts[7:], strict=True), ("a", "b")]
    write_jsonl(tiny.data, [{"source_text": s, "target_text": t} for s, t in pairs])
    return tiny


@pytest.fixture(scope="module")
def train(tiny):
    """AdamW's first moment is the second step's gradient, and its second one has both steps'."""
    common = ["train.batch_size=7", "train.steps=2", "train.accumulate=2", "data.shuffle=false"]
    common += ["optimizer.betas=[0.0, 0.5]", "optimizer.clip_norm=0"]
    common += ["optimizer.learning_rate=1e-3"]

    @functools.cache
    def cached(*overrides, layout=(1, 1, "none"), **machine):
        options = {"program": EMULATED, "env": emulated.machine(**machine)} if machine else {}
        name = f"run-{cached.cache_info().misses}"
        words = [*common, *overrides, f"grid.shard={layout[2]}"]
        return tiny.train(name, *words, grid=layout[:2], **options)

    return cached


def divided(recompute="none", is_on="true"):
    return f"grid.sequence_parallel={is_on}", f"grid.recompute={recompute}"


def fp64_cases():
    if EVERY_COMBINATION:
        return list(itertools.product(VARIANTS, LAYOUTS, RECOMPUTE, ["true", "false"]))
    recomputing = ["tied", "switch-lora"]
    return [
        (variant, LAYOUTS[turn % 4], RECOMPUTE[variant in recomputing], "true")
        for turn, variant in enumerate(VARIANTS)
    ]


@pytest.mark.parametrize(("variant", "layout", "recompute", "is_on"), fp64_cases(), ids=str)
def test_every_gradient_is_that_of_one_rank(train, variant, layout, recompute, is_on):
    settings = (*VARIANTS[variant], *FP64)
    ours, alone = train(*settings, *divided(recompute, is_on), layout=layout), train(*settings)
    assert reported(ours) == pytest.approx(reported(alone), rel=1e-10)
    for group in ("parameters", "optimizer"):
        assert_close(tensors(ours, group), tensors(alone, group), 1e-10)


def reported(output):
    return [event[field] for event in events(output, "train") for field in ("loss", "grad_norm")]


def gpu_cases():
    if not EVERY_COMBINATION:
        return [("switch", LAYOUTS[1], "none", "true"), ("lora", LAYOUTS[2], "layers", "true")]
    product = itertools.product(LAYOUTS, RECOMPUTE, ["true", "false"])
    return [(variant, *rest) for variant, rest in zip(itertools.cycle(VARIANTS), product)]


@pytest.mark.parametrize(("variant", "layout", "recompute", "is_on"), gpu_cases(), ids=str)
def test_emulated_gpus_agree_in_both_orders_of_streams(train, variant, layout, recompute, is_on):
    settings = (*VARIANTS[variant], *divided(recompute, is_on), "run.device=cuda")
    first, second = (train(*settings, layout=layout, order=order) for order in emulated.ORDERS)
    assert_identical(first, second)
    assert reported(first) == pytest.approx(reported(train(*VARIANTS[variant], *FP64)), rel=1e-5)


@pytest.mark.parametrize("before_last", [7, 8, 9])
def test_a_planted_missing_wait_spoils_a_gradient(tiny, train, before_last):
    """These lie in the encoder's backward, where each sublayer waits for the gathers of d_out and
    of its input, and for the reduce-scatter of d_x."""
    words = ["run.device=cuda", *divided(), "train.steps=1", "train.batch_size=4"]
    run = functools.partial(train, *words, layout=(1, 2, "none"))
    sound = run(counts=tiny.folder / "counts")
    waits = emulated.counts(tiny.folder / "counts")[0]["joins"]
    planted = run(fail=f"join:{waits - before_last}")
    assert losses(planted) == losses(sound)
    ours, expected = gradients(planted), gradients(sound)
    assert any(abs(ours[name] - g).max() > 1e-2 * abs(g).max() for name, g in expected.items())


# ---- The plan ----


def plan(tiny, *words):
    return json.loads(tiny.run("check", "checked", "--json", *words).stdout)


@pytest.mark.parametrize("preset", ["t5-base", "t5-v1_1-xl", "switch-base-8"])
def test_four_ranks_each_keep_at_most_a_third_of_the_activations(tmp_path, preset):
    tiny = Tiny(tmp_path)
    write_jsonl(tiny.data, [{"source_text": "a" * 511, "target_text": "b" * 113}] * 32)
    tiny.input.write_text(
        f'model = {{preset = "{preset}", tokenizer = "bytes"}}\ndata.train = "train.jsonl"'
    )

    def activations(*words):
        common = ["run.device=cuda", "--memory=1TiB", "train.batch_size=32"]
        return plan(tiny, *common, *words)["bytes_by_kind"]["activations"]

    ours, plain = (activations("grid.model=4", *divided(is_on=on)) for on in ("true", "false"))
    assert ours <= activations() / 3 < plain


def test_auto_takes_it_when_memory_needs_it(tiny):
    kept = ["--ranks=2", "grid.model=2", "grid.recompute=none", "train.accumulate=1"]
    roomy = plan(tiny, *kept)
    tight = plan(tiny, *kept, f"--memory={roomy['bytes_per_rank'] - 1}B")
    assert [each["grid"]["sequence_parallel"] for each in (roomy, tight)] == [False, True]
    assert plan(tiny, *kept, "grid.sequence_parallel=true")["sent_bytes"] == tight["sent_bytes"]

    words = [*kept, f"--memory={tight['bytes_per_rank']}B", "grid.sequence_parallel=false"]
    assert "It would fit" in tiny.run("check", "checked", *words, expect=2).stderr
