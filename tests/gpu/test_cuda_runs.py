"""Whole runs of the cuda back end, under the emulator, match the reference back end."""

import functools
import itertools

import emulated
import numpy as np
import pytest
from launch import EMULATED, EVERY_COMBINATION, events, read_jsonl
from tiny import LONG_ROW, WIDE, Tiny, assert_close, assert_identical, losses, tensors

GRIDS = [(1, 1), (2, 1), (1, 2), (2, 2)]
OPTIMIZERS = ["adamw", "adafactor"]
# Three heads of size 64 split unevenly. The second batch has one row, so a data rank has none.
WIDE_RUN = [
    *WIDE,
    "model.heads=3",
    "model.decoder_layers=1",
    "data.shuffle=false",
    "train.batch_size=3",
    "train.steps=2",
    "optimizer.learning_rate=1e-3",
]

# Relative limits, for the loss and the gradient's norm, and in the L2 norm for each tensor of
# optimizer state and each parameter's change. The reference rounds what it stores as the GPU does,
# but not within an op. An update is a gradient over its own size, so small ones magnify errors.
LIMITS = {
    "fp32": {"loss": 1e-5, "grad_norm": 1e-4, "state": 1e-3, "change": 1e-2},
    "tf32": {"loss": 1e-3, "grad_norm": 1e-2, "state": 3e-2, "change": 2e-1},
    "bf16": {"loss": 2e-3, "grad_norm": 1e-2, "state": 6e-2, "change": 3e-1},
}


def cases():
    """Every card in every precision, on half of the grids; in the long form, on all."""
    for (turn, card), (step, grid) in itertools.product(
        enumerate(emulated.CARDS), enumerate(GRIDS)
    ):
        if (turn // 2 + step) % 2 and not EVERY_COMBINATION:
            continue
        for precision in ["fp32"] if card == "T4" else ["fp32", "bf16"]:
            optimizer, order = OPTIMIZERS[(turn + step) % 2], emulated.ORDERS[turn // 2]
            name = f"{card}-{precision}-{grid[0]}x{grid[1]}-{optimizer}-{order}"
            yield pytest.param(card, precision, grid, optimizer, order, id=name)


def on_gpu(tiny, name, *overrides, grid=(1, 1), program=EMULATED, **machine):
    env = emulated.machine(**machine)
    return tiny.train(name, *overrides, "run.device=cuda", grid=grid, program=program, env=env)


@functools.cache
def on_reference(tiny, *overrides):
    name = f"reference-{on_reference.cache_info().misses}"
    return tiny.train(name, *overrides, "run.device=reference", "checkpoint.at_start=true")


def assert_near(ours, theirs, limit):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert np.linalg.norm(ours[name] - expected) <= limit * np.linalg.norm(expected), name


def assert_matches_reference(output, tiny, precision, *overrides):
    limits = LIMITS[precision]
    exact = "fp32" if precision == "tf32" else precision
    expected = on_reference(tiny, *overrides, f"run.precision={exact}")
    for field in ("loss", "grad_norm"):
        ours, theirs = ([e[field] for e in events(run, "train")] for run in (output, expected))
        assert ours == pytest.approx(theirs, rel=limits[field])
    assert_near(tensors(output, "optimizer"), tensors(expected, "optimizer"), limits["state"])
    initial = tensors(on_reference(tiny, *overrides, "train.steps=0"))
    ours, theirs = (
        {name: array - initial[name] for name, array in tensors(run).items()}
        for run in (output, expected)
    )
    assert_near(ours, theirs, limits["change"])
    return expected


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("wide"), rows=4, longest=LONG_ROW)


@pytest.mark.parametrize(("card", "precision", "grid", "optimizer", "order"), list(cases()))
def test_a_saved_and_resumed_run_matches_the_reference(
    wide, request, tmp_path, card, precision, grid, optimizer, order
):
    name, path = request.node.callspec.id, tmp_path / "counts"
    settings = [*WIDE_RUN, f"optimizer.name={optimizer}"]
    train = functools.partial(
        on_gpu, wide, name, *settings, f"run.precision={precision}", grid=grid, card=card
    )
    train("train.steps=1", order=order)
    output = train(order=order, counts=path)

    assert [event.get("resumed", False) for event in events(output, "train")] == [False, True]
    assert_matches_reference(output, wide, precision, *settings)
    for rank, counted in zip(range(grid[0] * grid[1]), emulated.counts(path), strict=True):
        assert counted["gpus_used"] == 1 << rank
        assert (counted["collectives"] > 0) == (grid != (1, 1))
        assert counted["leaked_allocations"] == counted["bank_conflicts"] == 0


@pytest.mark.parametrize(("precision", "optimizer"), [("fp32", "adafactor"), ("bf16", "adamw")])
def test_neither_a_resume_nor_the_order_of_streams_and_threads_changes_a_bit(
    wide, precision, optimizer
):
    settings = [*WIDE_RUN, f"optimizer.name={optimizer}", f"run.precision={precision}"]
    train = functools.partial(on_gpu, wide, grid=(2, 2))
    unbroken = train(f"unbroken-{precision}", *settings, order="forward")
    train(f"resumed-{precision}", *settings, "train.steps=1", order="reverse")
    assert_identical(train(f"resumed-{precision}", *settings, order="reverse"), unbroken)


@pytest.mark.parametrize(("order", "shard"), [("forward", "none"), ("reverse", "parameters")])
def test_a_snapshot_holds_its_own_step_though_training_goes_on(tiny, faults, order, shard):
    settings = [
        "run.precision=fp32",
        f"grid.shard={shard}",
        "checkpoint.every=1",
        "model.encoder_layers=1",
        "model.decoder_layers=1",
        "train.batch_size=2",
    ]
    train = functools.partial(on_gpu, tiny, grid=(2, 1), order=order)
    output = train("background", *settings, "train.steps=2")
    expected = train("foreground", *settings, "train.steps=1")
    (output / "checkpoints/step-00000002.h5").unlink()
    # A stop right after the snapshot: no later wait for the GPU covers for a missing one.
    env = emulated.machine(order=order) | faults.environment("signal", path="*/metrics.jsonl")
    stopped = tiny.train(
        "stopped", *settings, "run.device=cuda", grid=(2, 1), program=EMULATED, env=env, expect=75
    )
    for run, group in itertools.product((output, stopped), ("parameters", "optimizer")):
        assert_close(tensors(run, group), tensors(expected, group), 0)


def test_a_rerun_repeats_where_an_nvswitch_could_sum_unless_the_user_asks_for_that(tiny):
    def train(name, **variables):
        env = {**emulated.machine(card="H100"), **variables}
        settings = ["run.device=cuda", "train.steps=2"]
        return tiny.train(name, *settings, grid=(3, 1), program=EMULATED, env=env)

    first = train("first")
    assert_identical(train("second"), first)
    with pytest.raises(AssertionError):
        assert_identical(train("in-switch", NCCL_NVLS_ENABLE="1"), first)


@pytest.mark.sanitize
@pytest.mark.parametrize(("precision", "order"), [("fp32", "reverse"), ("tf32", "forward")])
def test_the_original_t5_matches_with_micro_batches_and_validation(tiny, precision, order):
    settings = [
        "model.preset=t5-small",
        "train.steps=3",
        "train.accumulate=2",
        "train.label_smoothing=0.1",
        "train.z_loss=1e-3",
        "optimizer.learning_rate=1e-3",
        "optimizer.weight_decay=0.1",
        f"data.validation={tiny.dev}",
    ]
    output = on_gpu(tiny, "run", *settings, f"run.precision={precision}", grid=(2, 2), order=order)
    expected = assert_matches_reference(output, tiny, precision, *settings)
    ours, theirs = (events(run, "eval")[-1]["loss"] for run in (output, expected))
    assert ours == pytest.approx(theirs, rel=LIMITS[precision]["loss"])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_kernel_of_a_whole_run_is_given_host_memory_or_races(wide, optimizer):
    settings = [*WIDE_RUN, f"optimizer.name={optimizer}"]
    traced = emulated.FOLDER / "t5mpi-traced"
    output = on_gpu(
        wide, f"traced-{optimizer}", *settings, "run.precision=bf16", grid=(1, 2), program=traced
    )
    assert_matches_reference(output, wide, "bf16", *settings)


def test_no_kernel_of_a_beam_search_is_given_host_memory_or_races(tiny):
    def predict(name, *overrides, **options):
        output = tiny.folder / f"{name}.jsonl"
        search = ["decode.beams=2", "decode.max_tokens=4", "decode.no_repeat_ngram=1"]
        files = [f"predict.input={tiny.dev}", f"predict.output={output}"]
        tiny.run("predict", name, *search, *files, *overrides, **options)
        return [record["log_probability"] for record in read_jsonl(output)]

    traced = {"program": emulated.FOLDER / "t5mpi-traced", "env": emulated.machine()}
    ours = predict("traced", "run.device=cuda", **traced)
    assert ours == pytest.approx(predict("reference", "run.device=reference"), rel=1e-5)


@pytest.mark.parametrize(("optimizer", "grid"), [("adamw", (1, 1)), ("adafactor", (2, 2))])
def test_a_step_allocates_nothing_and_waits_for_the_device_once(tiny, optimizer, grid):
    def count(steps):
        path = tiny.folder / f"counts-{steps}"
        settings = [f"optimizer.name={optimizer}", "train.accumulate=2", f"train.steps={steps}"]
        output = on_gpu(tiny, f"run-{steps}", *settings, grid=grid, counts=path)
        assert len(losses(output)) == steps
        return emulated.counts(path)

    for few, more in zip(count(1), count(4), strict=True):
        assert more["launches"] > few["launches"]
        assert more["allocations"] == few["allocations"]
        assert more["syncs"] - few["syncs"] <= 3


def test_a_t4_refuses_to_train_in_bf16(tiny):
    options = {"program": EMULATED, "env": emulated.machine(card="T4"), "expect": 2}
    job = tiny.run("train", "run", "run.device=cuda", "run.precision=bf16", **options)
    assert "has no bf16" in job.stderr
