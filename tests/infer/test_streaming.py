"""Replicas that tokenize their own rows and run free write the file that one rank writes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from faults import Faults
from launch import t5mpi
from safetensors.numpy import load_file, save_file
from tiny import Tiny, generated_rows, write_jsonl

# A chunk has 32 rows for each replica, and the last leaves some of them without a row.
ROWS = 385
SETTINGS = ["decode.batch_size=2", "decode.max_tokens=3", "data.max_source_tokens=20"]
SETTINGS += ["data.max_target_tokens=20", "predict.keep=['target_text']", "grid.model=1"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory: pytest.TempPathFactory) -> Tiny:
    tiny = Tiny(tmp_path_factory.mktemp("streaming"))
    tiny.train("run")
    write_jsonl(tiny.folder / "in.jsonl", generated_rows(ROWS, seed=2))
    return tiny


def arguments(tiny: Tiny, output: Path, *overrides: str) -> list[object]:
    files = [f"predict.input={tiny.folder / 'in.jsonl'}", f"predict.output={output}"]
    return [*tiny.arguments("run", *files, *SETTINGS, *overrides)]


def warnings(log: str) -> list[str]:
    return [line for line in log.splitlines() if "truncated" in line or "were cut" in line]


@pytest.mark.parametrize("command", ["predict", "score"])
def test_the_file_is_the_same_on_1_to_4_ranks_and_across_a_stop(
    trained: Tiny, faults: Faults, tmp_path: Path, command: str
) -> None:
    def words(name: str) -> list[object]:
        return [command, *arguments(trained, tmp_path / name, "run.device=reference")]

    alone = t5mpi(*words("1.csv")).stderr
    expected = (tmp_path / "1.csv").read_bytes()
    assert expected.count(b"\n") == 1 + ROWS
    assert len(warnings(alone)) == 2
    for ranks in (2, 4):
        assert warnings(t5mpi(*words(f"{ranks}.csv"), ranks=ranks).stderr) == warnings(alone)
        assert (tmp_path / f"{ranks}.csv").read_bytes() == expected

    stop = faults.environment("signal", path="*/3.csv.partial/3.csv", after=2)
    t5mpi(*words("3.csv"), env=stop, expect=75)
    assert "Resuming after row" in t5mpi(*words("3.csv"), ranks=3).stderr
    assert (tmp_path / "3.csv").read_bytes() == expected


def test_one_replicas_failure_ends_all_with_its_message(trained: Tiny, tmp_path: Path) -> None:
    model = shutil.copytree(trained.folder / "run" / "model", tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["shared.weight"][3 + ord("Q")] = np.inf
    save_file(weights, model / "model.safetensors")
    rows = generated_rows(20)
    rows[7]["source_text"] = "Q"
    settings = [f"predict.input={write_jsonl(tmp_path / 'in.jsonl', rows)}", f"model.from={model}"]
    words = arguments(trained, tmp_path / "out.csv", *settings, "grid.model=2")
    log = t5mpi("predict", *words, ranks=4, expect=1).stderr
    assert log.count("the logits of row 7 are not finite") == 1
    assert "Seen by rank 2" in log
    assert not (tmp_path / "out.csv").exists()
