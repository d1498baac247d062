"""predict and score against transformers' generate, on a tiny model that has learnt a little."""

import collections
import csv
import math
import shutil

import oracle
import pytest
from emulated import machine
from launch import EMULATED, read_jsonl, t5mpi
from model_folders import edit_json
from tiny import Tiny, generated_rows, write_jsonl

BYTE_IDS = 384
LIMIT = 20


class Trained:
    def __init__(self, folder):
        self.tiny = Tiny(folder, rows=400)
        self.output = self.tiny.train("run", "train.steps=120", "model.dropout=0")
        self.rows = generated_rows(23, seed=5)
        self.input = write_jsonl(folder / "test.jsonl", self.rows)
        self.sources = oracle.byte_batch(self.rows)[0]
        self.model = oracle.load_model(self.output / "model")

    def write(self, *overrides, command="predict", name=None, **options):
        path = self.tiny.folder / (name or f"{command}.jsonl")
        files = [f"predict.input={self.input}", f"predict.output={path}"]
        limit = f"decode.max_tokens={LIMIT}"
        self.log = self.tiny.run(command, "run", *files, limit, *overrides, **options).stderr
        return path

    def records(self, *overrides, **options):
        return read_jsonl(self.write(*overrides, **options))

    def generate(self, **options):
        return oracle.generate(self.model, self.sources, BYTE_IDS, max_new_tokens=LIMIT, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("decoding"))


def text_of(ids):
    return bytes(i - 3 for i in ids if 3 <= i < 259).decode(errors="ignore")


def assert_same_records(records, expected):
    assert [r["prediction"] for r in records] == [r["prediction"] for r in expected]
    assert [r["log_probability"] for r in records] == pytest.approx(
        [r["log_probability"] for r in expected], rel=1e-4
    )


# Each setting's name here, and in transformers.
NAMES = {
    "beams": "num_beams",
    "candidates": "num_return_sequences",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "min_tokens": "min_new_tokens",
}
SEARCHES = [
    {},
    {"repetition_penalty": 1.5},
    {"repetition_penalty": 0.7, "no_repeat_ngram": 3},
    {"no_repeat_ngram": 1},
    {"no_repeat_ngram": 2, "min_tokens": 9},
    {"beams": 4},
    {"beams": 5, "candidates": 2, "length_penalty": 0.5},
    {"beams": 3, "length_penalty": -0.5},
    {"beams": 4, "candidates": 3, "length_penalty": 2.0},
    {"beams": 2, "length_penalty": 0.0, "min_tokens": 4},
    {"beams": 3, "candidates": 3, "repetition_penalty": 2.5, "no_repeat_ngram": 2},
    {"beams": 24, "candidates": 2, "repetition_penalty": 1.3, "min_tokens": 3},
]


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_outputs_equal_transformers(trained, search):
    overrides = [f"decode.{key}={value}" for key, value in search.items()]
    records = trained.records(*overrides, "decode.batch_size=6")
    expected = trained.generate(**{NAMES[key]: value for key, value in search.items()})
    assert [record["row"] for record in records] == list(range(len(trained.rows)))
    assert len({record["prediction"] for record in records}) > 3
    for record, source, outputs in zip(records, trained.sources, expected, strict=True):
        assert record["prediction"] == text_of(outputs[0])
        for candidate, ids in zip(record.get("candidates", [record]), outputs, strict=True):
            assert candidate["prediction"] == text_of(ids)
            assert (candidate["tokens"], candidate["truncated"]) == (len(ids), ids[-1] != 1)
            assert candidate["log_probability"] == pytest.approx(
                oracle.log_probability(trained.model, source, ids), rel=1e-4
            )


def test_candidates_come_best_first_with_their_scores(trained):
    for record in trained.records("decode.beams=4", "decode.candidates=3"):
        scores = [candidate["score"] for candidate in record["candidates"]]
        per_token = [each["log_probability"] / each["tokens"] for each in record["candidates"]]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)
        assert scores == pytest.approx(per_token, rel=1e-5)


def test_a_folders_generation_config_acts_only_on_request(trained, tmp_path):
    folder = shutil.copytree(trained.output / "model", tmp_path / "model")
    edit_json(folder / "generation_config.json", num_beams=4, no_repeat_ngram_size=1, max_length=3)
    assert trained.records() == trained.records(f"model.from={folder}")
    assert "num_beams" in trained.log and "decode.from_model = true" in trained.log

    def texts(*overrides, **options):
        records = trained.records(f"model.from={folder}", "decode.from_model=true", *overrides)
        model = oracle.load_model(folder)
        outputs = model.generate(**oracle.encoder_inputs(trained.sources), **options).tolist()
        assert [record["prediction"] for record in records] == list(map(text_of, outputs))

    texts(max_new_tokens=LIMIT)
    texts("decode.beams=1", max_new_tokens=LIMIT, num_beams=1)
    edit_json(folder / "generation_config.json", bad_words_ids=[[9999]], forced_eos_token_id=1)
    trained.write(f"model.from={folder}", "decode.from_model=true", expect=2)
    assert "sets bad_words_ids, forced_eos_token_id, which t5mpi cannot follow" in trained.log


# The bytes "a", "b", "c" and the space are 100, 101, 102 and 35.
BAD_WORDS = [[1], [100], [35, 101], [0, 102], [102, 102, 102], [103, 1]]


@pytest.mark.parametrize(
    ("search", "own"),
    [
        ({"num_beams": 3, "length_penalty": 2.0}, {"early_stopping": True}),
        ({"num_beams": 2, "length_penalty": 2.0}, {"early_stopping": "never"}),
        ({"repetition_penalty": 1.2}, {"bad_words_ids": BAD_WORDS, "forced_bos_token_id": 100}),
        ({"num_beams": 3}, {"bad_words_ids": BAD_WORDS}),
        ({"num_beams": 3}, {"forced_bos_token_id": 104}),
    ],
    ids=str,
)
def test_keys_with_no_setting_are_followed_and_exported(trained, tmp_path, search, own):
    folder = shutil.copytree(trained.output / "model", tmp_path / "model")
    edit_json(folder / "generation_config.json", **search, **own)
    settings = [f"model.from={folder}", "decode.from_model=true", f"decode.max_tokens={LIMIT}"]
    predictions = [record["prediction"] for record in trained.records(*settings)]
    assert predictions != [text_of(best) for [best] in trained.generate(**search)]
    model = oracle.load_model(Tiny(tmp_path).train("run", *settings, "train.steps=0") / "model")
    assert all(getattr(model.generation_config, key) == own[key] for key in own)
    outputs = model.generate(**oracle.encoder_inputs(trained.sources)).tolist()
    assert predictions == list(map(text_of, outputs))


def test_plain_generate_on_a_runs_export_gives_its_predictions(trained, tmp_path):
    source = shutil.copytree(trained.output / "model", tmp_path / "source")
    tasks = {"summarization": {"prefix": "summarize: ", "num_beams": 4, "length_penalty": 2.0}}
    edit_json(source / "config.json", task_specific_params=tasks, n_positions=512)
    unfollowed = {"forced_bos_token_id": 90}
    edit_json(source / "generation_config.json", bos_token_id=0, top_p=0.5, **unfollowed)
    tiny, run = Tiny(tmp_path), tmp_path / "run"
    decoding = "beams=3 length_penalty=2 repetition_penalty=1.3 min_tokens=22 max_tokens=25"
    settings = [f"model.from={source}", "train.steps=0", f"predict.input={trained.input}"]
    settings += [f"decode.{word}" for word in decoding.split()]
    assert "forced_bos_token_id" in tiny.run("train", "run", *settings).stderr
    tiny.run("predict", "run", *settings, "--weights=last")
    t5mpi("export", run, tmp_path / "again")
    t5mpi("export", run / "model", tmp_path / "copy")
    for name in ["config.json", "generation_config.json"]:
        texts = {(tmp_path / f / name).read_text() for f in ["run/model", "again", "copy"]}
        assert len(texts) == 1

    model = oracle.load_model(run / "model")
    outputs = model.generate(**oracle.encoder_inputs(trained.sources)).tolist()
    predictions = [record["prediction"] for record in read_jsonl(run / "predictions.jsonl")]
    assert predictions == list(map(text_of, outputs))
    assert repr((model.config.task_specific_params, model.config.n_positions)) == repr((tasks, 512))
    kept = model.generation_config
    assert (kept.bos_token_id, kept.not_applied) == (0, unfollowed)
    kept.validate(strict=True)


def test_a_line_of_a_text_file_fills_the_template(trained, tmp_path):
    lines = tmp_path / "lines.txt"
    lines.write_text("ab\nhg f\n")
    whole = write_jsonl(tmp_path / "a.jsonl", [{"source_text": s} for s in ("c ab", "c hg f")])
    records = trained.records(f"predict.input={lines}", "data.source=c {text}")
    assert records == trained.records(f"predict.input={whole}")


SAMPLING = ["decode.sample=true", "decode.candidates=2"]
MODES = {
    "greedy": [],
    "beams": ["decode.beams=3", "decode.repetition_penalty=1.3", "decode.no_repeat_ngram=3"],
    "many beams": ["decode.beams=9", "decode.no_repeat_ngram=3"],
    "top-k": [*SAMPLING, "decode.top_k=5"],
    "top-p": [*SAMPLING, "decode.top_k=0", "decode.top_p=0.9", "decode.repetition_penalty=1.2"],
}


@pytest.mark.sanitize
@pytest.mark.parametrize("mode", MODES)
def test_outputs_do_not_depend_on_grid_or_batch(trained, mode):
    alone = trained.records(*MODES[mode])
    spread = trained.records(*MODES[mode], "grid.model=2", "decode.batch_size=2", ranks=4)
    assert_same_records(spread, alone)


@pytest.mark.parametrize("mode", MODES)
def test_outputs_are_the_same_on_the_emulated_gpu(trained, tmp_path, mode):
    few = f"predict.input={write_jsonl(tmp_path / 'few.jsonl', trained.rows[:4])}"
    settings = [*MODES[mode], few, "decode.max_tokens=8", "decode.batch_size=3"]
    on_gpu = ["run.device=cuda", "grid.model=2"]
    emulated = trained.records(*settings, *on_gpu, ranks=2, program=EMULATED, env=machine(gpus=2))
    assert_same_records(emulated, trained.records(*settings))


@pytest.mark.parametrize("mode", MODES)
def test_outputs_are_the_same_from_graphs_with_padding_queries(trained, tmp_path, mode):
    few = f"predict.input={write_jsonl(tmp_path / 'few.jsonl', trained.rows[:7])}"
    settings = [*MODES[mode], few, "decode.max_tokens=8", "decode.batch_size=4"]
    env = machine(counts=tmp_path / "counts")
    emulated = trained.records(*settings, "run.device=cuda", program=EMULATED, env=env)
    assert_same_records(emulated, trained.records(*settings))
    assert read_jsonl(tmp_path / "counts")[0]["checked_replays"] > 5


@pytest.mark.parametrize(
    ("top_k", "top_p", "temperature"),
    [(0, 1.0, 1.0), (4, 1.0, 3.0), (0, 0.8, 2.0), (200, 0.9, 2.0)],
)
def test_samples_follow_transformers_distribution(trained, tmp_path, top_k, top_p, temperature):
    import torch
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    draws = 3000
    same_rows = write_jsonl(tmp_path / "same.jsonl", trained.rows[1:2] * (draws // 10))
    settings = [f"decode.top_k={top_k}", f"decode.top_p={top_p}", "decode.max_tokens=1"]
    settings += [f"decode.temperature={temperature}", "decode.sample=true", "decode.candidates=10"]
    records = trained.records(*settings, f"predict.input={same_rows}")
    counts = collections.Counter(c["prediction"] for r in records for c in r["candidates"])

    with torch.no_grad():
        scores = oracle.logits_and_labels(trained.model, trained.sources[1:2], [[1]])[0]
    scores = TemperatureLogitsWarper(temperature)(None, scores[:, :BYTE_IDS])
    scores = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or BYTE_IDS)(None, scores))
    chances = collections.Counter()
    for token, chance in enumerate(scores.softmax(-1)[0].tolist()):
        chances[text_of([token])] += chance
    assert len(counts) > 1
    for text, chance in chances.items():
        deviation = math.sqrt(draws * chance * (1 - chance))
        assert abs(counts[text] - draws * chance) <= 4.5 * deviation + (2 if chance else 0), text


def test_samples_follow_the_seed(trained):
    first = trained.records(*SAMPLING)
    assert trained.records(*SAMPLING) == first
    assert trained.records(*SAMPLING, "run.seed=2") != first


@pytest.mark.sanitize
def test_scores_equal_transformers_on_any_grid(trained):
    records = trained.records("grid.model=2", "train.accumulate=2", command="score", ranks=4)
    targets = oracle.byte_batch(trained.rows)[1]
    for row, (record, source, target) in enumerate(
        zip(records, trained.sources, targets, strict=True)
    ):
        expected = pytest.approx(oracle.log_probability(trained.model, source, target), rel=1e-5)
        assert record == {
            "row": row,
            "log_probability": expected,
            "tokens": len(target),
            "truncated": False,
        }


def test_scoring_a_prediction_gives_its_log_probability(trained, tmp_path):
    ending_soon = ["decode.beams=4", "decode.length_penalty=0"]
    predicted = trained.write(*ending_soon, 'predict.keep=["source_text"]', name="kept.jsonl")
    scored = trained.records(
        f"predict.input={predicted}", "data.target=prediction", command="score"
    )
    pairs = [
        pair for pair in zip(read_jsonl(predicted), scored, strict=True) if not pair[0]["truncated"]
    ]
    assert len(pairs) > 5
    for prediction, score in pairs:
        assert score["log_probability"] == pytest.approx(prediction["log_probability"], rel=1e-5)
        assert score["tokens"] == prediction["tokens"]


def test_outputs_that_reach_the_limit_are_flagged_and_counted(trained):
    records = trained.records("decode.max_tokens=5")
    cut = sum(record["truncated"] for record in records)
    assert 0 < cut < len(records)
    assert f"{cut} of {len(records)} predictions were cut" in trained.log


def test_the_default_limit_is_the_target_length(trained):
    files = [f"predict.input={trained.input}", "decode.min_tokens=60", "data.max_target_tokens=60"]
    trained.tiny.run("predict", "run", *files)
    assert {r["tokens"] for r in read_jsonl(trained.output / "predictions.jsonl")} == {60}


def test_ids_past_the_tokenizer_are_never_chosen(trained, tmp_path):
    import torch

    model = oracle.load_model(trained.output / "model")
    with torch.no_grad():
        model.lm_head.weight[BYTE_IDS:] = 2 * model.lm_head.weight[3 + ord("a") : 7 + ord("a")]
    model.save_pretrained(tmp_path)
    records = trained.records(f"model.from={tmp_path}", "grid.model=2", ranks=2)
    assert "named weights" in trained.log
    assert [r["prediction"] for r in records] == [text_of(ids[0]) for ids in trained.generate()]
    unmasked = oracle.generate(model, trained.sources, model.config.vocab_size, max_new_tokens=3)
    assert any(token >= BYTE_IDS for ids in unmasked for token in ids[0])


def test_every_output_format_holds_the_same_predictions(trained):
    keep, window = 'predict.keep=["target_text"]', "decode.batch_size=1"
    expected = [r["prediction"] for r in trained.records()]
    assert trained.write(name="out.txt").read_text().splitlines() == expected
    for name, options in [("out.csv", {}), ("out.tsv", {"delimiter": "\t"})]:
        with trained.write(keep, window, name=name).open(newline="") as file:
            rows = list(csv.DictReader(file, **options))
        assert [row["prediction"] for row in rows] == expected
        assert [row["target_text"] for row in rows] == [row["target_text"] for row in trained.rows]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["decode.beams=4", "decode.candidates=5"], "decode.candidates"),
        (['predict.keep=["tokens"]'], "a field of every record"),
        (['predict.keep=["absent"]'], "absent"),
        (["predict.output=out.xlsx"], ".jsonl"),
        (["predict.output=out.txt", "decode.beams=2", "decode.candidates=2"], "one text a row"),
        (["--weights", "newest"], "best, last, initial or a step"),
    ],
)
def test_what_cannot_be_done_is_refused(trained, overrides, words):
    path = trained.write(*overrides, name="refused.jsonl", expect=2)
    assert words in trained.log
    assert not list(path.parent.glob("refused*"))


def test_data_is_never_overwritten(trained):
    for path in (trained.input, trained.tiny.data):
        before = path.read_bytes()
        trained.write(name=path.name, expect=2)
        assert path.read_bytes() == before
