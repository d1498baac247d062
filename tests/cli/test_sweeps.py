"""A [sweep]: its cells are the runs that the same settings give one at a time."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tomlkit
from launch import events, read_jsonl, t5mpi
from tiny import Tiny, assert_identical, batches_and_validation, state, write_jsonl

QUICK = ["run.threads=1", "train.steps=2"]


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def write_sweep(lines: str) -> str:
    Path("study.toml").write_text(f'extends = "input.toml"\n[sweep]\n{lines}\n')
    return "study.toml"


def names_in(folder: str) -> list[str]:
    return sorted(path.name for path in Path(folder).iterdir())


def times_in(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def objects(text: str) -> list[dict[str, object]]:
    return [json.loads(line) for line in text.splitlines()]


def outputs_in(run: Path) -> list[tuple[str, int]]:
    records = read_jsonl(run / events(run, "test")[-1]["predictions"])
    return [(record["prediction"], record["tokens"]) for record in records]


@pytest.mark.sanitize
def test_cells_share_a_cache_and_only_new_ones_run(tiny: Tiny) -> None:
    words = [write_sweep('"run.seed" = [1, 2]\noptimizer.learning_rate = [1e-3]'), *QUICK]
    words += ["data.validation=dev.jsonl", "grid.model=2"]
    assert "no cell has been trained" in t5mpi("eval", *words, expect=2).stderr
    assert t5mpi(*words, ranks=2).stderr.count("Tokenized") == 1
    first, second, third = (f"learning_rate=0.001,seed={seed}" for seed in (1, 2, 3))
    assert names_in("runs/study") == ["cache", first, second]
    alone = tiny.train("alone", *QUICK, "run.seed=2", "optimizer.learning_rate=1e-3", grid=(1, 2))
    assert_identical(Path("runs/study", second), alone)

    words[-1] = "grid.model=1"
    write_sweep("optimizer.learning_rate = [0.001]\nrun.seed = [3, 1, 2]")
    scored = t5mpi("eval", *words)
    assert f"{third} is left out" in scored.stderr
    assert [(each["cell"], each["loss"]) for each in objects(scored.stdout)] == [
        (cell, pytest.approx(events(Path("runs/study", cell), "eval")[-1]["loss"], rel=1e-5))
        for cell in (first, second)
    ]
    shutil.rmtree(Path("runs/study", second, "checkpoints"))
    before = times_in(Path("runs/study"))
    t5mpi(*words)
    assert before.items() < times_in(Path("runs/study")).items()
    assert state(Path("runs/study", third))["state"] == "finished"

    predicting = ["predict", *words, "predict.input=dev.jsonl", "decode.max_tokens=2"]
    assert "would all write" in t5mpi(*predicting, "predict.output=a.csv", expect=2).stderr
    t5mpi(*predicting, "run.seed=3")
    assert [path.parent.name for path in Path("runs").rglob("predictions.jsonl")] == [third]


def test_a_sweep_over_decoding_trains_nothing_again(tiny: Tiny) -> None:
    data = ["data.validation=dev.jsonl", "data.test=train.jsonl", "eval.metrics=chrf"]
    run = tiny.train("run", *QUICK, *data, "decode.max_tokens=3")
    before = times_in(run)
    t5mpi(run, "sweep.decode.max_tokens=3,9")
    assert before.items() < times_in(run).items()
    (cell,) = run.glob("*=*")  # The run itself stands for the other value.
    assert cell.name == "max_tokens=9" and state(cell) == state(run)
    alone = tiny.train("alone", *QUICK, *data, "decode.max_tokens=9")
    for kind in ("eval", "test"):
        assert events(cell, kind)[-1]["loss"] == pytest.approx(events(alone, kind)[-1]["loss"])
    assert outputs_in(cell) == outputs_in(alone) != outputs_in(run)

    before = times_in(run)
    t5mpi(run, "sweep.decode.max_tokens=3,9")
    assert before == times_in(run)
    t5mpi(run, "sweep.decode.max_tokens=3,9", "train.steps=3")
    assert state(cell)["step"] == 3


def test_a_cell_that_diverges_leaves_the_others_to_finish(tiny: Tiny) -> None:
    sweep = write_sweep("optimizer.learning_rate = [1e38, 1e-3]")
    log = t5mpi(sweep, "run.threads=1", "train.steps=30", expect=1).stderr
    assert "1 of the sweep's runs diverged, learning_rate=1e+38" in log
    assert state("runs/study/learning_rate=0.001")["state"] == "finished"


def test_any_text_gives_a_plain_folder_and_one_line_submits_all(tiny: Tiny) -> None:
    texts = ["../../up", "a b; $(touch x) '\"\n%a", "é" * 200, "é" * 199 + "è", ""]
    lines = tomlkit.dumps({"rank.query_text": texts, "train.batch_size": [64, 2]})
    checked = t5mpi("check", write_sweep(lines), "--json")
    plans = objects(checked.stdout)
    names = {str(plan["cell"]) for plan in plans}
    assert len(names) == 10 and "batch_size=2,query_text=default" in names
    assert all(re.fullmatch(r"batch_size=\d+,query_text=[\w.+-]{1,48}", n, re.A) for n in names)
    assert checked.stderr.count("sbatch ") == 1 and checked.stderr.count("Tokenized") == 1
    # The last cell needs the least memory, and its line must do for the first too.
    assert (
        " --array=1-10 " in str(plans[-1]["sbatch"]) and plans[-1]["sbatch"] == plans[4]["sbatch"]
    )

    t5mpi("study.toml", *QUICK, env={"T5MPI_SWEEP_TASK": "2", "T5MPI_SUBFOLDER": "task-2"})
    assert names_in("runs/study") == [plans[1]["cell"], "cache"]
    stored = tomlkit.parse(Path("runs/study", str(plans[1]["cell"]), "settings.toml").read_text())
    assert stored.unwrap()["rank"]["query_text"] == texts[1]
    assert "--array=1-10" in t5mpi("study.toml", env={"T5MPI_SWEEP_TASK": "0"}, expect=2).stderr


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("run.seed = 1", "a list of values"),
        ("run.seed = []", "a list of values"),
        ("run.sed = [1]", 'Did you mean "run.seed"'),
        ('run.seed = [1, "two"]', 'cannot be "two"'),
        ("optimizer.learning_rate = [1e-3, 0.001]", "would share a cell"),
        ('run.output = ["a", "b"]', "cannot be swept"),
        ("train.epochs = [1, 2]", "a later setting replaces it"),
        (f"run.seed = {list(range(40))}\nlora.rank = {list(range(40))}", "at most 1000 cells"),
    ],
    ids=range(8),
)
def test_a_faulty_sweep_is_refused_before_any_cell_runs(tiny: Tiny, lines: str, words: str) -> None:
    refusal = t5mpi(write_sweep(lines), *QUICK, expect=2).stderr
    assert refusal.startswith("t5mpi: study.toml:3: ") and words in refusal
    assert not Path("runs").exists()


def test_subsets_are_nested_and_keep_equal_sources_together(tiny: Tiny) -> None:
    pairs = [(f"source {i // 2}", f"target {i}") for i in range(200)]
    write_jsonl(tiny.data, [{"source_text": a, "target_text": b} for a, b in pairs])

    def drawn(*words: str, ranks: int = 1) -> set[int]:
        batches, _ = batches_and_validation(tiny, "train.epochs=1", *words, ranks=ranks)
        texts = [bytes(i - 3 for i in row[1][:-1]) for batch in batches for row in batch]
        assert len(set(texts)) == len(texts)
        return {int(text.split()[1]) for text in texts}

    small, large = drawn("data.train_subset=0.1"), drawn("data.train_subset=61", ranks=3)
    assert (len(small), len(large)) == (20, 62) and small < large and max(small) > 100
    assert all(row ^ 1 in large for row in large)
    assert drawn("data.train_subset=0.1", "run.seed=2") != small
    assert len(drawn("data.train_subset=1")) == 200
    assert "has only 200" in tiny.run("check", "a", "data.train_subset=201", expect=2).stderr
    chunks = ["data.objective=span_corruption", "data.max_source_tokens=16", "data.train_subset=5"]
    run = tiny.train("chunks", *chunks, "train.epochs=1")
    assert [event["rows"] for event in events(run, "train")] == [5]
