"""Ranks find their own GPUs, and unusable ones are refused, on an emulated node."""

import re

import emulated
import launch
import pytest

ONE_STEP = [
    "bench",
    "run.device=cuda",
    "model.preset=t5-small",
    "model.d_model=8",
    "model.d_ff=8",
    "model.d_kv=4",
    "model.heads=2",
    "model.encoder_layers=1",
    "model.decoder_layers=1",
    "model.vocab_size=16",
    "data.max_source_tokens=4",
    "data.max_target_tokens=4",
    "train.steps=1",
]
# Gives each rank the CUDA_VISIBLE_DEVICES at its own place in $VIEWS, as Slurm would.
WITH_OWN_VIEW = (
    "views=($VIEWS); rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}; "
    'CUDA_VISIBLE_DEVICES=${views[rank]} exec "$0" "$@"'
)


def run(views, *overrides, expect=0, env=None, **machine):
    words = ["-c", WITH_OWN_VIEW, launch.EMULATED, *ONE_STEP, *overrides]
    env = {**emulated.machine(**machine), "VIEWS": " ".join(views), **(env or {})}
    return launch.t5mpi(*words, program="bash", ranks=len(views), env=env, expect=expect).stderr


def chosen(log):
    """Each rank's number for its GPU, and the GPU's UUID."""
    found = re.findall(r"rank \d+ on \S+: GPU (\d+) \(.*(GPU-\w+)\)", log)
    return [int(number) for number, _ in found], [uuid for _, uuid in found]


@pytest.mark.parametrize(
    ("views", "overrides", "numbers"),
    [
        (["0,1,2", "0,1,2"], [], [0, 1]),
        (["0,1", "1,0"], [], [0, 0]),
        (["0,1,2", "0,1,2"], ["run.devices=[2,0]"], [2, 0]),
    ],
)
def test_each_rank_takes_a_gpu_of_its_own(views, overrides, numbers):
    log = run(views, *overrides)
    taken, uuids = chosen(log)
    assert taken == numbers
    assert len(set(uuids)) == len(views)
    assert "NVLink" not in log


@pytest.mark.parametrize(("views", "numbers"), [(["3", "5"], [0, 0]), (["0,1", "0"], [1, 0])])
def test_ranks_that_cannot_see_each_others_gpus_run_and_are_told_the_cost(views, numbers):
    log = run(views)
    taken, uuids = chosen(log)
    assert (taken, len(set(uuids))) == (numbers, 2)
    assert re.search("warning: .*through host memory, not NVLink.*--gpus-per-node", log)


def test_whoever_insists_on_p2p_between_hidden_gpus_gets_nccls_error():
    log = run(["3", "5"], env={"NCCL_P2P_DISABLE": "0"}, expect=1)
    assert log.count("invalid device ordinal") == 1


def test_mig_slices_of_one_card_work_together_without_sharing():
    log = run(["0", "1"], slices=2)
    assert len(set(chosen(log)[1])) == 2
    assert "MIG slices of one card" in log
    assert "through host memory" not in log


def test_ranks_that_may_share_are_spread_evenly():
    taken, _ = chosen(run(["0,1"] * 3, "run.share_devices=true"))
    assert taken == [0, 1, 0]


@pytest.mark.parametrize(
    ("views", "overrides", "message"),
    [
        (["0,1"] * 3, [], "3 ranks but only 2 GPUs"),
        (["4", "4"], [], "2 ranks but only 1 GPU for"),
        (["0,1"] * 2, ["run.devices=[1]"], "2 ranks but only 1 GPU for them in run.devices"),
        (["0,1"], ["run.devices=[2]"], "names GPU 2, but the last one"),
        (["0", "1"], ["run.devices=[1,0]"], "cannot see it"),
        (["0", "-1"], [], "rank 1 on .* has no GPU: no GPU is visible"),
        (["0"], ["run.precision=fp64"], "has no fp64"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused_once(views, overrides, message):
    assert len(re.findall(message, run(views, *overrides, expect=2))) == 1


@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_a_t4_refuses_what_it_lacks_and_names_the_remedy(precision):
    log = run(["0"], f"run.precision={precision}", card="T4", expect=2)
    assert f"has no {precision}" in log
    assert 'run.precision = "fp16"' in log and '"fp32"' in log


@pytest.mark.parametrize(("card", "precision"), [("T4", "fp32"), ("A100", "bf16")])
def test_auto_takes_the_fastest_precision_of_the_card(card, precision):
    assert f"on cuda in {precision}" in run(["0"], card=card)


def test_without_a_driver_auto_says_why_it_takes_the_cpu():
    log = run(["0"], "run.device=auto", driver=0)
    assert "Running on the CPU, because no NVIDIA driver is loaded." in log


@pytest.mark.parametrize(
    ("program", "machine", "cause"),
    [
        (launch.PROGRAM, {}, "built without the CUDA toolkit.*\n.*with nvcc on PATH"),
        (launch.EMULATED, {"driver": 12040}, "supports only CUDA 12.4.*\n.*a driver that"),
    ],
)
@pytest.mark.parametrize("grant", [{"SLURM_GPUS_ON_NODE": "2"}, {"SLURM_JOB_GPUS": "1,3"}])
def test_auto_refuses_to_hold_slurms_gpus_and_use_the_cpu(program, machine, cause, grant):
    env = {**emulated.machine(**machine), **grant}
    log = launch.t5mpi(*ONE_STEP, "run.device=auto", program=program, env=env, expect=2).stderr
    assert re.search(f"Slurm gave this job 2 GPUs on .*{cause}.*run.device = .cpu.", log)


def idle(log):
    found = re.search(r"warning: (\d+) of the job's (\d+) GPUs on \S+ (?:is|are) idle", log)
    return found and (int(found[1]), int(found[2]))


def test_idle_gpus_are_named():
    every_uuid = chosen(busy := run(["0,1,2"] * 3))[1]
    assert not idle(busy)
    log = run(["0,1,2"])
    assert idle(log) == (2, 3)
    assert f"idle: {every_uuid[1]}, {every_uuid[2]}." in log


@pytest.mark.parametrize(
    ("view", "overrides", "granted", "expected"),
    [
        ("0,1", ["run.devices=[1]"], "", None),
        ("0,1", ["run.devices=[1]"], "2", (1, 2)),
        ("0", [], "4", (3, 4)),
        ("0", ["run.device=cpu"], "4", (4, 4)),
        ("0", ["run.device=cpu"], "", None),
    ],
)
def test_gpus_that_slurm_granted_are_never_idle_in_silence(view, overrides, granted, expected):
    assert idle(run([view], *overrides, env={"SLURM_GPUS_ON_NODE": granted})) == expected


def test_gpu_ranks_with_one_core_each_are_told_what_to_ask_for():
    warning = "fewer than 2 cores each.*--cpus-per-gpu=4"
    assert re.search(warning, run(["0"], env={"SLURM_CPUS_ON_NODE": "1"}))
    (cores,) = re.findall(r"(\d+) CPU thread", run(["0"], "run.device=cpu"))
    assert bool(re.search(warning, run(["0"]))) == (int(cores) < 2)


def test_the_version_is_that_of_the_loaded_libraries():
    """The emulator's headers state no version of these two."""
    assert "cuBLAS 13.1.0, NCCL 2.28.9" in launch.t5mpi("--version", program=launch.EMULATED).stdout


def test_a_build_without_kernels_for_the_card_says_how_to_rebuild():
    log = run(["0"], card="L4", fail="cudaFuncGetAttributes:1", expect=1)
    assert "Rebuild it with 89 among CMAKE_CUDA_ARCHITECTURES" in log
