"""Reads files through the table reader alone."""

import json

from launch import driver, t5mpi

COLUMNS = ("source_text", "target_text")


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
