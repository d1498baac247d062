import ctypes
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


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture
def tiny(tmp_path):
    from tiny import Tiny

    return Tiny(tmp_path)


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    from faults import Faults

    return Faults(tmp_path_factory.mktemp("faults"))
