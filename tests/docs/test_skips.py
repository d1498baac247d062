"""tests/run.sh fails on a skip that is not listed, by the reports that pytest and CTest write."""

import sys

import pytest
from launch import ROOT, shell, t5mpi

LISTED, UNLISTED = "only root can do this", "it is Friday"


def review(report, expect):
    script = ROOT / "tests/support/review_results.py"
    return t5mpi(script, report, program=sys.executable, expect=expect)


def assert_judged(report, reason, names):
    if reason == LISTED:
        assert f"{len(names)} skipped: only root can" in review(report, expect=0).stdout
    else:
        complaints = review(report, expect=1).stderr
        assert complaints.count("This skip is not in") == len(names)
        assert all(name in complaints for name in names) and "passes" not in complaints


@pytest.mark.parametrize("reason", [LISTED, UNLISTED])
def test_each_way_of_skipping_in_pytest_is_judged_by_its_reason(tmp_path, reason):
    (tmp_path / "test_module.py").write_text(
        f"import pytest\npytest.importorskip('no_such_module', reason={reason!r})\n"
    )
    (tmp_path / "test_functions.py").write_text(f"""
import pytest
def test_passes(): pass
def test_called(): pytest.skip({reason!r})
@pytest.mark.skipif(True, reason={reason!r})
def test_marked(): pass
@pytest.mark.xfail(reason={reason!r})
def test_expected_to_fail(): assert False
""")
    shell('"$PYTHON" -m pytest --junitxml=report.xml', tmp_path, PYTHON=sys.executable)
    names = ["test_module", "test_called", "test_marked", "test_expected_to_fail"]
    assert_judged(tmp_path / "report.xml", reason, names)


def run_ctest(folder, tests):
    (folder / "CTestTestfile.cmake").write_text(f"add_test(passes true)\n{tests}")
    shell("ctest --output-junit report.xml", folder)
    return folder / "report.xml"


@pytest.mark.parametrize("reason", [LISTED, UNLISTED])
def test_each_way_of_skipping_in_ctest_is_judged_by_the_output(tmp_path, reason):
    tests = f"""
        add_test(by_output echo "skip: {reason}")
        set_tests_properties(by_output PROPERTIES SKIP_REGULAR_EXPRESSION "skip:")
        add_test(by_status sh -c "echo {reason} && exit 77")
        set_tests_properties(by_status PROPERTIES SKIP_RETURN_CODE 77)"""
    assert_judged(run_ctest(tmp_path, tests), reason, ["by_output", "by_status"])


def test_a_disabled_ctest_is_an_unlisted_skip(tmp_path):
    tests = "add_test(parked true)\nset_tests_properties(parked PROPERTIES DISABLED ON)"
    assert_judged(run_ctest(tmp_path, tests), UNLISTED, ["parked"])
