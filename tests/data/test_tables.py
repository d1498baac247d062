"""Data files as people save them: each reads like the clean file."""

import csv
import glob
import gzip
import random
import struct

import pytest
from table_reader import CLEAN, COLUMNS, ROWS, delimited, zstd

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
