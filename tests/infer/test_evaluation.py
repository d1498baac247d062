"""Evaluation during training and by `t5mpi eval`: rows, references, the best and patience."""

import json

import numpy as np
import oracle
import pytest
from emulated import counts, machine
from launch import EMULATED, events, read_jsonl, t5mpi
from safetensors.numpy import load_file
from tiny import Tiny, checkpoints, state, tensors, write_jsonl

EVERY_METRIC = 'eval.metrics=["loss", "exact_match", "bleu", "chrf", "rouge", "squad"]'
TEXT_FIELDS = ["exact_match", "bleu", "chrf", "rouge1", "rouge2", "rougeL", "rougeLsum"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("evaluation"), rows=400)
    tiny.train("run", "train.steps=120", "model.dropout=0")
    return tiny


def evaluate(tiny, *overrides, **options):
    settings = [f"data.validation={tiny.dev}", "decode.max_tokens=20", *overrides]
    result = json.loads(tiny.run("eval", "run", *settings, **options).stdout.splitlines()[-1])
    tiny.predictions = result.pop("predictions", None)
    for name in ("weights", "model", "data", "data_fingerprint"):
        del result[name]
    return result


def saved_predictions(tiny):
    return read_jsonl(tiny.folder / "run" / tiny.predictions)


def test_the_loss_is_the_mean_over_real_target_tokens(trained):
    model = oracle.load_model(trained.folder / "run" / "model")
    for rows in (7, 3):
        loss = oracle.mean_loss(model, *oracle.byte_batch(trained.dev_rows[:rows]))
        result = evaluate(trained, f"eval.max_rows={rows}", "train.batch_size=2")
        assert result == {
            "event": "eval",
            "step": 120,
            "rows": rows,
            "loss": pytest.approx(loss, rel=1e-5),
        }


@pytest.mark.sanitize
@pytest.mark.parametrize(("ranks", "model"), [(2, 1), (4, 2), (8, 1)])
def test_seven_rows_count_once_on_any_grid(trained, ranks, model):
    alone = evaluate(trained, EVERY_METRIC)
    fields = ["event", "step", "rows", "loss", *TEXT_FIELDS, "squad_em", "squad_f1"]
    assert list(alone) == [*fields, "length_ratio", "truncated", "bleu_signature", "chrf_signature"]
    assert alone["rows"] == 7
    assert alone["chrf"] > 0
    spread = evaluate(trained, EVERY_METRIC, f"grid.model={model}", ranks=ranks)
    assert spread == {**alone, "loss": pytest.approx(alone["loss"], rel=1e-5)}


@pytest.mark.sanitize
def test_the_loss_from_the_prefills_is_that_of_a_pass_of_its_own(trained, tmp_path):
    """A source has 1 to 7 rows, so its rows share micro-batches with others', and span several."""
    rows = [
        {**row, "target_text": row["source_text"][turn:] + "z"}
        for turn in range(7)
        for row in trained.dev_rows[turn:]
    ]
    settings = [f"data.validation={write_jsonl(tmp_path / 'groups.jsonl', rows)}", EVERY_METRIC]
    settings += ["eval.group_by=source_text", "train.batch_size=4", "decode.batch_size=3"]
    model = oracle.load_model(trained.folder / "run" / "model")
    expected = oracle.mean_loss(model, *oracle.byte_batch(rows))
    assert evaluate(trained, *settings)["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_source_is_encoded_once_for_the_loss_and_the_decoding(tiny):
    def on_a_gpu(layers, metric):
        path = tiny.folder / f"{layers}-{metric}.counts"
        settings = [f"data.validation={tiny.dev}", f"eval.metrics=['{metric}']", "eval.max_rows=2"]
        settings += ["run.device=cuda", "decode.max_tokens=1", f"model.encoder_layers={layers}"]
        done = tiny.run("eval", "none", *settings, program=EMULATED, env=machine(counts=path))
        return counts(path)[0]["products"], json.loads(done.stdout)["loss"]

    fewer, _ = on_a_gpu(1, "chrf")
    more, loss = on_a_gpu(2, "chrf")
    assert more - fewer == 4  # The matmuls of one block: two for attention, two for the FFN.
    assert loss == pytest.approx(on_a_gpu(2, "loss")[1], rel=1e-5)


def test_grouped_rows_are_one_input_with_references_as_written(trained, tmp_path):
    import sacrebleu

    sources = [row["source_text"] for row in trained.dev_rows]
    references = [[text[:8] + " é", text, text[:3]] for text in sources]
    rows = [
        {"source_text": source, "target_text": texts[turn]}
        for turn in range(3)
        for source, texts in zip(sources, references, strict=True)
    ]
    settings = [f"data.validation={write_jsonl(tmp_path / 'groups.jsonl', rows)}", EVERY_METRIC]
    result = evaluate(trained, *settings, "eval.group_by=source_text", "data.max_target_tokens=4")
    saved = saved_predictions(trained)
    assert (result["rows"], result["inputs"]) == (21, 7)
    assert [(r["source"], r["references"]) for r in saved] == list(
        zip(sources, references, strict=True)
    )
    predictions = [record["prediction"] for record in saved]
    expected = sacrebleu.corpus_chrf(predictions, list(zip(*references, strict=True))).score
    assert result["chrf"] == pytest.approx(expected, abs=1e-6)

    cut = evaluate(trained, *settings, "eval.group_by=source_text", "eval.max_rows=4")
    assert (cut["rows"], cut["inputs"]) == (4, 4)
    assert [record["references"] for record in saved_predictions(trained)] == references[:4]


def test_the_bleu_tokenizer_is_the_one_that_is_set(trained, tmp_path):
    import sacrebleu

    wordy = [
        EVERY_METRIC,
        "decode.sample=true",
        "decode.temperature=2",
        "decode.min_tokens=60",
        "decode.max_tokens=60",
    ]
    evaluate(trained, *wordy)
    saved = saved_predictions(trained)
    predictions = [record["prediction"] for record in saved]
    references = [text + " «end»" for text in predictions]
    rows = [
        {"source_text": record["source"], "target_text": reference}
        for record, reference in zip(saved, references, strict=True)
    ]
    settings = [f"data.validation={write_jsonl(tmp_path / 'quoted.jsonl', rows)}", *wordy]
    expected = {
        name: sacrebleu.corpus_bleu(predictions, [references], tokenize=name).score
        for name in ("13a", "intl")
    }
    assert expected["13a"] > 1.01 * expected["intl"], predictions
    for name, score in expected.items():
        result = evaluate(trained, *settings, f"eval.bleu_tokenizer={name}")
        assert result["bleu"] == pytest.approx(score, abs=1e-6)


def test_weights_asked_for_win_over_a_model_on_the_command_line(trained):
    named = [f"data.validation={trained.dev}", f"model.from={trained.folder / 'run' / 'model'}"]
    assert "named weights" in trained.run("eval", "run", *named).stderr
    assert "of step 120" in trained.run("eval", "run", *named, "--weights", "last").stderr


def test_any_answer_in_a_nested_list_counts(trained, tmp_path):
    evaluate(trained, EVERY_METRIC)
    questions = [
        {"question": r["source"], "answers": [{"text": "wrong"}, {"text": r["prediction"] + extra}]}
        for r, extra in zip(
            saved_predictions(trained), ["", "", "", "x", "x", "x", "x"], strict=True
        )
    ]
    nested = tmp_path / "nested.json"
    nested.write_text(json.dumps({"data": [{"qas": questions[:2]}, {"qas": questions[2:]}]}))
    settings = ["data.records=data[].qas[]", "data.source=question", "data.target=answers[].text"]
    result = evaluate(trained, f"data.validation={nested}", EVERY_METRIC, *settings)
    assert result["exact_match"] == pytest.approx(300 / 7)


def test_evaluation_may_read_longer_sources_than_training(trained):
    whole = evaluate(trained)["loss"]
    assert evaluate(trained, "data.max_source_tokens=4")["loss"] != whole
    assert (
        evaluate(trained, "data.max_source_tokens=4", "eval.max_source_tokens=99")["loss"] == whole
    )


def test_device_memory_does_not_grow_with_the_file(trained, tmp_path):
    def memory(copies):
        path = write_jsonl(tmp_path / "rows.jsonl", trained.rows[:10] * copies)
        settings = [
            f"data.validation={path}",
            EVERY_METRIC,
            "decode.max_tokens=2",
            "decode.batch_size=8",
        ]
        log = trained.run("eval", "run", *settings).stderr
        return [line for line in log.splitlines() if line.startswith("Memory per rank")]

    assert memory(1) == memory(1000) != []


def test_a_small_file_takes_little_memory_whatever_the_batch(trained):
    assert evaluate(trained, "train.batch_size=1000000") == evaluate(trained)


@pytest.fixture
def overfitting(tiny):
    """Settings under which the validation loss soon gets worse."""
    unlike = [{"source_text": "ab", "target_text": "abXYZ" * 2}] * 2
    validation = f"data.validation={write_jsonl(tiny.dev, unlike)}"
    return [validation, "eval.every=2", "eval.patience=3", "train.steps=200", "checkpoint.keep=1"]


def test_patience_ends_the_run_and_the_best_is_exported(tiny, overfitting):
    # On the cpu back end, `eval` packs the weights and so rounds otherwise than training does.
    tiny.input.write_text(tiny.input.read_text().replace('"cpu"', '"reference"'))
    output = tiny.train("run", *overfitting)
    evaluations = events(output, "eval")
    best = min(evaluations, key=lambda event: event["loss"])
    last = evaluations[-1]
    assert last["step"] == best["step"] + 6 < 200
    assert (state(output)["reason"], state(output)["step"]) == ("patience", last["step"])
    assert [int(path.stem[5:]) for path in checkpoints(output)] == [best["step"], last["step"]]
    exported = load_file(output / "model" / "model.safetensors")
    at_best = tensors(tiny.train("short", f"train.steps={best['step']}"))
    assert all(np.array_equal(array, exported[name]) for name, array in at_best.items())

    assert "complete" in tiny.run("train", "run", *overfitting).stderr
    assert events(output, "eval") == evaluations
    for option, event in [([], best), (["--weights", "best"], best), (["--weights", "last"], last)]:
        result = evaluate(tiny, *option)
        assert (result["step"], result["loss"]) == (event["step"], event["loss"])
    initial = evaluate(tiny, "--weights", "initial")
    assert initial["step"] == 0
    assert initial["loss"] > best["loss"]
    assert evaluate(tiny, f"model.from={output / 'model'}")["loss"] == best["loss"]


def test_patience_survives_a_restart_after_every_evaluation(tiny, overfitting):
    unbroken = tiny.train("unbroken", *overfitting)
    last_step = state(unbroken)["step"]
    output = tiny.folder / "run"
    for step in range(2, last_step, 2):
        tiny.train("run", *overfitting, f"train.steps={step}")
    tiny.train("run", *overfitting)
    assert state(output) == state(unbroken)
    model = "model/model.safetensors"
    assert (output / model).read_bytes() == (unbroken / model).read_bytes()


def test_the_best_may_be_a_text_metric_and_each_evaluation_saves_predictions(tiny):
    settings = [f"data.validation={tiny.dev}", 'eval.metrics=["chrf"]', "eval.best=chrf"]
    output = tiny.train("run", *settings, "train.steps=60", "eval.every=10", "decode.max_tokens=9")
    evaluations = events(output, "eval")
    best = max(evaluations, key=lambda event: event["chrf"])
    assert len({event["chrf"] for event in evaluations}) > 1
    assert evaluate(tiny, *settings, "decode.max_tokens=9")["chrf"] == best["chrf"]
    for event in evaluations:
        assert len(read_jsonl(output / "evaluations" / f"step-{event['step']:08}.jsonl")) == 7


def test_evaluating_never_changes_what_is_learnt(tiny):
    settings = [f"data.validation={tiny.dev}", EVERY_METRIC, "eval.every=1", "decode.max_tokens=3"]
    watched, alone = tensors(tiny.train("watched", *settings)), tensors(tiny.train("alone"))
    assert all(np.array_equal(array, alone[name]) for name, array in watched.items())


def test_tensorboard_shows_one_unbroken_curve_after_two_restarts(tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = [f"data.validation={tiny.dev}", 'eval.metrics=["bleu"]', "decode.max_tokens=3"]
    settings += ["checkpoint.every=2", "eval.every=4", "checkpoint.keep=all"]
    for steps in (5, 9):
        output = tiny.train("run", *settings, f"train.steps={steps}")
        checkpoints(output)[-1].unlink()  # As if the job had been killed before this save.
    tiny.train("run", *settings, "train.steps=12")
    board = EventAccumulator(str(output / "tensorboard"), {"scalars": 0}).Reload()
    curve = board.Scalars("train/loss")
    assert [point.step for point in curve] == list(range(1, 13))
    logged = [event["loss"] for event in events(output, "train")]
    assert [point.value for point in curve] == pytest.approx(logged, rel=1e-6)
    assert [point.step for point in board.Scalars("eval/bleu")] == [4, 8, 12]
    assert [point.step for point in board.Tensors("eval/predictions")] == [4, 8, 12]


def test_eval_refuses_what_it_lacks(tiny):
    assert "data.validation" in tiny.run("eval", "run", expect=2).stderr
    arguments = tiny.arguments("run", f"data.validation={tiny.dev}")
    assert "has no checkpoint" in t5mpi("eval", *arguments, "--weights=best", expect=2).stderr
    assert "initial weights" in t5mpi("eval", *arguments).stderr
