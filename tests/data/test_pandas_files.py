"""Files that pandas writes give the rows of their frame."""

import csv
import random

import pandas as pd
import pytest
from table_reader import COLUMNS, Reader

PIECES = [*",;\t\"\n \\'{}/", '""', "a", "null", "007", "é", "雨", "😀", "\u2028"]
NAMES = ["id", *COLUMNS]


@pytest.fixture(scope="module")
def frame():
    rng = random.Random(0)
    rows = [
        [number, *("".join(rng.choices(PIECES, k=rng.randrange(9))) for _ in COLUMNS)]
        for number in range(3000)
    ]
    return pd.DataFrame(rows, columns=NAMES).sample(frac=1, random_state=0)


WRITERS = {
    "a.csv": [{}, {"sep": ";", "encoding": "utf-8-sig"}, {"quoting": csv.QUOTE_ALL}],
    "a.csv.gz": [{"index": False, "header": False}],
    "a.tsv": [
        {"sep": "\t"},
        {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"},
        {"sep": "\t", "quoting": csv.QUOTE_NONNUMERIC},
        {"sep": "\t", "index": False, "header": False},
    ],
    "a.jsonl": [{"orient": "records", "lines": True}],
    "a.json": [
        {"orient": orient, "indent": indent, "force_ascii": not indent}
        for orient in ["columns", "index", "records", "split", "table", "values"]
        for indent in [0, 2]
    ]
    + [{"orient": "split", "index": False}],
}


@pytest.mark.parametrize(
    ("name", "options"), [(name, each) for name in WRITERS for each in WRITERS[name]], ids=str
)
def test_a_frame_is_read_back_in_every_layout(tmp_path, frame, name, options):
    (frame.to_json if ".json" in name else frame.to_csv)(tmp_path / name, **options)
    has_no_names = options.get("header") is False or options.get("orient") == "values"
    names = [word for column in NAMES for word in ["--column", column]] * has_no_names
    read = Reader(tmp_path)
    rows = read.run("--strict", *names, name)
    assert rows == [[[source], [target]] for _, source, target in frame.values.tolist()]
    assert read.log == ""


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_cells_may_be_nested_and_rows_may_have_names(tmp_path, orient):
    cells = {"data": [{"en": "a"}, {"en": "b"}], "columns": [["c", "d"], ["e"]], "n": ["f", None]}
    pd.DataFrame(cells, index=["first", "second"]).to_json(tmp_path / "a.json", orient=orient)
    read = Reader(tmp_path)
    assert read.run("a.json", patterns=["data.en", "columns[]", "n"]) == [
        [["a"], ["c", "d"], ["f"]],
        [["b"], ["e"], [""]],
    ]
    read.run("--strict", "a.json", patterns="n", expect=2)
    assert '"n" is null' in read.log


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_the_rows_that_need_outputs_are_those_of_pandas(tmp_path, name, separator, width):
    names, path = ["a", "b", "c"][:width], tmp_path / name
    cells = [[text] * width for text in ["", "x", None, "", "y"]] + [names, [""] * width]
    text = pd.DataFrame(cells, columns=names).to_csv(sep=separator, index=False)
    path.write_text(text.replace("y\n", "y\n\n  \n") + "\n")
    expected = pd.read_csv(path, sep=separator, keep_default_na=False)["a"].tolist()
    assert len(expected) == len(cells)
    assert Reader(tmp_path).run("--blanks", name, patterns="a") == [[[a]] for a in expected]


def test_a_named_encoding_never_garbles_a_file_of_utf8(tmp_path):
    frame, read = pd.DataFrame({"a": ["Straße £5"]}), Reader(tmp_path)
    for encoding in ["cp1252", "utf-8-sig", "utf-8"]:
        frame.to_csv(tmp_path / f"{encoding}.csv", encoding=encoding)
    named = ["--encoding", "windows-1252"]
    assert read.run(*named, "cp1252.csv", "utf-8-sig.csv", patterns="a") == [[["Straße £5"]]] * 2
    read.run(*named, "utf-8.csv", patterns="a", expect=2)
    assert "utf-8.csv: this file is UTF-8" in read.log
