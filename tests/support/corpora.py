"""Texts and a vocabulary of realistic size: generated, from the hub, or public data sets."""

import csv
import functools
import json
import os
import random
from pathlib import Path

import pytest
from launch import ROOT

T5_SMALL = "google-t5/t5-small"
# Runs a test on generated text and, as its long form, on a public data set.
on_both_corpora = pytest.mark.parametrize("public", [False, True], ids=["generated", "public"])
# Ranges of code points that T5's vocabulary lacks or normalizes: accents, Greek, Cyrillic,
# punctuation, circled digits, kana, ideographs, ligatures, full-width forms and emoji.
SCRIPTS = [(0xC0, 0x17F), (0x300, 0x30C), (0x3B1, 0x3C9), (0x410, 0x44F), (0x2010, 0x2026)]
SCRIPTS += [(0x2460, 0x2473), (0x3041, 0x3096), (0x4E00, 0x5200), (0xFB00, 0xFB06)]
SCRIPTS += [(0xFF01, 0xFF5E), (0x1F600, 0x1F64F)]


def public_data(name):
    """The path of a file of a public data set, for the long forms of tests."""
    if not os.environ.get("T5MPI_TEST_DATA"):
        pytest.skip("a long form: set T5MPI_TEST_DATA")
    return Path(os.environ["T5MPI_TEST_DATA"]).resolve() / name


@functools.cache
def published_vocabulary():
    """t5-small's spiece.model, in the hub's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(T5_SMALL, "spiece.model"))
    except LocalEntryNotFoundError:
        pytest.skip("the hub cannot be reached, and its cache lacks t5-small")


def bookings():
    """The generated rows of the example: a request in English, and its booking."""
    with (ROOT / "inputs" / "bookings-train.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def prose(public):
    """Lines of English: the novel Botchan without its licence, or the generated requests."""
    if public:
        return public_data("botchan.txt").read_text("utf-8-sig").splitlines()[13:3993]
    return [row["request"] for row in bookings()]


def multilingual_lines(public):
    """Botchan and XQuAD in three languages, or all of T5's pieces among other scripts."""
    if public:
        lines = public_data("botchan.txt").read_text("utf-8-sig").splitlines()
        for language in ["en", "de", "zh"]:
            for article in json.loads(public_data(f"xquad.{language}.json").read_text())["data"]:
                for paragraph in article["paragraphs"]:
                    lines.append(paragraph["context"].replace("\n", " "))
                    lines += [question["question"] for question in paragraph["qas"]]
        return lines

    from sentencepiece import SentencePieceProcessor

    draw, vocabulary = random.Random(0), SentencePieceProcessor(str(published_vocabulary()))
    pieces = [vocabulary.id_to_piece(id).replace("▁", " ") for id in range(3, len(vocabulary))]
    for first, last in SCRIPTS * 200:
        pieces.append("".join(chr(draw.randint(first, last)) for _ in range(draw.randint(1, 6))))
    draw.shuffle(pieces)
    lines = []
    while pieces:
        lines.append("".join(pieces[-(count := draw.choice([1, 4, 12, 30, 150])) :]))
        del pieces[-count:]
    return lines + prose(public)[:200]
