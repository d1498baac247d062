"""The fused attention kernels keep to their registers, by what ptxas said during the build."""

import re

import launch
import pytest

REPORTS = launch.BUILD / "CMakeFiles" / "t5mpi_gpu.dir" / "src" / "backend" / "cuda"

# The most bytes that a thread may spill, by head size, rows per warp and columns per tile. They are
# those of kernels of the same design whose speed was measured on an H100, and hold for this release
# of nvcc. No other tiling may spill.
NVCC_RELEASE = "13.0"
BUDGETS = {
    "forward": {(128, 32, 64): 32},
    "queries_backward": {(64, 32, 64): 60, (128, 32, 32): 104},
    "keys_backward": {(64, 32, 64): 40, (128, 16, 64): 4},
    "general": {},
}

KERNEL = re.compile(
    r"entry function '\S+tilingI\d+__(?:nv_bfloat16|half)"
    r"Li(?P<head_size>\d+)ELi(?P<rows>\d+)ELi(?P<columns>\d+)E\S+' "
    r"for 'sm_(?P<architecture>\d+)'\n.*\n"
    r" *(?P<stack>\d+) bytes stack frame, (?P<spilled>\d+) bytes spill stores"
)


def compiled_kernels(name, architecture):
    """ptxas's figures for every variant of a kernel."""
    if not REPORTS.exists():
        pytest.skip("this build has no cuda back end: nvcc was not found or not wanted")
    report = (REPORTS / f"attention_{name}.cu.o.ptxas").read_text()
    if f"release {NVCC_RELEASE}," not in report:
        pytest.skip(f"the budgets are for nvcc {NVCC_RELEASE}")
    if f"for 'sm_{architecture}'" not in report:
        pytest.skip(f"this build has no code for sm_{architecture}")
    found = [match.groupdict() for match in KERNEL.finditer(report)]
    kernels = [{key: int(figure) for key, figure in kernel.items()} for kernel in found]
    return [kernel for kernel in kernels if kernel["architecture"] == architecture]


@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.parametrize("name", BUDGETS)
def test_no_fused_kernel_spills_more_than_its_budget(name, architecture):
    kernels = compiled_kernels(name, architecture)
    assert {kernel["head_size"] for kernel in kernels} == {64, 128, 256}
    for kernel in kernels:
        tiling = kernel["head_size"], kernel["rows"], kernel["columns"]
        assert kernel["spilled"] <= BUDGETS[name].get(tiling, 0), kernel
        # A larger frame would be an array in local memory, which ptxas does not call a spill.
        assert kernel["stack"] < kernel["spilled"] + 16, kernel
