"""`t5mpi generate`, against transformers' plain generate on the same export."""

import json
import subprocess

import oracle
import pytest
from launch import running, t5mpi
from tiny import Tiny, generated_rows, write_jsonl

TEXTS = [f"copy: {row['source_text']}" for row in generated_rows(9, seed=5)]
TEXTS += ["copy: a=b --help", "copy: 東京"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    words = ["train.steps=60", "model.dropout=0", "data.source=copy: {source_text}"]
    tiny = Tiny(tmp_path_factory.mktemp("generate"), rows=400)
    return tiny.train("run", *words, "decode.beams=3", "decode.max_tokens=12", "run.threads=1")


@pytest.fixture(scope="module")
def expected(run):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(run / "model")
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    ids = oracle.load_model(run / "model").generate(**inputs)
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert len(set(texts)) > 3
    return texts


def lines(done):
    return done.stdout.split("\n")[:-1]


def test_arguments_and_lines_give_the_texts_of_transformers(run, expected):
    assert lines(t5mpi("generate", run / "model", *TEXTS)) == expected
    for ranks, end, start, words in [(1, "\r", "", []), (2, "\r\n", "\ufeff", ["grid.model=1"])]:
        many = start + end.join(TEXTS * 4)  # More than one batch.
        done = t5mpi("generate", run, "decode.batch_size=1", *words, stdin=many, ranks=ranks)
        assert lines(done) == expected * 4
        assert "does not start" not in done.stderr


def test_settings_prevail_and_a_template_takes_the_text(run, expected):
    bare = [text.removeprefix("copy: ") for text in TEXTS]
    words = ["data.source=copy: {x}", "decode.beams=3", "decode.candidates=2", "--json"]
    words += ["--", *bare, "--help", "a.b="]
    records = list(map(json.loads, lines(t5mpi("generate", run, *words))))
    assert [record["prediction"] for record in records[:-2]] == expected
    assert [(r["row"], len(r["candidates"])) for r in records] == [(i, 2) for i in range(13)]
    log = t5mpi("generate", run, "abc", "def", "decode.max_tokens=1").stderr
    assert log.count('in the form "copy: {source_text}"') == 1 and "2 outputs were cut" in log


def test_requests_are_answered_as_they_come(run, expected, tmp_path):
    rows = [{"source_text": text.removeprefix("copy: ")} for text in TEXTS]
    files = {"files": [str(write_jsonl(tmp_path / "rows [1].jsonl", rows))]}
    words = ["generate", run, "--json-input", "grid.model=2"]
    with running(*words, ranks=2, stdin=subprocess.PIPE) as job:
        for request, wanted in [(TEXTS[:1], expected[:1]), ([], []), (files, expected)]:
            print(json.dumps(request), file=job.stdin, flush=True)
            records = map(json.loads, iter(job.stdout.readline, "\n"))
            assert [record["prediction"] for record in records] == wanted
        log = job.communicate('{"file": "x"}\n', timeout=60)[1]
    assert job.returncode == 2 and "stdin:4: a request is a JSON list" in log


@pytest.mark.parametrize(
    ("words", "stdin", "answered", "message"),
    [
        ([], "a\nb\0\n", 1, "stdin:2: it holds a NUL byte"),
        ([], "a" * (16 << 20) + "a", 0, "stdin:1: this line is longer than the limit"),
        (["a", "\udcff"], "", 1, "text 2: this is not UTF-8"),
        (["--json-input"], '["a\\u0000"]', 0, "stdin:1: a text holds the character NUL"),
        (["a", "decode.beam=2"], "", 0, '"decode.beams"'),
        (["a", "decode.beams=2", "decode.candidates=2"], "", 0, "Add --json"),
        (["a", "data.source={x} {y}"], "", 0, "a text is one field"),
        (["predict.input=a.csv"], "", 0, "use `t5mpi predict`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_after_the_texts_before_it(run, words, stdin, answered, message):
    done = t5mpi("generate", run, *words, stdin=stdin, expect=2)
    assert message in done.stderr and len(lines(done)) == answered
