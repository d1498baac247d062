"""Prediction records, read back by Python's json and csv modules."""

import csv
import io
import json
import random
import subprocess

import pytest
from launch import driver, t5mpi


def written(name, records):
    """As bytes, because a text pipe would change the line ends."""
    words = [driver("io_records"), name]
    text = json.dumps(records).encode()
    return subprocess.run(words, input=text, capture_output=True, check=True).stdout.decode()


def random_records():
    rng = random.Random(0)
    pieces = [*"\"\\,;'\t\n\r\x01\x0c\x85\u2028 ", "a", "é", "😀"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(8))) for _ in range(500)]
    return [
        {
            "row": row,
            "prediction": text,
            "log_probability": -rng.expovariate(0.1),
            "truncated": rng.random() < 0.5,
            'kept, "column"': [{"prediction": text}],
        }
        for row, text in enumerate(texts)
    ]


def test_json_lines_are_exact_and_one_to_a_line():
    records = [*random_records(), {"prediction": "=1+1", "log_probability": None}]
    assert [json.loads(line) for line in written("a.jsonl", records).splitlines()] == records


def test_csv_keeps_every_character_and_digit():
    records = random_records()
    rows = csv.DictReader(io.StringIO(written("a.CSV", records), newline=""))
    parsed = [{k: v if k == "prediction" else json.loads(v) for k, v in r.items()} for r in rows]
    assert parsed == records


def test_tsv_and_text_keep_one_record_to_a_line():
    records = random_records()
    expected = [record["prediction"].split() for record in records]
    header, *rows = (line.split("\t") for line in written("a.tsv", records).splitlines())
    assert header == list(records[0])
    assert {len(row) for row in rows} == {len(header)}
    assert [row[1].split() for row in rows] == expected
    assert [line.split() for line in written("a.txt", records).splitlines()] == expected


def test_text_without_predictions_holds_the_log_probabilities():
    assert written("a.txt", [{"row": 0, "log_probability": -0.1, "tokens": 2}]) == "-0.1\n"


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_spreadsheet_finds_no_formula_but_keeps_numbers(name, separator):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "'=1"]
    harmless = ["-5", "+1.5", "-", "a=b", "'tis"]
    records = [{"=name": text, "score": -1e-30} for text in formulas + harmless]
    rows = list(csv.reader(io.StringIO(written(name, records)), delimiter=separator))
    assert [row[0] for row in rows] == ["'" + text for text in ["=name", *formulas]] + harmless
    assert rows[1][1] == "-1e-30"


def test_quotes_do_not_hide_a_formula_in_tsv():
    assert written("a.tsv", [{"prediction": '"=1+1"'}]) == 'prediction\n\'"=1+1"\n'


def test_a_line_end_that_becomes_a_space_does_not_hide_a_formula_in_tsv():
    assert written("a.tsv", [{"prediction": "\u2028=1"}]) == "prediction\n' =1\n"


def test_another_extension_is_refused():
    done = t5mpi("out.json", program=driver("io_records"), expect=2)
    assert "out.json: " in done.stderr and ".jsonl, .csv, .tsv or .txt" in done.stderr
