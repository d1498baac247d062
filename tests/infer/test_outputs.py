"""Outputs that are links, pipes, full or read-only."""

import os
import subprocess

import pytest
from launch import command, environment, read_jsonl, t5mpi
from tiny import Tiny


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("trained"))
    tiny.train("run", "train.steps=1")
    tiny.predicting = tiny.arguments("run", f"predict.input={tiny.dev}", "decode.max_tokens=2")
    return tiny


@pytest.mark.parametrize("words", ["inspect run --json", "inspect run", "help", "--version"])
def test_a_full_stdout_is_a_failure(trained, words):
    with open("/dev/full", "w") as full:
        log = t5mpi(*words.split(), cwd=trained.folder, stdout=full, expect=1).stderr
    assert "cannot write to stdout: No space left on device" in log


@pytest.mark.parametrize("exists", [True, False])
def test_a_linked_output_stays_a_link_and_its_target_is_written(trained, tmp_path, exists):
    (tmp_path / "scratch").mkdir()
    for name in ("out.jsonl", "page.html"):
        if exists:
            (tmp_path / "scratch" / name).write_text("old")
        (tmp_path / name).symlink_to(f"scratch/{name}")
    t5mpi("predict", *trained.predicting, f"predict.output={tmp_path}/out.jsonl")
    t5mpi("report", trained.folder / "run", "--output", tmp_path / "page.html")
    assert (tmp_path / "out.jsonl").is_symlink() and (tmp_path / "page.html").is_symlink()
    assert sorted(os.listdir(tmp_path / "scratch")) == ["out.jsonl", "page.html"]
    assert len(read_jsonl(tmp_path / "scratch" / "out.jsonl")) == len(trained.dev_rows)
    assert "<html" in (tmp_path / "scratch" / "page.html").read_text()


def test_a_pipe_is_not_replaced_by_the_predictions(trained, tmp_path):
    os.mkfifo(pipe := tmp_path / "out.jsonl")
    log = t5mpi("predict", *trained.predicting, f"predict.output={pipe}", expect=2).stderr
    assert "is a pipe or a device" in log and pipe.is_fifo()


@pytest.mark.parametrize("key", ["predict.output", "run.output"])
def test_a_read_only_folder_is_called_that(trained, tmp_path, key):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", tmp_path]).returncode:
        pytest.skip("no file system can be mounted in a private namespace")
    name = "predict" if key == "predict.output" else "train"
    words = command(name, *trained.predicting, f"{key}={tmp_path}/new/out.jsonl")
    script = 'mount -t tmpfs -o ro tmpfs "$0" && exec "$@"'
    options = {"env": environment(), "capture_output": True, "text": True}
    job = subprocess.run([*private, "sh", "-c", script, tmp_path, *words], **options)
    assert job.returncode == 1 and "Read-only file system" in job.stderr
