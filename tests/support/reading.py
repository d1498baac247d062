"""Reads files through the table reader alone, which needs no MPI and no model."""

import json

from launch import driver, t5mpi


def texts(*arguments, patterns):
    """For each row, a list of texts for each pattern."""
    printed = t5mpi(*arguments, "--", *patterns, program=driver("io_table")).stdout
    return [json.loads(line) for line in printed.split("\n")[:-1]]


def column(*arguments, pattern):
    return [text for [[text]] in texts(*arguments, patterns=[pattern])]


def refusal(*arguments, patterns):
    return t5mpi(*arguments, "--", *patterns, program=driver("io_table"), expect=2).stderr
