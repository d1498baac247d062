"""A call of CUDA, cuBLAS or NCCL that fails is reported once, and nothing hangs or crashes."""

import socket

import emulated
import pytest
from launch import EMULATED
from tiny import Tiny, state

SMALL_RUN = ["run.device=cuda", "model.encoder_layers=1", "model.decoder_layers=1", "train.steps=2"]
WARM_UP_SUMS = 3
FIRST_TIMED_STEP = 21  # In which the host waits for every op and collective.


def train(tiny, *overrides, expect, ranks=1, name="run", **machine):
    """Returns what the job printed, and each rank's counts."""
    path = tiny.folder / f"counts-{name}"
    options = {"program": EMULATED, "env": emulated.machine(counts=path, **machine)}
    job = tiny.run("train", name, *SMALL_RUN, *overrides, ranks=ranks, expect=expect, **options)
    return job.stderr, emulated.counts(path) if path.exists() else []


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The counts of a run in which nothing fails."""
    return train(Tiny(tmp_path_factory.mktemp("sound")), expect=0)[1][0]


@pytest.mark.parametrize(
    ("fail", "status", "message"),
    [
        ("cudaGetDeviceCount:1", 2, "CUDA cannot start"),
        ("cudaGetDeviceProperties:1", 2, "GPU 0 does not answer"),
        ("cudaGetDeviceProperties:9", 1, "cudaGetDeviceProperties failed"),
        ("cudaSetDevice:1", 1, "cudaSetDevice failed"),
        ("cudaStreamCreateWithFlags:1", 1, "cudaStreamCreateWithFlags failed"),
        ("cublasCreate:1", 1, "cublasCreate failed"),
        ("cudaMalloc:1", 1, "cudaMalloc failed"),
        ("cublasSetStream:1", 1, "cublasSetStream failed"),
        ("cublasSetWorkspace:1", 1, "cublasSetWorkspace failed"),
        ("cublasSetMathMode:1", 1, "cublasSetMathMode failed"),
        ("cudaMalloc:2", 1, "out of device memory"),
        ("cudaMallocHost:1", 1, "out of pinned host memory"),
        ("cudaMemcpyAsync:1", 1, "cudaMemcpyAsync failed"),
        ("cudaMemset:1", 1, "cudaMemsetAsync failed"),
        ("cudaLaunchKernel:1", 1, "a kernel launch failed"),
        ("cudaStreamSynchronize:1", 1, "an op failed"),
        ("cudaStreamBeginCapture:1", 1, "cudaStreamBeginCapture failed"),
        ("cudaStreamEndCapture:1", 1, "cudaStreamEndCapture failed"),
        ("cudaGraphInstantiate:1", 1, "cudaGraphInstantiate failed"),
        ("cudaGraphLaunch:1", 1, "cudaGraphLaunch failed"),
        ("cublasDestroy:1", 0, "cublasDestroy failed"),
        ("cudaStreamDestroy:1", 0, "cudaStreamDestroy failed"),
    ],
)
def test_a_failure_in_setting_up_or_closing_is_named(tiny, fail, status, message):
    log, (counted,) = train(tiny, fail=fail, expect=status)
    assert log.count(message) == counted["injected_failures"] == 1
    assert counted["leaked_allocations"] == 0


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("call", "counter", "message"),
    [
        ("cudaLaunchKernel", "launches", "a kernel launch failed"),
        ("cublasGemm", "products", "cublasGemmEx failed"),
    ],
)
def test_a_failure_in_the_last_step_fails_the_run(tiny, sound, call, counter, message):
    log, _ = train(tiny, fail=f"{call}:{sound[counter]}", expect=1)
    assert log.count(message) == 1
    assert state(tiny.folder / "run")["state"] == "failed"
    assert not list(tiny.folder.glob("run/checkpoints/*.h5"))


@pytest.mark.parametrize(
    ("fail", "status", "message"),
    [
        ("cudaStreamCreateWithPriority:1:1", 1, "cudaStreamCreateWithPriority failed on rank 1"),
        ("cudaEventCreateWithFlags:2:1", 1, "cudaEventCreateWithFlags failed on rank 1"),
        ("ncclGetUniqueId:1:0", 1, "ncclGetUniqueId failed on rank 0"),
        ("ncclCommInitRank:1:1", 1, "ncclCommInitRank failed on rank 1"),
        ("cudaEventRecord:9:1", 1, "cudaEventRecord failed on rank 1"),
        ("ncclAllGather:1", 1, "ncclAllGather failed on rank 0"),
        ("cudaMemGetInfo:2:1", 1, "rank 1: cudaMemGetInfo failed"),
        ("ncclCommDestroy:1", 0, "closing a communicator failed on rank 0"),
    ],
)
def test_a_failure_between_gpus_is_named_and_ends_every_rank(tiny, fail, status, message):
    log, _ = train(tiny, "grid.model=2", ranks=2, fail=fail, expect=status)
    assert log.count(message) == 1
    assert "emulator:" not in log


def test_a_gpu_that_fails_while_its_peer_waits_ends_the_job_with_the_cause(tiny):
    settings = ["grid.model=2", "train.steps=0"]  # Its last collective measures the weights.
    log, _ = train(tiny, *settings, ranks=2, fail=f"ncclAllReduce:{WARM_UP_SUMS + 1}:1", expect=1)
    assert log.count("ncclAllReduce failed on rank 1") == 1
    assert state(tiny.folder / "run")["state"] == "failed"
    assert "stalled" not in state(tiny.folder / "run")  # A requeue would only fail again.


def lost_link(rank):
    return (
        f"a collective failed on rank {rank} on {socket.gethostname()}: remote process exited or "
        "there was a network error. NET/IB: Got completion with error 12"
    )


@pytest.fixture(scope="module")
def collectives(tmp_path_factory):
    """How many a split model has made after a number of steps."""
    tiny = Tiny(tmp_path_factory.mktemp("split"))

    def count(steps):
        settings = ["grid.model=2", f"train.steps={steps}"]
        return train(tiny, *settings, ranks=2, name=f"run-{steps}", expect=0)[1][0]["collectives"]

    one, two = count(1), count(2)
    return lambda steps: one + round((steps - 1) * (two - one))


# A host that never hears of the error outlasts the emulator's patience, which aborts.
@pytest.mark.parametrize(
    ("steps", "precision", "machine"),
    [
        pytest.param(0.5, "fp32", {}, id="at the end of a step", marks=pytest.mark.sanitize),
        pytest.param(0.2, "fp16", {}, id="within a step"),
        pytest.param(FIRST_TIMED_STEP - 0.5, "fp32", {}, id="while timing"),
        pytest.param(0.5, "fp32", {"queue_depth": 32}, id="in a launch"),
    ],
)
def test_a_lost_link_ends_the_job_with_nccls_reason(tiny, collectives, steps, precision, machine):
    settings = ["grid.model=2", f"run.precision={precision}", f"train.steps={FIRST_TIMED_STEP}"]
    machine = {"fail": f"link:{collectives(steps)}", "patience": 30, **machine}
    log, counts = train(tiny, *settings, ranks=2, expect=1, **machine)
    assert log.count(lost_link(0)) == 1
    assert [counted["leaked_allocations"] for counted in counts] == [0, 0]
    assert state(tiny.folder / "run")["state"] == "failed"
    assert not list(tiny.folder.glob("run/checkpoints/*.h5"))


def test_a_lost_link_that_only_one_rank_hears_of_ends_the_job_too(tiny, collectives):
    fail = f"link:{collectives(0.5)}:1"
    log, _ = train(tiny, "grid.model=2", ranks=2, fail=fail, patience=60, expect=1)
    assert log.count(lost_link(1)) == 1
    assert state(tiny.folder / "run")["stalled"]
    assert "emulator:" not in log


@pytest.mark.parametrize(
    ("machine", "status", "message"),
    [
        ({"driver": 12040}, 2, "driver supports only CUDA 12.4"),
        ({"card": "V100"}, 1, "older than sm_75"),
    ],
)
def test_an_old_driver_or_card_is_refused(tiny, machine, status, message):
    assert message in train(tiny, expect=status, **machine)[0]
