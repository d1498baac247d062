"""The installed program, library and job scripts, and the project that `t5mpi new` starts."""

import re
import shlex
import shutil
from pathlib import Path

import launch
import pytest
from launch import shell, t5mpi
from shards import write_hub_split
from slurm_cluster import ENDED, SEARCH_PATH, Cluster, wait_until
from tiny import SMALL, losses, state

LIBRARY_USER = launch.ROOT / "tests" / "support" / "library_user"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, so that nothing can rely on where it was put."""
    folder = tmp_path_factory.mktemp("install")
    shell('cmake --install "$BUILD" --prefix first && mv first prefix', folder, BUILD=launch.BUILD)
    return folder / "prefix"


@pytest.fixture(scope="module")
def on_path(prefix):
    return {"PATH": f"{prefix / 'bin'}:{SEARCH_PATH}"}


@pytest.fixture(scope="module")
def project(on_path, tmp_path_factory):
    """A new project, trained on 4 ranks into runs/input."""
    folder = tmp_path_factory.mktemp("project")
    t5mpi("new", folder, program="t5mpi", env=on_path)
    t5mpi("input.toml", *SMALL, ranks=4, program="t5mpi", env=on_path, cwd=folder)
    return folder


def assert_repeats_the_project(output, project):
    assert state(output)["state"] == "finished"
    assert losses(output) == pytest.approx(losses(project / "runs" / "input"), rel=1e-5)


def test_no_program_looks_for_libraries_in_the_current_folder(prefix: Path) -> None:
    """scripts/setup.sh copies the first of these to ./t5mpi."""
    for program in [launch.BUILD / "t5mpi", prefix / "bin" / "t5mpi", *prefix.glob("lib*/*.so")]:
        entries = shell('readelf --dynamic "$FILE"', prefix, FILE=program)
        assert "(NEEDED)" in entries
        for path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", entries):
            assert all(folder.startswith(("/", "$ORIGIN/")) for folder in path.split(":")), (
                program,
                path,
            )


def test_a_new_project_checks_trains_and_predicts(project, on_path):
    installed = {"program": "t5mpi", "env": on_path, "cwd": project}
    log = t5mpi("check", "input.toml", *SMALL, "train.epochs=1", **installed).stderr
    assert "warning" not in log.lower()
    assert len(losses(project / "runs" / "input")) == 3
    t5mpi("predict", "input.toml", *SMALL, **installed)
    records = launch.read_jsonl(project / "runs" / "input" / "predictions.jsonl")
    assert len(records) == len((project / "validation.csv").read_text().splitlines()) - 1
    assert {"request", "prediction"} <= records[0].keys()


def test_the_installed_program_finds_arrow_and_a_lone_copy_says_how_to_add_it(
    prefix, project, tmp_path
):
    write_hub_split(tmp_path, "train", [{"request": "a table", "booking": "table"}])
    words = ["prepare", project / "input.toml", *SMALL, f"run.output={tmp_path / 'run'}"]
    words += [
        f"data.train={tmp_path}",
        "data.validation=[]",
        "data.source=request",
        "data.target=booking",
    ]
    assert "Tokenized" in t5mpi(*words, program=prefix / "bin/t5mpi").stderr
    shutil.rmtree(tmp_path / "run")
    lone = shutil.copy(prefix / "bin/t5mpi", tmp_path / ".t5mpi")
    assert "To add it, run scripts/setup.sh" in t5mpi(*words, program=lone, expect=2).stderr


@pytest.mark.parametrize("found_on_path", [True, False])
def test_what_new_says_to_type_works(found_on_path, on_path, tmp_path):
    program, env = ("t5mpi", on_path) if found_on_path else (launch.PROGRAM, {})
    said = t5mpi("new", "Bob's work/first", ranks=2, program=program, env=env, cwd=tmp_path).stderr
    change_folder, check, *_ = re.findall(r"^    ([^#\n]+)", said, re.MULTILINE)
    printed = shell(f"{change_folder} && {check} {shlex.join(SMALL)} 2>&1", tmp_path, **env)
    assert "The input is ready" in printed
    (script,) = set(re.findall(r"sbatch .* (\S+\.slurm)", said + printed))
    assert (tmp_path / "Bob's work/first" / script).exists()
    assert (tmp_path / "Bob's work/first/t5mpi").is_symlink() != found_on_path


def test_new_overwrites_nothing(tmp_path):
    mine = tmp_path / "jobs/finetune.slurm"
    mine.parent.mkdir()
    mine.write_text("mine")
    refused = t5mpi("new", tmp_path, ranks=2, expect=2).stderr
    assert refused.count("finetune.slurm exists already") == 1
    assert "not a folder" in t5mpi("new", mine, expect=2).stderr
    assert sorted(tmp_path.rglob("*")) == [mine.parent, mine]
    assert mine.read_text() == "mine"


def test_nothing_installed_names_the_checkout_or_the_build(prefix):
    dynamic = shell("readelf --dynamic bin/t5mpi lib*/libt5mpi.so", prefix)
    packages = shell("cat lib*/pkgconfig/* lib*/cmake/t5mpi/*", prefix)
    for folder in (launch.ROOT, launch.BUILD, prefix.parent):
        assert f"{folder}/" not in dynamic + packages


def test_the_library_exports_only_what_its_header_declares(prefix):
    exported = shell("nm --dynamic --defined-only lib*/libt5mpi.so | cut -d' ' -f3", prefix)
    declared = re.findall(r"(t5mpi_\w+)\(", (prefix / "include/t5mpi/t5mpi.h").read_text())
    assert sorted(exported.split()) == sorted(declared)


@pytest.mark.parametrize(
    "build",
    [
        "export PKG_CONFIG_PATH=$(echo $PREFIX/lib*/pkgconfig);"
        'cc "$SOURCE/half.c" $(pkg-config --cflags --libs t5mpi) -o half',
        'cmake -G Ninja -S "$SOURCE" -DCMAKE_PREFIX_PATH=$PREFIX && ninja',
    ],
    ids=["pkg-config", "find_package"],
)
def test_a_c_program_trains_on_half_of_its_ranks(build, prefix, project, tmp_path):
    shell(build, tmp_path, PREFIX=prefix, SOURCE=LIBRARY_USER)
    words = [project / "input.toml", *SMALL, "run.output=run", "grid.model=1"]
    log = t5mpi(*words, ranks=4, program=tmp_path / "half", cwd=tmp_path).stderr
    assert "2 data parallel x 1 tensor parallel" in log
    assert_repeats_the_project(tmp_path / "run", project)


def test_the_manual_shows_the_c_program():
    assert (LIBRARY_USER / "half.c").read_text() in (
        launch.ROOT / "docs/guide/install.md"
    ).read_text()


def test_the_man_page_has_every_command(prefix):
    page = (prefix / "share/man/man1/t5mpi.1").read_text().replace("\\-", "-")
    entries = re.findall(r"^\.TP\n\.B (t5mpi .*)\n(.*)", page, re.MULTILINE)
    rows = re.findall(r"^  (t5mpi .*)\n +(.*)", t5mpi("--help").stdout, re.MULTILINE)
    assert rows
    assert entries == rows
    assert "[--ranks-per-node N]" in page


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pre", "prepare predict"),
        ("in", "inspect input.toml"),
        ("check input.toml --js", "--json"),
        ("check input.toml --", "--ranks --ranks-per-node --gpu --memory --show --json"),
        ("predict input.toml --weights ", "best last initial"),
        ("export --dtype = b", "bf16"),
        ("input.toml train.ep", "train.epochs="),
        ("bench optimizer.eps", "optimizer.epsilon="),
        ("help train.ep", "train.epochs"),
        ("input.toml optimizer.name =", "adamw adafactor"),
        ("input.toml data.shuffle = f", "false"),
        ("eval tr", ""),  # Then bash offers files.
        ("input.toml data.train = tr", ""),
    ],
)
def test_completion(typed, offered, prefix, project, on_path):
    """The words are as bash splits them, with an equals sign as a word of its own."""
    words = ["t5mpi", *typed.split(" ")]
    before, current = words[-2], words[-1].strip("=")
    line = f"""source {prefix}/share/bash-completion/completions/t5mpi
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _t5mpi t5mpi '{current}' '{before}'; echo "${{COMPREPLY[@]}}" """
    assert shell(line, project, **on_path).split() == offered.split()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=1) as cluster:
        yield cluster


@pytest.mark.slurm
@pytest.mark.parametrize("script", ["new", "installed", "copied"])
def test_job_scripts_find_their_shared_part_and_the_program(
    script, cluster, prefix, project, on_path, tmp_path
):
    """Only a lone copy of a script needs the prefix on PATH."""
    path, env = prefix / "share/t5mpi/jobs/finetune.slurm", {}
    if script == "new":
        t5mpi("new", tmp_path / "elsewhere", program=prefix / "bin/t5mpi")
        path = "elsewhere/jobs/finetune.slurm"
    elif script == "copied":
        path, env = shutil.copy(path, tmp_path), on_path
    words = [path, project / "input.toml", *SMALL, "run.output=run"]
    job = cluster.ask("sbatch", "--parsable", "--ntasks=2", *words, cwd=tmp_path, env=env).strip()
    log = (tmp_path / f"slurm-{job}.out").read_text
    wait_until(lambda: cluster.facts(job)["JobState"] in ENDED, log)
    assert cluster.facts(job)["JobState"] == "COMPLETED", log()
    assert_repeats_the_project(tmp_path / "run", project)
