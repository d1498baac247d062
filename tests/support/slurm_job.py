"""Submits a job script to the tests' Slurm, and follows the job."""

import time

import launch
from launch import executable, uses_mpich
from slurm_cluster import ENDED, wait_until
from tiny import assert_identical, checkpoints, state

JOBS = launch.ROOT / "jobs"
RUN = ["input.toml", "run.output=run", "run.threads=1"]

# However fast the machine, the run lasts until the test has interrupted it, and then ends soon.
ENDLESS = """\
if ((${{SLURM_RESTART_COUNT:-0}} < {interruptions})); then
    {delay}
    steps=1000000
else
    newest=$(find {output}/checkpoints -name 'step-*.h5' -printf '%f\\n' | sort | tail -n 1)
    steps=$((10#0${{newest:5:8}} + 3))
fi
{start} "$REAL" "$@" train.steps=$steps
"""


def endless(interruptions=1, delay="", output="run", start="exec"):
    return ENDLESS.format(interruptions=interruptions, delay=delay, output=output, start=start)


class Job:
    """A job submitted from a tiny run's folder. `wrapper` is a script around the program, $REAL."""

    patience = 180  # Seconds, for any one event.

    def __init__(self, cluster, tiny, *options, words=RUN, script="finetune", wrapper="", env=None):
        self.cluster, self.tiny, self.output = cluster, tiny, tiny.folder / "run"
        self.options, self.words = options, words
        program = executable(tiny.folder / "wrapper", wrapper) if wrapper else launch.PROGRAM
        env = {"T5MPI": str(program), "REAL": str(launch.PROGRAM), **(env or {})}
        if wrapper and uses_mpich():  # The job script cannot see which MPI a wrapper starts.
            env["SLURM_MPI_TYPE"] = "pmi2"
        command = ["sbatch", "--parsable", *options, JOBS / f"{script}.slurm", *words]
        self.id = cluster.ask(*command, cwd=tiny.folder, env=env).strip()

    @classmethod
    def pasted(cls, cluster, tiny, line):
        """The job that a shell makes of a whole line."""
        job = cls.__new__(cls)
        job.cluster, job.tiny, job.output = cluster, tiny, tiny.folder / "run"
        job.id = cluster.ask("bash", "-c", line, cwd=tiny.folder).split()[-1]
        return job

    def log(self):
        return "".join(path.read_text() for path in self.tiny.folder.glob(f"slurm-{self.id}*.out"))

    def wait_for(self, condition):
        def check():
            facts = self.cluster.facts(self.id)
            if facts["JobState"] == "PENDING" and facts["Reason"] == "BeginTime":
                # Slurm holds a requeued job back for longer than it must. In the second in which
                # the last attempt ended, though, the node would take the new one for revoked.
                time.sleep(1.5)
                self.cluster.ask("scontrol", "update", f"job={self.id}", "start=now", check=False)
            return condition(facts) and facts

        return wait_until(check, self.log, self.patience)

    def wait_until_training(self, attempt=1):
        def is_training(facts):
            assert facts["JobState"] not in ENDED, self.log()
            return "loss" in self.log().partition(f"job {self.id}: attempt {attempt} ")[2]

        self.wait_for(is_training)

    def assert_ends(self, outcome, restarts, status=None):
        facts = self.wait_for(lambda facts: facts["JobState"] in ENDED)
        assert (facts["JobState"], int(facts["Restarts"])) == (outcome, restarts), self.log()
        assert status is None or facts["ExitCode"] == f"{status}:0", self.log()
        assert not (self.tiny.folder / f".t5mpi-job-{self.id}").exists()

    def assert_resumes_and_finishes(self, restarts=1):
        self.assert_ends("COMPLETED", restarts)
        assert self.log().count("Resuming at step") == restarts, self.log()
        assert state(self.output)["state"] == "finished"
        steps = [event["step"] for event in launch.events(self.output, "train")]
        assert steps == list(range(1, state(self.output)["step"] + 1))

    def assert_equals_an_unbroken_run(self):
        """One with the same options: the order of MPICH's sums follows the ranks' nodes."""
        words = [*self.words, f"train.steps={state(self.output)['step']}", "run.output=whole"]
        Job(self.cluster, self.tiny, *self.options, words=words).assert_ends("COMPLETED", 0)
        assert_identical(self.output, self.tiny.folder / "whole")

    def assert_saved(self, reason):
        status = state(self.output)
        assert (status["state"], status["reason"]) == ("stopped", reason)
        assert checkpoints(self.output)[-1].name == f"step-{status['step']:08}.h5"
