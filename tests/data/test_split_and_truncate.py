"""data.validation_split, data.truncate, and rows that come from other layouts."""

import json
import re

import pytest
from launch import events, read_jsonl
from model_folders import generated_sentences, train_spiece
from tiny import assert_identical, batches_and_validation, generated_rows, write_jsonl

IN_ORDER = ["data.shuffle=false", "train.epochs=1", "train.batch_size=1000"]


def text_of(ids):
    return bytes(token - 3 for token in ids[:-1]).decode()


def sides(tiny, *overrides, **options):
    """The training and the validation rows, each as (source, target)."""
    batches, held = batches_and_validation(tiny, *IN_ORDER, *overrides, **options)
    trained = [row for batch in batches for row in batch]
    return [[tuple(map(text_of, row)) for row in rows] for rows in (trained, held)]


def write_pairs(path, pairs):
    return write_jsonl(path, [{"source_text": s, "target_text": t} for s, t in pairs])


@pytest.mark.parametrize(("amount", "count"), [(0.1, 30), (0.001, 1), (17, 17), (299, 299)])
def test_a_split_holds_out_a_share_or_a_count(tiny, amount, count):
    pairs = [(f"row {number}", str(number)) for number in range(300)]
    write_pairs(tiny.data, pairs)
    trained, held = sides(tiny, f"data.validation_split={amount}")
    assert len(held) == count
    assert held == [pair for pair in pairs if pair in held]
    assert trained == [pair for pair in pairs if pair not in held]


def test_equal_sources_stay_on_one_side_whatever_the_ranks_files_and_seed(tiny):
    pairs = [(f"row {number % 100}", str(number)) for number in range(300)]
    write_pairs(tiny.data, pairs)
    trained, held = sides(tiny, "data.validation_split=0.2")
    assert len(held) == 60 and not dict(held).keys() & dict(trained).keys()
    for part in range(4):
        write_pairs(tiny.folder / f"part-{part}.jsonl", pairs[75 * part :][:75])
    settings = ["data.validation_split=0.2", f"data.train={tiny.folder}/part-*", "run.seed=5"]
    assert sides(tiny, *settings, ranks=3) == [trained, held]


def test_a_split_run_resumes_and_eval_finds_its_rows(tiny):
    split = ["data.validation_split=5", "eval.every=2", "data.truncate=source_text"]
    whole = tiny.train("whole", *split)
    tiny.train("parts", *split, "train.steps=2")
    assert_identical(tiny.train("parts", *split), whole)
    stored = tiny.folder / "stored.toml"
    stored.write_text((whole / "settings.toml").read_text())
    tiny.input = stored
    again = json.loads(tiny.run("eval", "whole", "--weights", "last", ranks=2).stdout)
    assert again["rows"] == 5
    assert again["loss"] == pytest.approx(events(whole, "eval")[-1]["loss"], rel=1e-5)
    assert json.loads(tiny.run("eval", "whole", f"data.validation={tiny.dev}").stdout)["rows"] == 7
    changed = tiny.run("train", "whole", "data.validation_split=6", expect=2)
    assert "data.validation_split is 6.0 but was 5.0" in changed.stderr


def test_a_task_has_its_own_validation_or_the_runs_split(tiny):
    (tiny.folder / "text.txt").write_text("\n".join(generated_sentences(200, seed=0)))
    tasks = """
        [[data.mixture]]
        name = "split"
        [[data.mixture]]
        name = "own"
        validation = "dev.jsonl"
        [[data.mixture]]
        name = "text"
        train = "text.txt"
        objective = "prefix_lm"
    """
    tiny.input.write_text(tiny.input.read_text() + tasks)
    log = tiny.run("check", "run", "data.validation_split=4").stderr
    for line in ["split: 17", "split: 4", "own: 21", "own: 7"]:
        assert f" data of {line} rows" in log
    assert "Validation data of text" in log


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["data.validation_split=21"], "leaves no row to train on: data.train has 21 rows"),
        (["data.validation_split=2.5"], "or a whole number of rows"),
        (["data.validation_split=0.1", "data.validation=a.csv"], "are both given"),
        (["data.truncate=context"], "must name a field that is in data.source once"),
        (["data.encoding=utf-8//IGNORE"], "there is no encoding"),
    ],
)
def test_settings_that_cannot_work_are_refused(tiny, overrides, words):
    assert words in tiny.run("prepare", "run", *overrides, expect=2).stderr


def test_rows_with_one_source_cannot_be_split(tiny):
    write_pairs(tiny.data, [("same", "a"), ("same", "b")])
    refused = tiny.run("prepare", "run", "data.validation_split=0.5", ranks=2, expect=2)
    assert refused.stderr.count("all with the same source") == 1


TEMPLATE = "context: {context} question: {question}"


def test_the_named_field_gives_way_as_in_a_pair_of_sentencepiece_texts(tiny):
    import sentencepiece

    spiece = train_spiece(tiny.folder / "spiece.model")
    encode = sentencepiece.SentencePieceProcessor(model_file=str(spiece)).encode
    lines = generated_sentences(240, seed=2)
    rows = [
        {
            "context": " ".join(lines[at : at + at % 7]),
            "question": lines[at + 1],
            "target_text": "a",
        }
        for at in range(200)
    ]
    write_jsonl(tiny.data, rows)
    settings = [f"model.tokenizer={spiece}", f"data.source={TEMPLATE}", "data.truncate=context"]
    settings += [f"data.validation={tiny.data}", "data.max_source_tokens=60"]
    [trained], held = batches_and_validation(
        tiny, *IN_ORDER, *settings, "eval.max_source_tokens=40"
    )
    rooms = []
    for limit, found in [(60, trained), (40, held)]:
        for row, (source, _) in zip(rows, found, strict=True):
            start, end = encode("context:"), encode(f"question: {row['question']}")
            room, context = limit - 1 - len(start) - len(end), encode(row["context"])
            assert source == [*(start + context[: max(room, 0)] + end)[: limit - 1], 1]
            rooms.append("none" if room < 0 else "some" if room < len(context) else "all")
    assert set(rooms) == {"none", "some", "all"}


@pytest.mark.parametrize("command", ["predict", "score"])
def test_predict_and_score_see_the_source_that_training_would(tiny, command):
    row = {"question": "why?", "target_text": "so"}
    write_jsonl(tiny.dev, [row | {"context": "abcdefgh" * 20}, row | {"context": "abcdefghab"}])
    output = tiny.folder / "out.jsonl"
    settings = [f"data.source={TEMPLATE}", "data.truncate=context", "decode.max_tokens=3"]
    settings += [f"data.max_source_tokens={len('context: abcdefghab question: why?') + 1}"]
    tiny.run(command, "run", *settings, *files_of(tiny.dev, output))
    long, cut = read_jsonl(output)
    assert long["log_probability"] == pytest.approx(cut["log_probability"], rel=1e-6)


def files_of(source, output):
    return ["--weights", "initial", f"predict.input={source}", f"predict.output={output}"]


def test_score_gives_every_target_of_a_row(tiny):
    rows = [
        {"source_text": "a", "choices": ["b", "cd", "efg"]},
        {"source_text": "h", "choices": ["i"]},
    ]
    write_jsonl(tiny.dev, rows)
    write_pairs(
        tiny.data, [(row["source_text"], choice) for row in rows for choice in row["choices"]]
    )
    listed, flat = tiny.folder / "listed.jsonl", tiny.folder / "flat.jsonl"
    tiny.run("score", "run", "data.target=choices[]", *files_of(tiny.dev, listed), ranks=2)
    tiny.run("score", "run", *files_of(tiny.data, flat))
    records = read_jsonl(listed)
    assert [[each["target"] for each in r["candidates"]] for r in records] == [
        r["choices"] for r in rows
    ]
    assert [each["log_probability"] for r in records for each in r["candidates"]] == pytest.approx(
        [record["log_probability"] for record in read_jsonl(flat)], rel=1e-5
    )
    assert records[0]["log_probability"] == records[0]["candidates"][0]["log_probability"]


def test_each_line_of_a_text_file_gets_a_line_of_output(tiny):
    source, output = tiny.folder / "in.txt", tiny.folder / "out.txt"
    source.write_bytes(b"one\n\ntwo\rmore\n\n")
    tiny.run("predict", "run", "decode.max_tokens=2", *files_of(source, output))
    assert output.read_bytes().count(b"\n") == 4
    (tiny.folder / "in.de").write_text("eins\n\nzwei\n\n")
    pair = f"{{source_text={source}, target_text={tiny.folder}/in.de}}"
    tiny.run("score", "run", *files_of(pair, tiny.folder / "scores.jsonl"))
    assert [record["tokens"] for record in read_jsonl(tiny.folder / "scores.jsonl")] == [5, 1, 5, 1]


def test_parallel_lines_and_a_bare_table_give_the_rows_of_json_lines(tiny):
    pairs = [(f"{row['source_text']}é", row["target_text"]) for row in generated_rows(9000)]
    for side, name in enumerate(["en", "de"]):
        for part in range(2):
            lines = "".join(pair[side] + "\n" for pair in pairs[4500 * part :][:4500])
            (tiny.folder / f"part{part}.{name}").write_text(lines, encoding="cp1252")
    (tiny.folder / "bare.tsv").write_text(
        "".join(f"{t}\t\t{s}\t\n" for s, t in pairs[:9]), "cp1252"
    )
    keys = """
        train = { source_text = "part*.en", target_text = ["part0.de", "part1.de"] }
        validation = "bare.tsv"
        columns = ["target_text", "_", "source_text", "_"]
        encoding = "windows-1252"
    """
    tiny.input.write_text(tiny.input.read_text().replace('train = "train.jsonl"', keys))
    assert sides(tiny, ranks=3) == [pairs, pairs[:9]]
    stored = tiny.train("run", "train.steps=1") / "settings.toml"
    tiny.input.write_text(stored.read_text())
    swapped = f"{{source_text={tiny.folder}/part1.de, target_text={tiny.folder}/part1.en}}"
    assert sides(tiny, f"data.validation={swapped}") == [pairs, [(t, s) for s, t in pairs[4500:]]]


def test_the_memory_that_check_asks_for_covers_validation_rows_and_kept_columns(tiny):
    def asked(*overrides):
        log = tiny.run("check", "run", *overrides).stderr
        amount, unit = re.search(r"--mem=(\d+)([MG])", log).groups()
        return int(amount) << (20 if unit == "M" else 30)

    rows = [{"source_text": "a" * 29, "target_text": "b", "body": "c" * 100}] * 100_000
    write_jsonl(tiny.dev, rows)
    least = asked()
    assert asked(f"data.validation={tiny.dev}") - least > 4 * 32 * len(rows)
    write_jsonl(tiny.dev, [rows[0] | {"body": "c" * 100_000}] * 100)
    assert asked(f"predict.input={tiny.dev}", "predict.keep=body") - least > 2 * 100_000 * 100
