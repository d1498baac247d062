"""What CUDA, cuBLAS and NCCL take of an emulated card is known before the first step."""

import re

import emulated
import launch
import pytest

# Its activations outgrow any card, so the plan fills the budget. The work is counted, not done.
LARGE_BATCH = [
    "bench",
    "run.device=cuda",
    "model.preset=t5-small",
    "model.d_model=64",
    "model.d_ff=16384",
    "model.heads=2",
    "model.encoder_layers=1",
    "model.decoder_layers=1",
    "model.vocab_size=16",
    "data.max_source_tokens=256",
    "data.max_target_tokens=4",
    "train.batch_size=4096",
    "train.steps=1",
    "grid.recompute=none",
]


@pytest.fixture
def bench(tmp_path):
    """Runs on a node whose ranks take memory from each other, and returns the log."""

    def run(*overrides, ranks, expect=0, **machine):
        ledger = tmp_path / "ledger"
        ledger.unlink(missing_ok=True)
        env = emulated.machine(**{"card": "T4", "dry_above_mib": 40, "ledger": ledger, **machine})
        options = {"program": launch.EMULATED, "ranks": ranks, "env": env, "expect": expect}
        return launch.t5mpi(*LARGE_BATCH, *overrides, **options).stderr

    return run


def sizes(pattern, log):
    """The sizes that stand for each SIZE of the pattern, in MiB."""
    found = re.search(pattern.replace("SIZE", r"([\d.]+ \w?i?B)"), log)
    units = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 1024}
    return [float(number) * units[unit] for number, unit in map(str.split, found.groups())]


@pytest.mark.parametrize(
    ("ranks", "model", "communicators"), [(1, 1, 0), (2, 2, 1), (4, 2, 2)], ids=str
)
def test_the_log_gives_all_that_the_libraries_take(bench, ranks, model, communicators):
    log = bench(f"grid.model={model}", ranks=ranks, nccl_mib=800)
    context, cublas, workspace = 150, 64, 32
    nccl, reserve = 800 * communicators, 1024 + 1536 * communicators
    pattern = "Beside the model: SIZE for CUDA, cuBLAS and other programs, and SIZE for NCCL. "
    found = sizes(pattern + "grid.reserve is SIZE", log)
    assert found == pytest.approx([context + cublas + workspace, nccl, reserve], rel=0.005)
    planned, budget = sizes("Memory per rank: SIZE of SIZE", log)
    assert 0.7 * budget < planned <= budget == pytest.approx(14914 - reserve, rel=0.005)


def test_a_plan_that_nccl_leaves_no_room_for_is_refused_with_a_reserve_that_works(bench):
    log = bench("grid.model=1", ranks=2, nccl_mib=6000, expect=2)
    assert "step 1" not in log
    (remedy,) = re.findall(r"grid.reserve=\d+MiB", log)
    assert "step 1/1" in bench("grid.model=1", remedy, ranks=2, nccl_mib=6000)


def test_a_reserve_that_is_too_small_does_not_stop_a_plan_that_still_fits(bench):
    assert "step 1/1" in bench("train.batch_size=2", "grid.reserve=0B", ranks=2)


@pytest.mark.parametrize(("card", "ranks"), [("T4", 8), ("L4", 4)])
def test_a_grid_can_share_one_small_card(bench, card, ranks):
    shared = ["grid.model=2", "run.devices=[0]", "run.share_devices=true", "train.batch_size=1024"]
    log = bench(*shared, ranks=ranks, card=card)
    assert f"Grid: {ranks // 2} data parallel x 2 tensor parallel" in log
    assert "step 1/1" in log
