"""Byte-level BPE, as CodeT5 has it, against transformers."""

import json
import random
import shutil
import time

import pytest
from corpora import multilingual_lines, on_both_corpora
from launch import events, t5mpi
from model_folders import edit_json, generated_sentences, save_model
from tokenizing import (
    AWKWARD,
    WITH_SENTINELS,
    decode,
    encode,
    exported,
    save_codet5_style,
    theirs,
)

PARTS = [
    *"  \t\u00a0\u3000\u180e\u2028\x85\x1c'_=10²é你好😀",
    "the",
    "'ll",
    "'S",
    "an",
    "<mask>",
    "<s>",
]


def random_lines(count, seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(PARTS, k=draw.randrange(14))) for _ in range(count)]


LINES = AWKWARD + WITH_SENTINELS + generated_sentences(50, seed=1) + random_lines(1000, seed=2)


def roberta(folder, **options):
    """transformers 5 fails on a list of special tokens with flags, so it is handed them."""
    from transformers import AddedToken, RobertaTokenizer

    roles = json.loads((folder / "special_tokens_map.json").read_text())
    return RobertaTokenizer(
        str(folder / "vocab.json"),
        str(folder / "merges.txt"),
        mask_token=AddedToken(**roles["mask_token"], special=True),
        extra_special_tokens=[
            AddedToken(**token, special=True) for token in roles["additional_special_tokens"]
        ],
        **options,
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_codet5_style(tmp_path_factory.mktemp("pairs"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.sanitize
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_ids_equal_transformers_from_either_form_and_after_an_export(folder, add_prefix_space):
    edit_json(folder / "tokenizer_config.json", add_prefix_space=add_prefix_space)
    oracle = roberta(folder, add_prefix_space=add_prefix_space)
    oracle.save_pretrained(folder / "saved")
    expected = oracle(LINES).input_ids
    assert expected[0] == [1, 2]
    assert encode(folder, LINES) == encode(folder / "saved" / "tokenizer.json", LINES) == expected

    export = exported(folder)
    assert theirs(export)(LINES).input_ids == encode(export, LINES) == expected
    (export / "tokenizer.json").unlink()
    assert encode(export, LINES) == expected


@on_both_corpora
def test_ids_equal_transformers_on_many_scripts(tmp_path, public):
    lines = multilingual_lines(public)
    folder = save_codet5_style(tmp_path, lines[::3], size=8000)
    found = encode(folder, lines)
    assert found == roberta(folder)(lines).input_ids
    assert decode(folder, found) == lines


@pytest.mark.sanitize
def test_decoding_equals_transformers_also_where_bytes_are_no_utf8(folder):
    oracle, draw = roberta(folder), random.Random(3)
    unprintable = [2, *oracle("\0\n\r", add_special_tokens=False).input_ids]
    ids = [id for id in range(len(oracle)) if id not in unprintable]
    rows = [draw.choices(ids, k=draw.randrange(30)) for _ in range(2000)]
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    assert decode(folder, rows) == [oracle.decode(row, **options) for row in rows]


def test_a_tokenizer_json_may_have_no_start_or_unknown_token(tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    oracle = ByteLevelBPETokenizer()
    oracle.train_from_iterator(LINES, 300, show_progress=False, special_tokens=["<pad>", "</s>"])
    oracle.save(str(tmp_path / "tokenizer.json"))
    expected = [[*oracle.encode(line).ids, 1] for line in LINES]
    assert encode(tmp_path, LINES) == theirs(exported(tmp_path))(LINES).input_ids == expected


def test_a_very_long_word_takes_no_quadratic_time(folder):
    line, began = "the" * 300_000 + " " * 300_000 + "x", time.monotonic()
    assert decode(folder, encode(folder, [line])) == [line]
    assert time.monotonic() - began < 60


def test_a_run_learns_codet5s_framing_as_transformers_does(folder, tmp_path):
    import torch

    model = save_model(folder, vocab_size=600, eos_token_id=2, dropout_rate=0.0)
    source, target = "def f(x):\n\treturn x", "the\n  park"
    (tmp_path / "a.jsonl").write_text(json.dumps({"source_text": source, "target_text": target}))
    (tmp_path / "input.toml").write_text('model.from = "model"\ndata.train = "a.jsonl"\n')
    options = ["train.steps=1", "train.batch_size=1", "run.device=reference"]
    t5mpi(tmp_path / "input.toml", f"run.output={tmp_path / 'run'}", *options)

    inputs, labels = (torch.tensor([ids]) for ids in roberta(folder)([source, target]).input_ids)
    expected = model(input_ids=inputs, labels=labels).loss.item()
    assert events(tmp_path / "run", "train")[0]["loss"] == pytest.approx(expected, rel=1e-5)
    assert encode(tmp_path / "run", LINES) == encode(folder, LINES)


def test_damaged_files_are_refused_by_name(folder):
    def refusal():
        return t5mpi("tokenize", folder, expect=2).stderr

    (folder / "merges.txt").write_text("#version: 0.2\r\n\r\nq qq\r\n")
    assert "merges.txt:3: this is not two pieces" in refusal()
    (folder / "merges.txt").write_text("")
    edit_json(folder / "vocab.json", a=0)
    assert "an id of its own" in refusal()
    (folder / "vocab.json").write_text('{"a": 0}')
    assert "vocab.json: no piece stands for the byte 0x00" in refusal()
    (folder / "tokenizer.json").write_text('{"model": {"type": "BPE", "merges": []}}')
    assert "tokenizer.json: the vocabulary must have from 1 to" in refusal()
