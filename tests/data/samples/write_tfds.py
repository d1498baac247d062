"""Wrote the folder tfds/ beside it, from generated rows. It needs tensorflow-datasets and
TensorFlow, which are too large to install for every run of the tests."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

HERE = Path(__file__).parent / "tfds"
F = tfds.features
ANSWER = {"text": F.Text(), "answer_start": np.int32}
QUESTIONS = {
    "id": np.int64,
    "question": F.Text(),
    "answers": F.Sequence(ANSWER),
    "label": F.ClassLabel(names=["negative", "neutral", "très positif"]),
    "meta": {"kind": F.ClassLabel(names=["short", "long"]), "weight": np.float32},
    "tags": F.Sequence(F.ClassLabel(names=["O", "B-PER"])),
    "unnamed": F.ClassLabel(num_classes=3),
    "is_impossible": np.bool_,
    "sentences": F.Sequence(F.Sequence(F.Text())),
    "pixels": F.Tensor(shape=(2,), dtype=np.uint8, encoding="zlib"),
}


def question(n):
    return {
        "id": n - 3,
        "question": f"Où est {n}?\nDis-moi.",
        "answers": [{"text": f"ici {n}.{k}", "answer_start": k} for k in range(n % 3)],
        "label": n % 3,
        "meta": {"kind": n % 2, "weight": n / 10},
        "tags": [0, 1][: n % 2 + 1],
        "unnamed": n % 3,
        "is_impossible": n % 3 == 0,
        "sentences": [["a", f"b{n}"], [], ["c"]],
        "pixels": np.array([200, n], np.uint8),
    }


def pair(n):
    return {"de": f"Haus {n}", "en": f"house {n}"}


def plain(value):
    if isinstance(value, dict):
        return {name: plain(inner) for name, inner in value.items()}
    if isinstance(value, tf.RaggedTensor):
        value = value.to_list()
    elif isinstance(value, tf.Tensor):
        array = value.numpy()
        value = float(str(array)) if value.dtype == tf.float32 else np.asarray(array).tolist()
    if isinstance(value, list):
        return list(map(plain, value))
    return value.decode() if isinstance(value, bytes) else value


def write(folder, features, row, counts, file_format="tfrecord"):
    class Generated(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "generated"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {split: self._generate_examples(rows) for split, rows in counts.items()}

        def _generate_examples(self, rows):
            return ((n, row(n)) for n in rows)

    with tempfile.TemporaryDirectory() as scratch:
        builder = Generated(data_dir=scratch, file_format=file_format)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2))
        shutil.copytree(builder.data_dir, HERE / folder / "1.0.0")
        if file_format != "tfrecord":
            return
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        read = {
            split: list(map(plain, builder.as_dataset(split=split, read_config=in_order)))
            for split in counts
        }
        (HERE / f"{folder}.json").write_text(json.dumps(read) + "\n")


splits = {"train": range(8), "validation": range(8, 11), "test": range(11, 13)}
write("questions", F.FeaturesDict(QUESTIONS), question, splits)
write("pairs", F.Translation(languages=["de", "en"]), pair, {"train": range(4)})
write("pairs_parquet", F.Translation(languages=["de", "en"]), pair, {"train": range(4)}, "parquet")
