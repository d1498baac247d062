"""The emulator agrees with a real H100, and catches planted bugs."""

import emulated
import launch
import pytest

REPLAY = emulated.FOLDER / "emulated-replay"
PLANTED = emulated.FOLDER / "emulated-planted"
TRACED = emulated.FOLDER / "traced-planted"

SYMPTOMS = {
    "missing_barrier": "wrong result",
    "missing_warp_barrier": "wrong result",
    "missing_async_wait": "wrong result",
    "divergent_lanes": "the lanes of a warp have diverged",
    "divergent_warps": "not all threads reach the same __syncthreads",
    "fresh_shared_memory": "wrong result",
    "overrun": "outside device and shared memory",
    "overrun_into_gap": "wrote outside an allocation of 252 bytes",
    "underrun": "wrote outside an allocation of 256 bytes",
    "shared_overrun": "outside device and shared memory",
    "misaligned_vector": "misaligned address",
    "host_read": "host code touched device memory",
    "fresh_memory": "wrong result",
    "freed_memory": "outside device and shared memory",
    "empty_grid": "invalid argument",
    "tall_grid": "invalid argument",
    "too_much_shared_memory": "invalid argument",
    "missing_fork_event": "wrong result",
    "missing_join_event": "wrong result",
    "missing_sync": "wrong result",
    "pinned_source_reused": "wrong result",
    "wait_in_capture": "cudaStreamSynchronize during the capture of a graph",
    "stale_graph": "a fresh recording gives call 1 other arguments",
    "short_leading_dimension": "CUBLAS_STATUS_INVALID_VALUE",
    "narrowing_product": "CUBLAS_STATUS_NOT_SUPPORTED",
    "tf32_for_exact_work": "wrong result",
}

TRACED_SYMPTOMS = {
    "host_pointer": "wrote 4 bytes at",
    "read_of_gap": "read 4 bytes at",
    "shuffle_as_barrier": "a race in shared memory: a read follows a write",
    "missing_barrier": "a race in",
    "race_between_blocks": "a race in device memory: a write follows a write",
}

COLLECTIVE_SYMPTOMS = {
    "collective_order": "collectives do not match",
    "collective_count": "ncclAllReduce of 63 elements",
    "collective_type": "elements of type 2",
    "collective_absence": "rank 0 would hang",
    "shared_gpu": "Duplicate GPU detected",
}


def complaints(case, version, ranks=1, program=PLANTED, **machine):
    """What a planted case prints if it fails, or None."""
    env = emulated.machine(**machine)
    with launch.start(case, version, program=program, ranks=ranks, env=env) as job:
        _, stderr = job.communicate(timeout=200)
    return stderr if job.returncode else None


@pytest.mark.parametrize("order", emulated.ORDERS)
def test_the_wrappers_reproduce_an_h100(order):
    text = (launch.ROOT / "tests" / "emulator" / "primitives_h100.txt").read_text()
    recorded = [line for line in text.splitlines() if not line.startswith("#")]
    operands = "".join(line.split(" ->")[0] + "\n" for line in recorded)
    replayed = launch.t5mpi(program=REPLAY, stdin=operands, env=emulated.machine(order=order))
    assert len(recorded) == 9 * 32
    assert replayed.stdout.splitlines() == recorded


@pytest.mark.parametrize("case", SYMPTOMS)
def test_a_planted_bug_is_caught_and_its_twin_passes(case):
    assert [complaints(case, "right", order=order) for order in emulated.ORDERS] == [None, None]
    seen = [complaints(case, "buggy", order=order) or "" for order in emulated.ORDERS]
    assert SYMPTOMS[case] in "".join(seen)


@pytest.mark.parametrize("case", TRACED_SYMPTOMS)
def test_tracing_catches_a_stray_access_or_a_race_and_passes_its_twin(case):
    assert complaints(case, "right", program=TRACED) is None
    assert TRACED_SYMPTOMS[case] in complaints(case, "buggy", program=TRACED)


@pytest.mark.parametrize("case", COLLECTIVE_SYMPTOMS)
def test_a_slip_in_a_collective_ends_the_job_with_a_message(case):
    patience = 2 if case == "collective_absence" else 120
    assert COLLECTIVE_SYMPTOMS[case] in complaints(case, "buggy", ranks=2, patience=patience)


@pytest.mark.parametrize("case", ["collective_order", "shared_gpu"])
def test_matching_collectives_pass_on_two_gpus_and_on_a_shared_one(case):
    assert complaints(case, "right", ranks=2) is None


def test_a_t4_has_no_asynchronous_copy():
    assert "cp.async" in complaints("missing_async_wait", "right", card="T4")


@pytest.mark.parametrize(("version", "conflicts"), [("right", 0), ("buggy", 4 * 7)])
def test_bank_conflicts_are_counted(tmp_path, version, conflicts):
    assert complaints("bank_conflicts", version, counts=tmp_path / "counts") is None
    (counted,) = emulated.counts(tmp_path / "counts")
    assert (counted["matrix_loads"], counted["bank_conflicts"]) == (1, conflicts)


def test_a_dry_run_counts_what_a_real_one_does_and_computes_nothing(tmp_path):
    case, path = "missing_join_event", tmp_path / "counts"
    assert complaints(case, "right", counts=path) is None
    (counted,) = emulated.counts(path)
    assert (counted["launches"], counted["allocations"], counted["syncs"]) == (1, 2, 2)
    assert {counted[f"bytes_{way}"] for way in ["to_device", "on_device", "to_host"]} == {256}

    assert "wrong result" in complaints(case, "right", counts=path, dry_above_mib=0)
    assert emulated.counts(path) == [counted, counted]
