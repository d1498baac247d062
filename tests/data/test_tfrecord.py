"""TFRecord files of tf.Example, and the folders that TFDS builds."""

import gzip
import json
import shutil
import struct
from pathlib import Path

import pytest
from reading import column, refusal, texts
from shards import example, write_records
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

pytestmark = pytest.mark.sanitize
SAMPLES = Path(__file__).parent / "samples" / "tfds"
QUESTIONS = SAMPLES / "questions" / "1.0.0"


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_tfds_folder_gives_the_rows_that_tfds_reads(split):
    cases = {
        "{id} {question}": lambda row: [f"{row['id']} {row['question']}"],
        "answers[].text": lambda row: row["answers"]["text"] or [""],
        "answers.text[0]": lambda row: row["answers"]["text"][:1] or [""],
        "answers/answer_start[]": lambda row: (
            list(map(str, row["answers"]["answer_start"])) or [""]
        ),
        "label": lambda row: [["negative", "neutral", "très positif"][row["label"]]],
        "meta.kind": lambda row: [["short", "long"][row["meta"]["kind"]]],
        "tags[]": lambda row: [["O", "B-PER"][tag] for tag in row["tags"]],
        "{unnamed} {meta.weight}": lambda row: [f"{row['unnamed']} {row['meta']['weight']}"],
        "is_impossible": lambda row: [json.dumps(row["is_impossible"])],
    }
    rows = json.loads((SAMPLES / "questions.json").read_text())[split]
    expected = [[of(row) for of in cases.values()] for row in rows]
    assert rows and texts(QUESTIONS / split, patterns=cases) == expected


@pytest.mark.parametrize("folder", ["pairs", "pairs_parquet"])
def test_a_translation_reads_under_both_of_its_names(folder):
    rows = json.loads((SAMPLES / "pairs.json").read_text())["train"]
    read = column(SAMPLES / folder, pattern="{en} {translation.de}")
    assert read == [f"{row['en']} {row['de']}" for row in rows]


def test_a_shard_that_is_missing_or_lacks_its_last_record_is_noticed(tmp_path):
    folder = shutil.copytree(QUESTIONS, tmp_path / "copy")
    shard = folder / "generated-train.tfrecord-00001-of-00002"
    whole = shard.read_bytes()
    shard.write_bytes(whole[: int.from_bytes(whole[:8], "little") + 16])
    assert "it has 1 records, and dataset_info.json lists 4" in refusal(
        folder / "train", patterns=["id"]
    )
    shard.unlink()
    assert "should have 2 shards" in refusal(folder / "train", patterns=["id"])


def test_loose_shards_read_packed_or_not_and_compressed_or_not(tmp_path):
    row = {"text": "é", "ids": [-(2**63), 300], "reals": [0.1, 2.0], "image": b"\x89\0", "no": []}
    packed = write_records(tmp_path / "a.tfrecord", [example(row)])
    unpacked = write_records(tmp_path / "train-00000-of-00001", [example(row, packed=False)])
    assert packed.read_bytes() != unpacked.read_bytes()
    zipped = tmp_path / "a.tfrecords.gz"
    zipped.write_bytes(gzip.compress(packed.read_bytes()))
    read = texts(packed, unpacked, zipped, patterns=["Text", "ids[]", "reals[]", "no[]"])
    assert read == [[["é"], [str(-(2**63)), "300"], ["0.1", "2.0"], [""]]] * 3
    assert 'Its fields are "text", "ids"' in refusal(packed, patterns=["body"])
    assert 'a.tfrecord:1: "image" holds' in refusal(packed, patterns=["image"])


def test_a_first_length_that_looks_like_gzip_is_a_length(tmp_path):
    text = "x" * (0x8B1F - len(example({"text": "x" * 30000})) + 30000)
    path = write_records(tmp_path / "a.tfrecord", [example({"text": text})])
    assert path.read_bytes().startswith(b"\x1f\x8b")
    assert column(path, pattern="text") == [text]


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    record = example({"a": "b"})
    path = write_records(tmp_path / "a.tfrecord", [record] * 2)
    whole = path.read_bytes()
    for at in range(len(whole) // 2 + 1, len(whole), 2):
        for contents in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(contents)
            (message,) = refusal(path, patterns=["a"]).splitlines()
            assert "a.tfrecord:2: the file is damaged or cut short" in message


def test_other_records_and_large_ones_are_refused(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [b"plain text"])
    assert "a.tfrecord:1: this record is not a tf.Example" in refusal(path, patterns=["a"])
    length = struct.pack("<Q", 1 << 60)
    path.write_bytes(length + struct.pack("<I", masked_crc32c(length)))
    assert "longer than the limit of 256" in refusal(path, patterns=["a"])
    path.write_text("a,b\n1,2\n3,4\n5,6\n")
    assert "or is not TFRecord" in refusal(path, patterns=["a"])
