"""data.test is scored once, with the best weights; and rows are grouped rightly or not at all."""

import json
import signal

import pytest
from launch import ending, events, read_jsonl, running, t5mpi
from tiny import generated_rows, state, wait_until, write_jsonl

UNLIKE = {"source_text": "ab", "target_text": "0123456789" * 3}  # Training makes it less likely.
DECODED = ["eval.metrics=chrf", "decode.max_tokens=3"]


@pytest.mark.parametrize(
    ("ranks", "more"), [(2, []), (1, ["lora.rank=2", "optimizer.learning_rate=0.1"])]
)
def test_the_test_has_the_scores_of_the_best_weights(tiny, ranks, more):
    test = write_jsonl(tiny.folder / "test.jsonl", generated_rows(9, seed=2, longest=90))
    write_jsonl(tiny.dev, [UNLIKE])
    words = [f"data.validation={tiny.dev}", f"data.test={test}", "eval.max_rows=1", *DECODED]
    output = tiny.train("run", *words, *more, "eval.every=2", "train.steps=12", ranks=ranks)
    best = min(events(output, "eval"), key=lambda event: event["loss"])["step"]
    [scored] = events(output, "test")
    assert (scored["step"], scored["rows"], scored["data"]) == (best, 9, [str(test)]) and best < 12
    alone = t5mpi("eval", output, f"data.validation={test}", "eval.max_rows=9").stdout
    for field in ("loss", "chrf"):
        assert scored[field] == pytest.approx(json.loads(alone)[field], rel=1e-5)
    assert len(read_jsonl(output / scored["predictions"])) == 9
    assert f"{scored['loss']:.4f}" in (output / "report.html").read_text().split("<h2>Test")[1]


def test_the_test_is_there_once_whatever_happens_to_the_job(tiny):
    output = tiny.train("run")
    large = write_jsonl(tiny.folder / "large.jsonl", generated_rows(50) * 600)
    with running(*tiny.arguments("run", f"data.test={large}")) as job:
        wait_until(lambda: state(output)["state"] == "running", job)
        job.send_signal(signal.SIGTERM)
        assert ending(job)[0] == 75 and not events(output, "test")

    test = f"data.test={tiny.dev}"
    [first] = events(tiny.train("run", test), "test")
    assert events(tiny.train("run", test), "test") == [first]
    (output / "status.json").unlink()  # As if it had been killed just after the test.
    assert [event["loss"] for event in events(tiny.train("run", test), "test")] == [first["loss"]]
    assert [e["step"] for e in events(tiny.train("run", test, "train.steps=6"), "test")] == [6]
    assert [result["step"] for result in read_jsonl(output / "results.jsonl")] == [4, 6]


def test_each_task_has_its_own_test_and_a_bad_one_is_found_first(tiny):
    tasks = [f'name = "a", test = "{tiny.dev}"', 'name = "b"', f'name = "c", test = "{tiny.data}"']
    mixture = "data.mixture=[" + ", ".join(f"{{{task}}}" for task in tasks) + "]"
    log = tiny.run("train", "run", mixture).stderr
    scored = events(tiny.folder / "run", "test")
    assert [(event["task"], event["rows"]) for event in scored] == [("a", 7), ("c", 21)]
    assert "21 of the 21 test rows have a source that is also in the training data" in log
    for command in ("check", "train"):
        assert "absent.csv" in tiny.run(command, "bad", "data.test=absent.csv", expect=2).stderr
    assert not (tiny.folder / "bad").exists()


def test_a_group_has_one_source_and_repeated_sources_are_counted(tiny):
    pairs = [("a", "x"), ("a", "y"), ("b", "z"), ("c", "x")]
    write_jsonl(tiny.dev, [{"source_text": s, "target_text": t} for s, t in pairs])
    words = ["check", "run", f"data.validation={tiny.dev}", *DECODED]
    log = tiny.run(*words, "eval.group_by=target_text", expect=2, ranks=2).stderr
    assert "dev.jsonl:4: this row and that of line 1 agree in eval.group_by" in log
    assert "4 rows of data.validation have only 3 different sources" in tiny.run(*words).stderr
    assert "different sources" not in tiny.run(*words, "eval.group_by=source_text").stderr


def test_the_score_of_a_truncated_target_is_marked_or_refused(tiny):
    words = ["score", "run", f"predict.input={tiny.dev}", "data.max_target_tokens=6"]
    tiny.run(*words)
    marks = [record["truncated"] for record in read_jsonl(tiny.folder / "run/scores.jsonl")]
    assert marks == [len(row["target_text"]) > 5 for row in tiny.dev_rows] and len(set(marks)) == 2
    assert (
        "row 0 is too long" in tiny.run(*words, f"predict.output={tiny.dev}.txt", expect=2).stderr
    )
