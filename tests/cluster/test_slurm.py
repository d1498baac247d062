"""How jobs stop, end and requeue, on a real Slurm of the tests' own."""

import json
import shutil
import subprocess
import time

import launch
import pytest
from launch import executable, uses_mpich
from slurm_cluster import SEARCH_PATH, Cluster
from slurm_job import RUN, Job, endless
from tiny import Tiny, assert_identical, state

pytestmark = pytest.mark.slurm

EIGHT_RANKS = ["--nodes=2", "--ntasks-per-node=4"]


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """Time limits are whole minutes, so these jobs idle on their own node while other tests run."""
    near_the_deadline = "sleep $((T5MPI_DEADLINE - EPOCHSECONDS - 8))"
    wrappers = {
        "warned": endless(delay=near_the_deadline),
        "stuck": endless(delay="exec sleep 600"),
    }
    with Cluster(nodes=1) as cluster:
        yield {
            name: Job(cluster, Tiny(tmp_path_factory.mktemp(name)), "--time=1", wrapper=wrapper)
            for name, wrapper in wrappers.items()
        }


@pytest.fixture(scope="module")
def cluster(timed):
    with Cluster(nodes=2) as started:
        yield started


@pytest.fixture(scope="module")
def one_node():
    with Cluster(nodes=1) as started:
        yield started


@pytest.fixture
def without_pmix(tiny):
    """The environment of a site whose srun has no PMIx."""
    if uses_mpich():
        pytest.skip("needs Open MPI: only its daemons can be shielded from SIGTERM")
    srun = executable(
        tiny.folder / "bin" / "srun",
        "[[ $1 == --mpi=pmix ]] && exit 1\n"
        "[[ $1 == --mpi=list ]] && exec echo none pmi2\n"
        f'exec {shutil.which("srun")} "$@"\n',
    )
    return {"PATH": f"{srun.parent}:{SEARCH_PATH}"}


@pytest.mark.parametrize("partition", ["graceful", "abrupt", "cancelling"])
def test_a_preempted_job_finishes_with_the_same_bits(cluster, tiny, partition):
    options = [*EIGHT_RANKS, f"--partition={partition}"]
    job = Job(cluster, tiny, *options, words=[*RUN, "grid.model=2"], wrapper=endless())
    job.wait_until_training()
    cluster.preempt()
    job.assert_resumes_and_finishes()
    job.assert_equals_an_unbroken_run()


def test_a_job_warned_twice_logs_three_attempts_and_finishes_with_the_same_bits(cluster, tiny):
    job = Job(cluster, tiny, *EIGHT_RANKS, words=[*RUN, "grid.model=2"], wrapper=endless(2))
    for attempt, receiver in enumerate([[], ["--batch"]], start=1):
        job.wait_until_training(attempt)
        cluster.ask("scancel", *receiver, "--signal=USR1", job.id)
    job.assert_resumes_and_finishes(restarts=2)
    assert all(f"attempt {attempt} on node[0-1]" in job.log() for attempt in (1, 2, 3))
    job.assert_equals_an_unbroken_run()


@pytest.mark.parametrize(
    ("options", "outcome"), [([], "CANCELLED"), (["--batch", "--signal=TERM"], "FAILED")]
)
def test_a_cancelled_job_saves_and_is_not_requeued(cluster, tiny, options, outcome):
    job = Job(cluster, tiny, "--ntasks=2", wrapper=endless())
    job.wait_until_training()
    cluster.ask("scancel", *options, job.id)
    job.assert_ends(outcome, restarts=0)
    job.assert_saved("signal")


def test_a_job_cancelled_within_its_grace_time_stays_cancelled(cluster, tiny):
    slow = "trap 'echo warned' TERM; echo loss; until [[ -e go ]]; do sleep 0.1; done; exit 75"
    job = Job(cluster, tiny, wrapper=slow)
    job.wait_until_training()
    cluster.preempt()
    job.wait_for(lambda _: "warned" in job.log())
    time.sleep(2.5)  # The record has whole seconds.
    cluster.ask("scancel", job.id)
    (tiny.folder / "go").touch()
    job.assert_ends("CANCELLED", restarts=0)


def test_a_stop_file_ends_the_job(cluster, tiny):
    job = Job(cluster, tiny, "--ntasks=2", wrapper=endless())
    job.wait_until_training()
    (job.output / "STOP").touch()
    job.assert_ends("FAILED", restarts=0, status=75)
    job.assert_saved("stop_file")
    assert not (job.output / "STOP").exists()


def test_a_bad_input_is_not_requeued(cluster, tiny):
    job = Job(cluster, tiny, "--ntasks=2", words=["train.stepz=1"])
    job.assert_ends("FAILED", restarts=0, status=2)
    assert job.log().count('Did you mean "train.steps"?') == 1


def test_a_crash_is_not_requeued(cluster, tiny):
    Job(cluster, tiny, wrapper="kill -KILL $$").assert_ends("FAILED", restarts=0, status=137)


def test_a_job_that_loses_a_peer_is_requeued_though_its_launcher_stays(cluster, tiny):
    lost = '{"state": "failed", "step": 0, "reason": "x", "saved_step": 0, "stalled": true}'
    stall = f"echo '{lost}' >$T5MPI_STATUS_FILE; exec sleep 600"
    job = Job(cluster, tiny, "--nodes=2", wrapper=endless(delay=stall))
    job.assert_ends("COMPLETED", restarts=1)
    assert state(job.output)["state"] == "finished"


def test_singleton_tasks_are_refused_but_one_process_alone_runs(cluster, tiny):
    def srun(tasks):
        alone = ["env", "-u", "SLURM_STEP_ID", "-u", "SLURM_STEPID", launch.PROGRAM, *RUN]
        words = ["srun", "--mpi=none", f"--ntasks={tasks}", *alone]
        options = {"env": cluster.environment, "cwd": tiny.folder, "timeout": 120}
        return subprocess.run(words, capture_output=True, text=True, **options)

    refused = srun(4)
    assert refused.returncode == 2
    assert refused.stderr.count("each sees an MPI world of 1") == 1
    assert not (tiny.folder / "run").exists()

    batch = ["sbatch", "--wait", "--ntasks=4", "--wrap", f'"$REAL" {" ".join(RUN)}']
    cluster.ask(*batch, cwd=tiny.folder, env={"REAL": str(launch.PROGRAM)})
    assert state(tiny.folder / "run")["state"] == "finished"


def test_a_sweep_runs_as_an_array_and_a_preempted_task_requeues_only_itself(cluster, tiny):
    sweep = "[sweep]\noptimizer.learning_rate = [1e-3, 3e-3]\nrun.seed = [1, 2, 3]\n"
    (tiny.folder / "sweep.toml").write_text(f'extends = "input.toml"\n{sweep}')
    cells = [f"learning_rate={rate},seed={seed}" for rate in (0.001, 0.003) for seed in (1, 2, 3)]
    # Only the last task lasts, once the others are done. It has the id of the whole array.
    last = endless(delay="until [[ -e go ]]; do sleep 0.2; done", output=f"run/{cells[-1]}")
    wrapper = f'((SLURM_ARRAY_TASK_ID == 6)) || exec "$REAL" "$@"\n{last}'
    job = Job(cluster, tiny, "--array=1-6", words=["sweep.toml", *RUN[1:]], wrapper=wrapper)
    *others, own = (f"{job.id}_{task}" for task in range(1, 7))
    for task in others:
        job.id = task
        job.assert_ends("COMPLETED", restarts=0)
    (tiny.folder / "go").touch()
    job.id, job.output = own, tiny.folder / "run" / cells[-1]
    job.wait_until_training()
    cluster.preempt()
    job.assert_resumes_and_finishes()

    assert [cluster.facts(task)["Restarts"] for task in others] == ["0"] * 5
    assert sorted(path.name for path in job.output.parent.iterdir()) == ["cache", *cells]
    assert all(state(job.output.parent / cell)["state"] == "finished" for cell in cells)
    same = ["run.seed=3", "optimizer.learning_rate=3e-3", "run.threads=1"]
    whole = tiny.train("whole", *same, f"train.steps={state(job.output)['step']}")
    assert_identical(job.output, whole)


def test_an_array_may_not_predict_into_one_file(cluster, tiny):
    job = Job(cluster, tiny, "--array=1", script="predict")
    job.assert_ends("FAILED", restarts=0, status=2)
    assert "predict.output=NAME-%a.jsonl" in job.log()


@pytest.mark.parametrize(
    ("site", "shield"), [("cluster", "env"), ("cluster", "perl"), ("one_node", "env")]
)
def test_mpirun_lets_a_slow_save_end_after_sigterm(request, site, shield, tiny, without_pmix):
    cluster = request.getfixturevalue(site)
    if shield == "perl":
        executable(tiny.folder / "bin" / "env", "exit 125")  # As before coreutils 8.31.
    # Left to itself, mpirun kills the ranks at once here, and within two seconds at most sites.
    slow = f"trap : TERM\n{endless(start='')}(($? == 0)) && exit\nsleep 3; echo rank lived; exit 75"
    options = [f"--nodes={len(cluster.nodes)}", "--ntasks=2", "--partition=abrupt"]
    job = Job(cluster, tiny, *options, wrapper=slow, env=without_pmix)
    job.wait_until_training()
    cluster.preempt()
    job.assert_resumes_and_finishes()
    assert "rank lived" in job.log()
    job.assert_equals_an_unbroken_run()


def test_ranks_that_mpirun_forked_still_use_the_grace_time(one_node, tiny, without_pmix):
    job = Job(one_node, tiny, wrapper=endless(delay="sleep 6"), env=without_pmix)
    job.wait_until_training()
    one_node.preempt()
    job.assert_resumes_and_finishes()
    assert "requeuing." in job.log()


def test_the_other_scripts_find_the_program_in_the_submit_folder_or_on_the_path(cluster, tiny):
    tiny.train("run")
    folder = tiny.folder / "bin"
    folder.mkdir()
    (folder / "t5mpi").symlink_to(launch.PROGRAM)
    on_path = {"T5MPI": "", "PATH": f"{folder}:{SEARCH_PATH}"}
    words = ["run.output=run", "data.validation=dev.jsonl"]
    job = Job(cluster, tiny, "--ntasks=2", script="evaluate", words=words, env=on_path)
    job.assert_ends("COMPLETED", restarts=0)
    (scores,) = [json.loads(line) for line in job.log().splitlines() if line.startswith("{")]
    assert scores["rows"] == len(tiny.dev_rows)

    (folder / "t5mpi").rename(tiny.folder / "t5mpi")
    executable(folder / "t5mpi", "exit 9")  # The submit folder's comes first, and $T5MPI before it.
    words = ["run.output=run", "predict.input=dev.jsonl", "decode.max_tokens=4"]
    options = ["--ntasks=2", "--job-name=mine"]
    job = Job(cluster, tiny, *options, script="predict", words=words, env=on_path)
    assert cluster.facts(job.id)["JobName"] == "mine"
    job.assert_ends("COMPLETED", restarts=0)
    assert len(launch.read_jsonl(job.output / "predictions.jsonl")) == len(tiny.dev_rows)

    for script, arguments in [("selftest", "selftest"), ("pretrain", "train input.toml")]:
        job = Job(cluster, tiny, script=script, words=[], wrapper='echo "arguments: [$*]"')
        job.assert_ends("COMPLETED", restarts=0)
        assert f"arguments: [{arguments}]" in job.log()


def test_a_job_saves_and_requeues_before_its_time_limit(timed):
    job = timed["warned"]
    job.assert_resumes_and_finishes()
    assert "stopped by the time limit" in job.log()
    assert "DUE TO TIME LIMIT" not in job.log()
    job.assert_equals_an_unbroken_run()


def test_a_job_that_overruns_its_time_limit_is_requeued_too(timed):
    job = timed["stuck"]
    job.assert_ends("COMPLETED", restarts=1)
    assert "DUE TO TIME LIMIT" in job.log()
