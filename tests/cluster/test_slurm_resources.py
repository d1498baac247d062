"""What a job's ranks get from a real Slurm, and the line that `check` prints, pasted there."""

import os
import re
import shutil
import time
from collections import Counter

import launch
import pytest
from corpora import public_data
from launch import uses_mpich
from slurm_cluster import CONFINES_CPUS, ENDED, Cluster
from slurm_job import JOBS, Job
from tiny import assert_identical, lines_logged, state

pytestmark = pytest.mark.slurm

DESCRIBE = 'echo "rank on $SLURMD_NODENAME with GPUs [$CUDA_VISIBLE_DEVICES] and $(nproc) CPUs"'
BOTH_FULL = {("node0", "0,1"): 2, ("node1", "0,1"): 2}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2) as started:
        yield started


def ranks_of(job):
    """How many ranks ran on each node with each set of GPUs."""
    job.assert_ends("COMPLETED", restarts=0)
    return Counter(re.findall(r"rank on (\w+) with GPUs \[(.*)\]", job.log()))


def printed_line(folder, *words):
    """What `check` says to submit, in a folder that is like a checkout."""
    (folder / "jobs").symlink_to(JOBS)
    (folder / "t5mpi").symlink_to(launch.PROGRAM)
    said = launch.t5mpi("check", *words, cwd=folder, timeout=1200).stderr
    return said.partition("Submit it with:\n")[2].strip()


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--nodes=2 --gpus-per-node=2 --cpus-per-gpu=4", BOTH_FULL),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1", BOTH_FULL),
        ("--gpus=3 --cpus-per-gpu=2", {("node0", "0,1"): 2, ("node1", "0"): 1}),
        ("--nodes=2 --gpus-per-node=1 --exclusive", {("node0", "0"): 1, ("node1", "0"): 1}),
        ("--ntasks=1 --gres=gpu:2 --cpus-per-task=4", {("node0", "0,1"): 1}),
    ],
)
def test_each_gpu_gets_a_rank_that_sees_the_nodes_gpus(cluster, tiny, launcher, options, expected):
    if launcher == "mpirun" and uses_mpich():
        pytest.skip("needs Open MPI: Hydra gives every node the first one's variables")
    job = Job(cluster, tiny, *options.split(), wrapper=DESCRIBE, env={"T5MPI_LAUNCHER": launcher})
    assert ranks_of(job) == expected


def test_a_job_takes_nothing_from_the_job_that_submitted_it(cluster, tiny):
    listed = cluster.ask("srun", "--ntasks=1", "--cpus-per-task=1", "--mem=1G", "printenv", "-0")
    outer = dict(each.split("=", 1) for each in listed.split("\0") if each.startswith("SLURM_"))
    assert outer["SLURM_NTASKS"] == "1"
    outer |= {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "3", "SLURM_RESTART_COUNT": "2"}
    wrapper = f'{DESCRIBE}; echo "subfolder [$T5MPI_SUBFOLDER]"'
    job = Job(cluster, tiny, "--gpus-per-node=2", "--cpus-per-task=4", wrapper=wrapper, env=outer)
    assert ranks_of(job) == {("node0", "0,1"): 2}
    assert f"job {job.id}: attempt 1 " in job.log() and "subfolder []" in job.log()


def test_gpu_ranks_never_share_one_cpu(cluster, tiny):
    job = Job(cluster, tiny, "--gpus-per-node=2", wrapper=DESCRIBE)
    job.assert_ends("FAILED", restarts=0, status=2)
    assert "Add --cpus-per-gpu=4" in job.log() and "rank on" not in job.log()


def test_a_bare_job_is_confined_to_one_cpu_and_told_so_but_the_printed_line_is_not(cluster, tiny):
    if not CONFINES_CPUS or os.cpu_count() < 2:
        pytest.skip("this host cannot confine a job to some of its CPUs")
    bare = Job(cluster, tiny, words=[], wrapper=DESCRIBE)
    assert ranks_of(bare) == {("node0", ""): 1}
    assert "and 1 CPUs" in bare.log() and "warning: this job has one core" in bare.log()

    words = ["input.toml", "--ranks=4", "--ranks-per-node=2", "run.device=cuda"]
    line = printed_line(tiny.folder, *words)
    job = Job.pasted(cluster, tiny, f"T5MPI=./wrapper {line}")
    assert ranks_of(job) == BOTH_FULL
    assert job.log().count(f"and {min(8, os.cpu_count())} CPUs") == 4
    assert "warning" not in job.log()


def survive_and_compare(cluster, tiny, path, stall_seconds, patience, after_saving=lambda: None):
    """Pastes the printed line, suspends and preempts its job, and compares with an unbroken one."""
    grid = ["--ranks", 4, "--ranks-per-node", 2, "grid.model=2"]
    words = [path, *grid, "run.output=run", f"run.stall_timeout={stall_seconds}s"]
    line = printed_line(tiny.folder, *words)
    job = Job.pasted(cluster, tiny, line)
    job.patience = patience

    def wait_for_steps():
        wanted = lines_logged(job.output) + 3
        job.wait_for(lambda facts: facts["JobState"] in ENDED or lines_logged(job.output) >= wanted)
        facts = cluster.facts(job.id)
        assert (facts["JobState"], facts["Restarts"]) == ("RUNNING", "0"), job.log()

    wait_for_steps()
    cluster.ask("scontrol", "suspend", job.id)
    time.sleep(stall_seconds + 4)  # Slurm takes two seconds to stop every process.
    cluster.ask("scontrol", "resume", job.id)
    wait_for_steps()
    cluster.preempt()
    job.wait_for(lambda facts: facts["Restarts"] == "1" or facts["JobState"] in ENDED)
    job.assert_saved("signal")
    after_saving()
    job.assert_resumes_and_finishes()
    assert (
        job.log().count("2 data parallel x 2 tensor parallel, on cpu")
        == job.log().count(" on node[0-1]")
        == 2
    )

    whole = Job.pasted(cluster, tiny, f"{line} run.output=whole")
    whole.patience = patience
    whole.assert_ends("COMPLETED", restarts=0)
    assert_identical(job.output, tiny.folder / "whole")
    weights = [output / "model/model.safetensors" for output in (job.output, tiny.folder / "whole")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_the_printed_line_survives_a_suspension_and_a_preemption(cluster, tiny):
    text = tiny.input.read_text()

    def set_steps(steps):
        tiny.input.write_text(text.replace("steps = 4", f"steps = {steps}"))

    def end_soon():
        set_steps(state(tiny.folder / "run")["step"] + 3)

    set_steps(1000000)  # However fast the machine, the run lasts until it has been preempted.
    survive_and_compare(cluster, tiny, "input.toml", 5, Job.patience, end_soon)


@pytest.mark.skipif("T5MPI_REAL_JOB" not in os.environ, reason="a long form: set T5MPI_REAL_JOB")
def test_the_printed_line_fine_tunes_t5_small_through_the_same(cluster, tiny):
    for folder in ("data", "inputs"):
        (tiny.folder / folder).mkdir()
    for name in ("devset.csv", "testset_w_refs.csv"):
        shutil.copy(public_data(name), tiny.folder / "data")
    shutil.copy(launch.ROOT / "inputs/e2e.toml", tiny.folder / "inputs")
    survive_and_compare(cluster, tiny, "inputs/e2e.toml", 60, patience=3600)
    losses = [event["loss"] for event in launch.events(tiny.folder / "run", "train")]
    assert losses[-1] < losses[0]
