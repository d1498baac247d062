"""Writes rows as the hub's Parquet shards, as TFRecord files and as TFDS folders."""

import functools
import json

import pyarrow
import pyarrow.parquet


def halves(rows):
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def write_hub_split(folder, split, rows):
    folder.mkdir(parents=True, exist_ok=True)
    schema = pyarrow.Table.from_pylist(rows).schema
    for number, half in enumerate(halves(rows)):
        path = folder / f"{split}-{number:05}-of-00002.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(half, schema), path)


@functools.cache
def example_class(packed):
    """tf.train.Example, declared to protobuf so that the tests need no TensorFlow."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto")
    for name, members in {
        "Bytes": [("value", field.TYPE_BYTES, True)],
        "Floats": [("value", field.TYPE_FLOAT, True)],
        "Integers": [("value", field.TYPE_INT64, True)],
        "Feature": [
            ("str", "Bytes", False),
            ("float", "Floats", False),
            ("int", "Integers", False),
        ],
        "Entry": [("key", field.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("feature", "Entry", True)],
        "Example": [("features", "Features", False)],
    }.items():
        message = file.message_type.add(name=name)
        for number, (member, kind, repeats) in enumerate(members, 1):
            label = field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            added = message.field.add(name=member, number=number, label=label, **typed)
            if name in ("Floats", "Integers"):
                added.options.packed = packed
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def flattened(row, prefix=""):
    for name, value in row.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value if isinstance(value, list) else [value]


def example(row, packed=True):
    message = example_class(packed)()
    for name, values in flattened(row):
        feature = message.features.feature.add(key=name).value
        for value in values:
            items = getattr(feature, type(value).__name__, feature.str).value
            items.append(value.encode() if isinstance(value, str) else value)
    return message.SerializeToString()


def write_records(path, records):
    from tensorboard.summary.writer.record_writer import RecordWriter

    with path.open("wb") as file:
        for record in records:
            RecordWriter(file).write(record)
    return path


def write_tfds(folder, name, splits):
    """The layout of the folders in tests/data/samples/tfds, which TFDS itself wrote."""
    folder.mkdir(parents=True)
    info = {"name": name, "splits": []}
    for split, rows in splits.items():
        info["splits"].append({"name": split, "shardLengths": [str(len(h)) for h in halves(rows)]})
        for number, half in enumerate(halves(rows)):
            write_records(
                folder / f"{name}-{split}.tfrecord-{number:05}-of-00002", map(example, half)
            )
    (folder / "dataset_info.json").write_text(json.dumps(info))
