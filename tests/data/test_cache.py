"""The token cache, and the report on the data."""

import gzip
import json
import os
import re

import numpy as np
import oracle
import pytest
from launch import ending, events, running, start
from model_folders import train_spiece
from tiny import (
    ENDLESS,
    batches_and_validation,
    generated_rows,
    lines_logged,
    losses,
    wait_until,
    write_jsonl,
)


def entries(cache):
    return sorted(path.name for path in cache.iterdir())


@pytest.fixture
def shared(tiny):
    """Every run of `tiny` uses one cache, on enough rows for many blocks."""
    tiny.rows = generated_rows(30000)
    write_jsonl(tiny.data, tiny.rows)
    tiny.input.write_text(tiny.input.read_text().replace("[data]", '[data]\ncache = "cache"'))
    tiny.cache = tiny.folder / "cache"
    return tiny


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("ranks", "workers", "files"), [(1, 1, 1), (3, 2, 1), (5, 1, 2), (2, 3, 5)]
)
def test_any_builders_give_every_row_in_order(shared, ranks, workers, files):
    each = len(shared.rows) // files
    for part in range(files):
        text = "".join(json.dumps(row) + "\n" for row in shared.rows[part * each :][:each])
        (shared.folder / f"part-{part}.jsonl.gz").write_bytes(gzip.compress(text.encode(), 1))
    settings = [f"data.train={shared.folder}/part-*.jsonl.gz", f"data.workers={workers}"]
    settings += ["data.shuffle=false", "train.epochs=1", "train.batch_size=1000"]
    batches, _ = batches_and_validation(shared, *settings, ranks=ranks)
    expected = [list(row) for row in zip(*oracle.byte_batch(shared.rows), strict=True)]
    assert [row for batch in batches for row in batch] == expected


def test_a_prepared_cache_is_used_by_content_on_any_grid(shared):
    assert "Tokenized" in shared.run("prepare", "unused", ranks=3).stderr
    assert not (shared.folder / "unused").exists()
    prepared = entries(shared.cache)
    copy = write_jsonl(shared.folder / "copy.jsonl", shared.rows)
    assert "Tokenized" not in shared.run("train", "run", f"data.train={copy}", "run.seed=2").stderr
    assert entries(shared.cache) == prepared

    halves = [
        write_jsonl(shared.folder / f"half-{i}.jsonl", shared.rows[i:][:15000]) for i in (0, 15000)
    ]
    resumed = [f"data.train={halves[0].parent}/half-*.jsonl", "run.seed=2", "train.steps=5"]
    assert "Resuming at step 4" in shared.run("train", "run", *resumed, ranks=2).stderr


def test_other_contents_tokenizers_and_settings_get_entries_of_their_own(tiny):
    cache = tiny.folder / "cache"
    changes = [
        "run.seed=1",
        f"model.tokenizer={train_spiece(tiny.folder / 'spiece.model')}",
        "data.max_target_tokens=5",
        "data.source=target_text",
        "data.source_prefix=a",
        "data.objective=prefix_lm",
    ]
    for count, change in enumerate(changes, 1):
        tiny.run("prepare", "run", f"data.cache={cache}", change)
        assert len(entries(cache)) == count
    tiny.data.write_text(tiny.data.read_text().replace("a", "b", 1))
    assert "Tokenized" in tiny.run("prepare", "run", f"data.cache={cache}").stderr


@pytest.mark.parametrize("name", ["index", "part-0"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_entry_is_built_again(tiny, name, damage):
    cache = f"data.cache={tiny.folder / 'cache'}"
    expected = losses(tiny.train("first", cache))
    (path,) = tiny.folder.glob(f"cache/*/{name}")
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.unlink()
    if damage != "remove":
        path.write_bytes(contents if damage == "flip" else contents[:30])
    assert "tokenized again" in tiny.run("train", "second", cache).stderr
    assert losses(tiny.folder / "second") == expected


@pytest.mark.parametrize(("name", "cut"), [("part-0", None), ("part-0", 8), ("index", None)])
def test_an_entry_that_shrinks_under_a_job_ends_it_with_a_message(tiny, name, cut):
    with running(*tiny.arguments("run", ENDLESS)) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
        [path] = (tiny.folder / "run" / "cache").glob(f"*/{name}")
        os.truncate(path, path.stat().st_size - cut if cut else 0)
        status, log = ending(job)
    assert status == 1 and f"{name}: this file of the token cache was cut short" in log
    assert len(losses(tiny.train("run"))) == 4


def test_jobs_that_build_at_once_leave_one_entry(shared):
    jobs = [start(*shared.arguments(f"run-{number}")) for number in range(3)]
    logs = [job.communicate(timeout=200)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0], logs
    assert len({tuple(losses(shared.folder / f"run-{number}")) for number in range(3)}) == 1
    assert len(entries(shared.cache)) == 1


def test_a_killed_build_is_never_used_and_is_cleared_away(shared):
    shared.data.write_text(shared.data.read_text() * 10)
    with start("prepare", *shared.arguments("run")) as job:
        wait_until(lambda: any(p.stat().st_size for p in shared.cache.glob("partial*/part-0")), job)
        job.kill()
    assert entries(shared.cache)[0].startswith("partial")
    assert "300000 rows" in shared.run("prepare", "run").stderr
    assert [name.startswith("partial") for name in entries(shared.cache)] == [False]


def test_a_bad_row_late_in_the_file_is_refused_once_by_line(shared):
    with shared.data.open("a") as file:
        file.write('{"source_text": "a"\n')
    refused = shared.run("train", "run", ranks=3, expect=2).stderr
    assert refused.count("train.jsonl:30001") == 1
    assert not shared.cache.exists()


def test_one_ranks_failure_ends_the_others_work(shared):
    shared.data.write_text(shared.data.read_text() * 10 + "never reached\n")
    bad = shared.folder / "bad.jsonl"
    bad.write_text("{\n")
    refused = shared.run("prepare", "run", f"data.train=[{shared.data},{bad}]", ranks=2, expect=2)
    assert "bad.jsonl:1" in refused.stderr


def test_a_file_that_changes_during_the_build_leaves_no_entry(shared):
    shared.data.write_text(shared.data.read_text() * 10)
    with start("prepare", *shared.arguments("run")) as job:
        wait_until(lambda: any(shared.cache.glob("partial*/part-0")), job)
        with shared.data.open("a") as file:
            file.write("\n")
        assert "changed while it was tokenized" in job.communicate(timeout=200)[1]
    assert job.returncode == 2
    assert not shared.cache.exists()


def test_a_cache_that_cannot_be_written_names_its_setting(tiny):
    failed = tiny.run("prepare", "run", f"data.cache={tiny.data}/cache", ranks=2, expect=1)
    assert failed.stderr.count("Set data.cache to a folder") == 1


def test_notes_on_files_are_shown_once_from_any_rank_and_from_the_cache(tiny):
    saved = "Title\nsource_text,target_text\n\ncafé,a\n".encode()
    for name, ranks in [("first.csv", 2), ("copy.csv", 1)]:
        path = tiny.folder / name
        path.write_bytes(saved)
        settings = [f"data.train=[{tiny.data},{path}]"]
        settings += [f"data.validation={path}"] * (ranks == 1)
        log = tiny.run("prepare", "run", *settings, ranks=ranks).stderr
        assert ("Tokenized" in log) == (name == "first.csv")
        for note in [':1: skipped "Title"', ":3: skipped 1 empty row"]:
            assert log.count(name + note) == 1
    log = tiny.run("prepare", "run", settings[0]).stderr
    assert 'copy.csv:1: skipped "Title"' in log


def test_the_report_gives_percentiles_empty_rows_and_shared_rows(tiny):
    rows = generated_rows(200) + [{"source_text": "lone", "target_text": " "}] * 3
    write_jsonl(tiny.data, rows)
    write_jsonl(tiny.dev, [rows[0], rows[0], rows[-1], {"source_text": "new", "target_text": "a"}])
    report = tiny.run("check", "run", f"data.validation={tiny.dev}", ranks=2).stderr
    lengths = [len(row["source_text"]) + 1 for row in rows]
    expected = np.percentile(lengths, [50, 90, 99, 100], method="inverted_cdf")
    line = r"sources: median (\d+), 90% within (\d+), 99% within (\d+), longest (\d+)"
    assert list(map(int, re.search(line, report).groups())) == list(expected)
    assert "Training data: 203 rows" in report
    assert f"{sum(not row['target_text'].strip() for row in rows)} targets are empty" in report
    assert "3 of the 4 validation rows have a source that is also in the training data" in report


@pytest.mark.sanitize
def test_lost_characters_are_named_for_each_side_with_the_remedy(tiny):
    pairs = [("a<an {e}", "the"), ("東京 an<", "the\nan"), ("an <<", "a\tn"), ("the", "an")]
    write_jsonl(tiny.data, [{"source_text": s, "target_text": t} for s, t in pairs])
    tokenizer = f"model.tokenizer={train_spiece(tiny.folder / 'spiece.model')}"
    before = tiny.run("train", "run", tokenizer, "model.add_characters=[]").stderr.split("step 1/")[
        0
    ]
    lacking = "The vocabulary lacks < (in 3), { (in 1), } (in 1), 京 (in 1), 東 (in 1)."
    assert f"3 sources lose characters in the tokenizer. {lacking}" in before
    assert "2 targets lose characters in the tokenizer. Newlines and tabs become spaces." in before
    assert "model.add_tokens, or use a multilingual or byte-level model" in before
    assert "lose" not in tiny.run("check", "bytes").stderr


def test_training_takes_the_first_of_several_targets(tiny):
    write_jsonl(tiny.data, [{"source_text": "a", "answers": [{"text": "first"}, {"text": "next"}]}])
    batches, _ = batches_and_validation(tiny, "data.target=answers[].text")
    assert batches == [[[oracle.byte_ids("a"), oracle.byte_ids("first")]]] * 4


def test_a_source_prefix_comes_first_everywhere(tiny):
    settings = ["data.source_prefix=[S]", "data.shuffle=false", f"data.validation={tiny.dev}"]
    batches, validation = batches_and_validation(tiny, *settings)
    assert batches[0][1][0] == oracle.byte_ids("[S]" + tiny.rows[1]["source_text"])
    assert validation[1][0] == oracle.byte_ids("[S]" + tiny.dev_rows[1]["source_text"])
    output = tiny.train("run", *settings)
    tiny.run("score", "run", *settings, f"predict.input={tiny.dev}", "--weights=last")
    scores = [json.loads(line) for line in (output / "scores.jsonl").read_text().splitlines()]
    loss = -sum(s["log_probability"] for s in scores) / sum(s["tokens"] for s in scores)
    assert loss == pytest.approx(events(output, "eval")[-1]["loss"], rel=1e-6)
