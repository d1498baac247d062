"""FASTA as a kind of table."""

import gzip

import pytest
from table_reader import Reader

CLEAN = ">sp|P1.2|A_B A name OS=é\nMKV\nla*\n>plain\nAC\n"
COLUMNS = ("header", "id", "accession", "sequence", "source_text")
ROWS = [
    ["sp|P1.2|A_B A name OS=é", "sp|P1.2|A_B", "P1.2", "MKVla*", "M K V L A *"],
    ["plain", "plain", "plain", "AC", "A C"],
]
AS_SAVED = {
    "clean.fasta": CLEAN,
    "packed.FAA.gz": gzip.compress(CLEAN.encode()),
    "windows.fa": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "wide.fa": CLEAN.encode("utf-16"),
    "loose.fa": ";note\n\n" + CLEAN.replace("\n", " \n\n").replace(">", "> ").rstrip(),
    "aligned.fa": CLEAN.replace("MKV", "--M K\tV-"),
}
REFUSED = {
    "MKV\n>a\nM\n": '1: "MKV" stands before the first header',
    ">a\nM\n>b\n\n>c\nM\n": '3: there is no sequence under the header "b"',
    ">a\nMK>b\nM\n": "2: a header starts in the middle of this line",
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_reads_however_it_was_saved(tmp_path, name):
    assert Reader(tmp_path).rows(name, AS_SAVED[name], patterns=COLUMNS) == ROWS


@pytest.mark.parametrize("text", REFUSED)
def test_a_broken_file_is_refused_with_its_line(tmp_path, text):
    assert f"a.fasta:{REFUSED[text]}" in Reader(tmp_path).refusal("a.fasta", text, patterns=COLUMNS)


def test_a_missing_column_is_refused_with_those_that_there_are(tmp_path):
    log = Reader(tmp_path).refusal("a.fasta", CLEAN)
    assert 'no column "target_text"' in log and '"accession"' in log
