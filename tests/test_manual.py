"""The manual's commands run, and its settings and links exist."""

import re
import shlex

import launch
import pytest
from launch import ROOT, t5mpi
from test_install import SMALL, shell
from tiny import state

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shrinking_program(path):
    """Stands in for t5mpi, and gives any command that reads an input file a tiny model."""
    path.parent.mkdir(exist_ok=True)
    small = shlex.join([*SMALL, "eval.max_rows=8"])
    path.write_text(
        f'#!/bin/bash\n[[ $* == *.toml* ]] && set -- "$@" {small}\n'
        f'exec -a t5mpi {shlex.quote(str(launch.PROGRAM))} "$@"\n'
    )
    path.chmod(0o755)


def test_the_first_fine_tune_runs(tmp_path):
    shrinking_program(tmp_path / "bin" / "t5mpi")
    script = 'set -e; PATH="$PWD/bin:$PATH"\n' + "".join(commands("docs/first-fine-tune.md"))
    assert "row,request,prediction" in shell(script, tmp_path)
    project = tmp_path / "bookings"
    assert state(project / "runs" / "input")["state"] == "finished"
    assert (project / "runs" / "lora" / "adapter").is_dir() and (project / "both.html").exists()


def test_the_readme_runs(tmp_path):
    """Generated rows stand in for the download, and test_install.py covers sbatch."""
    shrinking_program(tmp_path / "t5mpi")
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs" / "e2e.toml").write_bytes((ROOT / "inputs" / "e2e.toml").read_bytes())
    (tmp_path / "data").mkdir()
    for name in ("devset.csv", "testset_w_refs.csv"):
        rows = "".join(f"name[Inn {i}],Inn {i} is open.\n" for i in range(40))
        (tmp_path / "data" / name).write_text("mr,ref\n" + rows)
    lines = [line for line in commands("README.md")[1].splitlines() if "./t5mpi" in line]
    printed = shell("set -e\n" + "\n".join(lines), tmp_path)
    before, after = map(float, re.findall(r'"loss": ([\d.]+)', printed))
    assert after < before and (tmp_path / "runs" / "e2e" / "model" / "config.json").exists()


def test_every_setting_that_a_page_names_exists():
    keys = set(
        re.findall(r"^ *([a-z]+\.[a-z_0-9]+)", t5mpi("help", "settings").stdout, re.MULTILINE)
    )
    tables = "|".join({key.partition(".")[0] for key in keys})
    files = ("safetensors", "json", "jsonl", "toml", "csv", "tsv", "c", "h", "py", "slurm")
    for page in PAGES:
        named = re.findall(rf"`((?:{tables})\.[a-z_0-9]+)[` =]", page.read_text())
        assert not {key for key in named if key.partition(".")[2] not in files} - keys, page.name
    assert "train.batch_size" in keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
