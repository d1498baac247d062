"""Collectives that run beside the ops and beside each other change no bit, and need each wait."""

import functools

import emulated
import numpy as np
import pytest
from launch import EMULATED, events
from tiny import Tiny, assert_identical, losses, tensors

RUN = """
    run.device=cuda run.precision=bf16 train.steps=2 train.batch_size=4 model.encoder_layers=1
    model.decoder_layers=1 grid.sequence_parallel=false
""".split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("overlap"), rows=7)


@functools.cache
def train(tiny, settings, grid=(2, 2), **machine):
    """Returns the run's folder and the first rank's counts."""
    name = f"run-{train.cache_info().misses}"
    path = tiny.folder / f"{name}.counts"
    options = {"program": EMULATED, "env": emulated.machine(counts=path, **machine)}
    output = tiny.train(name, *RUN, *settings.split(), grid=grid, **options)
    return output, emulated.counts(path)[0]


ZERO_1 = "grid.shard=optimizer grid.sequence_parallel=true eval.every=1 data.validation={dev}"


@pytest.mark.parametrize(
    "settings", [ZERO_1, "grid.shard=parameters grid.reduce_precision=bf16 train.accumulate=2"]
)
def test_the_order_of_the_streams_changes_no_bit(folder, settings):
    """test_cuda_runs.py does the same without sharding."""
    settings = settings.format(dev=folder.dev)
    (forward, counted), (reverse, _) = (train(folder, settings, order=o) for o in emulated.ORDERS)
    assert counted["collective_streams"] == 2
    assert counted["urgent_collectives"] == counted["collectives"]
    assert_identical(forward, reverse)
    scores = [[event["loss"] for event in events(run, "eval")] for run in (forward, reverse)]
    assert scores[0] == scores[1]


def test_an_nccl_that_cannot_order_launches_gets_one_stream_and_gives_the_same_bits(folder):
    settings = ZERO_1.format(dev=folder.dev)
    output, counted = train(folder, settings, nccl_version=22501)
    assert counted["collective_streams"] == 1
    assert_identical(output, train(folder, settings, order="forward")[0])


def test_overlapped_gathers_give_the_losses_of_whole_replicas(folder):
    whole, _ = train(folder, "grid.shard=none optimizer.clip_norm=0", (2, 1))
    output, counted = train(folder, "grid.shard=optimizer optimizer.clip_norm=0", (2, 1))
    assert counted["collective_groups"] < counted["collectives"]
    assert_identical(output, whole)


def test_a_planted_missing_wait_reads_stale_weights(folder):
    """The wait that is dropped is one of the second step's, for a group of new weights."""
    settings = "grid.shard=optimizer optimizer.clip_norm=0"
    sound, _ = train(folder, settings, (2, 1))
    _, one_step = train(folder, f"{settings} train.steps=1", (2, 1))
    planted, counted = train(folder, settings, (2, 1), fail=f"join:{one_step['joins'] + 1}")
    assert counted["injected_failures"] == 1
    assert losses(planted)[0] == losses(sound)[0]
    assert losses(planted)[1] != losses(sound)[1]


def test_gradients_that_travel_in_bf16_differ_by_its_rounding(tiny):
    def gradients(shard, precision):
        words = ["run.precision=bf16", "train.steps=1", "train.accumulate=2", f"grid.shard={shard}"]
        words.append(f"grid.reduce_precision={precision}")
        output = tiny.train(f"{shard}-{precision}", *words, grid=(3, 1))
        return {name: m for name, m in tensors(output, "optimizer").items() if name.endswith("/m")}

    full = gradients("none", "full")
    for shard in ["none", "optimizer", "parameters"]:
        narrow = gradients(shard, "bf16")
        errors = [np.linalg.norm(narrow[name] - m) / np.linalg.norm(m) for name, m in full.items()]
        assert 2**-11 < max(errors) < 2**-7, shard
