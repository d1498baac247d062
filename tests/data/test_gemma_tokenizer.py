"""Gemma's tokenizer, on a generated vocabulary of its form. It frames a source and a target."""

import json
import shutil

import gemma_oracle
import numpy as np
import pytest
import sentencepiece
from launch import t5mpi
from model_folders import edit_json, generated_sentences
from tiny import Tiny, batches_and_validation, write_jsonl
from tokenizing import AWKWARD, decode, encode, theirs

END, START = 1, 2
LINES = [*AWKWARD, *generated_sentences(30, seed=1), " 2024 </s>    x", "a<end_of_turn>b"]
TEMPLATE = "{{ messages[0]['content'] }}<end_of_turn>"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """One with tokenizer.model alone, and one that transformers has saved from that."""
    plain, saved = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("saved")
    gemma_oracle.train_vocabulary(plain / "tokenizer.model")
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


def validation_rows(tiny, folder, texts, *settings):
    write_jsonl(tiny.dev, [{"source_text": text, "target_text": text} for text in texts])
    settings += (f"model.tokenizer={folder}", f"data.validation={tiny.dev}", "train.steps=1")
    return batches_and_validation(tiny, *settings)[1]


@pytest.mark.parametrize("prefix", ["the", "<bos>the"])
def test_the_one_start_token_goes_before_a_prefix(folders, prefix, tmp_path):
    texts, setting = [" cat", "<bos> cat"], f"data.source_prefix={prefix}"
    rows = validation_rows(Tiny(tmp_path), folders["saved"], texts, setting)
    source, target = theirs(folders["saved"])(["the cat", " cat"]).input_ids
    assert rows == [[source, [*target[1:], END]]] * 2


def test_the_mark_for_a_space_in_targets_does_not_become_a_token(folders, tmp_path):
    tiny, text = Tiny(tmp_path), "bars ▁ and the spaces"
    write_jsonl(tiny.data, [{"source_text": text, "target_text": text}] * 8)
    output = tiny.train("run", f"model.tokenizer={folders['saved']}", "train.steps=1")
    assert encode(output / "model", [text]) == theirs(folders["saved"])([text]).input_ids


@pytest.mark.parametrize("is_a_piece", [False, True])
def test_gemma_3s_image_token_after_the_pieces_needs_no_row(folders, is_a_piece, tmp_path):
    tiny, folder = Tiny(tmp_path), shutil.copytree(folders["saved"], tmp_path / "tokenizer")
    whole = (folder / "tokenizer.json").read_text()
    pieces = len(json.loads(whole)["model"]["vocab"])
    listed = json.loads(whole)["added_tokens"]
    edit_json(folder / "tokenizer.json", added_tokens=[t for t in listed if t["id"] < pieces])
    config = {"tokenizer_class": "GemmaTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if is_a_piece:
        whole = (folder / "tokenizer.json").read_text()
        (folder / "tokenizer.json").write_text(whole.replace("start_of_turn", "image_soft_token"))
    (folder / "added_tokens.json").write_text(json.dumps({"<image_soft_token>": pieces}))
    tiny.run("check", "run", f"model.tokenizer={folder}", f"model.vocab_size={pieces}")


def test_pooling_leaves_out_the_whole_prompt_though_no_end_token_follows_it(folders, tmp_path):
    import torch

    folder, prompt, text = tmp_path / "model", "the cat:", " sat on a mat"
    gemma_oracle.save(folder, "unequal")
    shutil.copytree(folders["saved"], folder, dirs_exist_ok=True)
    modules = [
        {"idx": index, "path": path, "type": f"sentence_transformers.models.{name}"}
        for index, (path, name) in enumerate([("", "Transformer"), ("1_Pooling", "Pooling")])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    pooling = {"word_embedding_dimension": 24, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling | {"include_prompt": False}))
    write_jsonl(tmp_path / "texts.jsonl", [{"source_text": text}])
    (tmp_path / "embed.toml").write_text(
        f'[run]\nprecision = "fp32"\ndevice = "cpu"\n[model]\nfrom = "model"\n[embed]\n'
        f'prompt = "{prompt}"\n[predict]\ninput = "texts.jsonl"\noutput = "vectors.npy"\n'
    )
    t5mpi("embed", tmp_path / "embed.toml")
    alone, ids = theirs(folder)([prompt, prompt + text]).input_ids
    encoder = gemma_oracle.load(folder).get_encoder()
    with gemma_oracle.all_in_fp64(), torch.no_grad():
        states = encoder(torch.tensor([ids])).last_hidden_state[0]
    expected = states[len(alone) :].mean(0).numpy()
    assert np.load(tmp_path / "vectors.npy")[0] == pytest.approx(expected, abs=1e-5)
