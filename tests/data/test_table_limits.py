"""A bad or oversized data file is refused with its cause, and a long one takes no more memory."""

import gzip
import os
import subprocess
import time

import pytest
from launch import driver
from table_reader import CLEAN, MIB, zstd

HEAD = "source_text,target_text\n"
ROW = '{"source_text": "a", "target_text": "b"}\n'
REFUSALS = [
    ("a.csv", HEAD + 'a,b\n"c,d\ne,f\n', "a.csv:3: a quote in this row is still open"),
    (
        "a.csv",
        HEAD + '"a\nb",c\n"d\ne",f,g\n',
        "a.csv:4: this row has 3 cells, but the header has 2",
    ),
    ("a.tsv", "source_text\ttarget_text\na\n", "a.tsv:2: this row has 1 cell,"),
    (
        "a.csv",
        HEAD + '"a,b\n"c",d\n',
        "a.csv:2: text follows the closing quote of cell 1, on line 3",
    ),
    (
        "a.csv",
        "Title\nmr;ref\na,b,c;d\n",
        'a.csv:2: there is no column "source_text". The columns are "mr", "ref".',
    ),
    ("a.csv", "source_text,b\n", 'no column "target_text". The columns are "source_text", "b".'),
    ("a.csv", "Source_text,SOURCE_TEXT,target_text\n", '2 columns are called "source_text"'),
    ("a.csv", "", "a.csv: is empty"),
    ("a.csv", HEAD + "a\0,b\n", "a.csv:2: holds a zero byte"),
    ("a.csv", (HEAD + "é,a\n").encode() + b"\xe9,b\n", "a.csv:3: this line is not UTF-8"),
    ("a.csv", HEAD.encode() + b"\xe9,a\n" + "Straße £5,b\n".encode(), "a.csv:2: this line is not"),
    ("a.csv", HEAD.encode("utf-16") + b"\x00\xd8a\x00", "a.csv:2: the file starts as UTF-16"),
    ("a.csv.gz", gzip.compress(CLEAN["csv"].encode())[:-20], "damaged or cut short"),
    ("a.csv.zst", zstd(CLEAN["csv"].encode())[:-5], "damaged or cut short"),
    ("a.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.jsonl", ROW + ROW[:-2] + "\n" + ROW, "a.jsonl:2: cannot read this JSON: a string, list or"),
    ("a.json", f"[\n{ROW},\n]", "a.json:4: cannot read this JSON"),
    ("a.jsonl", '{"source_text": 1, "source_text": 2}', "duplicate object key"),
    (
        "a.jsonl",
        ROW + '{"text": "a"}',
        'a.jsonl:2: this row has no field "source_text". Its fields are "text".',
    ),
    ("a.jsonl", '{"source_text": {"en": "a"}}', 'it meets an object with "en"'),
    ("a.jsonl", ROW + "{1: 2}", "a.jsonl:2: cannot read this JSON"),
    ("a.jsonl", '{"source_text": 1.2.3}', 'at ".3}". JSON has'),
    ("a.jsonl", ROW[:-1] + ROW, "a.jsonl:1: cannot read this JSON"),
    ("a.json", '[\n{"source_text": "a\n"}]', "a.json:2: cannot read this JSON: a string, list or"),
    ("a.json", f"[\n{ROW}", "a.json:2: cannot read this JSON: a string, list or"),
    ("a.json", f"[\n{ROW}\0", "a.json:3: holds a zero byte"),
    ("a.jsonl", '{"source_text": "a\tb"}', "a string holds a tab"),
    ("a.jsonl", r'{"source_text": "a\u0000"}', "holds the zero character"),
    ("a.jsonl", r'{"source_text": "a\udc00"}', "surrogate pair"),
    ("a.jsonl", r'{"\ud800": "a"}', "surrogate pair"),
    ("a.json", '["a", "b"]', "a.json:1: each row must be an object"),
    ("a.json", '{"source_text": ["a"], "target_text": []}', "do not have the same rows"),
    ("a.json", '{"source_text": {"0": "a"}, "target_text": {"1": "b"}}', "not have the same rows"),
    ("a.json", '{"source_text": {"0": "a"}, "b": {"0": "b"}}', 'fields are "source_text", "b"'),
    ("a.json", '[["a", "b"]]', "name its items in data.columns"),
    ("a.json", f"[{ROW}{ROW}]", "a.json:2: cannot read this JSON: Missing a comma"),
    ("a.txt", "a\tb\n", "end its name in .tsv"),
    ("a.dat", HEAD, "End it in .csv, .tsv"),
    ("a.csv", b"PAR1\x15\x04\x15\0", "is a Parquet file"),
    ("a.jsonl", b"ARROW1\0\0", "End its name in .arrow"),
    ("a.XLSX", "x", "pandas.read_excel"),
    ("a.csv", b"PK\x03\x04\x14\0", "an Excel workbook"),
]


@pytest.mark.parametrize(("name", "content", "words"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_bad_file_is_refused_with_its_place_and_cause(read, name, content, words):
    assert words in read.refusal(name, content)
    assert read.log.count("t5mpi: ") == 1 and f"t5mpi: {name}:" in read.log


@pytest.mark.parametrize(
    ("name", "start", "filler", "words"),
    [
        ("a.csv.gz", HEAD, "x", "a.csv.gz:2: this line is longer than the limit of 16.0 MiB"),
        (
            "a.csv.gz",
            HEAD + '"',
            "x" * 1023 + "\n",
            "a.csv.gz:2: this row is longer than the limit",
        ),
        (
            "a.csv.gz",
            HEAD,
            "," * (MIB - 1) + "\n",
            "a.csv.gz:2: this row is over the limit of 16384",
        ),
        ("a.jsonl.gz", ROW + '"', "x", "a.jsonl.gz:2: this line is longer than the limit"),
        ("a.json.gz", "[", '{"a":\n', "a.json.gz:64: lists and objects are nested deeper"),
        ("a.json.gz", "[[", f'"{"x" * 1020}",\n', "larger than the limit of 256 MiB"),
    ],
    ids=["line", "open quote", "cells", "JSON line", "nesting", "document"],
)
def test_gigabytes_past_a_limit_are_refused_quickly(read, name, start, filler, words):
    part = gzip.compress((filler * (4 * MIB // len(filler))).encode())
    began = time.monotonic()
    assert words in read.refusal(name, gzip.compress(start.encode()) + part * 2000)
    assert time.monotonic() - began < 30


LONG = "x" * 1000
LONG_OBJECT = ROW.replace('"a"', f'"{LONG}"').strip()
STREAMED = {
    "csv": ("a.csv", HEAD, f"{LONG},y\n", "", []),
    "lines": ("a.jsonl", "", LONG_OBJECT + "\n", "", []),
    "list": ("a.json", "[", LONG_OBJECT + ",", ROW + "]", []),
    "records": ("a.json", '{"data":[', LONG_OBJECT + ",", ROW + "]}", ["--records", "data[]"]),
    "split": ("a.json", '{"columns":["a","target_text"],"data":[', f'["{LONG}",1],', "[1,1]]}", []),
    "columns": ("a.json", '{"target_text":[', f"{'1' * 1000},", "1]}", []),
}


@pytest.mark.parametrize("layout", STREAMED)
def test_memory_does_not_grow_with_the_file(tmp_path, layout):
    name, head, row, tail, options = STREAMED[layout]

    def peak(megabytes):
        path = tmp_path / f"{name}.gz"
        part = gzip.compress(row.encode() * 1000)
        path.write_bytes(
            gzip.compress(head.encode()) + part * megabytes + gzip.compress(tail.encode())
        )
        reuse = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=0"}
        words = [driver("io_table"), *options, path, "--", "a line of some length: {target_text}"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, env=reuse) as job:
            for _ in range(megabytes * 1000 - 5000):  # The rest fills the pipe, so it still lives.
                job.stdout.readline()
            with open(f"/proc/{job.pid}/status") as status:
                [kib] = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
            assert len(job.stdout.readlines()) == 5000 + bool(tail)
        return kib * 1024

    assert peak(30) < peak(6) + 4 * MIB
