"""Every cuda op agrees with the reference on all of check_ops' shapes, under the emulator."""

import math
import operator

import emulated
import launch
import pytest

PLAIN = emulated.FOLDER / "emulated-check"
TRACED = emulated.FOLDER / "traced-check"
TILINGS = emulated.FOLDER / "emulated-tilings"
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
    assert counted["warp_products"] > 0


def test_every_fp8_op_passes(tmp_path):
    for op in ["cast", "casts_in_norms", "casts_in_activations", "multiply_fp8"]:
        check(tmp_path, "fp8", op, program=TRACED, card="L4")


def test_fused_fp16_attention_neither_races_nor_strays_from_a_t4s_memory(tmp_path):
    _, counted = check(
        tmp_path, "fp16", "attend_backward", program=TRACED, card="T4", order="reverse"
    )
    assert counted["warp_products"] > 0


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_product_may_be_rounded_before_it_is_added_but_not_its_partial_sums(tmp_path, precision):
    check(tmp_path, precision, "multiply", rounding="twice")
    env = emulated.machine(rounding="always")
    job = launch.t5mpi(precision, "multiply", program=PLAIN, env=env, expect=1)
    assert "multiply fails its check" in job.stderr


@pytest.mark.parametrize(("card", "precision"), [("T4", "fp32"), ("L4", "bf16"), ("A100", "bf16")])
def test_attention_fits_cards_with_less_shared_memory(tmp_path, card, precision):
    for op in ATTENTION:
        _, counted = check(tmp_path, precision, op, card=card)
        assert (counted["matrix_loads"] > 0) == (precision == "bf16")


@pytest.mark.parametrize("card", ["A100", "L4"])
def test_no_compact_tiling_races_or_strays_from_its_memory(tmp_path, card):
    for op in ["attend", "attend_backward"]:
        check(tmp_path, "bf16", op, program=TRACED, card=card, order="reverse")


# The shared memory of an SM in KiB, from the CUDA programming guide, and the warps that it should
# hold of the forward, the queries' backward and the keys' backward with a bias, by head size.
OCCUPANCY = {
    "H100": (228, {64: [12, 8, 8], 128: [8, 8, 8], 256: [8, 8, 8]}),
    "A100": (164, {64: [12, 8, 8], 128: [8, 8, 8], 256: [8, 4, 4]}),
    "L4": (100, {64: [8, 8, 8], 128: [8, 4, 4], 256: [4, 2, 4]}),
    "T4": (64, {64: [8, 4, 8]}),  # In fp16. The driver keeps none of it.
}


@pytest.mark.parametrize("card", OCCUPANCY)
def test_the_chosen_tilings_fill_an_sm(card):
    """Launch bounds leave registers for 3 blocks of the forward at heads of 64, and else for 2."""
    sm_kib, expected = OCCUPANCY[card]
    listed = launch.t5mpi(program=TILINGS, env=emulated.machine(card=card)).stdout
    warps = {}
    for kernel, *figures in map(str.split, listed.splitlines()):
        head_size, biased, threads, shared = map(int, figures)
        by_memory = sm_kib * 1024 // (math.ceil(shared / 128) * 128 + 1024 * (card != "T4"))
        by_registers = 3 if (kernel, head_size) == ("forward", 64) else 2
        blocks = min(by_memory, by_registers)
        warps.setdefault(biased, {}).setdefault(head_size, []).append(blocks * threads // 32)
    assert warps[1] == expected
    for head_size, least in expected.items():
        assert all(map(operator.ge, warps[0][head_size], least))


# The kernels are templates, and bf16 reaches nearly all their code; fp32 adds only its element
# size, and fp16 its watch for overflows.
@pytest.mark.parametrize(
    "arguments", [("bf16",), ("fp32", "all", "quick"), ("fp16", "activate")], ids=" ".join
)
def test_no_kernel_races_or_strays_from_its_memory(tmp_path, arguments):
    check(tmp_path, *arguments, program=TRACED)
