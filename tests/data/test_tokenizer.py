"""`t5mpi tokenize` against SentencePiece and transformers."""

import json
import random
import shutil

import pytest
import sentencepiece
from corpora import multilingual_lines, on_both_corpora, published_vocabulary
from launch import t5mpi
from model_folders import LFS_POINTER, edit_json, generated_sentences, save_model, train_spiece
from tokenizing import AWKWARD, WITH_SENTINELS, decode, encode, exported, folder_of, theirs


def sentencepiece_ids(path, lines):
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
    return [[*ids, processor.eos_id()] for ids in processor.encode(lines)]


@pytest.fixture(scope="module")
def spiece(tmp_path_factory):
    return train_spiece(tmp_path_factory.mktemp("spiece") / "spiece.model")


@pytest.fixture(scope="module")
def saved(tmp_path_factory, spiece):
    """The same tokenizer, as transformers 5 saves it."""
    folder = tmp_path_factory.mktemp("saved")
    theirs(folder_of(tmp_path_factory.mktemp("plain"), spiece)).save_pretrained(folder)
    (folder / "spiece.model").unlink(missing_ok=True)
    return folder


def test_ids_equal_sentencepieces_from_either_file(spiece, saved):
    lines = generated_sentences(300, seed=1) + AWKWARD
    expected = sentencepiece_ids(spiece, lines)
    assert encode(spiece, lines) == expected
    assert encode(saved, lines) == expected
    assert encode(saved / "tokenizer.json", lines) == expected


@on_both_corpora
def test_ids_equal_sentencepieces_with_t5s_vocabulary(tmp_path, public):
    model = published_vocabulary()
    lines = multilingual_lines(public)
    theirs(folder_of(tmp_path / "plain", model)).save_pretrained(tmp_path / "saved")
    (tmp_path / "saved" / "spiece.model").unlink(missing_ok=True)

    found = encode(model, lines)
    assert encode(tmp_path / "saved", lines) == found
    # Versions of SentencePiece round differently where two orders of the same pieces tie exactly,
    # as in "----". Those after 0.2.1 part from those before on 7 of the public lines.
    pairs = zip(found, sentencepiece_ids(model, lines), strict=True)
    ties = [(ours, expected) for ours, expected in pairs if ours != expected]
    assert all(sorted(ours) == sorted(expected) for ours, expected in ties) and len(ties) <= 7


def test_legacy_key_decides_the_space_after_a_sentinel(tmp_path):
    model, lines = published_vocabulary(), ["<extra_id_0>, then", "The <extra_id_0> walks"]
    walks = [37, 32099, 10681, 1]
    assert encode(folder_of(tmp_path, model), lines) == [[32099, 3, 6, 258, 1], walks]
    assert encode(folder_of(tmp_path, model, legacy=False), lines) == [[32099, 6, 258, 1], walks]


def test_sentinels_and_decoding_equal_transformers(spiece, saved):
    oracle = theirs(saved)
    lines = generated_sentences(50, seed=2) + WITH_SENTINELS
    assert encode(spiece, lines) == encode(saved, lines) == oracle(lines).input_ids

    draw = random.Random(3)
    rows = [draw.choices([0, *range(2, len(oracle))], k=draw.randrange(12)) for _ in range(300)]
    expected = [
        oracle.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for row in rows
    ]
    assert decode(spiece, rows) == expected
    assert decode(saved, [[len(oracle), *row, 1, 50] for row in rows]) == expected


def test_bytes_equal_byt5s_and_survive_an_export(tmp_path):
    from transformers import ByT5Tokenizer

    oracle = ByT5Tokenizer()
    oracle.save_pretrained(tmp_path)
    lines = [*AWKWARD, *WITH_SENTINELS, "hé <extra_id_124> a", "a \u3000<pad>\t b"]
    assert encode("bytes", lines) == encode(tmp_path, lines) == oracle(lines).input_ids
    assert theirs(exported(tmp_path))(WITH_SENTINELS).input_ids == encode("bytes", WITH_SENTINELS)

    draw = random.Random(4)
    rows = [draw.choices([0, 2, *range(20, 384)], k=30) for _ in range(300)]
    assert decode("bytes", rows) == oracle.batch_decode(rows, skip_special_tokens=True)
    assert decode("bytes", [[100, 13, 3, 101]]) == ["a b"]


@on_both_corpora
def test_bytes_equal_byt5s_on_many_scripts(public):
    from transformers import ByT5Tokenizer

    lines = multilingual_lines(public)
    assert encode("bytes", lines) == ByT5Tokenizer()(lines).input_ids


@pytest.mark.parametrize("listed_in", ["tokenizer.json", "added_tokens.json"])
def test_added_tokens_are_honoured_and_exported(tmp_path, spiece, saved, listed_in):
    oracle = theirs(saved)
    first = len(oracle)
    oracle.add_tokens(["{", "{{", "<"])
    if listed_in == "tokenizer.json":
        oracle.save_pretrained(tmp_path)
    else:
        added = {"{": first, "{{": first + 1, "<": first + 2}
        (folder_of(tmp_path, spiece) / listed_in).write_text(json.dumps(added))
    lines = ["n<3 { {{{a", "<extra_id_3><<"]
    expected = oracle(lines).input_ids

    assert encode(tmp_path, lines) == expected
    assert decode(tmp_path, expected) == oracle.batch_decode(expected, skip_special_tokens=True)
    assert theirs(exported(tmp_path))(lines).input_ids == expected


@pytest.mark.sanitize
def test_without_legacy_added_tokens_round_trip_and_transformers_agrees(tmp_path, spiece, saved):
    first = len(theirs(saved))
    added = {first + i: {"content": text, "normalized": True} for i, text in enumerate("<{}")}
    folder = folder_of(tmp_path, spiece, legacy=False, added_tokens_decoder=added)
    lines = ["n<a", "{o}", "an < e { }", "<"]
    assert decode(folder, encode(folder, lines)) == lines

    lines += WITH_SENTINELS + generated_sentences(20, seed=5)
    oracle = theirs(exported(folder))
    oracle.save_pretrained(tmp_path / "again")
    assert oracle(lines).input_ids == encode(folder, lines) == encode(tmp_path / "again", lines)


def test_added_tokens_swallow_the_spaces_that_their_flags_say(tmp_path, spiece, saved):
    first = len(theirs(saved))
    flags = {"<": {"lstrip": True}, "{": {"rstrip": True}, "}": {}}
    added = {
        first + i: {"content": text, "normalized": True, **flags[text]}
        for i, text in enumerate(flags)
    }
    folder = folder_of(tmp_path, spiece, legacy=False, added_tokens_decoder=added)
    lines = ["a < e {  o } n", "{ <"]
    assert decode(folder, encode(folder, lines)) == ["a< e {o } n", "{<"]
    assert theirs(exported(folder))(lines).input_ids == encode(folder, lines)


def test_byte_fallback_and_other_special_ids_survive_an_export(tmp_path):
    options = {"byte_fallback": True, "vocab_size": 400, "unk_id": 0, "eos_id": 2, "pad_id": -1}
    model = train_spiece(tmp_path / "spiece.model", bos_id=1, **options)
    lines = ["the 東京 {x}", "😀"]
    expected = sentencepiece_ids(model, lines)
    assert encode(model, lines) == expected
    assert decode(model, expected) == lines

    folder = exported(tmp_path)
    assert theirs(folder)(lines).input_ids == expected
    (folder / "spiece.model").unlink()
    assert encode(folder, lines) == expected


def test_a_model_trained_without_a_first_space_has_none_after_an_export(tmp_path):
    spiece = train_spiece(tmp_path / "bare.model", add_dummy_prefix=False)
    lines = generated_sentences(20, seed=1)
    export = exported(folder_of(tmp_path / "model", spiece, add_prefix_space=False))
    expected = sentencepiece_ids(spiece, lines)
    assert encode(export, lines) == theirs(export)(lines).input_ids == expected


def test_keys_that_turn_off_the_first_space_are_refused(tmp_path, spiece, saved):
    folder = folder_of(tmp_path / "plain", spiece, add_prefix_space=False)
    message = t5mpi("tokenize", folder, expect=2).stderr
    assert "tokenizer_config.json: it asks for no space before a text" in message

    folder = shutil.copytree(saved, tmp_path / "whole")
    edit_json(folder / "tokenizer_config.json", add_prefix_space=False)  # No version heeds it here.
    assert encode(folder, ["a b"]) == theirs(folder)(["a b"]).input_ids
    early = {"type": "Metaspace", "add_prefix_space": False}
    never = {"type": "Metaspace", "prepend_scheme": "never"}
    for step in [
        never,
        {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, early]},
    ]:
        edit_json(folder / "tokenizer.json", pre_tokenizer=step)
        message = t5mpi("tokenize", folder, expect=2).stderr
        assert "tokenizer.json: it asks for no space before a text" in message


def test_line_ends_and_a_mark_are_not_text_on_any_rank_count():
    output = t5mpi("tokenize", "bytes", stdin="\ufeffa\r\n\nb", ranks=2).stdout
    assert output == "100 1\n1\n101 1\n"


@pytest.mark.parametrize(
    ("options", "text", "words"),
    [
        (["--decode"], "5 6\n7 x8\n", 'stdin:2: "x8" is not an id'),
        (["--decode"], "99999999999\n", "is not an id"),
        ([], "a\0b\n", "stdin:1: it holds a NUL"),
    ],
)
def test_bad_lines_are_refused_by_number(options, text, words):
    assert words in t5mpi("tokenize", "bytes", *options, stdin=text, expect=2).stderr


def test_damaged_tokenizers_are_refused_by_name(tmp_path, spiece):
    def refusal():
        return t5mpi("tokenize", tmp_path, expect=2).stderr

    folder_of(tmp_path, spiece, added_tokens_decoder={"5": {"content": "<new>"}})
    assert "tokenizer_config.json: id 5 belongs to both" in refusal()
    edit_json(tmp_path / "tokenizer_config.json", added_tokens_decoder={"900": {"content": "<n>"}})
    assert "no token has id" in refusal()
    (tmp_path / "spiece.model").write_text(LFS_POINTER)
    message = refusal()
    assert "spiece.model: this is a Git LFS pointer" in message and "git lfs pull" in message
    (tmp_path / "spiece.model").write_bytes(spiece.read_bytes()[:2000])
    assert "spiece.model: not a SentencePiece model" in refusal()
    (tmp_path / "spiece.model").unlink()
    assert "no spiece.model or tokenizer.json" in refusal()
    (tmp_path / "tokenizer.json").write_text('{"model": {"type": "Morphemes", "vocab": {}}}')
    assert 'tokenizer.json: its model is of type "Morphemes"' in refusal()


def test_a_run_and_its_checkpoint_carry_the_tokenizer(tmp_path, spiece):
    model, run = folder_of(tmp_path / "model", spiece, legacy=False), tmp_path / "run"
    save_model(model)
    (tmp_path / "rows.csv").write_text("source_text,target_text\nthe park,walks\n")
    (tmp_path / "input.toml").write_text('model.from = "model"\ndata.train = "rows.csv"\n')
    t5mpi(tmp_path / "input.toml", f"run.output={run}", "train.steps=1", "run.device=reference")
    expected = encode(model, WITH_SENTINELS)
    shutil.rmtree(model)
    for source in [run, run / "model", *run.glob("checkpoints/*.h5")]:
        assert encode(source, WITH_SENTINELS) == expected
