"""Folders of shards give the split that is meant, and train like the same rows in CSV."""

import shutil

import pytest
from launch import events, read_jsonl
from reading import column, refusal
from shards import write_hub_split, write_tfds
from tiny import Tiny, batches_and_validation, generated_rows, losses, write_jsonl

SPLITS = {
    name: generated_rows(11, seed) for seed, name in enumerate(["train", "validation", "test"])
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder for each writer, with the three splits."""
    import datasets
    import pandas

    tiny = Tiny(tmp_path_factory.mktemp("written[1]"))
    root = tiny.folder
    for name in ("csv", "pandas", "feather", "datasets"):
        (root / name).mkdir()
    parts = {split: datasets.Dataset.from_list(rows) for split, rows in SPLITS.items()}
    for split, rows in SPLITS.items():
        frame = pandas.DataFrame(rows, index=range(5, 16)).astype({"target_text": "category"})
        frame.to_csv(root / f"csv/{split}.csv", index=False)
        frame.to_parquet(
            root / f"pandas/{split}.parquet.gzip", compression="gzip", row_group_size=4
        )
        frame.to_feather(root / f"feather/{split}.feather")
        parts[split].to_parquet(root / f"datasets/{split}-00000-of-00001.parquet")
        write_hub_split(root / "hub/data", split, rows)
    datasets.DatasetDict(parts).save_to_disk(root / "saved", num_shards=dict.fromkeys(parts, 3))
    write_tfds(root / "tfds/generated/1.0.0", "generated", SPLITS)
    return tiny


WRITERS = ["pandas", "feather", "datasets", "hub", "saved", "tfds"]


def all_writers(folder, names):
    """Every folder in turn, for each of the settings. The CSV files are copied to keep in step."""
    paths = ", ".join(f'"{folder / name}"' for name in names)
    return [f"{key}=[{paths}]" for key in ("data.train", "data.validation")]


@pytest.fixture(scope="module")
def from_csv(written):
    copies = [f"csv{number}" for number in range(len(WRITERS))]
    for name in copies:
        shutil.copytree(written.folder / "csv", written.folder / name)
    return written.train("run", *all_writers(written.folder, copies), "train.steps=9")


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_writers_files_give_the_loss_of_csv(written, from_csv, ranks):
    settings = all_writers(written.folder, WRITERS)
    run = written.train(f"run{ranks}", *settings, "train.steps=9", grid=(ranks, 1))
    tolerance = 0 if ranks == 1 else 1e-5
    assert losses(run) == pytest.approx(losses(from_csv), rel=tolerance, abs=0)
    (ours,), (theirs,) = events(run, "eval"), events(from_csv, "eval")
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=tolerance, abs=0)


@pytest.mark.parametrize(("ranks", "rows"), [(2, 12000), (3, 2)])
def test_ranks_that_share_a_parquet_file_give_the_rows_of_json_lines(tmp_path, ranks, rows):
    import pyarrow.parquet

    tiny = Tiny(tmp_path, rows)
    path = tmp_path / "train.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(tiny.rows), path, row_group_size=2500)
    sliced = [f"data.train={path}", f"data.cache={tmp_path / 'cache'}"]
    assert "no rows" not in tiny.run("prepare", "rows", *sliced, ranks=ranks).stderr
    whole = ["data.shuffle=false", "train.steps=1", f"train.batch_size={rows}"]
    assert batches_and_validation(tiny, *sliced, *whole) == batches_and_validation(tiny, *whole)
    assert len([entry for entry in (tmp_path / "cache").iterdir() if entry.is_dir()]) == 1


@pytest.mark.parametrize("writer", ["hub", "tfds"])
def test_predict_takes_the_test_split_and_keeps_columns(written, from_csv, writer):
    output = written.folder / f"{writer}.jsonl"
    words = [f"predict.input={written.folder / writer}", f"predict.output={output}"]
    written.run("predict", "run", *words, "predict.keep=target_text", "decode.max_tokens=2")
    kept = [record["target_text"] for record in read_jsonl(output)]
    assert kept == [row["target_text"] for row in SPLITS["test"]]


def test_other_names_of_labels_make_another_cache_entry(tiny):
    from test_tfrecord import QUESTIONS

    folder = shutil.copytree(QUESTIONS, tiny.folder / "questions")
    words = [f"data.train={folder}", "data.source=question", "data.target=label"]
    words.append(f"data.cache={tiny.folder / 'cache'}")
    assert "Tokenized" in tiny.run("prepare", "run", *words).stderr
    (folder / "label.labels.txt").write_text("bad\nfair\ngood\n")
    assert "Tokenized" in tiny.run("prepare", "run", *words).stderr


def test_a_saved_data_set_has_the_shards_that_its_state_lists(written, tmp_path):
    folder = shutil.copytree(written.folder / "saved/test", tmp_path / "saved")
    shutil.copy(folder / "data-00000-of-00003.arrow", folder / "data-00000-of-00001.arrow")
    assert column(folder, pattern="source_text") == [row["source_text"] for row in SPLITS["test"]]
    (folder / "data-00001-of-00003.arrow").unlink()
    assert "00003.arrow: this shard is missing" in refusal(folder, patterns=["source_text"])


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(folder / name, [{"name": name}])


@pytest.mark.parametrize(
    ("setting", "split", "taken", "others"),
    [
        ("data.validation", "", "dev-v1.1.json", "train-v1.1.json README.txt"),
        ("data.validation", "", "val.jsonl", "train.jsonl eval_results.json old/dev.jsonl"),
        ("data.train", "", "train.jsonl", "train_small.jsonl pre-train.jsonl"),
        ("data.train", "", "en/train/0000.json en/train/0001.json", "en/test/0000.json"),
        ("data.train", "", "part-00000-a1.json part-00001-b2.json", "_SUCCESS.json"),
        ("data.train", "", "c4-train.00000-of-00002.json c4-train.00001-of-00002.json", "x.json"),
        ("data.train", "", "part-2.json part-10.json", "README.txt"),
        ("data.train", "", "part.9.json part.10.json", "_metadata.json"),
        ("data.train", "", "l=de/5f3a-0.json l=de/e07b-0.json l=en/5f3a-0.json", "_SUCCESS.json"),
        ("data.train", "", "split=train/l=de/0.json split=train/l=en/0.json", "split=test/0.json"),
        ("data.train", "", "data/train-0-of-1.json", "requirements.txt data/test-0-of-1.json"),
        ("data.test", "", "1.0/test.json", "1.0/train.json incomplete.X_2.0/test.json"),
        ("predict.input", "", "train.jsonl", "dataset_info.json"),
        ("data.validation", "validation_matched", "d/validation_matched-0-of-1.json", "d/dev.json"),
    ],
)
def test_a_folder_gives_the_split_that_is_meant(tmp_path, setting, split, taken, others):
    lay_out(tmp_path, f"{taken} {others}")
    assert column("--setting", setting, tmp_path / split, pattern="name") == taken.split()


@pytest.mark.parametrize(
    ("setting", "split", "names", "cause"),
    [
        ("data.validation", "", "train/a.json", 'no single split "validation": it has "train/"'),
        ("data.train", "", "test-0-of-1.json", 'no single split "train"'),
        ("data.train", "", "train.json train.jsonl", 'it has "train.json", "train.jsonl"'),
        ("data.train", "", "1.0/train.json 2.0/train.json", 'it has "1.0/", "2.0/". Name one'),
        ("data.validation", "", "dev_matched.json dev_mismatched.json", "no single split"),
        ("data.train", "", "split=dev/0.json split=test/0.json", 'no single split "train"'),
        ("data.train", "", "train-v1.0.json train-v1.1.json", 'no single split "train"'),
        ("data.train", "trian", "data/rows.json", 'no single split "trian"'),
        ("data.train", "", "train-0-of-3.json train-2-of-3.json", "should have 3 shards"),
        ("data.train", "", "train-0-of-2.json train-1-of-3.json", "left from another version"),
        ("data.train", "", "a-train.array_record-0-of-1", "--file_format=tfrecord"),
    ],
)
def test_a_folder_that_leaves_doubt_is_refused(tmp_path, setting, split, names, cause):
    lay_out(tmp_path, names)
    assert cause in refusal("--setting", setting, tmp_path / split, patterns=["name"])
