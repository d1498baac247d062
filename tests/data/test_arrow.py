"""Parquet and Arrow files, as pyarrow, pandas and datasets write them, read like JSON Lines."""

import datetime
import decimal
import gzip
import random
import re
import struct
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from launch import driver, running
from reading import column, refusal, texts
from tiny import write_jsonl

pytestmark = pytest.mark.sanitize
PATTERNS = ["{id}: {text} {is_odd} {score}", "pair.de", "answers[].text", "turns[].said[]"]


def nested_rows(count):
    draw = random.Random(0)

    def text():
        return "".join(draw.choices('abc é中\n"', k=draw.randint(0, 40)))

    def several(make):
        return [make() for _ in range(draw.randint(0, 3))]

    return [
        {
            "id": number * 1_000_003 - 5_000_000,
            "text": text() if number % 3 else "again",
            "is_odd": number % 2 == 1,
            "score": draw.choice([None, draw.random(), 2.0, 1e15, 1e-7, 1.2345678901234568e16]),
            "pair": draw.choice([None, {"de": text(), "en": text()}]),
            "answers": {"start": [1], "text": several(text)},
            "turns": several(lambda: {"role": "user", "said": several(text)}),
        }
        for number in range(count)
    ]


ROWS = nested_rows(300)
TABLE = pa.Table.from_pylist(ROWS)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return texts(write_jsonl(tmp_path_factory.mktemp("rows") / "a.jsonl", ROWS), patterns=PATTERNS)


def parquet(path, table=TABLE, **options):
    pq.write_table(table, path, **options)
    return path


def ipc(path, table=TABLE, new=pa.ipc.new_stream, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=70)
    return path


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_every_compression_and_encoding_of_parquet(tmp_path, expected, version):
    def encoded(**encodings):
        return {"use_dictionary": False, "column_encoding": encodings}

    variants = [
        *({"compression": name} for name in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 200},  # A chunk then goes on in plain pages.
        encoded(id="DELTA_BINARY_PACKED", text="DELTA_BYTE_ARRAY", score="BYTE_STREAM_SPLIT"),
        encoded(text="DELTA_LENGTH_BYTE_ARRAY", is_odd="RLE"),
        {"use_compliant_nested_type": False, "store_schema": False},
        {"write_page_checksum": True, "write_page_index": True},
    ]
    small = {"row_group_size": 130, "data_page_size": 300, "write_batch_size": 16}
    paths = [
        parquet(tmp_path / f"{number}.parquet", data_page_version=version, **small, **options)
        for number, options in enumerate(variants)
    ]
    assert len(expected) == len(ROWS)
    assert texts(*paths, patterns=PATTERNS) == expected * len(paths)


def test_every_layout_and_compression_of_arrow(tmp_path, expected):
    paths = [
        ipc(tmp_path / f"{number}-{compression}.arrow", new=new, compression=compression)
        for number, new in enumerate([pa.ipc.new_stream, pa.ipc.new_file])
        for compression in (None, "lz4", "zstd")
    ]
    paths += [ipc(tmp_path / "old.arrows", use_legacy_format=True), tmp_path / "a.feather"]
    pyarrow.feather.write_feather(TABLE, paths[-1])
    paths += [ipc(tmp_path / "none.arrow", TABLE[:0]), parquet(tmp_path / "none.pq", TABLE[:0])]
    assert texts(*paths, patterns=PATTERNS) == expected * (len(paths) - 2)


NOON = datetime.datetime(2020, 1, 2, 12, 0, 3)
IDENTIFIER = uuid.UUID("12345678-9abc-def0-1234-56789abcdef0")
TYPED = [
    *((pa.array([-128], kind), "-128") for kind in (pa.int8(), pa.int16(), pa.int32())),
    *((pa.array([255], kind), "255") for kind in (pa.uint8(), pa.uint16(), pa.uint32())),
    (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
    (pa.array(np.float16([1.5])), "1.5"),
    (pa.array([0.1], pa.float32()), "0.1"),
    (pa.array([float("nan")]), ""),
    (pa.array([float("-inf")]), "-Infinity"),
    (pa.array([None]), ""),
    (pa.array([decimal.Decimal("1.50")]), "1.50"),
    (pa.array([decimal.Decimal("-1.5")], pa.decimal256(40, 1)), "-1.5"),
    *((pa.array(["é"], kind), "é") for kind in (pa.large_string(), pa.string_view())),
    *((pa.array(["é".encode()], kind), "é") for kind in (pa.binary(), pa.binary(2))),
    (pa.array(["é"]).dictionary_encode(), "é"),
    (pa.array([["é"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), "é"),
    *(
        (pa.array([["é"]], kind), "é")
        for kind in (pa.large_list(pa.utf8()), pa.list_(pa.utf8(), 1))
    ),
    (pa.array([NOON.date()]), "2020-01-02"),
    (pa.array([NOON.time()]), "12:00:03"),
    (pa.array([NOON]), "2020-01-02 12:00:03"),
    (pa.array([NOON.replace(microsecond=5)]), "2020-01-02 12:00:03.000005"),
    (pa.array([NOON], pa.timestamp("ms", "Asia/Tokyo")), "2020-01-02 12:00:03Z"),
    (pa.array([IDENTIFIER.bytes], pa.uuid()), str(IDENTIFIER)),
    (pa.array(['{"a": 1}'], pa.json_()), '{"a": 1}'),
]
ONLY_IN_ARROW = [
    (pa.array([["é"]], pa.list_view(pa.utf8())), "é"),
    (pa.RunEndEncodedArray.from_arrays([1], ["é"]), "é"),
    (pa.UnionArray.from_sparse(pa.array([1], pa.int8()), [pa.array([1]), pa.array(["é"])]), "é"),
]


@pytest.mark.parametrize("write", [parquet, ipc])
def test_every_type_becomes_text(tmp_path, write):
    cases = TYPED + (ONLY_IN_ARROW if write is ipc else [])
    columns = {f"c{number}": array for number, (array, _) in enumerate(cases)}
    mapping = pa.array([{"k": "v"}], pa.map_(pa.utf8(), pa.utf8()))
    table = pa.concat_tables([pa.table({**columns, "map": mapping})] * 2)
    path = (
        parquet(tmp_path / "a.pq", table, row_group_size=1)
        if write is parquet
        else ipc(tmp_path / "a.arrow", table)
    )
    row = [[text] for _, text in cases] + [["v"]]
    assert texts(path, patterns=[*columns, "map.k"]) == [row, row]


def test_reals_are_written_as_python_writes_them(tmp_path):
    generator = np.random.default_rng(0)
    doubles = generator.normal(size=500) * 10.0 ** generator.integers(-20, 20, 500)
    singles = doubles.astype(np.float32)
    path = parquet(tmp_path / "a.parquet", pa.table({"double": doubles, "single": singles}))
    assert column(path, pattern="double") == list(map(repr, doubles.tolist()))
    assert column(path, pattern="single") == [repr(float(str(value))) for value in singles]


def test_class_labels_are_their_names(tmp_path):
    import datasets

    label = datasets.ClassLabel(names=["négatif", "positive"])
    features = {"label": label, "tags": [label], "spans": [{"kind": label}], "meta": {"a": label}}
    rows = {
        "label": [1, -1],
        "tags": [[0, 1], [1]],
        "spans": [[{"kind": 0}]] * 2,
        "meta": [{"a": 1}] * 2,
    }
    data = datasets.Dataset.from_dict(rows, datasets.Features(features))
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    named = [
        [["positive"], ["négatif", "positive"], ["négatif"], ["positive"]],
        [[""], ["positive"], ["négatif"], ["positive"]],
    ]
    patterns = ["label", "tags[]", "spans[].kind", "meta.a"]
    assert texts(tmp_path / "a.parquet", tmp_path / "saved", patterns=patterns) == named * 2

    stale = pa.table({"label": [1, 2]}).replace_schema_metadata(data.data.schema.metadata)
    message = refusal(parquet(tmp_path / "b.parquet", stale), patterns=["label"])
    assert 'b.parquet:2: "label" has the class label 2' in message


def test_columns_of_mixed_types_read_as_before_datasets_encoded_them(tmp_path):
    import datasets

    rows = [
        {"answer": 'a "b"\n', "turns": [{"said": "é/"}, {"said": 1.5, "tool": None}]},
        {"answer": 12, "turns": [{"said": True}]},
    ]
    features = datasets.Features(answer=datasets.Json(), turns=datasets.List(datasets.Json()))
    data = datasets.Dataset.from_list(rows, features)
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    patterns = ["answer", "turns[].said"]
    clean = texts(write_jsonl(tmp_path / "a.jsonl", rows), patterns=patterns)
    assert texts(tmp_path / "a.parquet", tmp_path / "saved", patterns=patterns) == clean * 2


def test_a_shard_without_rows_or_columns_is_passed_over(tmp_path, expected):
    empty = parquet(tmp_path / "a.parquet", pa.table({})), ipc(tmp_path / "a.arrow", pa.table({}))
    assert texts(*empty, parquet(tmp_path / "b.parquet"), patterns=PATTERNS) == expected


def test_only_the_columns_that_are_named_are_read(tmp_path, expected):
    path = parquet(tmp_path / "a.parquet", use_dictionary=False)
    contents, group = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in ("pair.en", "answers.start.list.element"):
            contents[chunk.data_page_offset : chunk.data_page_offset + 20] = b"\xff" * 20
    path.write_bytes(contents)
    assert texts(path, patterns=PATTERNS) == expected
    assert "damaged" in refusal(path, patterns=["pair.en"])


def test_records_apply_where_the_file_has_their_column(tmp_path):
    rows = [{"title": "t", "qas": [{"q": "one"}, {"q": "two"}]}]
    nested = parquet(tmp_path / "a.parquet", pa.Table.from_pylist(rows))
    flat = parquet(tmp_path / "b.parquet", pa.table({"Title": ["u"], "q": ["three"]}))
    read = column("--records", "qas[]", nested, flat, pattern="{title} {q}")
    assert read == ["t one", "t two", "u three"]


@pytest.mark.parametrize(
    ("table", "pattern", "cause"),
    [
        (TABLE, "body", 'a.parquet: there is no column "body". The columns are "id", "text"'),
        (TABLE[1:].filter([bool(row["pair"]) for row in ROWS[1:]]), "pair.fr", 'with "de", "en"'),
        (pa.table({"image": [b"ok", b"\x89PNG"]}), "image", 'a.parquet:2: "image" holds'),
        (pa.table([["x"], ["y"]], ["a", "a"]), "a", 'a.parquet:1: two columns are named "a"'),
        (
            pa.table({"a": ["x" * (17 << 20)]}),
            "a",
            "a.parquet:1: this row is longer than the limit",
        ),
    ],
    ids=["column", "member", "bytes", "twice", "long"],
)
def test_what_is_not_text_is_refused_by_name(tmp_path, table, pattern, cause):
    assert cause in refusal(parquet(tmp_path / "a.parquet", table), patterns=[pattern])


def test_a_file_of_another_kind_is_named(tmp_path):
    whole = parquet(tmp_path / "a.parquet").read_bytes()
    for name, contents, cause in [
        ("a.arrow", whole, "is a Parquet file. End its name in .parquet"),
        ("a.parquet.gz", gzip.compress(whole), "Unpack it"),
        ("b.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("c.parquet", b"", "damaged or cut short, or is not Parquet"),
        ("a.feather", b"FEA1" + bytes(20) + b"FEA1", "Feather's first version"),
    ]:
        (tmp_path / name).write_bytes(contents)
        assert cause in refusal(tmp_path / name, patterns=["text"])


@pytest.mark.parametrize("kind", ["parquet", "stream", "file"])
def test_a_cut_or_damaged_file_gets_one_message(tmp_path, kind):
    if kind == "parquet":
        path = parquet(tmp_path / "a.parquet", TABLE.select(["text"]), write_page_checksum=True)
    else:
        path = ipc(tmp_path / "a.arrow", TABLE.select(["text"]), getattr(pa.ipc, f"new_{kind}"))
    whole = path.read_bytes()
    middle = len(whole) // 2
    versions = [whole[:length] for length in (3, 100, middle, len(whole) - 8, len(whole) - 1)]
    versions.append(whole[:middle] + b"\xfe" * 64 + whole[middle + 64 :])
    if kind == "stream":  # Zeros at the start of a batch look like the end of the stream.
        last = whole.rindex(b"\xff" * 4, 0, -8)
        versions += [whole[:last], whole[:last] + bytes(8) + whole[last + 8 :]]
    for contents in versions:
        path.write_bytes(contents)
        (message,) = refusal(path, patterns=["text"]).splitlines()
        assert f"{path}: the file is damaged or cut short" in message


def test_a_declared_size_is_bounded(tmp_path):
    text = "x" * 123_456
    path = ipc(tmp_path / "a.arrow", pa.table({"text": [text]}), compression="zstd")
    whole, unpacked = path.read_bytes(), struct.pack("<q", len(text))
    at = whole.index(unpacked + b"\x28\xb5\x2f\xfd")
    path.write_bytes(whole[:at] + struct.pack("<q", 1 << 30) + whole[at + 8 :])
    assert "the limit for this file is 256" in refusal(path, patterns=["text"])

    nulls = pa.LargeListArray.from_arrays(
        [0, 1 << 40], pa.Array.from_buffers(pa.null(), 1 << 40, [None])
    )
    path = ipc(tmp_path / "b.arrow", pa.table({"text": nulls}), allow_64bit=True)
    assert "this row is longer than the limit" in refusal(path, patterns=["text[]"])


def test_arrow_is_loaded_only_when_needed_and_leaves_signals_alone(tmp_path):
    """Each reader waits on its full pipe, in the middle of its file."""
    rows = ROWS * 20
    paths = [
        parquet(tmp_path / "a.parquet", pa.Table.from_pylist(rows)),
        write_jsonl(tmp_path / "a.jsonl", rows),
    ]
    loaded, caught = [], []
    for path in paths:
        with running(path, "--", *PATTERNS, program=driver("io_table")) as job:
            job.stdout.readline()
            process = Path(f"/proc/{job.pid}")
            loaded.append("libarrow" in (process / "maps").read_text())
            caught.append(mask_of(process, "SigCgt") & 0x7FFFFFFF)
            for thread in (process / "task").iterdir():
                assert thread.name == process.name or mask_of(thread, "SigBlk") >> 14 & 1  # SIGTERM
            job.kill()
    assert loaded == [True, False] and caught[0] == caught[1]


def mask_of(task, name):
    return int(re.search(rf"{name}:\s*(\w+)", (task / "status").read_text())[1], 16)
