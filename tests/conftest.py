import pytest

pytest.register_assert_rewrite("launch", "slurm_job", "tiny")


@pytest.fixture
def tiny(tmp_path):
    from tiny import Tiny

    return Tiny(tmp_path)


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    from faults import Faults

    return Faults(tmp_path_factory.mktemp("faults"))
