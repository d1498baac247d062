"""model.add_tokens: the ids, the rows of the model, and what a run carries."""

import json
import random
import shutil

import numpy as np
import pytest
from corpora import published_vocabulary
from launch import read_jsonl, t5mpi
from model_folders import save_model, train_spiece, use_bytes
from tiny import assert_identical, tensors, write_jsonl
from tokenizing import WITH_SENTINELS, decode, encode, folder_of, save_codet5_style, theirs

ENTRIES, ROWS = 250, 256
FEW = ["<", "{", "}"]
MANY = [*FEW, *(chr(0x6771 + i) for i in range(37))]
GROWING = ["shared.weight", "lm_head.weight"]


class Project:
    """An input file beside the folder "model", which the test fills."""

    def __init__(self, folder):
        self.folder, self.model, self.input = folder, folder / "model", folder / "input.toml"
        self.input.write_text(
            'run.device = "cpu"\nrun.precision = "fp32"\nmodel.from = "model"\n'
            'data.train = "rows.jsonl"\ndata.validation = "rows.jsonl"\ntrain.batch_size = 2\n'
        )
        rows = [{"source_text": f"the {{{text}}} an", "target_text": text} for text in MANY[-4:]]
        write_jsonl(folder / "rows.jsonl", rows)

    def run(self, command, name, tokens, *overrides, **options):
        listed = f"model.add_tokens={json.dumps(tokens, ensure_ascii=False)}"
        output = f"run.output={self.folder / name}"
        return t5mpi(command, self.input, output, listed, *overrides, **options)

    def train(self, name, tokens, *overrides, steps=0, **options):
        self.run("train", name, tokens, f"train.steps={steps}", *overrides, **options)
        return self.folder / name


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    save_model(folder, tied=False, scaled=False, vocab_size=ROWS)
    return folder_of(folder, train_spiece(tmp_path_factory.mktemp("spiece") / "spiece.model"))


@pytest.fixture
def project(original, tmp_path):
    shutil.copytree(original, tmp_path / "model")
    return Project(tmp_path)


def weights(folder):
    from safetensors.numpy import load_file

    return load_file(folder / "model.safetensors")


def test_t5s_spare_rows_take_three_tokens_that_round_trip(tmp_path):
    project = Project(tmp_path)
    save_model(folder_of(project.model, published_vocabulary()), vocab_size=32128)
    export = project.train("run", FEW) / "model"
    lines = ["<{}", "n<3", "{x}", "if a < b { return {1}; }", "<extra_id_0>, then <a"]
    found = encode(export, lines)
    assert found[0] == [32100, 32101, 32102, 1]
    assert decode(export, found)[:4] == lines[:4]
    assert theirs(export)(lines).input_ids == found
    assert np.array_equal(weights(export)["shared.weight"], weights(project.model)["shared.weight"])


@pytest.mark.sanitize
def test_transformers_gives_the_export_the_same_ids(project):
    tokens = [*FEW, "{{", "an", "東京", "\t", "    ", "…", "<extra_id_0>", "no such"]
    export = project.train("run", tokens) / "model"
    parts, draw = [*tokens, " ", " ", "the", "o", "walks", ",", "</s>"], random.Random(1)
    lines = ["".join(draw.choices(parts, k=draw.randrange(9))) for _ in range(2000)]
    lines = [line for line in lines if not line.rstrip().endswith("</s>")]  # It is not repeated.
    lines += WITH_SENTINELS
    assert theirs(export)(lines).input_ids == encode(export, lines)

    lines = ["\tn<o {{an}} 東京…", "the no such,    walks"]
    assert decode(export, encode(export, lines)) == lines
    assert theirs(export).decode(theirs(export)("o\tn").input_ids[:-1]) == "o\tn"


@pytest.mark.sanitize
@pytest.mark.parametrize("tied", [False, True])
def test_growing_keeps_the_old_rows_and_gives_every_grid_the_same_new_ones(project, tied):
    save_model(project.model, tied=tied, scaled=tied, vocab_size=ROWS)
    old = weights(project.model)
    new = weights(project.train("one", MANY) / "model")
    split = weights(project.train("three", MANY, "grid.model=3", ranks=3) / "model")
    assert new.keys() == old.keys() and ("lm_head.weight" in new) != tied
    for name in old:
        assert len(new[name]) == (ENTRIES + len(MANY) if name in GROWING else len(old[name]))
        assert new[name][: len(old[name])].tobytes() == old[name].tobytes()
        assert new[name].tobytes() == split[name].tobytes()

    known, invented = old["shared.weight"][:ENTRIES], new["shared.weight"][ROWS:]
    scores = (invented - known.mean(0)) / known.std(0)
    assert abs(scores.mean()) < 0.15 and 0.85 < scores.std(0).mean() < 1.15
    if not tied:
        mean = old["lm_head.weight"][:ENTRIES].mean(0)
        assert np.allclose(new["lm_head.weight"][ROWS:], mean, atol=1e-6)


def test_additions_survive_a_resume_prediction_and_a_second_run(project):
    from transformers import AutoModelForSeq2SeqLM

    learning = ["optimizer.learning_rate=0.02", "optimizer.schedule=constant", "model.dropout=0"]
    whole = project.train("whole", MANY, *learning, steps=60)
    project.train("broken", MANY, *learning, steps=7)
    assert_identical(project.train("broken", MANY, *learning, steps=60), whole)
    assert "model.add_tokens" in project.run("train", "broken", FEW, expect=2).stderr

    rows, predictions = project.folder / "rows.jsonl", project.folder / "out.jsonl"
    project.run("predict", "whole", MANY, f"predict.input={rows}", f"predict.output={predictions}")
    tokenizer = theirs(whole / "model")
    sources = [row["source_text"] for row in read_jsonl(rows)]
    model = AutoModelForSeq2SeqLM.from_pretrained(whole / "model")
    outputs = model.generate(**tokenizer(sources, return_tensors="pt"), max_new_tokens=5)
    expected = tokenizer.batch_decode(outputs, skip_special_tokens=True)
    assert [row["prediction"] for row in read_jsonl(predictions)] == expected
    assert set(expected) <= set(MANY[-4:])

    second = project.train("second", [*MANY, "~"], f"model.from={whole}")
    assert encode(second, ["~<"]) == [[ENTRIES + len(MANY), ENTRIES, 1]]
    for name in GROWING:
        assert weights(second / "model")[name][:-1].tobytes() == tensors(whole)[name].tobytes()


@pytest.mark.parametrize("save_tokenizer", [use_bytes, save_codet5_style])
def test_byte_tokenizers_take_tokens_too(tmp_path, save_tokenizer):
    project = Project(tmp_path)
    save_model(project.model, vocab_size=600)
    save_tokenizer(project.model)
    export = project.train("run", ["{", "=>", "東京", "\t\t"]) / "model"
    lines = ["a => {東京}\t\t\tb"]
    assert len(encode(export, lines)[0]) < len(encode(project.model, lines)[0])
    assert theirs(export)(lines).input_ids == encode(export, lines)
    assert decode(export, encode(export, lines)) == lines


def test_a_preset_gets_fresh_rows_for_forty_tokens(tmp_path):
    project = Project(tmp_path)
    project.input.write_text('[model]\npreset = "t5-small"\nd_model = 8\nd_ff = 8\nd_kv = 2\n')
    run = project.train("run", MANY, f"model.tokenizer={published_vocabulary()}")
    embedding = weights(run / "model")["shared.weight"]
    assert len(embedding) == 32140 and embedding[32128:].std() > embedding.std() / 2


def test_a_presets_size_is_kept_if_it_is_set(project):
    project.input.write_text(
        '[model]\npreset = "t5-small"\ntokenizer = "bytes"\nvocab_size = 385\nd_model = 8\n'
    )
    refusal = project.run("train", "run", ["ab", "cd"], "train.steps=0", expect=2).stderr
    assert "model.add_tokens: the tokenizer has 386 entries" in refusal and "385 rows" in refusal


def test_adding_tokens_does_not_excuse_a_tokenizer_that_is_too_large(project):
    refusal = project.run("train", "run", FEW, "model.tokenizer=bytes", expect=2).stderr
    assert f"384 entries, but the model has only {ROWS} rows" in refusal
