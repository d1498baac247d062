"""No default loses the best checkpoint, or a model that is in a folder."""

import shutil

import numpy as np
import pytest
from checkpoint_files import flip
from launch import events, t5mpi
from safetensors.numpy import load_file, save_file
from tiny import STRIPED, Tiny, assert_close, assert_identical, checkpoints, write_jsonl

UNLIKE = {"source_text": "ab", "target_text": "0123456789" * 3}  # Training makes it less likely.
WEIGHTS = "model.safetensors"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("kept"))
    write_jsonl(tiny.dev, [UNLIKE])
    tiny.scored = [f"data.validation={tiny.dev}", "eval.every=2", "checkpoint.keep=1"]
    output = tiny.train("run", *tiny.scored, "train.steps=12")
    tiny.best = min(events(output, "eval"), key=lambda event: event["loss"])["step"]
    assert tiny.best < 12
    return tiny


@pytest.fixture
def run(made, tmp_path):
    """A copy of a finished run whose best checkpoint came early."""
    return shutil.copytree(made.folder / "run", tmp_path / "run")


def test_other_validation_rows_score_the_best_again(made, run, tmp_path):
    best, model = checkpoints(run)[0], (run / "model" / WEIGHTS).read_bytes()
    rows = write_jsonl(tmp_path / "more.jsonl", [UNLIKE, {**UNLIKE, "source_text": "c"}])
    other = [*made.scored, f"data.validation={rows}", "train.steps=16"]
    copy = shutil.copytree(run, tmp_path / "copy")
    made.train(run, *other)
    assert best.exists() and (run / "model" / WEIGHTS).read_bytes() == model
    assert len(events(run, "rescore")) == 1
    # On the cpu back end, `eval` packs the weights and so rounds otherwise than training does.
    [again] = events(made.train(copy, *other, "run.device=reference"), "rescore")
    printed = made.run("eval", copy, *other, "run.device=reference").stdout
    assert f'"step": {made.best},' in printed and f'"loss": {again["loss"]}' in printed
    assert_identical(run, made.train(tmp_path / "unbroken", "train.steps=16"))


def test_the_best_outlives_a_time_without_validation(made, run):
    best = checkpoints(run)[0]
    log = made.run("train", run, "checkpoint.keep=1", "train.steps=14").stderr
    assert best.exists() and "Wrote the last weights, of step 14" in log
    log = made.run("train", run, *made.scored, "train.steps=16", ranks=2).stderr
    assert f"Wrote the best weights, of step {made.best}" in log


def test_a_lost_best_checkpoint_is_never_replaced_by_the_last(made, run):
    checkpoints(run)[0].unlink()
    model = snapshot(run / "model")
    made.train(run, *made.scored, "train.steps=14")
    assert snapshot(run / "model") == model
    shutil.rmtree(run / "model")
    for command in ("eval", "train"):
        assert "is lost" in made.run(command, run, *made.scored, "train.steps=14", expect=2).stderr
    assert '"step": 14' in made.run("eval", run, *made.scored, "--weights=last").stdout


def test_the_loss_breaks_a_tie(tiny):
    scored = [f"data.validation={tiny.dev}", "eval.metrics=exact_match", "eval.best=exact_match"]
    scored += ["eval.every=2", "eval.patience=2", "decode.max_tokens=2", "decode.min_tokens=2"]
    tiny.train("run", *scored)
    log = tiny.run("train", "run", *scored, "train.steps=10").stderr
    evaluations = events(tiny.folder / "run", "eval")
    assert {event["exact_match"] for event in evaluations} == {0} and len(evaluations) == 5
    best = min(evaluations, key=lambda event: event["loss"])["step"]
    assert best > 4 and f"Wrote the best weights, of step {best}" in log


def test_an_export_replaces_only_an_earlier_one_of_the_same_run(made, run, tmp_path):
    def refusal(model, folder):
        before = snapshot(folder)
        log = t5mpi("export", model, folder, expect=2).stderr
        assert snapshot(folder) == before
        return log

    out = tmp_path / "out"
    t5mpi("export", run, out)
    earlier = (out / WEIGHTS).read_bytes()
    made.train(run, "train.steps=13")
    for same in (run, run / "model"):
        t5mpi("export", same, out)
        assert (out / WEIGHTS).read_bytes() == (run / "model" / WEIGHTS).read_bytes() != earlier
    assert "that it is made from" in refusal(out, out)
    other = made.train(tmp_path / "other", f"model.from={out}", "train.steps=1")
    assert "of another run" in refusal(other, out)

    for folder in (out, run / "model"):  # As if another program had trained them on.
        weights = load_file(folder / WEIGHTS)
        save_file(
            {name: array + np.float32(1) for name, array in weights.items()}, folder / WEIGHTS
        )
    assert "have changed" in refusal(run, out)
    assert "have changed" in made.run("train", run, "train.steps=14", expect=2).stderr

    for name in ("pytorch_model.bin", "spiece.model", "adapter_config.json"):
        (folder := tmp_path / f"with-{name}").mkdir()
        (folder / name).write_text("mine")
        assert name in refusal(run, folder)


def test_runs_that_start_alike_replace_no_other_weights(tiny):
    def assert_refused(model, cause):
        before = snapshot(out)
        assert cause in t5mpi("export", model, out, expect=2).stderr
        assert snapshot(out) == before

    out = tiny.folder / "out"
    first, twin = tiny.train("first"), tiny.train("twin")
    copy = shutil.copytree(first, tiny.folder / "copy")
    t5mpi("export", twin, out)
    t5mpi("export", first / "model", out)  # The weights are the same.
    for other in (twin, copy):
        tiny.train(other, "train.steps=5")
    for other in (twin, copy, copy / "model"):
        assert_refused(other, "of another run")
    t5mpi("export", first, first / "model", "--dtype=bf16")

    (out / "adapter_config.json").write_text("mine")
    assert_refused(first, "have changed")
    (first / "model/.t5mpi-export.json").unlink()  # As if another model had been put there.
    assert "not from an" in tiny.run("train", first, "train.steps=5", expect=2).stderr


def test_one_changed_weight_of_a_large_export_is_noticed(tiny):
    run, out = tiny.train("run", *STRIPED, "train.steps=0"), tiny.folder / "out"
    t5mpi("export", run, out)
    size = (out / WEIGHTS).stat().st_size
    assert size > 10_000_000
    flip(out / WEIGHTS, size - 5000)
    assert "have changed" in t5mpi("export", run, out, expect=2).stderr


@pytest.mark.parametrize("name", ["", "model", "checkpoints/step-00000004.h5", "adapter"])
def test_lora_outlives_a_base_that_trains_on(made, tiny, name):
    pruned = ["checkpoint.keep=1"]
    if name == "adapter":
        pruned += [f"model.from={made.folder}/run/model", "lora.rank=2"]
    base = tiny.train("base", *pruned)
    lora = [f"model.from={base / name}", "lora.rank=2"]
    whole = tiny.train("whole", *lora)
    parts = tiny.train("parts", *lora, "train.steps=2")
    tiny.train("base", *pruned, "train.steps=5")
    assert len(checkpoints(base)) == 1
    assert_identical(tiny.train("parts", *lora), whole)
    for index, model in enumerate([parts, whole / "adapter"]):
        t5mpi("export", model, out := tiny.folder / f"out-{index}", ranks=2 - index)
        rounding = 1e-6 if name == "adapter" else 0  # Its merge is kept in fp32.
        assert_close(load_file(out / WEIGHTS), load_file(whole / "model" / WEIGHTS), rounding)
    shutil.rmtree(base)
    assert f"{parts}/kept-base" in tiny.run("train", "parts", *lora, expect=2).stderr


def test_a_resume_compares_arrays_by_their_contents(tiny):
    def start_from(name, value, **options):
        (path := tiny.folder / name).parent.mkdir(exist_ok=True)
        np.save(path, np.full(24, value, "f4"))
        array = f"model.arrays=encoder.final_layer_norm.weight={path}"
        return tiny.run("train", "run", array, **options).stderr

    start_from("a/norm.npy", 1)
    assert "model.arrays is not what" in start_from("b/norm.npy", 2, expect=2)
    assert "complete" in start_from("b/renamed.npy", 1)
