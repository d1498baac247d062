"""The grid and the micro-batches never change the result."""

import functools

import pytest
from launch import crossed, events
from tiny import (
    GRADIENT_STEP,
    LONG_ROW,
    WIDE,
    Tiny,
    assert_close,
    assert_identical,
    gradients,
    losses,
    tensors,
)

FP64 = ("run.device=reference", "run.precision=fp64")
# Data ranks, model ranks and micro-batches. The model has 6 heads, and the last batch 5 rows.
LAYOUTS = [(1, 1, 3), (1, 1, 8), (2, 1, 1), (1, 2, 1), (2, 2, 2), (4, 2, 1), (2, 4, 3)]
OPTIMIZERS = ["adamw", "adafactor"]


def trainer(tiny, *common):
    @functools.cache
    def train(layout, *overrides):
        name = f"run-{train.cache_info().misses}"
        accumulate = f"train.accumulate={layout[2]}"
        return tiny.train(name, *common, accumulate, *overrides, grid=layout[:2])

    return train


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return trainer(Tiny(tmp_path_factory.mktemp("small")))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("wide"), rows=7, longest=LONG_ROW)
    return trainer(tiny, *WIDE, "model.decoder_layers=1", "train.batch_size=4", "train.steps=3")


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_every_gradient_agrees_in_fp64(small, layout):
    ours, alone = (small(each, *FP64, *GRADIENT_STEP) for each in (layout, (1, 1, 1)))
    assert losses(ours) == pytest.approx(losses(alone), rel=1e-10)
    assert_close(gradients(ours), gradients(alone), 1e-10)


def assert_same_training(train, layout, *overrides):
    ours, alone = (train(each, *FP64, *overrides) for each in (layout, (1, 1, 1)))
    assert losses(ours) == pytest.approx(losses(alone), rel=1e-10)
    for group in ("parameters", "optimizer"):
        assert_close(tensors(ours, group), tensors(alone, group), 1e-10)

    ours, alone = (train(each, *overrides) for each in (layout, (1, 1, 1)))
    assert losses(ours) == pytest.approx(losses(alone), rel=1e-5)


@pytest.mark.parametrize(("layout", "optimizer"), crossed(LAYOUTS, OPTIMIZERS), ids=str)
def test_training_agrees(small, layout, optimizer):
    assert_same_training(small, layout, f"optimizer.name={optimizer}")


@pytest.mark.parametrize(("layout", "optimizer"), [((2, 4, 1), "adafactor"), ((2, 2, 2), "adamw")])
def test_training_agrees_with_factored_state_and_far_buckets(wide, layout, optimizer):
    assert_same_training(wide, layout, f"optimizer.name={optimizer}")
    state = tensors(wide(layout, *FP64, f"optimizer.name={optimizer}"), "optimizer")
    assert ("shared.weight/row" in state) == (optimizer == "adafactor")
    bias = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight/v"
    assert (state[bias][[15, 31]] > 1e-20).all()


@pytest.mark.sanitize
def test_the_original_architecture_agrees_with_idle_ranks(small):
    assert_same_training(small, (3, 2, 1), "model.preset=t5-small", "train.batch_size=2")


@pytest.mark.sanitize
def test_bf16_tracks_fp32_on_a_grid(small):
    in_bf16 = losses(small((2, 2, 2), "run.precision=bf16"))
    assert in_bf16 == pytest.approx(losses(small((1, 1, 1))), rel=1e-2)
    assert in_bf16 != losses(small((2, 2, 2)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_rerun_and_a_resumed_run_are_bit_identical(tiny, optimizer, precision):
    settings = [*WIDE, f"optimizer.name={optimizer}", f"run.precision={precision}"]
    unbroken = tiny.train("unbroken", *settings, "train.steps=5", grid=(2, 2))
    tiny.train("resumed", *settings, "train.steps=2", grid=(2, 2))
    resumed = tiny.train("resumed", *settings, "train.steps=5", grid=(2, 2))
    assert [event["step"] for event in events(resumed, "train") if "resumed" in event] == [3]
    assert_identical(resumed, unbroken)


def test_another_seed_gives_another_run(small):
    assert losses(small((1, 1, 1), "run.seed=7"))[0] != losses(small((1, 1, 1)))[0]


@pytest.mark.parametrize(
    ("ranks", "model", "words"),
    [(3, 2, "2 does not divide the 3 ranks"), (7, 7, "7 is more than the 6 heads")],
)
def test_an_impossible_grid_is_refused_once(tiny, ranks, model, words):
    refused = tiny.run("train", "run", f"grid.model={model}", ranks=ranks, expect=2)
    assert refused.stderr.count(words) == 1
    assert not (tiny.folder / "run").exists()
