"""Gemma's tokenizer, on a generated vocabulary of its form. It frames a source and a target."""

import json

import pytest
import sentencepiece
from gemma_oracle import train_vocabulary
from launch import t5mpi
from model_folders import generated_sentences
from tiny import Tiny, batches_and_validation, write_jsonl
from tokenizing import AWKWARD, decode, encode, theirs

END, START = 1, 2
LINES = [*AWKWARD, *generated_sentences(30, seed=1), " 2024 </s>    x", "a<end_of_turn>b"]
TEMPLATE = "{{ messages[0]['content'] }}<end_of_turn>"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One with tokenizer.model alone, and one that transformers has saved from that."""
    plain, saved = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("saved")
    train_vocabulary(plain / "tokenizer.model")
    config = {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}
    (plain / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TEMPLATE}))
    theirs(plain).save_pretrained(saved)
    return {"plain": plain, "saved": saved}


def test_tokenizer_model_gives_sentencepieces_ids_after_a_start_token(folders):
    path = folders["plain"] / "tokenizer.model"
    expected = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(LINES)
    for model in (path, path.parent):
        assert encode(model, LINES) == [[START, *ids] for ids in expected]
    assert decode(path, expected) == LINES


@pytest.mark.parametrize("form", ["plain", "saved"])
def test_ids_and_texts_are_transformers_also_in_an_export(folders, form, tiny):
    folder = folders[form]
    output = tiny.train("run", "model.preset=t5gemma-s-s", f"model.tokenizer={folder}")
    exported = theirs(output / "model")
    original = theirs(folder) if form == "saved" else exported
    expected = original(LINES).input_ids
    assert exported(LINES).input_ids == expected
    for model, oracle in ((folder, original), (output / "model", exported)):
        assert encode(model, LINES) == expected
        assert decode(model, expected) == oracle.batch_decode(expected, skip_special_tokens=True)
    assert exported.chat_template == TEMPLATE
    config = json.loads((output / "model" / "config.json").read_text())["decoder"]
    assert (config["bos_token_id"], config["eos_token_id"]) == (START, END)
    assert "warning" not in t5mpi("tokenize", folder).stderr


@pytest.mark.parametrize("starts", [True, False])
def test_only_a_target_ends_and_only_a_source_starts_even_when_cut(folders, starts, tmp_path):
    tiny, folder = Tiny(tmp_path), tmp_path / "tokenizer"
    folder.mkdir()
    (folder / "tokenizer.model").symlink_to(folders["plain"] / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": starts}))
    texts = ["the", "123456789", ""]
    write_jsonl(tiny.dev, [{"source_text": text, "target_text": text} for text in texts])
    limits = [
        f"{key}_tokens=5" for key in ("data.max_source", "eval.max_source", "data.max_target")
    ]
    settings = [f"model.tokenizer={folder}", f"data.validation={tiny.dev}", *limits]
    rows = batches_and_validation(tiny, *settings, "train.steps=1")[1]
    processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    assert sorted(rows) == sorted(
        [([START] * starts + ids)[:5] or [END], [*ids[:4], END]] for ids in processor.encode(texts)
    )
