"""The job script's decisions, with stand-ins for Slurm's commands, the launchers and the clock."""

import json
import os
import shutil
import subprocess

import pytest
from launch import ROOT, executable

RECORD = {
    "JobState": "RUNNING",
    "Reason": "None",
    "Requeue": 1,
    "Restarts": 0,
    "EndTime": 4000000000,
    "PreemptTime": "None",
    "NumNodes": 1,
    "NumCPUs": 8,
    "NumTasks": 1,
    "CPUs/Task": 1,
    "NtasksPerN:B:S:C": "0:0:*:*",
}

# `failures` has a line for each call that is to time out, with the call's first word.
STAND_INS = {
    "scontrol": """
        if [[ $(head -n 1 failures 2>/dev/null) == "$1" ]]; then
            sed -i 1d failures
            [[ -e on-failure ]] && . ./on-failure
            echo "Socket timed out on send/recv operation" >&2; exit 1
        fi
        case $* in
        "show config") echo "MpiDefault              = ${DEFAULT:-none}" ;;
        "show hostnames"*) tr , '\\n' <<<"$3" ;;
        *"show job 7") cat record ;;
        "requeue 7") echo >>requeues; edit Restarts=$((SLURM_RESTART_COUNT + 1)) ;;
        *) exit 1 ;;
        esac""",
    "edit": 'for pair; do sed -i "s/ ${pair%%=*}=[^ ]*/ $pair/" record; done',
    "srun": """
        [[ $1 == --mpi=list ]] && exec echo "${PLUGINS:-none pmi2 pmix}"
        . launcher""",
    "mpirun": """
        [[ $1 == --version ]] && exec echo "${VERSION:-mpirun (Open MPI) 4.1.4}"
        . launcher""",
    "launcher": """
        printf '%s\\n' "${0##*/}" "${@:1:$#-3}" >launched
        export SCRIPT=$PPID; exec "${@: -3}" """,
    "ldd": 'echo "${LINKED:-libmpi.so.40}"',
    "sleep": f"exec {shutil.which('sleep')} 0.02",
}


def reports(state, reason="signal", saved=0, **more):
    status = {"state": state, "step": saved, "reason": reason, "saved_step": saved, **more}
    return f"echo '{json.dumps(status)}' >$T5MPI_STATUS_FILE"


def stops(reason="signal", saved=0):
    return f"{reports('stopped', reason, saved)}; exit 75"


def stalls(saved=0):
    return f"{reports('failed', 'a rank stalled', saved, stalled=True)}; exec tail -f /dev/null"


class Site:
    def __init__(self, folder):
        self.folder, self.restarts = folder, 0
        self.job, self.words = "JobId=7", ""
        (folder / "jobs").symlink_to(ROOT / "jobs")
        for name, script in STAND_INS.items():
            executable(folder / "bin" / name, script)

    def attempt(self, program, record=None, nodes=("a CPU_IDs=0-7 Mem=1 GRES=",), **env):
        """Runs the script once, and returns its exit status."""
        fields = RECORD | {"Restarts": self.restarts} | (record or {})
        lines = [f"   {name}={value} " for name, value in fields.items()]
        lines += [f"     Nodes={node}" for node in nodes]
        (self.folder / "record").write_text(f"{self.job} JobName=x\n" + "\n".join(lines) + "\n\n")
        (self.folder / "requeues").write_text("")
        env = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "T5MPI": str(executable(self.folder / "program", program)),
            "SLURM_JOB_ID": "7",
            "SLURM_RESTART_COUNT": str(self.restarts),
            **env,
        }
        words = ["bash", "-c", f"exec bash jobs/finetune.slurm {self.words} >printed 2>log"]
        done = subprocess.run(words, cwd=self.folder, env=env, timeout=60)
        self.log, self.printed = ((self.folder / name).read_text() for name in ("log", "printed"))
        self.requeues = len((self.folder / "requeues").read_text())
        self.restarts += 1
        return done.returncode

    def launched(self):
        return (self.folder / "launched").read_text().splitlines()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


# ---- Requeuing ----


@pytest.mark.parametrize(
    ("change", "requeues"),
    [
        ("JobState=COMPLETING PreemptTime=1000 EndTime=1000", 1),  # PreemptMode=CANCEL
        ("JobState=COMPLETING Reason=TimeLimit", 1),
        ("JobState=COMPLETING PreemptTime=990 EndTime=1000", 0),  # scancel within the grace time
        ("JobState=COMPLETING", 0),
    ],
)
def test_only_a_job_that_slurm_ends_is_requeued_and_before_its_ranks_are_gone(
    site, change, requeues
):
    wait = "for _ in {1..300}; do [[ -s requeues ]] && break; sleep; done" if requeues else ":"
    site.attempt(f"edit {change}; kill -TERM $SCRIPT; {wait}; wc -c <requeues; {stops()}")
    assert int(site.printed) == site.requeues == requeues


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "SIGNALING"])
def test_a_stopped_job_that_slurm_has_not_ended_is_requeued(site, state):
    assert site.attempt(f"edit JobState={state}; {stops()}") == 75
    assert site.requeues == 1


def test_sighup_asks_the_ranks_to_stop(site):
    wait = "until [[ -e $T5MPI_STOP_REQUEST ]]; do sleep; done"
    assert site.attempt(f"kill -HUP $SCRIPT; {wait}; {stops()}") == 75
    assert "stopped, and not requeued" in site.log


def test_a_controller_that_times_out_is_asked_again(site):
    site.attempt(f"printf '%s\\n' --details{{,,,,,,,}} requeue requeue >failures; {stops()}")
    assert site.requeues == 1 and not (site.folder / "failures").read_text()


@pytest.mark.parametrize(
    ("meanwhile", "is_kept"),
    [("Restarts=1 JobState=COMPLETING", True), ("JobState=COMPLETING", False)],
)
def test_a_job_requeued_or_cancelled_between_two_tries_is_left_alone(site, meanwhile, is_kept):
    (site.folder / "on-failure").write_text(f"edit {meanwhile}")
    site.attempt(f"echo requeue >failures; {stops()}")
    assert site.requeues == 0
    assert (site.folder / ".t5mpi-job-7").exists() == is_kept


def test_a_job_that_may_not_be_requeued_says_so(site):
    assert site.attempt(stops(), {"Requeue": 0}) == 75
    assert site.requeues == 0 and "may not be requeued" in site.log


@pytest.mark.parametrize(
    ("program", "advice"), [(stops(), "Is --time too short?"), (stalls(), "lost a rank")]
)
def test_three_attempts_that_save_nothing_end_the_job(site, program, advice):
    for each in [program, program, stops(saved=5), program, program, program]:
        site.attempt(each)
        assert site.requeues == 1, site.log
    assert site.attempt("echo started") == 1
    assert "giving up: 3 attempts in a row saved nothing new" in site.log and advice in site.log
    assert not site.printed


@pytest.mark.parametrize(
    "preemption", ["edit PreemptTime=1000", "kill -KILL $SCRIPT"], ids=["grace", "killed"]
)
def test_preempted_attempts_do_not_count(site, preemption):
    for _ in range(4):
        site.attempt(f"{preemption}; {stops()}")
    assert site.attempt("exit 0") == 0


def test_a_later_cell_of_a_sweep_is_progress_though_its_step_is_lower(site):
    for cell in range(1, 6):
        site.attempt(f"{reports('stopped', 'time_limit', 100 - cell, cell=cell)}; exit 75")
        assert site.requeues == 1, site.log


@pytest.mark.parametrize(
    ("words", "expected"),
    [("a.toml", "a.toml task-2 2"), ("%a.toml", "2.toml task-2"), ("seed=1", "seed=1 task-2 2")],
)
def test_a_task_of_an_array_gets_its_number(site, words, expected):
    (site.folder / "seed=1").mkdir()  # A sweep's cell.
    site.job, site.words = "JobId=7 ArrayJobId=5 ArrayTaskId=2", words
    site.attempt("echo $2 $T5MPI_SUBFOLDER $T5MPI_SWEEP_TASK", SLURM_ARRAY_TASK_ID="2")
    assert site.printed.strip() == expected


def test_a_failure_is_not_requeued_but_a_lost_peer_is(site):
    assert site.attempt(f"{reports('failed', 'the loss is NaN')}; exit 1") == 1
    assert site.requeues == 0
    assert site.attempt(stalls(), T5MPI_LAUNCHER="mpirun") == 1
    assert site.requeues == 1
    site.attempt(f"edit JobState=COMPLETING; {stalls()}")  # Cancelled meanwhile.
    assert site.requeues == 0


def test_ranks_that_stop_for_a_limit_that_a_suspension_has_moved_are_launched_again(site):
    again = "((T5MPI_DEADLINE > 4000000000)) && exit"
    assert (
        site.attempt(
            f"echo $T5MPI_DEADLINE; {again} 0; edit EndTime=4000007200; {stops('time_limit')}"
        )
        == 0
    )
    assert site.printed.split() == ["3999999985", "4000007185"]
    assert site.attempt(stops("time_limit")) == 75 and site.requeues == 1


@pytest.mark.parametrize(("crashes", "status"), [(1, 0), (2, 139)])
def test_a_crash_at_the_start_is_launched_once_more(site, crashes, status):
    program = f"echo >>launches; (($(wc -l <launches) > {crashes})) || exit 139"
    assert site.attempt(program) == status
    assert (site.folder / "launches").read_text() == "\n\n" and site.requeues == 0


# ---- Ranks ----


@pytest.mark.parametrize(
    ("asked", "granted", "layout"),
    [
        ("gres:gpu:2", "gpu:a100:4(IDX:0-3)", "4 2,2"),
        ("gres/gpu:a100:2", "gpu:a100:2(IDX:0,2),nic:1(IDX:0)", "4 2,2"),
        ("gres/gpu=3", "gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3)", "6 3,3"),
        ("gres:gpu", "gpu:1g.10gb:1(IDX:5)", "2 1,1"),
        ("gres:nic:1", "gpu:4(IDX:0-3),gpumem(CNT:40)", "8 4,4"),
    ],
)
def test_gpus_are_counted_in_each_of_slurms_spellings(site, asked, granted, layout):
    record = {"NumNodes": 2, "NumTasks": 2, "TresPerNode": asked}
    nodes = [f"a,b CPU_IDs=0-1,8-9 Mem=1 GRES={granted}"]
    assert site.attempt("echo $SLURM_NTASKS $SLURM_TASKS_PER_NODE", record, nodes) == 0
    assert site.printed.strip() == layout


# ---- The launcher ----


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "srun --mpi=pmix"),
        ({"SLURM_MPI_TYPE": "pmi2"}, "srun --mpi=pmi2"),
        ({"SLURM_MPI_TYPE": "none"}, "srun --mpi=pmix"),  # As an interactive job leaves it.
        ({"DEFAULT": "pmix_v4"}, "srun --mpi=pmix_v4"),
        ({"DEFAULT": "pmi2"}, "srun --mpi=pmix"),
        ({"PLUGINS": "none pmi2"}, "mpirun --bind-to"),
        ({"LINKED": "libmpich.so.12", "DEFAULT": "pmix"}, "srun --mpi=pmi2"),
        ({"LINKED": "libmpi_gnu_123.so.12", "DEFAULT": "cray_shasta"}, "srun --mpi=cray_shasta"),
        ({"T5MPI_LAUNCHER": "mpirun", "VERSION": "HYDRA build details:"}, "mpirun"),
        ({"T5MPI_LAUNCHER": "mpirun", "VERSION": "Intel(R) MPI Library"}, "mpirun"),
    ],
)
def test_the_launcher_suits_the_site_and_the_mpi(site, env, expected):
    assert site.attempt("exit 0", **env) == 0
    assert site.launched()[:2] == expected.split()


def test_a_whole_command_is_taken_as_text(site):
    assert site.attempt("exit 0", T5MPI_LAUNCHER="srun --comment='a b' $(touch x) *") == 0
    assert site.launched() == ["srun", "--comment=a b", "$(touch", "x)", "*"]


@pytest.mark.parametrize(("command", "cause"), [("aprun -n 4", '"aprun"'), ("srun 'a", "quote")])
def test_a_launcher_that_cannot_run_is_refused(site, command, cause):
    assert site.attempt("exit 0", T5MPI_LAUNCHER=command) == 2
    assert cause in site.log


@pytest.mark.parametrize("missing", [[], ["env"], ["env", "perl"]])
def test_mpirun_is_shielded_from_sigterm_or_the_log_says_that_it_is_not(site, missing):
    for name in missing:
        executable(site.folder / "bin" / name, "exit 125")
    site.attempt("kill -TERM $$; echo lived", T5MPI_LAUNCHER="mpirun -np 1")
    assert ("lived" in site.printed) == ("perl" not in missing)
    assert ("warning: without Perl" in site.log) == ("perl" in missing)
