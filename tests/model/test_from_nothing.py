"""A vocabulary, pretraining, fine-tuning, averaging and distilling, by t5mpi's commands alone."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
import sentencepiece
from corpora import bookings
from launch import events, read_jsonl, t5mpi
from safetensors.numpy import load_file
from tiny import write_jsonl

PRETRAIN = """\
[run]
output = "pre"
device = "cpu"
precision = "fp32"
threads = 1
[model]
preset = "t5-v1_1-small"
tokenizer = "spiece.model"
vocab_size = 700
d_model = 32
d_ff = 64
d_kv = 16
heads = 2
encoder_layers = 1
decoder_layers = 1
[data]
train = "corpus.txt"
objective = "span_corruption"
max_source_tokens = 32
[train]
steps = 20
[optimizer]
learning_rate = 3e-3
"""
FINETUNE = """\
[run]
output = "tuned"
device = "cpu"
precision = "fp32"
threads = 1
[model]
from = "pre"
[data]
train = "pairs.jsonl"
[train]
steps = 150
[optimizer]
learning_rate = 3e-3
[checkpoint]
every = 10
keep = 3
[decode]
max_tokens = 12
"""
RARE = "£3 at the café, 5 m³ ½ ﬁ"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nothing")
    rows = bookings()[:200]
    (folder / "corpus.txt").write_text("".join(row["request"] + "\n" for row in rows))
    if "T5MPI_TEST_DATA" in os.environ:
        shutil.copy(Path(os.environ["T5MPI_TEST_DATA"]) / "botchan.txt", folder / "corpus.txt")
    pairs = [{"source_text": row["request"], "target_text": row["request"][:12]} for row in rows]
    write_jsonl(folder / "pairs.jsonl", [*pairs, {"source_text": RARE, "target_text": RARE}])
    (folder / "pre.toml").write_text(PRETRAIN)
    (folder / "tune.toml").write_text(FINETUNE)
    t5mpi("vocab", folder / "pre.toml", folder / "tune.toml")
    t5mpi(folder / "pre.toml")
    t5mpi(folder / "tune.toml")
    return folder


def test_the_vocabulary_has_t5s_ids_and_loses_no_character(folder):
    model = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    assert (model.pad_id(), model.eos_id(), model.unk_id(), model.bos_id()) == (0, 1, 2, -1)
    assert 400 < len(model) <= 600
    assert not any(map(model.is_byte, model.encode(RARE)))
    texts = [row["source_text"] for row in read_jsonl(folder / "pairs.jsonl")] + ["unseen: 猫 🐈"]
    lines = "".join(text + "\n" for text in texts)
    ids = t5mpi("tokenize", folder / "tuned", stdin=lines).stdout
    assert [list(map(int, line.split())) for line in ids.splitlines()] == [
        [*model.encode(text), 1] for text in texts
    ]
    assert t5mpi("tokenize", folder / "tuned", "--decode", stdin=ids).stdout == lines

    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder / "tuned" / "model")
    assert [" ".join(map(str, row)) for row in theirs(texts).input_ids] == ids.splitlines()
    assert theirs.convert_tokens_to_ids("<extra_id_0>") == len(model) + 99


def test_vocab_replaces_no_file_and_names_a_size_that_is_too_small(folder):
    assert "exists" in t5mpi("vocab", folder / "pre.toml", expect=2).stderr
    small = [f"model.tokenizer={folder / 'small.model'}", "model.vocab_size=365"]
    assert "every character" in t5mpi("vocab", folder / "pre.toml", *small, expect=2).stderr
    assert not (folder / "small.model").exists()


def test_check_shows_rows_with_their_sentinels(folder):
    lines = t5mpi("check", folder / "pre.toml", "--show", "10").stdout.splitlines()
    assert lines[::3] == [f"Training row {number}" for number in range(1, 11)]
    for source, target in zip(lines[1::3], lines[2::3], strict=True):
        assert source.startswith("  source: ") and " <extra_id_0>" in source
        assert target.startswith("  target: <extra_id_0> ") and target.endswith(" </s>")


def test_the_mean_of_the_last_checkpoints_gives_transformers_texts(folder):
    from transformers import AutoTokenizer

    t5mpi("export", folder / "tuned", folder / "mean", "--last", "3", ranks=2)
    parts = []
    for path in sorted((folder / "tuned" / "checkpoints").glob("*.h5")):
        t5mpi("export", path, folder / path.stem)
        parts.append(load_file(folder / path.stem / "model.safetensors"))
    for name, mean in load_file(folder / "mean" / "model.safetensors").items():
        expected = np.mean([part[name] for part in parts], axis=0, dtype=np.float64)
        assert np.allclose(mean, expected, rtol=1e-7, atol=0), name

    texts = [row["source_text"] for row in read_jsonl(folder / "pairs.jsonl")[-12:]]
    settings = ["decode.max_tokens=12", "run.precision=fp32", "run.device=cpu"]
    ours = t5mpi("generate", folder / "mean", *settings, "--", *texts).stdout.splitlines()
    tokenizer = AutoTokenizer.from_pretrained(folder / "mean")
    model = oracle.load_model(folder / "mean")
    outputs = oracle.generate(model, tokenizer(texts).input_ids, len(tokenizer), max_new_tokens=12)
    assert ours == [tokenizer.decode(ids[0], skip_special_tokens=True) for ids in outputs]
    assert len(set(ours)) > 1


def test_only_models_of_one_origin_are_averaged(folder):
    def export(*words, expect=2):
        return t5mpi("export", *words, folder / "soup", expect=expect).stderr

    assert "checkpoint.keep = 4" in export(folder / "tuned", "--last", "4")
    for name, change in [("seed", "run.seed=2"), ("wider", "model.d_ff=72")]:
        t5mpi(folder / "pre.toml", f"run.output={folder / name}", change, "train.steps=1")
    assert "did not start from the same weights" in export(folder / "pre", folder / "seed")
    assert "differ in their tensors" in export(folder / "pre", folder / "wider")
    edited = shutil.copytree(folder / "pre" / "model", folder / "edited")
    config = json.loads((edited / "config.json").read_text())
    (edited / "config.json").write_text(
        json.dumps(config | {"relative_attention_max_distance": 99})
    )
    assert "differ in their relative_attention_max_distance" in export(folder / "pre", edited)
    assert not (folder / "soup").exists()
    (edited / "config.json").write_text(
        json.dumps(config | {"dropout_rate": 0.3, "pad_token_id": 2})
    )
    export(edited, folder / "tuned", expect=0)


def test_weights_takes_a_step(folder):
    words = ["eval", folder / "tune.toml", f"data.validation={folder / 'pairs.jsonl'}", "--weights"]
    result = json.loads(t5mpi(*words, "140").stdout)
    assert (result["step"], result["weights"]) == (140, "chosen")
    assert "no whole checkpoint of step 10" in t5mpi(*words, "10", expect=2).stderr


def test_a_student_trains_on_a_teachers_file_and_is_scored_on_another(folder):
    rows = read_jsonl(folder / "pairs.jsonl")[:40]
    write_jsonl(folder / "twice.jsonl", rows + rows[::-1])
    words = ["predict", folder / "tune.toml", f"predict.input={folder / 'twice.jsonl'}"]
    words += [f"predict.output={folder / 'taught.jsonl'}", "predict.keep=source_text"]
    assert "already" in t5mpi(*words, "predict.column=source_text", expect=2).stderr
    for ranks in [1, 2]:
        t5mpi(*words, "predict.unique=true", "predict.column=answer", ranks=ranks)
    taught = read_jsonl(folder / "taught.jsonl")
    assert [r["source_text"] for r in taught] == list(dict.fromkeys(r["source_text"] for r in rows))

    gold = '[[data.mixture]]\nname = "{}"\nvalidation = "twice.jsonl"\n'
    student = '[[data.mixture]]\nname = "taught"\ntrain = "taught.jsonl"\ntarget = "answer"\n'
    text = FINETUNE.replace('train = "pairs.jsonl"\n', "").replace('"tuned"', '"student"')
    (folder / "student.toml").write_text(text + gold.format("a") + student + gold.format("b"))
    t5mpi(folder / "student.toml", "train.steps=2", "eval.best=a/loss")
    assert [event["task"] for event in events(folder / "student", "eval")] == ["a", "b"]
    assert [event["rows"] for event in events(folder / "student", "train")] == [8, 8]
