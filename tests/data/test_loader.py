"""A rank makes only its own rows of a batch, and reads only those ahead."""

import itertools
import json
import mmap

import pytest
from launch import driver, t5mpi
from tiny import Tiny, batches_and_validation

LENGTH = 32
SHORT = [f"data.max_source_tokens={LENGTH}", "train.steps=3"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("loader"), rows=3000)


def steps_by_replica(tiny, replicas, *overrides):
    words = ["print", replicas, *tiny.arguments("rows", *SHORT, *overrides)]
    lines = map(json.loads, t5mpi(*words, program=driver("data_batches")).stdout.splitlines())
    return [list(steps) for _, steps in itertools.groupby(lines, lambda line: line["replica"])]


@pytest.mark.parametrize(
    "settings",
    ["train.batch_size=50", "data.objective=ul2 train.batch_size=50", "train.batch_tokens=700"],
)
def test_the_ranks_together_have_the_rows_and_token_indices_of_one(tiny, settings):
    words = [*settings.split(), "train.accumulate=2"]
    batches, _ = batches_and_validation(tiny, *SHORT, *words)
    for batch, *parts in zip(batches, *steps_by_replica(tiny, 7, *words), strict=True):
        rows = sorted((row for part in parts for row in part["rows"]), key=lambda row: row["row"])
        assert [[row["source"]["ids"], row["target"]["ids"]] for row in rows] == batch
        for side in ("source", "target"):
            ends = itertools.accumulate((len(row[side]["ids"]) for row in rows[:-1]), initial=0)
            assert [row[side]["first_index"] for row in rows] == list(ends)


def stored_ids(row, objective):
    """As the cache has them. A prefix model only cuts its chunk, and ends both parts."""
    end = -1 if objective == "prefix_lm" else None
    return row["source"]["ids"][:end] + row["target"]["ids"][:end]


@pytest.mark.parametrize("objective", ["supervised", "prefix_lm"])
def test_a_rank_reads_its_next_rows_ahead_and_makes_no_others(tiny, objective):
    words = [f"data.objective={objective}"]
    [alone] = steps_by_replica(tiny, 1, *words, "train.batch_size=2")
    for steps in steps_by_replica(tiny, 64, *words, "train.batch_size=128"):
        for step, following in itertools.pairwise(steps):
            assert step["id_room"] <= 2 * alone[0]["id_room"]
            for ids, row in zip(step["read_ahead"], following["rows"], strict=True):
                stored = stored_ids(row, objective)
                assert ids[-len(stored) :] == stored
                assert len(ids) - len(stored) < mmap.PAGESIZE // 4
