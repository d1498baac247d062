"""Reads files through the table reader alone, and has clean files of each kind."""

import csv
import io
import json
import struct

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


def zstd(data):
    """A frame of uncompressed blocks, which needs no compressor."""
    pieces = [data[at : at + 50] for at in range(0, len(data), 50)]
    frame = b"\x28\xb5\x2f\xfd\x00\x58"
    for number, piece in enumerate(pieces, 1):
        frame += struct.pack("<I", len(piece) << 3 | (number == len(pieces)))[:3] + piece
    return frame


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
