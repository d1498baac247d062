"""Which weights eval, predict and score take, and that nothing they write replaces other work."""

import json
import shutil

import pytest
from launch import read_jsonl, t5mpi
from tiny import Tiny, checkpoints, state, write_jsonl

DECODED = ["eval.metrics=chrf", "decode.max_tokens=3"]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def scores(*words, **options):
    return json.loads(t5mpi("eval", *words, **options).stdout)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("weights"))
    text = tiny.input.read_text().replace("[train]", 'validation = "dev.jsonl"\n[train]')
    tiny.input.write_text(text + '[predict]\ninput = "dev.jsonl"\n[decode]\nmax_tokens = 3\n')
    tiny.run_folder = tiny.train("run", "checkpoint.every=2", "checkpoint.keep=all")
    tiny.best = scores(tiny.run_folder)
    return tiny


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made.run_folder, tmp_path / "copy")


@pytest.mark.parametrize("released", [False, True])
def test_a_copied_run_means_the_folder_that_it_is_in(made, run, released):
    if released:
        text = (run / "settings.toml").read_text().replace("the run in this folder", "this run")
        (run / "settings.toml").write_text(text.replace('"."', f'"{made.run_folder}"'))
    before = snapshot(made.run_folder)
    t5mpi(run / "settings.toml", "train.steps=5")
    t5mpi("predict", ".", cwd=run)
    assert state(run)["step"] == 5 and (run / "predictions.jsonl").exists()
    assert snapshot(made.run_folder) == before


def test_untrained_weights_are_the_last_word_unless_they_are_asked_for(made, tmp_path):
    for command in ("eval", "predict", "score"):
        log = made.run(command, tmp_path / command).stderr
        last = log[log.rindex("warning: ") :]
        assert "untrained" in last and str(tmp_path / command) in last and last.count("\n") == 2
    asked = made.run("eval", tmp_path / "asked", "--weights=initial")
    assert "untrained" not in asked.stderr
    assert json.loads(asked.stdout)["weights"] == "initial"


def test_a_checkpoint_of_step_0_counts_as_untrained(made, tmp_path):
    made.train(tmp_path / "run", "train.steps=0")
    assert "untrained weights of step 0" in made.run("eval", tmp_path / "run").stderr


def test_a_finished_run_says_that_other_validation_rows_change_nothing(made, run):
    log = made.run("train", run, f"data.validation={made.data}").stderr
    assert "no effect on a finished run" in log
    assert "no effect" not in made.run("train", run).stderr


def test_the_export_stands_in_for_checkpoints_that_are_gone(made, run):
    shutil.rmtree(run / "checkpoints")
    for words in ([run], [made.input, f"run.output={run}", f"model.from={run}"]):
        result = scores(*words)
        assert (result["step"], result["loss"]) == (made.best["step"], made.best["loss"])
        assert result["model"] == str(run / "model")


def test_every_evaluation_is_kept_with_its_weights_and_data(made, run, tmp_path):
    other = write_jsonl(tmp_path / "dev.jsonl", made.rows[:3])
    variants = [[], [f"data.validation={other}"], ["decode.max_tokens=2"]]
    variants += [[f"model.from={path}"] for path in checkpoints(run)[:2]]
    latest = run / "evaluations/eval-best.jsonl"
    latest.parent.mkdir(exist_ok=True)
    latest.write_text("of the release\n")
    printed = [scores(run, *DECODED, *words) for words in variants]
    assert scores(run, *DECODED) == printed[0]
    kept = read_jsonl(run / "results.jsonl")[1:]
    assert "decode.max_tokens=2" in [result.pop("settings") for result in kept][2]
    assert kept == printed
    assert [result["data"] for result in kept[:2]] == [[str(made.dev)], [str(other)]]
    assert [(result["step"], result["model"]) for result in kept[3:]] == [
        (int(path.stem[5:]), str(path)) for path in checkpoints(run)[:2]
    ]
    assert len({result["predictions"] for result in kept}) == len(variants)
    assert [len(read_jsonl(run / result["predictions"])) for result in kept] == [7, 3, 7, 7, 7]
    assert latest.read_bytes() == (run / printed[0]["predictions"]).read_bytes()
    assert [path.read_text() for path in latest.parent.glob("eval-best.*.jsonl")] == [
        "of the release\n"
    ]


def test_a_warm_start_acts_only_when_training_starts(made, tmp_path):
    warm = made.folder / "warm.toml"
    model = 'from = "run/model"\nload_skip = ["decoder.*"]\ndecoder_layers = 1\n'
    warm.write_text(f'extends = "input.toml"\n[model]\n{model}')
    words = [warm, f"run.output={tmp_path / 'warm'}"]
    assert scores(*words)["loss"] == made.best["loss"]
    assert scores(*words, "--weights=initial")["loss"] != made.best["loss"]
    t5mpi(*words)
    trained = f"model.from={tmp_path / 'warm/model'}"
    assert scores(*words, trained)["loss"] == scores(*words)["loss"]
    named = t5mpi("eval", *words, f"model.from={made.run_folder}/model").stderr
    assert f"not those that were trained in {tmp_path / 'warm'}" in named
    again = t5mpi(warm, trained, f"run.output={tmp_path / 'again'}", expect=2).stderr
    assert "model.load_skip already started the run" in again


def test_the_log_names_what_differs_from_the_training(made, run, tmp_path):
    other = ["data.source=say: {source_text}"]
    log = made.run("predict", run, *other).stderr
    assert 'data.source is "say: {source_text}", but was "source_text" in training' in log
    log = made.run("predict", run, "model.from=other/model", "--weights=best").stderr
    assert 'model.from is "other/model", but was not set in training' in log
    assert "but was" in made.run("score", run, other[0], f"model.from={run}/model").stderr
    assert "but was" not in made.run("predict", run).stderr
    assert "may flatter" in made.run("eval", run, "data.validation_split=3").stderr

    base = f"model.from={made.run_folder}/model"
    adapter = f"lora.from={made.train(tmp_path / 'lora', base, 'lora.rank=2')}/adapter"
    assert "trained on the base" not in made.run("check", "new", base, adapter).stderr
    log = made.run("check", "new", f"model.from={tmp_path}/lora/model", adapter).stderr
    assert f"trained on the base {made.run_folder}/model" in log


def test_the_default_outputs_replace_nothing(made, run):
    t5mpi("score", run)
    scores = (run / "scores.jsonl").read_bytes()
    assert (run / "predictions.jsonl").read_bytes() == scores
    t5mpi("predict", run)
    assert (run / "scores.jsonl").read_bytes() == scores
    first = (run / "predictions.jsonl").read_bytes()
    t5mpi("score", run)
    t5mpi("predict", run)
    t5mpi("predict", run, f"predict.input={made.data}")
    assert sorted(path.name for path in run.glob("predictions*")) == [
        "predictions.1.jsonl",
        "predictions.jsonl",
    ]
    assert (run / "predictions.1.jsonl").read_bytes() == first
    assert len(read_jsonl(run / "scores.jsonl")) == 7


@pytest.mark.parametrize("extension", ["jsonl", "csv", "txt"])
def test_neither_command_replaces_the_others_file(run, extension):
    for own, other in [("predict", "score"), ("score", "predict")]:
        output = f"predict.output={run}/{own}.{extension}"
        t5mpi(own, run, output)
        assert f"the output of {own}" in t5mpi(other, run, output, expect=2).stderr
        t5mpi(own, run, output)


def test_no_command_replaces_a_users_file(made, run, tmp_path):
    mine = write_jsonl(tmp_path / "metrics.jsonl", made.rows)
    shutil.copy(made.input, tmp_path / "settings.toml")
    (tmp_path / "report.html").write_text("<!DOCTYPE html><p>mine")
    before = snapshot(tmp_path)
    assert "is no report" in t5mpi("report", run, run, cwd=tmp_path, expect=2).stderr
    for path in (mine, run / "metrics.jsonl"):
        assert (
            "does not replace" in t5mpi("predict", run, f"predict.output={path}", expect=2).stderr
        )
    assert "no run wrote" in made.run("train", tmp_path, expect=2).stderr
    assert snapshot(tmp_path) == before


def test_another_seed_is_sent_to_another_folder_and_not_to_these_weights(made, run):
    for change in ("run.seed=2", "optimizer.learning_rate=1e-3"):
        log = made.run("train", run, change, expect=2).stderr
        assert "give run.output another folder" in log and "model.from" not in log
