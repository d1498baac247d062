"""Scores by row and by column, signatures, and another system's file, against sacrebleu."""

import json
import random

import pytest
from launch import read_jsonl
from sacrebleu import BLEU, CHRF, sentence_bleu, sentence_chrf
from tiny import Tiny, write_jsonl

WORDS = "the cat sat on a mat , and it was red .".split()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """24 inputs of two rows each, in three kinds, and a system that gets some words right."""
    tiny = Tiny(tmp_path_factory.mktemp("breakdown"))
    generator = random.Random(0)
    tiny.references = [[" ".join(generator.choices(WORDS, k=9)) for _ in "ab"] for _ in range(24)]
    tiny.theirs = [pair[0][: generator.randint(0, 40)].strip() for pair in tiny.references]
    tiny.kinds = [["a", 'b "c"', "7"][index % 3] for index in range(24)]
    rows = [
        {"source_text": f"s{index}", "target_text": pair[turn], "kind": kind, "row": turn}
        for turn in range(2)
        for index, (pair, kind) in enumerate(zip(tiny.references, tiny.kinds, strict=True))
    ]
    write_jsonl(tiny.dev, rows)
    return tiny


def evaluate(tiny, *words, **options):
    settings = [f"data.validation={tiny.dev}", "eval.group_by=source_text", "eval.breakdown=kind"]
    return tiny.run("eval", "run", *settings, 'eval.metrics=["bleu", "chrf"]', *words, **options)


def test_a_files_scores_are_sacrebleus_by_row_by_value_and_in_all(tiny):
    (tiny.folder / "theirs.txt").write_text("".join(text + "\n" for text in tiny.theirs))
    words = ['eval.keep=["kind", "row"]', "--predictions", tiny.folder / "theirs.txt"]
    result = json.loads(evaluate(tiny, *words, ranks=2).stdout)
    assert result["weights"] == "file" and "loss" not in result
    for name, metric in [("bleu", BLEU()), ("chrf", CHRF())]:
        for kind in [None, *set(tiny.kinds)]:
            own = [i for i in range(24) if kind in (None, tiny.kinds[i])]
            references = [[tiny.references[i][turn] for i in own] for turn in range(2)]
            expected = metric.corpus_score([tiny.theirs[i] for i in own], references).score
            ours = result["breakdown"]["kind"][kind] if kind else result
            assert (ours["inputs"], ours[name]) == (len(own), pytest.approx(expected))
        signature = str(metric.get_signature()).partition("version")[0]
        assert result[f"{name}_signature"].startswith(signature + "version:t5mpi")
    characters = sum(len(text) for pair in tiny.references for text in pair) / 2
    assert result["length_ratio"] == pytest.approx(len("".join(tiny.theirs)) / characters)

    records = read_jsonl(tiny.folder / "run" / result["predictions"])
    for index, (record, text) in enumerate(zip(records, tiny.theirs, strict=True)):
        assert record["bleu"] == pytest.approx(sentence_bleu(text, tiny.references[index]).score)
        assert record["chrf"] == pytest.approx(sentence_chrf(text, tiny.references[index]).score)
        assert (record["row"], record["column:row"]) == (index, "0")
        assert record["kind"] == tiny.kinds[index]

    table = write_jsonl(tiny.folder / "rows.jsonl", [{"prediction": t} for t in tiny.theirs * 2])
    assert json.loads(evaluate(tiny, "--predictions", table).stdout)["bleu"] == result["bleu"]


@pytest.mark.parametrize("name", ["own.csv", "own.tsv"])
def test_escaped_formulas_are_scored_as_the_texts_that_they_were(tiny, name):
    texts = ["=a + b", "- an item", "@you", "'=quoted", "''- twice", "'tis", "-5", "'-5"]
    rows = write_jsonl(
        tiny.folder / "f.jsonl", [{"source_text": t, "target_text": t} for t in texts]
    )
    table = tiny.folder / name.replace(".", "-") / name
    table.parent.mkdir()
    keep = ["predict.keep=target_text", "decode.max_tokens=1"]
    tiny.run("predict", "run", f"predict.input={rows}", f"predict.output={table}", *keep)
    assert "'=a + b" in table.read_text()
    words = [f"data.validation={rows}", "eval.metrics=exact_match", "predict.column=target_text"]
    for path in (table, table.parent):
        result = json.loads(tiny.run("eval", "run", *words, "--predictions", path).stdout)
        records = read_jsonl(tiny.folder / "run" / result["predictions"])
        assert [record["prediction"] for record in records] == texts


def test_a_models_losses_by_row_and_by_value_are_those_of_the_rows_alone(tiny):
    result = json.loads(evaluate(tiny, "decode.max_tokens=3").stdout)
    records = read_jsonl(tiny.folder / "run" / result["predictions"])
    assert result["truncated"] == sum(record["truncated"] for record in records) > 0
    tiny.run("score", "run", f"predict.input={tiny.dev}")
    scored = read_jsonl(tiny.folder / "run" / "scores.jsonl")

    def loss(rows):
        return -sum(row["log_probability"] for row in rows) / sum(row["tokens"] for row in rows)

    assert [r["loss"] for r in records] == pytest.approx([loss(scored[i::24]) for i in range(24)])
    by_kind = json.loads(evaluate(tiny, "eval.metrics=loss").stdout)["breakdown"]["kind"]
    for index, kind in enumerate(tiny.kinds[:3]):
        assert by_kind[kind] == {"inputs": 8, "loss": pytest.approx(loss(scored[index::3]))}


def test_what_cannot_be_scored_is_refused(tiny):
    short = tiny.folder / "short.txt"
    short.write_text("one\n\n")
    many = [{"source_text": f"s{i}", "target_text": "t", "kind": i} for i in range(1001)]
    write_jsonl(tiny.folder / "many.jsonl", many)
    for words, message in [
        (["--predictions", short], "has 2 predictions, but data.validation has 24 inputs"),
        (["--predictions", short], "Its blank lines and empty rows count"),
        (["--predictions", short, "eval.metrics=loss"], "needs metrics of texts"),
        (["eval.breakdown=row"], "dev.jsonl:25: this row and that of line 1 are one input"),
        ([f"data.validation={tiny.folder / 'many.jsonl'}"], "many.jsonl:1001"),
    ]:
        assert message in evaluate(tiny, *words, expect=2).stderr
