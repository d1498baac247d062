"""Every cuda op agrees with the reference on all of check_ops' shapes, under the emulator."""

import emulated
import launch
import pytest

PLAIN = emulated.FOLDER / "emulated-check"
TRACED = emulated.FOLDER / "traced-check"
ATTENTION = ["attend", "attend_backward", "attend_cached"]


def check(tmp_path, *arguments, program=PLAIN, **machine):
    """Asserts that the ops pass, and returns the program's table and the emulator's counts."""
    path = tmp_path / "counts"
    path.unlink(missing_ok=True)
    job = launch.t5mpi(*arguments, program=program, env=emulated.machine(counts=path, **machine))
    (counted,) = emulated.counts(path)
    assert counted["launches"] + counted["products"] > 0
    assert counted["leaked_allocations"] == counted["bank_conflicts"] == 0
    return job.stdout, counted


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_every_op_passes_with_the_same_errors_in_both_orders(tmp_path, precision):
    tables = [check(tmp_path, precision, order=order)[0] for order in emulated.ORDERS]
    assert tables[0] == tables[1]


def test_every_op_passes_in_fp16_on_a_t4(tmp_path):
    _, counted = check(tmp_path, "fp16", card="T4")
    assert counted["matrix_loads"] == 0


@pytest.mark.parametrize(("card", "precision"), [("T4", "fp32"), ("L4", "bf16"), ("A100", "bf16")])
def test_attention_fits_cards_with_less_shared_memory(tmp_path, card, precision):
    for op in ATTENTION:
        _, counted = check(tmp_path, precision, op, card=card)
        on_tensor_cores = precision == "bf16" and op != "attend_cached"
        assert (counted["matrix_loads"] > 0) == on_tensor_cores


# The kernels are templates, and bf16 reaches nearly all their code; fp32 adds only its element
# size, and fp16 its watch for overflows.
@pytest.mark.parametrize(
    "arguments", [("bf16",), ("fp32", "all", "quick"), ("fp16", "activate")], ids=" ".join
)
def test_no_kernel_races_or_strays_from_its_memory(tmp_path, arguments):
    check(tmp_path, *arguments, program=TRACED)
