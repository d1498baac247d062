"""The manual's commands run, and its settings and links exist."""

import re
import shlex
import shutil

import launch
import pytest
from launch import ROOT, executable, shell, t5mpi
from tiny import SMALL, state

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands(page):
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shrinking_program(path, settings=SMALL):
    """Stands in for t5mpi, and gives any command that reads an input file a tiny model."""
    small = shlex.join([*settings, "eval.max_rows=8"])
    executable(
        path,
        f'[[ $* == *.toml* ]] && set -- "$@" {small}\n'
        f'exec -a t5mpi {shlex.quote(str(launch.PROGRAM))} "$@"\n',
    )


def test_the_first_fine_tune_runs(tmp_path):
    shrinking_program(tmp_path / "bin" / "t5mpi")
    script = 'set -e; PATH="$PWD/bin:$PATH"\n' + "".join(commands("docs/guide/first-fine-tune.md"))
    assert "row,request,prediction" in shell(script, tmp_path)
    project = tmp_path / "bookings"
    assert state(project / "runs" / "input")["state"] == "finished"
    assert (project / "runs" / "lora" / "adapter").is_dir() and (project / "both.html").exists()


def test_the_readme_runs(tmp_path):
    """Generated rows stand in for the download, and test_install.py covers sbatch."""
    if launch.uses_mpich():
        pytest.skip("needs Open MPI: the README has the options of its mpirun")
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


@pytest.mark.parametrize("name", ["input", "offline"])
def test_the_quickstart_installs_builds_trains_and_compares(tmp_path, name):
    """Stand-ins take the place of apt-get and CMake, on a machine that lacks one library."""
    for folder in ("jobs", "scripts", "inputs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "input.toml", tmp_path)
    on_its_own_model = [word for word in SMALL if not word.startswith("model.")]
    shrinking_program(tmp_path / "built", SMALL if name == "input" else on_its_own_model)
    stand_ins = {
        "pkg-config": "[[ $2 != jansson ]]",
        "sudo": '[[ $1 == -n ]] || "$@"',
        "apt-get": 'echo "apt-get $*"',
        "cmake": "[[ $1 != --build ]] || install -D built build/release/t5mpi",
        "nvidia-smi": "false",
    }
    for program, script in stand_ins.items():
        executable(tmp_path / "bin" / program, script)
    no_model = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "empty"}
    line = "PATH=$PWD/bin:$PATH; cd inputs && ../jobs/quickstart.sh"
    printed = shell(line, tmp_path, **no_model)
    assert re.search(r"^apt-get .* install .* libjansson-dev", printed, re.MULTILINE)
    assert "zlib1g-dev" not in printed
    assert ("There is no network" in printed) == (name == "offline")
    assert state(tmp_path / "runs" / name)["state"] == "finished"
    shown = re.findall(r"request: (.+)\n before: (.*)\n  after: (.*)", printed)
    validation = (ROOT / "inputs" / "bookings-validation.csv").read_text().splitlines()[1:5]
    assert all(request in row for (request, _, _), row in zip(shown, validation, strict=True))
    for column, weights in [(1, "initial"), (2, "best")]:
        rows = (tmp_path / "runs" / name / f"{weights}.tsv").read_text().splitlines()[1:]
        assert [texts[column] for texts in shown] == [row.split("\t")[2] for row in rows]


@pytest.mark.parametrize(
    "term", ["tensor parallel", "ZeRO", "FSDP", "FlashAttention", "continuous batching"]
)
def test_the_readme_says_what_there_is_in_the_words_of_the_field(term):
    """A row of the README's features names the term, and links a page that uses it too."""
    features = (ROOT / "README.md").read_text().partition("## What it has")[2].partition("##")[0]
    (row,) = [line for line in features.splitlines() if term in line]
    pages = re.findall(r"\]\((docs/[^)#]+)", row)
    assert any(term in " ".join((ROOT / page).read_text().split()) for page in pages)


def test_the_readme_links_every_page():
    linked = re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / name for name in linked} == set((ROOT / "docs").rglob("*.md"))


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


def test_no_page_has_the_marks_of_a_merge():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        assert not re.search(r"^(<{7}|>{7}) ", page.read_text(), re.MULTILINE), page.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    for name in re.findall(r"`([\w/]+/\w+\.(?:c|h|cu|cuh|py))`", page.read_text()):
        assert any((ROOT / top / name).exists() for top in ("", "src", "tests")), name
