"""scripts/fuzz.sh runs the fuzzers. This keeps their targets and seeds in working order."""

import pytest
import seeds
from launch import driver, t5mpi


@pytest.mark.sanitize
@pytest.mark.parametrize("target", seeds.TARGETS)
def test_each_target_passes_its_seeds(tmp_path, target):
    paths = seeds.write(target, tmp_path)
    assert paths and t5mpi(*paths, program=driver(f"fuzz/fuzz_{target}")).stderr == ""
