"""What a run's folder says of its making, and that the folder works anywhere."""

import hashlib
import json
import shutil
import socket
from pathlib import Path
from typing import Any

import pytest
from launch import t5mpi
from tiny import Tiny, assert_identical, checkpoints, state, write_jsonl


def manifest(folder: Path) -> Any:
    return json.loads((folder / "run.json").read_text())


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def contents(folder: Path) -> dict[Path, tuple[int, bytes]]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@pytest.mark.sanitize
def test_a_run_records_its_data_and_each_start_and_its_export_names_no_place(tiny: Tiny) -> None:
    parts = [write_jsonl(tiny.folder / f"part-{n}.jsonl", tiny.rows[:n]) for n in (5, 9)]
    words = [f"data.train={tiny.folder}/part-*.jsonl", f"data.validation={tiny.dev}"]
    first = tiny.run("train", "run", *words, "train.steps=1", ranks=3).stderr
    second = tiny.run("train", "run", *words, "train.steps=2").stderr
    run = tiny.folder / "run"
    own = manifest(run)
    files = zip([*parts, tiny.dev], [5, 9, 7], ["train", "train", "validation"], strict=True)
    assert own["data"] == [
        {"setting": f"data.{key}", "path": str(path), "sha256": sha256(path), "rows": rows}
        for path, rows, key in files
    ]
    assert [(each["step"], each["ranks"]) for each in own["starts"]] == [(0, 3), (1, 1)]
    assert own["starts"][0]["grid"]["data"] * own["starts"][0]["grid"]["model"] == 3
    title = t5mpi("--version").stdout.splitlines()[0]
    assert own["version"] in title and (own["commit"] or "") in title
    assert own["tokenizer"] and own["base"] is None
    assert own["tokenizer"] == {name: sha256(run / "model" / name) for name in own["tokenizer"]}
    log = (run / "log.txt").read_text()
    assert log.count(f"==== {title}") == 2 and first in log and second in log

    tuned = tiny.train("tuned", f"model.from={run / 'model'}", "train.steps=1")
    t5mpi("export", shutil.copy(checkpoints(tuned)[-1], tiny.folder), tiny.folder / "once")
    t5mpi("export", tiny.folder / "once", tiny.folder / "twice")
    public = manifest(tiny.folder / "twice")
    assert public == manifest(tuned / "model") and public["base"]["name"] == "model"
    assert [(each["path"], each["sha256"]) for each in public["data"]] == [
        ("train.jsonl", sha256(tiny.data))
    ]
    assert str(tiny.folder) not in json.dumps(public)
    assert "starts" not in public and json.dumps(socket.gethostname()) not in json.dumps(public)


def test_a_rerun_or_a_resume_names_a_file_that_was_edited(tiny: Tiny) -> None:
    run = tiny.train("run", f"data.validation={tiny.dev}", "train.steps=1")
    again = [run, f"run.output={tiny.folder / 'again'}"]
    assert "does not repeat" not in t5mpi("check", *again).stderr
    write_jsonl(tiny.data, tiny.rows[2:])
    edited = f"{tiny.data} has changed: it gives 19 rows, and gave 21."
    for command in ("check", "train"):
        log = t5mpi(command, *again).stderr
        assert edited in log and f"{tiny.dev} " not in log
    assert edited in t5mpi(run, "train.steps=2", expect=2).stderr


def test_a_copy_evaluates_and_resumes_without_its_original(tiny: Tiny) -> None:
    inside = tiny.folder / "run [1]" / "data"  # Where the Python package puts its tables.
    inside.mkdir(parents=True)
    data = [f"data.train={shutil.copy(tiny.data, inside)}", f"data.validation={tiny.dev}"]
    original = tiny.train("run [1]", *data, "train.steps=2")
    copy = shutil.copytree(original, tiny.folder / "archive" / "copy")
    (inside / "train.jsonl").unlink()
    before = contents(original)
    assert json.loads(t5mpi("eval", copy).stdout)["model"] == str(checkpoints(copy)[-1])
    t5mpi(copy, "train.steps=4")
    assert contents(original) == before and state(copy)["step"] == 4
    assert_identical(copy, tiny.train("whole"))
