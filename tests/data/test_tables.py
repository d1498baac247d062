"""Data files as people save them: each reads like the clean file, or is refused with its cause."""

import csv
import gzip
import io
import json
import os
import random
import struct
import subprocess
import time

import pytest
from corpora import multilingual_lines, public_data
from launch import driver, t5mpi

COLUMNS = ("source_text", "target_text")
ROWS = [["Café, s'il vous plaît", "„Kaffee“"], ["one; two", "5 €"], ["zero", "null"]]
MIB = 1 << 20


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


OBJECTS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
CLEAN = {
    "csv": delimited([COLUMNS, *ROWS]),
    "tsv": delimited([COLUMNS, *ROWS], "\t"),
    "jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS),
    "json": json.dumps(OBJECTS, ensure_ascii=False, indent=2) + "\n",
    "txt": "".join(row[0] + "\n" for row in ROWS),
}


class Reader:
    """Writes a file and reads it through the table reader."""

    def __init__(self, folder):
        self.folder = folder
        self.log = ""

    def run(self, *arguments, patterns=COLUMNS, expect=0):
        program = driver("io_table")
        done = t5mpi(*arguments, "--", *patterns, program=program, cwd=self.folder, expect=expect)
        self.log = done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def values(self, name, content, *options, **keywords):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.run(*options, name, **keywords)

    def rows(self, *arguments, **keywords):
        return [[text for [text] in row] for row in self.values(*arguments, **keywords)]

    def refusal(self, *arguments, **keywords):
        self.values(*arguments, expect=2, **keywords)
        return self.log


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


def zstd(data):
    """A frame of uncompressed blocks, which needs no compressor."""
    pieces = [data[at : at + 50] for at in range(0, len(data), 50)]
    frame = b"\x28\xb5\x2f\xfd\x00\x58"
    for number, piece in enumerate(pieces, 1):
        frame += struct.pack("<I", len(piece) << 3 | (number == len(pieces)))[:3] + piece
    return frame


# ---- CSV and TSV ----


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_cells_that_look_missing_or_numeric_stay_as_written(read, name, separator):
    words = ["null", "NA", "None", "nan", "007", "1.50", "1e3"]
    rows = [["zero in German", word] for word in words] + [[word, word] for word in words]
    assert read.rows(name, delimited([COLUMNS, *rows], separator)) == rows
    assert read.log == ""


def test_quotes_mean_nothing_in_tsv(read):
    rows = read.rows("a.tsv", 'source_text\ttarget_text\n"Wait\tWarte\nGo\tGeh\n')
    assert rows == [['"Wait', "Warte"], ["Go", "Geh"]]


def test_tsv_that_a_spreadsheet_quoted_draws_a_warning_with_the_remedy(read):
    text = delimited([COLUMNS, ['say "hi"', "x"]], "\t")
    assert read.rows("a.tsv", text) == [['"say ""hi"""', "x"]]
    assert "a.tsv:2: kept the quotes" in read.log and ".csv" in read.log
    assert read.rows("a.csv", text) == [['say "hi"', "x"]]


def test_a_quoted_cell_holds_commas_quotes_and_newlines(read):
    assert read.rows("a.csv", 'source_text,target_text\n"a, ""b""\nc",d') == [['a, "b"\nc', "d"]]


def test_the_header_is_found_under_a_title_and_the_log_says_so_once(read):
    body = "".join(f'"{source}" ; {target}\n' for source, target in ROWS)
    text = f"My export, 2024\n\nSource_Text ; TARGET_TEXT\n{body}"
    assert read.rows("a.csv", text, "--twice") == ROWS + ROWS
    assert read.log.splitlines() == [
        'warning: a.csv:1: skipped "My export, 2024" and all else above the header on line 3.',
        "warning: a.csv:2: skipped 1 empty row.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        delimited([COLUMNS, *ROWS], ";"),
        delimited([COLUMNS, *ROWS], "\t"),
        delimited([COLUMNS, *ROWS], quoting=csv.QUOTE_ALL),
        "sep=;\n" + delimited([COLUMNS, *ROWS], ";"),
        '"An unclosed title\n,\n' + CLEAN["csv"] + ",\n \n\x1a",
        delimited([["Source Text", " target-text\xa0"], *ROWS]),
        delimited([["", "x", "a long\nname", *COLUMNS, ""], *[[0, 1, 2, *r, ""] for r in ROWS]]),
        delimited([COLUMNS, ROWS[0]]) + "\ufeff" + delimited([COLUMNS, *ROWS[1:]]),
    ],
    ids=["semicolons", "tabs", "quoted", "sep", "litter", "names", "wrapped", "joined"],
)
def test_other_layouts_read_like_the_plain_csv(read, text):
    assert read.rows("a.csv", text) == ROWS


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_what_pythons_csv_module_writes_is_read_back(read, separator):
    rng = random.Random(separator)
    pieces = [*",;\t\"\n \\'{}", '""', "a", "null", "é", "雨", "😀", "\u2028", "\x0c"]
    cells = ("".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(2 * 4000))
    rows = [[f"{next(cells)}x", next(cells)] for _ in range(4000)]
    text = delimited([COLUMNS, *rows], separator)
    assert read.rows("a.csv", text) == rows
    assert read.rows("a.csv", text.replace("\n", "\r\n").encode("utf-16")) == rows


# ---- Encodings, line ends, compression and lists of files ----

SAVED_AS = {
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "empty lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzip in parts": lambda text: b"".join(map(gzip.compress, text.encode().splitlines(True))),
    "zstd": lambda text: zstd(text.encode()),
}


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("way", SAVED_AS)
def test_every_kind_of_file_reads_the_same_however_it_is_saved(read, kind, way):
    name = f"a.{kind}" + {"gzip in parts": ".gz", "zstd": ".zst"}.get(way, "")
    width = 1 if kind == "txt" else 2
    rows = read.rows(name, SAVED_AS[way](CLEAN[kind]), patterns=COLUMNS[:width])
    assert rows == [row[:width] for row in ROWS]
    assert ("read as Windows-1252" in read.log) == (way == "Windows-1252")


def test_no_changed_byte_of_a_gzip_file_changes_its_rows(read):
    members = [gzip.compress(line, compresslevel=0) for line in [b"one\n", b"two\n"]]
    whole = b"".join(members)
    assert read.rows("a.txt.gz", whole + bytes(9), patterns=["text"]) == [["one"], ["two"]]
    unchecked = {start + at for start in [0, len(members[0])] for at in range(4, 10)}  # Time, OS.
    for at in set(range(2, len(whole))) - unchecked:
        damaged = whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]
        assert "damaged or cut short" in read.refusal("a.txt.gz", damaged, patterns=["text"])


def test_zstds_checksum_is_verified_at_the_end_of_a_long_file(read):
    text = b"row\n" * 100_000
    frame = bytearray(zstd(text) + bytes.fromhex("0507d42f"))  # The low half of the text's XXH64.
    frame[4] |= 4
    assert len(read.rows("a.txt.zst", bytes(frame), patterns=["text"])) == 100_000
    frame[frame.index(b"row")] = ord("c")
    assert "checksum" in read.refusal("a.txt.zst", bytes(frame), patterns=["text"])


def test_zstd_is_read_in_several_frames_and_after_a_skippable_one(read):
    """As pzstd writes it."""
    skippable = struct.pack("<III", 0x184D2A50, 4, 0)
    whole = skippable + zstd(b"one\n") + skippable + zstd(b"two\n")
    assert read.rows("a.txt.zst", whole, patterns=["text"]) == [["one"], ["two"]]
    assert "damaged or cut short" in read.refusal("a.txt.zst", whole + b"x", patterns=["text"])


def test_a_line_end_split_between_two_blocks_counts_once(read):
    text = b"x" * 65535 + b"\r\ny\r\nz\0"
    assert "a.txt:3:" in read.refusal("a.txt", text, patterns=["text"])


def test_lists_keep_their_order_and_globs_are_sorted(read):
    (read.folder / "z[1].TSV").write_text("target_text\tsource_text\nb\ta\n")
    (read.folder / "part-2.jsonl").write_text('{"source_text": "e", "target_text": "f"}')
    (read.folder / "part-1.csv").write_text("source_text,target_text\nc,d\n")
    (read.folder / "part-15.jsonl").write_text("")
    for first in ["z[1].TSV", r"z\[1\].TSV"]:
        assert read.run(first, "part-*") == [[["a"], ["b"]], [["c"], ["d"]], [["e"], ["f"]]]
    assert "part-15.jsonl:1: the file has no rows" in read.log


@pytest.mark.parametrize(
    ("name", "cause"),
    [("b.csv", "No such file"), ("b*.csv", "no file matches"), (".", "is a folder")],
)
def test_a_later_file_that_is_absent_is_refused_before_the_first_row(read, name, cause):
    (read.folder / "a.csv").write_text(CLEAN["csv"])
    assert read.run("a.csv", name, expect=2) == []
    assert f"{name}: " in read.log and cause in read.log


# ---- Templates, JSON and text ----


def test_a_template_fills_in_columns_and_keeps_doubled_braces(read):
    rows = read.rows("a.csv", "q,a.b[]\n{a},2\n", patterns=["{{{q}}} { a.b[] }{q} }}", "a.b[]"])
    assert rows == [["{{a}} 2{a} }", "2"]]


@pytest.mark.parametrize("template", ["{q", "q}", "{}", "{ }", "{{q}}", "{a{q}}", ""])
def test_a_malformed_template_is_refused(read, template):
    assert "literal brace as {{" in read.refusal("a.csv", "q\n1\n", patterns=[template])


def test_a_line_of_text_is_its_templates_one_field(read):
    rows = read.rows("a.txt", 'a,"b\n  c\td \n', patterns=["say {text}!", "text"])
    assert rows == [['say a,"b!', 'a,"b'], ["say c\td!", "c\td"]]


def test_json_numbers_keep_their_characters(read):
    words = ["1.50", "1e3", "-0", "1E+400", "123456789012345678901234567890", "true", "-Infinity"]
    words += ["9" * 400, "-0.001e-999", "Infinity"]
    text = "".join(f'{{"n":{word},"s":"{word} \\\\"}}\n' for word in words)
    assert read.rows("a.jsonl", text, patterns="ns") == [[word, word + " \\"] for word in words]


def test_null_and_an_empty_list_are_empty_text_with_a_warning(read):
    assert read.rows("a.jsonl", '{"a": 1}\n{"a": null}\n{"a": NaN}\n{"a": []}', patterns="a") == [
        ["1"],
        *[[""]] * 3,
    ]
    assert read.log.count("\n") == 1 and 'a.jsonl:2: "a" is null' in read.log


def test_json_and_json_lines_read_under_each_others_names(read):
    assert read.rows("a.json", CLEAN["jsonl"]) == ROWS
    assert read.rows("a.jsonl", CLEAN["json"]) == ROWS


def test_paths_reach_into_objects_and_lists(read):
    row = {
        "T": {"en": "a"},
        "x.y": "b",
        "answers": [{"text": "c"}, {"text": "d"}],
        "l": {"t": [1, 2]},
    }
    patterns = ["t.en", "x.y", "answers[].text", "answers[1].text", "l.t", "{x.y}={l.t[]}"]
    assert read.values("a.jsonl", json.dumps(row), patterns=patterns) == [
        [["a"], ["b"], ["c", "d"], ["d"], ["1", "2"], ["b=1", "b=2"]]
    ]


NESTED = """{"note": {"a": [{}]}, "data": [
 {"qas": [{"q": "a", "extra": [{}, {}]},
          {"q": "b", "title": "own"}], "title": "first"},
 {"title": "none", "qas": []},
 {"title": "last", "qas": [
   {"q": "c"}]}]}"""


def test_nested_rows_see_their_parents_fields_and_know_their_lines(read):
    options = ["--records", "data[].qas[]"]
    rows = read.rows("a.json", NESTED, *options, patterns=["{title}: {q}"])
    assert rows == [["first: a"], ["own: b"], ["last: c"]]
    for question, line in [("a", 2), ("b", 3), ("c", 6)]:
        lacking = NESTED.replace(f'"q": "{question}"', '"other": ""')
        assert f"a.json:{line}:" in read.refusal("a.json", lacking, *options, patterns=["q"])


def test_a_wrong_records_path_is_refused_with_what_is_there(read):
    message = read.refusal("a.json", NESTED, "--records", "data[].rows[]", patterns=["q"])
    assert 'a.json:2: data.records = "data[].rows[]" needs "rows"' in message
    assert '"qas", "title"' in message


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_what_pythons_json_module_writes_is_read_back(read, ensure_ascii):
    rng = random.Random(1)
    pieces = [*'"\\{}[],:\n\r\t\x01 ', "1.5", "-", "NaN", "é", "😀", "\u2028", "\ufeff"]

    def value():
        text = "".join(rng.choices(pieces, k=rng.randrange(10)))
        return rng.choice(
            [text, text, rng.getrandbits(80), rng.gauss() * 10 ** rng.randint(-30, 30)]
        )

    rows = [{"a": value(), "b": [{"c": value()}, {"c": value()}]} for _ in range(1000)]
    expected = [[[str(row["a"])], [str(item["c"]) for item in row["b"]]] for row in rows]
    lines = "\n".join(json.dumps(row, ensure_ascii=ensure_ascii) for row in rows)
    whole = json.dumps(rows, ensure_ascii=ensure_ascii, indent=1)
    assert read.values("a.jsonl", lines, patterns=["a", "b[].c"]) == expected
    assert read.values("a.json", whole, patterns=["a", "b[].c"]) == expected


def write_generated_squad(path):
    """SQuAD's nesting, with the members that the patterns pass over."""
    draw, lines = random.Random(0), multilingual_lines(public=False)

    def some(make):
        return [make() for _ in range(draw.randint(1, 5))]

    def question():
        answers = some(lambda: {"answer_start": draw.randrange(500), "text": draw.choice(lines)})
        return {
            "answers": answers,
            "id": f"{draw.getrandbits(96):x}",
            "question": draw.choice(lines),
        }

    def paragraph():
        return {"context": draw.choice(lines), "qas": some(question)}

    articles = [{"paragraphs": some(paragraph), "title": title} for title in lines[:48]]
    path.write_text(json.dumps({"data": articles, "version": "1.1"}, ensure_ascii=False))
    return path


@pytest.mark.parametrize("name", [None, "xquad.en.json", "xquad.zh.json"])
def test_squads_format_reads_as_published(read, tmp_path, name):
    path = public_data(name) if name else write_generated_squad(tmp_path / "squad.json")
    expected = [
        [[f"{qa['question']} | {paragraph['context']}"], [each["text"] for each in qa["answers"]]]
        for article in json.loads(path.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    patterns = ["{question} | {context}", "answers[].text"]
    assert read.run("--records", "data[].paragraphs[].qas[]", path, patterns=patterns) == expected


# ---- Refusals and limits ----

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
    ("a.csv", HEAD.encode() + b"\xe9,a\n" + "é,b\n".encode(), "a.csv:3: the encoding is mixed"),
    ("a.csv", HEAD.encode() + b"\xe9,a\n" + "Straße £5,b\n".encode(), "a.csv:3: the encoding is"),
    ("a.csv", (HEAD + "добрый вечер,b\n").encode("cp1251"), "a.csv:2: the encoding is mixed, or"),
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
    ("a.txt", "a\tb\n", "end its name in .tsv"),
    ("a.dat", HEAD, "End it in .csv, .tsv"),
    ("a.parquet", "x", "pandas.read_parquet"),
    ("a.csv", b"PAR1\x15\x04\x15\0", "is a Parquet file"),
    ("a.arrow", "x", "pyarrow.ipc.open_stream"),
    ("a.jsonl", b"ARROW1\0\0", "pandas.read_feather"),
    ("c4.tfrecord-00000-of-01024", "x", "is a TFRecord file"),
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
        ("a.jsonl.gz", ROW, "x", "a.jsonl.gz:2: this line is longer than the limit"),
        ("a.json.gz", "[", '{"a":\n', "a.json.gz:64: lists and objects are nested deeper"),
        ("a.json.gz", "[", f'"{"x" * 1020}",\n', "larger than the limit of 256 MiB"),
    ],
    ids=["line", "open quote", "cells", "JSON line", "nesting", "document"],
)
def test_gigabytes_past_a_limit_are_refused_quickly(read, name, start, filler, words):
    part = gzip.compress((filler * (4 * MIB // len(filler))).encode())
    began = time.monotonic()
    assert words in read.refusal(name, gzip.compress(start.encode()) + part * 2000)
    assert time.monotonic() - began < 30


@pytest.mark.parametrize(("name", "head"), [("a.csv.gz", HEAD), ("a.jsonl.gz", "")])
def test_memory_does_not_grow_with_the_file(tmp_path, name, head):
    row = "x" * 1000 + ",y\n" if head else ROW.replace('"a"', f'"{"x" * 1000}"')

    def peak(megabytes):
        path = tmp_path / name
        part = gzip.compress(row.encode() * 1000)
        path.write_bytes(gzip.compress(head.encode()) + part * megabytes)
        reuse = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=0"}
        words = [driver("io_table"), path, "--", "a line of some length: {target_text}"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, env=reuse) as job:
            for _ in range(megabytes * 1000 - 5000):  # The rest fills the pipe, so it still lives.
                job.stdout.readline()
            with open(f"/proc/{job.pid}/status") as status:
                [kib] = [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
            assert len(job.stdout.readlines()) == 5000
        return kib * 1024

    assert peak(50) < peak(6) + 4 * MIB
