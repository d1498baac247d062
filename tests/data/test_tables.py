"""Data files as people save them: each reads like the clean file, or is refused with its cause."""

import csv
import glob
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
from launch import driver
from table_reader import COLUMNS, Reader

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


@pytest.mark.parametrize(
    "rows",
    [
        [['"Wait', "Warte"], ["Go", "Geh"]],
        [['"Yes," he said', '5" disk'], ['"Hello"', '"Hello, you"']],
        [['"Wait', "Warte"], ['for it"', "darauf"], ['5" disk', "x"]],
        [['"a', 'b"'], ['"Hello, you"', "well, you"]],
    ],
)
def test_a_bare_quote_in_tsv_is_an_ordinary_character(read, rows):
    assert read.rows("a.tsv", "".join("\t".join(row) + "\n" for row in [COLUMNS, *rows])) == rows


def test_a_tsv_cell_that_a_spreadsheet_quoted_loses_its_quotes(read):
    text = 'source_text\ttarget_text\n"say ""hi"""\t"a\tb\nc"\n'
    assert read.rows("a.tsv", text + '"Wait\t5" disk\n') == [
        ['say "hi"', "a\tb\nc"],
        ['"Wait', '5" disk'],
    ]
    assert read.log == ""
    excel = 'source_text\ttarget_text\r\n"Hello, you"\tHallo\r\n'
    assert read.rows("a.tsv", excel) == [["Hello, you", "Hallo"]]


def test_tsv_that_is_one_quoted_row_or_two_bare_ones_is_refused(read):
    text = 'source_text\ttarget_text\n"Wait\tWarte\nfor it"\tdarauf\n'
    assert "a.tsv:2: a quote opens here and closes on line 3" in read.refusal("a.tsv", text)
    assert read.rows("a.csv", text) == [["Wait\tWarte\nfor it", "darauf"]]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_data_columns_names_a_table_with_no_header(read, name, separator):
    options = [word for column in ["id", *COLUMNS] for word in ["--column", column]]
    rows = [["a\nb", "c"], *ROWS]
    text = delimited([[7, *row] for row in rows], separator if name == "a.csv" else "\t")
    assert read.rows(name, text, *options) == rows
    assert "data.columns" in read.refusal(name, text)
    assert "but data.columns has 2" in read.refusal(name, text, *options[2:])
    assert read.rows(name, CLEAN[name[2:]], *options) == ROWS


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


@pytest.mark.parametrize(("name", "separator"), [*[("a.csv", s) for s in ",;\t"], ("a.tsv", "\t")])
def test_what_pythons_csv_module_writes_is_read_back(read, name, separator):
    rng = random.Random(separator)
    pieces = [*",;\t\"\n \\'{}", '""', "a", "null", "é", "雨", "😀", "\u2028", "\x0c"]
    cells = ("".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(2 * 4000))
    rows = [[f"{next(cells)}x", next(cells)] for _ in range(4000)]
    text = delimited([COLUMNS, *rows], separator)
    assert read.rows(name, text) == rows
    assert read.rows(name, text.replace("\n", "\r\n").encode("utf-16")) == rows


# ---- Encodings, line ends, compression and lists of files ----

SAVED_AS = {
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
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
    encoding = {"UTF-16 without a mark": "utf-16be"}.get(way, "windows-1252")
    is_unmarked = way in ("Windows-1252", "UTF-16 without a mark")
    options = ["--encoding", encoding] if is_unmarked or way in ("UTF-16", "mark and CRLF") else []
    rows = read.rows(name, SAVED_AS[way](CLEAN[kind]), *options, patterns=COLUMNS[:width])
    assert rows == [row[:width] for row in ROWS]
    if is_unmarked:
        assert f'"{encoding}"' in read.refusal(
            name, SAVED_AS[way](CLEAN[kind]), patterns=COLUMNS[:1]
        )


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("koi8-r", "добрый вечер"),
        ("shift_jis", "雨の表示"),
        ("gb18030", "下雨😀"),
        ("cp1255", "שלום"),
    ],
)
def test_a_named_encoding_is_read_across_blocks(read, encoding, line):
    lines = [f"{number} {line}" for number in range(9000)]
    text = "\n".join(lines).encode(encoding)
    assert read.rows("a.txt", text, "--encoding", encoding, patterns="t") == [[x] for x in lines]


@pytest.mark.parametrize(
    "bad", [b"\xe9 ", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xc0\xaf", b"\xe2\x82"]
)
def test_a_byte_that_does_not_decode_is_refused_with_its_line(read, bad):
    text = "Straße £5\n".encode() * 9000 + bad
    assert "a.txt:9001: this line is not UTF-8" in read.refusal("a.txt", text, patterns="t")


def test_only_line_feeds_end_lines_where_there_are_any(read):
    assert read.rows("a.txt", "a\rb\nc\r\nd\u2028e\n", patterns="t") == [
        ["a\rb"],
        ["c"],
        ["d\u2028e"],
    ]
    assert "a.txt:1: kept a carriage return" in read.log
    assert read.rows("a.tsv", "s\tt\na\rb\tc\n", patterns="st") == [["a\rb", "c"]]
    assert read.rows("a.csv", 's,t\r"a\nb",c\r', patterns="st") == [["a\nb", "c"]]


def test_every_line_is_a_row_where_each_needs_an_output(read):
    assert read.rows("a.txt", "\na\n \nb\n\n\x1a", "--blanks", patterns="t") == [
        [""],
        ["a"],
        [""],
        ["b"],
        [""],
    ]
    assert read.rows("a.csv", delimited(["t", "a", [""], "b"]), "--blanks", patterns="t") == [
        ["a"],
        [""],
        ["b"],
    ]


def test_parallel_lines_stay_side_by_side(read):
    for name, text in {
        "1.en": "a\n\n c\rd\n",
        "2.en": '"e"',
        "1.de": "A\r\nB\r\nC\r\n\r\n",
    }.items():
        (read.folder / name).write_text(text)
    (read.folder / "2.de").write_bytes(gzip.compress(b"E\tF\n"))
    options = ["--lines", "s", "*.en", "--lines", "t"]
    assert read.run(*options, "*.de", patterns="ts") == [
        [["A"], ["a"]],
        [["B"], [""]],
        [["C"], [" c\rd"]],
        [["E\tF"], ['"e"']],
    ]
    assert '"s" has 2 files, but "t" has 1' in read.refusal("1.de", "A\n", *options, patterns="st")
    read.run(*options, "*.de", patterns="st", expect=2)
    assert "1.de: has 1 lines, but 1.en has 3" in read.log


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


def test_zstd_is_read_with_the_largest_window(read):
    """As `zstd --long=31` writes it from a pipe."""
    frame = zstd(b"one\n").replace(b"\x00\x58", bytes([0, (31 - 10) << 3]))
    assert read.rows("a.txt.zst", frame, patterns=["text"]) == [["one"]]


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


@pytest.mark.parametrize("pattern", ["d/**/*.txt", "**/*.txt", "d/**", "*/**/b/**/?.txt"])
def test_two_stars_match_what_they_do_in_python(read, pattern):
    for name in ["d/1", "d/a[1]/2", "d/a[1]/b/3", "d/b/c/4", "d/.hidden/5"]:
        (read.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (read.folder / f"{name}.txt").write_text(f"{name}.txt")
    matches = sorted(glob.glob(pattern, root_dir=read.folder, recursive=True))
    (read.folder / "d/b/loop").symlink_to(read.folder / "d/b")
    assert read.run(pattern, patterns="t") == [[[name]] for name in matches if ".txt" in name]


def test_a_file_that_is_named_twice_is_read_once(read):
    (read.folder / "link.csv").symlink_to("a.csv")
    (read.folder / "a.csv").write_text(CLEAN["csv"])
    assert len(read.run("a.csv", "./a.csv", "*.csv")) == len(ROWS)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("b.csv", "No such file"), ("b*.csv", "no file matches"), ("empty", "is a folder")],
)
def test_a_later_file_that_is_absent_is_refused_before_the_first_row(read, name, cause):
    (read.folder / "a.csv").write_text(CLEAN["csv"])
    (read.folder / "empty").mkdir()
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


def test_a_kept_null_or_empty_list_is_empty_text_with_a_warning(read):
    assert read.rows("a.jsonl", '{"a": 1}\n{"a": null}\n{"a": NaN}\n{"a": []}', patterns="a") == [
        ["1"],
        *[[""]] * 3,
    ]
    assert read.log.count("\n") == 1 and 'a.jsonl:2: "a" is null' in read.log


@pytest.mark.parametrize(
    ("value", "pattern", "words"),
    [
        ("null", "a", '"a" is null'),
        ("NaN", "say {a}", '"a" is null'),
        ("[]", "a", '"a" is an empty list'),
        ('["x", null]', "a[]", '"a[]" is null'),
        ('["x", "y"]', "a", "Pick one with a[0], or make one text of them with join(a)"),
        ('[{"b": "x"}, {"b": "y"}]', "say {a.b}", '"a.b" is a list of 2 values'),
    ],
)
def test_text_for_the_model_is_never_null_or_part_of_a_list(read, value, pattern, words):
    first = '{"b": "x"}' if "b" in pattern else '"x"'
    message = read.refusal(
        "a.jsonl", f'{{"a": [{first}]}}\n{{"a": {value}}}', "--strict", patterns=[pattern]
    )
    assert "a.jsonl:2: " in message and words in message


def test_a_list_is_picked_from_or_joined(read):
    patterns = ["a[1]", "join(a)", '<{join(a, ", ")}>', "join(a[], '')", "join(b)", "b[]"]
    assert read.rows("a.jsonl", '{"a": ["x", "y"], "b": []}', "--strict", patterns=patterns) == [
        ["y", "x y", "<x, y>", "xy", "", ""]
    ]


def test_both_spellings_of_a_path_read_both_layouts(read):
    text = '{"answers": [{"text": "a"}, {"text": "b"}]}\n{"answers": {"text": ["a", "b"]}}'
    patterns = ["answers[].text", "answers.text[]", "answers[1].text", "answers.text[1]"]
    assert (
        read.values("a.jsonl", text, "--strict", patterns=patterns)
        == [[["a", "b"], ["a", "b"], ["b"], ["b"]]] * 2
    )


def test_a_field_that_is_not_read_may_hold_anything(read):
    row = {"junk": "\0 \ud83d \udc00 \ud83d\\ \\ud83d", "text": "😀 \\ud83d"}
    assert read.rows("a.jsonl", json.dumps(row), patterns=["text"]) == [[row["text"]]]


def test_one_row_of_objects_or_lists_is_not_taken_for_columns(read):
    assert read.rows("a.json", '{"t": {"en": "a", "de": "b"}}', patterns=["t.en"]) == [["a"]]
    assert read.values("a.json", '{"t": ["a", "b"]}', patterns=["t[]"]) == [[["a", "b"]]]
    assert read.rows("a.json", '{"meta": {"t": "a"}, "t": "b"}', patterns="t") == [["b"]]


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


def test_streamed_records_see_outer_fields_that_come_after_them(read):
    text = '{"Data": [{"q": "a"}, {"q": "b"}], "version": 1.1}'
    assert read.rows("a.json", text, "--records", "data", patterns=["{q}{version}"]) == [
        ["a1.1"],
        ["b1.1"],
    ]
    assert read.rows("a.json", text, "--records", "data[1]", patterns="q") == [["b"]]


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
