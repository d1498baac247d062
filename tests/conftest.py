import collections
import ctypes
import itertools
import sys
from pathlib import Path

import pytest

# conda-forge's torch needs its own libstdc++, and a wheel that came first would load the system's.
for library in Path(sys.prefix, "lib").glob("libstdc++.so.6"):
    ctypes.CDLL(str(library))

pytest.register_assert_rewrite("launch", "slurm_job", "t5x_checkpoints", "tiny")

# Workers take whole files in the order of collection. The longest go first, so that no worker is
# left alone at the end, and files that mostly wait alternate with files that compute.
LONGEST_FILES = """
    slurm cuda_runs hosts published_models stopping gpu_report slurm_resources cuda_ops peers
    signals ownership crash saving job_script plan install sharding
""".split()


# Slow tests of which only every Nth case runs, but in the long form.
STRIDES = {
    "test_a_saved_and_resumed_run_matches_the_reference": 3,
    "test_the_loss_is_transformers": 3,
    "test_the_timeline_makes_the_calls_that_the_emulator_counts": 2,
    "test_every_stop_signal_saves_and_the_resumed_run_is_an_unbroken_one": 2,
    "test_emulated_gpus_agree_in_both_orders_of_streams": 2,
    "test_it_follows_on_a_pair_of_emulated_t4s": 3,
    "test_a_run_may_change_its_level_and_grid_at_every_resume": 2,
    "test_training_agrees_with_factored_state_and_far_buckets": 2,
    "test_a_rerun_and_a_resumed_run_are_bit_identical": 3,
    "test_every_gradient_is_that_of_one_rank": 2,
    "test_a_lost_link_ends_the_job_with_nccls_reason": 3,
    "test_the_order_of_the_streams_changes_no_bit": 2,
    "test_mpirun_lets_a_slow_save_end_after_sigterm": 2,
    "test_a_signal_at_mpirun_leaves_time_for_a_slow_save": 2,
}
SAMPLE_STRIDE = 3


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run every third case of each test")


def pytest_collection_modifyitems(config, items):
    from launch import EVERY_COMBINATION

    if not EVERY_COMBINATION:
        usual = SAMPLE_STRIDE if config.getoption("--sample") else 1
        counts = collections.defaultdict(itertools.count)
        items[:] = [
            item
            for item in items
            if next(counts[item.path, item.originalname]) % STRIDES.get(item.originalname, usual)
            == 0
        ]
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture
def tiny(tmp_path):
    from tiny import Tiny

    return Tiny(tmp_path)


@pytest.fixture
def read(tmp_path):
    from table_reader import Reader

    return Reader(tmp_path)


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    from faults import Faults

    return Faults(tmp_path_factory.mktemp("faults"))
