"""Checkpoints and losses of release 0.1.0, which every later release must reproduce.

They pin what no other test sees: the parameter table's order, which a LoRA base's fingerprint and
the adapters' dropout depend on, the keys of the dropout sites, and the seeds of fresh weights.
Never make them anew: they stand for the files and runs that users hold."""

import json
import lzma
import shutil

import pytest
from checkpoint_files import edited, progress
from launch import ROOT, events, t5mpi
from tiny import assert_identical, checkpoints, write_jsonl

SAMPLES = ROOT / "tests/checkpoint/samples"
RELEASED = SAMPLES / "released"
STEPS = json.loads((RELEASED / "steps.json").read_text())  # Steps 1 to 8 of each NAME.toml.
LORA_BASES = json.loads((RELEASED / "lora-bases.json").read_text())
SAVED_STEP = 4


def resume(input_file, checkpoint, output):
    (output / "checkpoints").mkdir()
    (output / f"checkpoints/step-{SAVED_STEP:08}.h5").write_bytes(checkpoint)
    t5mpi(input_file, f"run.output={output}")


def assert_steps(output, expected, skipped=0):
    for field, values in expected.items():
        found = [event[field] for event in events(output, "train")]
        assert found == pytest.approx(values[skipped:], rel=1e-5), field


@pytest.mark.sanitize
@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_a_version_1_checkpoint_goes_on_with_the_recorded_losses(optimizer, tmp_path):
    checkpoint = (SAMPLES / f"version-1-{optimizer}.h5").read_bytes()
    resume(SAMPLES / f"{optimizer}.toml", checkpoint, tmp_path)
    expected = json.loads((SAMPLES / "next-losses.json").read_text())[optimizer]
    assert_steps(tmp_path, {"loss": expected})


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "name", ["fp16", "lora", "span-corruption", "switch", "switch-adafactor", "umt5"]
)
def test_a_released_checkpoint_goes_on_with_the_recorded_steps(name, tmp_path):
    checkpoint = lzma.decompress((RELEASED / f"{name}.h5.xz").read_bytes())
    resume(RELEASED / f"{name}.toml", checkpoint, tmp_path)
    assert_steps(tmp_path, STEPS[name], skipped=SAVED_STEP)
    shrinks = progress(tmp_path / "checkpoints/step-00000008.h5")["hidden_shrinks"]
    assert shrinks == ("0200" if name == "fp16" else "")


@pytest.mark.parametrize("name", STEPS)
def test_a_new_run_takes_the_recorded_steps(name, tmp_path):
    t5mpi(RELEASED / f"{name}.toml", f"run.output={tmp_path}")
    assert_steps(tmp_path, STEPS[name])


@pytest.mark.parametrize("name", LORA_BASES)
def test_lora_on_each_family_has_the_recorded_base_fingerprint_and_steps(name, tmp_path):
    lora = ["lora.rank=2", "lora.dropout=0.2", "train.steps=4"]
    t5mpi(RELEASED / f"{name}.toml", f"run.output={tmp_path}", *lora)
    fingerprint = progress(tmp_path / "checkpoints/step-00000004.h5")["base_fingerprint"]
    assert int(fingerprint) == LORA_BASES[name]["base_fingerprint"]
    assert_steps(tmp_path, LORA_BASES[name]["steps"])


def test_data_that_is_now_read_otherwise_gets_a_remedy_that_resumes(tiny):
    as_read = [{"source_text": s, "target_text": '"a ""b"""'} for s in ["", "first", "c"]]
    write_jsonl(tiny.data, as_read)
    whole, parts = tiny.train("whole"), tiny.train("parts", "train.steps=2")
    shutil.rmtree(parts / "model")
    with edited(checkpoints(parts)[-1]) as file:
        del file["progress"].attrs["run_id"]
    null = write_jsonl(tiny.folder / "null.jsonl", [{**as_read[0], "source_text": None}])
    listed = write_jsonl(tiny.folder / "list.jsonl", [{**as_read[1], "source_text": ["a", "b"]}])
    quoted = tiny.folder / "quoted.tsv"
    quoted.write_text(
        "".join("\t".join(row) + "\n" for row in [as_read[0], *map(dict.values, as_read)])
    )
    for path in null, listed, quoted:
        log = tiny.run("train", "parts", f"data.train={path}", expect=2).stderr
        assert "name a copy with the texts as they were read" in log
    assert_identical(tiny.train("parts"), whole)
