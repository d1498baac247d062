"""Sharding and recomputation change memory, never the result."""

import functools
import itertools
import json
import re
import shutil

import emulated
import pytest
from launch import EMULATED, EVERY_COMBINATION, crossed, events, read_jsonl
from tiny import Tiny, assert_close, assert_identical, losses, tensors

FP64 = ("run.device=reference", "run.precision=fp64")
LEVELS = ["none", "optimizer", "parameters"]
GRIDS = [(4, 1), (2, 2), (3, 2)]
# Adafactor factors its matrices, and no grid divides their rows.
FACTORED = ("model.d_model=130", "model.d_ff=131", "model.d_kv=43", "model.heads=3")
FACTORED += ("model.encoder_layers=1", "model.decoder_layers=1")
VARIANTS = {
    "tied": ("model.preset=t5-small",),
    "umt5": ("model.preset=umt5-small",),
    "switch": ("model.preset=switch-base-8", "model.experts=3", "model.expert_capacity=4"),
    "lora": ("lora.rank=2", "lora.dropout=0.2", 'lora.targets=["q", "v", "wo", "lm_head"]'),
    "switch-lora": (
        "model.preset=switch-base-8",
        "lora.rank=2",
        'lora.targets=["wi", "wo", "classifier"]',
    ),
    "frozen": ('model.freeze=["shared.*", "encoder.block.0.*", "*.k.weight"]',),
    "final-norms-only": ('model.freeze=["shared.*", "*.block.*", "lm_head.*"]',),
    "empty-slices": ("model.d_ff=1", "optimizer.name=adafactor"),
}


def combinations(stride=1):
    """Shard levels, recomputation and optimizers, the grids in turn; or with the variable, all."""
    product = itertools.product(LEVELS, ["none", "layers"], ["adamw", "adafactor"])
    for turn, choices in enumerate(product):
        in_turn = [GRIDS[turn // stride % 3]] if turn % stride == stride - 1 else []
        for grid in GRIDS if EVERY_COMBINATION else in_turn:
            yield pytest.param(grid, *choices, id=f"{grid[0]}x{grid[1]}-" + "-".join(choices))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("sharding"), rows=10, longest=12)


@pytest.fixture(scope="module")
def train(tiny):
    """The second batch has three rows, so that some micro-batches have none."""

    @functools.cache
    def cached(*overrides, grid=(1, 1), on_gpu=False):
        options = {"program": EMULATED, "env": emulated.machine()} if on_gpu else {}
        common = ["train.batch_size=7", "train.steps=2", "optimizer.learning_rate=1e-3"]
        name = f"run-{cached.cache_info().misses}"
        return tiny.train(name, *common, *overrides, grid=grid, **options)

    return cached


def spread(shard, recompute):
    return f"grid.shard={shard}", f"grid.recompute={recompute}", "train.accumulate=2"


def assert_same_run(ours, alone):
    for field in ("loss", "grad_norm"):
        found, expected = ([e[field] for e in events(run, "train")] for run in (ours, alone))
        assert found == pytest.approx(expected, rel=1e-10)
    for group in ("parameters", "optimizer"):
        assert_close(tensors(ours, group), tensors(alone, group), 1e-10)


@pytest.mark.parametrize(("grid", "shard", "recompute", "optimizer"), list(combinations()))
def test_every_combination_gives_the_result_of_one_rank(train, grid, shard, recompute, optimizer):
    settings = (*FACTORED, *FP64, f"optimizer.name={optimizer}")
    ours = train(*settings, *spread(shard, recompute), grid=grid)
    assert_same_run(ours, train(*settings))
    assert ("shared.weight/row" in tensors(ours, "optimizer")) == (optimizer == "adafactor")


@pytest.mark.parametrize(("grid", "shard", "recompute", "optimizer"), list(combinations(3)))
def test_every_combination_does_so_on_emulated_gpus(train, grid, shard, recompute, optimizer):
    settings = (*(FACTORED if optimizer == "adafactor" else ()), f"optimizer.name={optimizer}")
    ours = train(*settings, *spread(shard, recompute), "run.device=cuda", grid=grid, on_gpu=True)
    for field in ("loss", "grad_norm"):
        found, expected = ([e[field] for e in events(r, "train")] for r in (ours, train(*settings)))
        assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("variant", "shard"), crossed(VARIANTS, LEVELS[1:]))
def test_other_models_do_so_too(train, variant, shard):
    settings = (*VARIANTS[variant], *FP64)
    ours = train(*settings, *spread(shard, "layers"), grid=(2, 2))
    assert_same_run(ours, train(*settings))


@pytest.mark.sanitize
@pytest.mark.parametrize("shard", LEVELS[1:])
def test_in_bf16_neither_sharding_nor_recomputing_changes_a_weight(train, shard):
    """Two replicas' sum has one order, and without clipping the norm's does not matter."""
    settings = ("run.precision=bf16", "optimizer.clip_norm=0", "train.accumulate=1")
    ours = train(*settings, f"grid.shard={shard}", "grid.recompute=layers", grid=(2, 1))
    assert_identical(ours, train(*settings, grid=(2, 1)))


def test_inference_in_bf16_holds_two_bytes_a_weight_and_scores_as_training_did(tiny, train):
    """The cpu back end may pack the weights, by 64 rows, and then rounds otherwise."""
    settings = ("run.precision=bf16", f"data.validation={tiny.dev}", "run.device=reference")
    settings += ("model.d_model=64", "model.d_ff=64", "model.heads=8")
    run = train(*settings)
    count = sum(array.size for array in tensors(run).values())
    for device in ["cpu", "reference"]:
        job = tiny.run("eval", run.name, *settings, f"run.device={device}")
        kibibytes = float(re.search(r"weights (\S+) KiB", job.stderr)[1])
        assert 2 * count < 1024 * kibibytes < 2.2 * count
    assert json.loads(job.stdout)["loss"] == events(run, "eval")[-1]["loss"]


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_a_run_may_change_its_level_and_grid_at_every_resume(tiny, train, optimizer):
    settings = (*FACTORED, *FP64, f"optimizer.name={optimizer}")
    levels = ["none", "optimizer", "parameters", "none", "parameters", "optimizer", "none"]
    output = shutil.copytree(train(*settings), tiny.folder / optimizer)
    common = [*settings, "train.batch_size=7", "optimizer.learning_rate=1e-3"]
    for turn, shard in enumerate(levels[1:]):
        recompute = ["none", "layers"][turn % 2]
        steps = f"train.steps={turn + 3}"
        tiny.train(optimizer, *common, steps, *spread(shard, recompute), grid=GRIDS[turn % 3])
    assert_same_run(output, train(*settings, "train.steps=8"))


@pytest.mark.sanitize
@pytest.mark.parametrize("variant", ["tied", "switch"])
def test_evaluation_and_decoding_work_with_sharded_parameters(tiny, train, variant):
    """Replicas finish at different times, and with two slots they refill at different times."""
    settings = (*VARIANTS[variant], *FP64, f"data.validation={tiny.dev}", "eval.metrics=chrf")
    settings += ("decode.max_tokens=6", "decode.beams=2", "decode.batch_size=2")
    alone, ours = train(*settings), train(*settings, "grid.shard=parameters", grid=(3, 1))
    for field in ("rows", "loss", "chrf"):
        assert events(ours, "eval")[0][field] == pytest.approx(
            events(alone, "eval")[0][field], rel=1e-10
        )
    assert losses(ours) == pytest.approx(losses(alone), rel=1e-10)

    def predict(run, *overrides, **options):
        common = ["train.batch_size=7", f"predict.input={tiny.dev}"]
        tiny.run("predict", run.name, *settings, *common, *overrides, **options)
        records = read_jsonl(run / "predictions.jsonl")
        return [(record["prediction"], round(record["log_probability"], 8)) for record in records]

    sharded = predict(ours, "grid.shard=parameters", "grid.model=2", ranks=4)
    assert sharded == predict(alone)
