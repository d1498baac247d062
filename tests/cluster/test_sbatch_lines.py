"""Every `sbatch` line that the program or the manual shows asks for all that its job needs."""

import json
import os
import re
import shlex
import shutil

import launch
import pytest
from launch import ROOT, t5mpi

MIB = 1 << 20
SHOWN_IN = ["*.md", "docs/*/*.md", "*.toml", "inputs/*.toml", "jobs/*", "packaging/*", "*/*.sh"]


def options_of(line):
    return dict(re.findall(r" --([a-z-]+)=(\S+)", line))


def assert_is_complete(line):
    options = options_of(line)
    assert {"nodes", "ntasks-per-node", "cpus-per-task", "mem", "time"} <= options.keys(), line
    if "gpus-per-node" in options:
        assert options["gpus-per-node"] == options["ntasks-per-node"], line
        assert int(options["cpus-per-task"]) >= 4, line
        # A large model's snapshot takes more.
        assert int(options["mem"].removesuffix("G")) >= 8 * int(options["gpus-per-node"]), line


def check(tiny, *words, env=None, **options):
    options = {"cwd": tiny.folder, "env": {"T5MPI": "any"} | (env or {})} | options
    return json.loads(t5mpi("check", "input.toml", "--json", *words, **options).stdout)


def test_the_lines_in_the_manual_and_the_scripts_are_complete():
    paths = [path for pattern in SHOWN_IN for path in ROOT.glob(pattern)]
    texts = [path.read_text() for path in paths if path.is_file()]
    joined = "\n".join(texts).replace("\\\n", " ")
    lines = re.findall(r"\bsbatch (?:--|\S+\.slurm).*", joined)
    assert len(lines) >= 10
    for line in lines:
        assert_is_complete(line)


def test_the_line_that_new_shows_is_complete(tmp_path):
    (line,) = re.findall(r"sbatch --.*", t5mpi("new", tmp_path).stderr)
    assert_is_complete(line)
    assert (tmp_path / line.split()[-1]).exists()


def test_a_line_for_gpus_asks_for_cpus_and_host_memory(tiny):
    line = check(tiny, "--ranks=16", "--memory=40GiB", "run.device=cuda", "run.threads=1")["sbatch"]
    assert line.startswith(
        "sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=4 --mem=64G "
        "--time=4:00:00 "
    )
    assert line.endswith("finetune.slurm input.toml run.device=cuda run.threads=1")


def test_a_line_for_cpus_covers_the_plan_whatever_the_login_node_has(tiny):
    words = ["--ranks=12", "model.d_model=1024", "model.d_ff=4096"]
    line = check(tiny, *words)["sbatch"]
    assert_is_complete(line)
    assert line.startswith("sbatch --nodes=2 --ntasks-per-node=6 --cpus-per-task=4 --mem=")
    assert check(tiny, *words, env={"SLURM_CPUS_ON_NODE": "1"})["sbatch"] == line
    needed = check(tiny, *words, "run.threads=4")["bytes_per_rank"]
    budget = 0.9 * int(options_of(line)["mem"].removesuffix("M")) * MIB / 6
    assert needed + 200 * MIB < budget < needed + 300 * MIB


def test_the_line_carries_the_overrides_and_what_the_plan_assumed(tiny):
    given = ["data.source=it's {source_text}", "run.device=auto", "run.threads=16"]
    line = check(tiny, *given, "run.time_limit=1h58m", "--memory=3GiB")["sbatch"]
    assert shlex.split(line)[-6:] == [
        *given,
        "run.time_limit=1h58m",
        "run.device=cpu",
        "grid.memory=3GiB",
    ]
    assert " --cpus-per-task=16 " in line and " --time=2:03:00 " in line


@pytest.mark.parametrize(
    ("place", "jobs"),
    [("t5mpi", "jobs"), ("bin/t5mpi", "share/t5mpi/jobs"), ("build/x/t5mpi", "jobs")],
)
def test_the_line_names_the_script_that_came_with_the_program(tiny, place, jobs):
    home = tiny.folder / "Bob's tools"
    shutil.copytree(ROOT / "jobs", home / jobs)
    (home / place).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(launch.PROGRAM, home / place)
    if place == "bin/t5mpi":
        (home / jobs / "t5mpi-job.sh").rename(home / "bin/t5mpi-job.sh")
        (home / jobs / "t5mpi-job.sh").symlink_to(home / "bin/t5mpi-job.sh")

    def words():
        env = {"T5MPI": "", "PATH": os.devnull}
        return shlex.split(check(tiny, program=home / place, env=env)["sbatch"])

    # Only from a build folder would the job not find the program.
    assert words()[0] == (f"T5MPI={home / place}" if place.startswith("build") else "sbatch")
    assert words()[-2] == str(home / jobs / "finetune.slurm")
    shutil.copytree(ROOT / "jobs", tiny.folder / "jobs")
    assert words()[-2] == "jobs/finetune.slurm"
    assert words()[0] == f"T5MPI={home / place}"


def test_a_program_that_came_without_scripts_says_where_to_get_them(tiny):
    (tiny.folder / "a/b/c/d").mkdir(parents=True)
    program = shutil.copy(launch.PROGRAM, tiny.folder / "a/b/c/d")
    assert "`t5mpi new DIR` writes them" in "".join(check(tiny, program=program)["warnings"])
    t5mpi("new", tiny.folder / "project", program=program)
    for script in (ROOT / "jobs").glob("*.slurm"):
        assert (tiny.folder / "project/jobs" / script.name).read_text() == script.read_text()
