"""A folder's tokenizer means what it means to transformers, and so does its export."""

import json
import random
import shutil

import pytest
import sentencepiece
from corpora import published_vocabulary
from launch import t5mpi
from model_folders import edit_json, generated_sentences, save_model, train_spiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as splitters
from tokenizing import decode, encode, folder_of, theirs

SPECIALS = ["<pad>", "</s>", "<unk>", "<s>"]
PARTS = [
    *"     \t\u00a0\u3000\u200b\u00ad\x01.,!?-'_10²½ﬁİÉé\u0301你好😀▁",
    *["the", "The", "walks", "an", "par", "k", "2024", "n't", " 's", "<s>", "<pad>", "</s>a"],
    *["zorblat", "Zorblat", "<hl>", "qua"],
]
CORPUS = generated_sentences(200, seed=0) + ["The 10 2024 . ! ? - ' n't 's 你"] * 9


def random_lines(count=300):
    draw = random.Random(1)
    lines = ["".join(draw.choices(PARTS, k=draw.randrange(12))) for _ in range(count)]
    return lines + generated_sentences(30, seed=1)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save_model(folder, vocab_size=700)
    return folder


def export_of(folder, weights):
    shutil.copytree(weights, folder, dirs_exist_ok=True)
    t5mpi("export", folder, folder / "export")
    return folder / "export"


def assert_same(folder, oracle, lines):
    """Gives the same ids, and the same texts of those and of random ones."""
    expected = oracle(lines).input_ids
    assert list(zip(lines, encode(folder, lines), strict=True)) == list(
        zip(lines, expected, strict=True)
    )
    end, draw = oracle("").input_ids[-1], random.Random(2)
    each = oracle.batch_decode([[id] for id in range(min(len(oracle), 700))])
    ids = [id for id, text in enumerate(each) if not set(text) & set("\0\n\r")]
    rows = expected + [draw.choices(ids, k=draw.randrange(9)) for _ in range(200)]
    rows = [[id for id in row if id != end] for row in rows]
    assert decode(folder, rows) == [oracle.decode(row, skip_special_tokens=True) for row in rows]


def assert_followed(folder, weights, lines=None):
    lines = lines or random_lines()
    oracle, export = theirs(folder), export_of(folder, weights)
    assert_same(folder, oracle, lines)
    assert_same(export, theirs(export), lines)
    assert theirs(export)(lines).input_ids == oracle(lines).input_ids


def save_pipeline(folder, model="Unigram", normalizer=(), splitter=(), decoder=None, **config):
    """Trains a vocabulary under these rules, and saves it for transformers' generic class."""
    options = {"vocab_size": 200, "special_tokens": SPECIALS, "show_progress": False}
    if model == "Unigram":
        tokenizer, options["unk_token"] = Tokenizer(models.Unigram()), "<unk>"
    else:
        tokenizer = Tokenizer(getattr(models, model)(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence(list(normalizer))
    tokenizer.pre_tokenizer = splitters.Sequence(list(splitter))
    if decoder:
        tokenizer.decoder = decoder
    trainer = getattr(trainers, model.replace("BPE", "Bpe") + "Trainer")
    tokenizer.train_from_iterator(CORPUS, trainer(**options))
    tokenizer.add_tokens(["zorblat", AddedToken("qua", single_word=True, normalized=False)])
    tokenizer.add_special_tokens([AddedToken("<hl>", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=config.pop("template", "$A </s>"), special_tokens=[("</s>", 1), ("<s>", 3)]
    )
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def t5s_charsmap():
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(published_vocabulary().read_bytes())
    return normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)


N, S, D = normalizers, splitters, decoders
PIPELINES = {
    "sentencepiece": lambda: {
        "normalizer": [N.Nmt(), N.NFKC(), N.Replace(Regex(" {2,}"), " "), N.Lowercase()],
        "splitter": [S.Metaspace()],
        "decoder": D.Metaspace(),
        "clean_up_tokenization_spaces": True,
    },
    "digits": lambda: {
        "normalizer": [t5s_charsmap(), N.Strip()],
        "splitter": [S.Metaspace(prepend_scheme="first"), S.Digits(True), S.Punctuation()],
        "decoder": D.Metaspace(prepend_scheme="first"),
        "template": "<s> $A </s>",
    },
    "no first space": lambda: {
        "normalizer": [N.NFKD(), N.StripAccents()],
        "splitter": [S.Metaspace(prepend_scheme="never", split=False), S.Digits(False)],
        "decoder": D.Metaspace(prepend_scheme="never"),
    },
    "pairs": lambda: {
        "model": "BPE",
        "normalizer": [N.NFC(), N.Prepend("▁"), N.Replace(" ", "▁")],
        "splitter": [S.Split("▁", "merged_with_next"), S.Punctuation("merged_with_previous")],
        "decoder": D.Sequence([D.Replace("▁", " "), D.Fuse(), D.Strip(" ", 1, 0)]),
        "clean_up_tokenization_spaces": True,
    },
    "bytes": lambda: {
        "model": "BPE",
        "normalizer": [N.NFD()],
        "splitter": [
            S.Split(Regex(r"\p{N}{1,3}|\s*\p{L}+"), "isolated"),
            S.ByteLevel(add_prefix_space=False, use_regex=False),
        ],
        "decoder": D.ByteLevel(),
    },
    "word pieces": lambda: {
        "model": "WordPiece",
        "splitter": [S.Whitespace(), S.CharDelimiterSplit("_")],
        "decoder": D.WordPiece(),
    },
    "words": lambda: {
        "model": "WordLevel",
        "splitter": [S.WhitespaceSplit(), S.Split(Regex("[a-z]"), "contiguous", invert=True)],
    },
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", PIPELINES)
def test_every_step_of_a_tokenizer_json_is_followed(name, tmp_path, weights):
    assert_followed(save_pipeline(tmp_path, **PIPELINES[name]()), weights)


def test_tokenizer_json_wins_over_a_spiece_model_that_says_less(tmp_path):
    spiece = train_spiece(tmp_path / "plain.model")
    folder = folder_of(tmp_path / "model", spiece)
    rules = theirs(folder).backend_tokenizer
    rules.normalizer = N.Sequence([rules.normalizer, N.Lowercase()])
    rules.save(str(folder / "tokenizer.json"))
    lines = random_lines()
    assert encode(folder, lines) == [rules.encode(line).ids for line in lines]


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_berts_vocab_txt_is_read_with_its_settings(do_lower_case, tmp_path, weights):
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] the The an par ##k walk ##s e é ##e 你 好 . , ' 1 ##0"
    (tmp_path / "vocab.txt").write_text(pieces.replace(" ", "\n") + "\n")
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": do_lower_case}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert_followed(tmp_path, weights)


@pytest.mark.parametrize("settings", [{"add_bos_token": True}, {"legacy": True}])
def test_llamas_tokenizer_model_is_read_with_its_settings(settings, tmp_path, weights):
    ids = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "pad_id": -1}
    options = {"model_type": "bpe", "vocab_size": 350, "byte_fallback": True, **ids}
    train_spiece(tmp_path / "tokenizer.model", **options)
    config = {"tokenizer_class": "LlamaTokenizer", "add_eos_token": True, **settings}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert_followed(tmp_path, weights)


@pytest.mark.parametrize("add_bos_token", [False, True])
def test_gpt2s_class_starts_a_text_only_if_told_to(add_bos_token, tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS, 300, show_progress=False, special_tokens=SPECIALS)
    trained.save_model(str(tmp_path))
    roles = {f"{role}_token": SPECIALS[i] for i, role in enumerate(["pad", "eos", "unk", "bos"])}
    config = {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": add_bos_token, **roles}
    in_model = {"model_type": "t5", "tokenizer_class": config.pop("tokenizer_class")}
    (tmp_path / "config.json").write_text(json.dumps(in_model))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    lines = random_lines()
    assert encode(tmp_path, lines) == [[*ids, 1] for ids in theirs(tmp_path)(lines).input_ids]
    assert "puts no end token after a text" in t5mpi("tokenize", tmp_path).stderr


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe", "user_defined_symbols": ["zorblat"]},
        {"model_type": "char", "vocab_size": 20},
        {"user_defined_symbols": [f"<extra_id_{i}>" for i in range(100)], "vocab_size": 250},
        {"unk_id": 0, "bos_id": 1, "eos_id": 2, "pad_id": -1},
        {"split_by_whitespace": False, "remove_extra_whitespaces": False},
    ],
)
def test_an_export_of_any_sentencepiece_model_agrees_with_transformers(options, tmp_path, weights):
    spiece = train_spiece(tmp_path / "spiece.model", **options)
    lines = [*generated_sentences(60, seed=1), "a zorblat, thezorblats 東京"]
    processor = sentencepiece.SentencePieceProcessor(model_file=str(spiece))
    assert encode(spiece, lines) == processor.encode(lines, add_eos=True)

    export = export_of(tmp_path, weights)
    oracle = theirs(export)
    assert_same(export, oracle, [*lines, "an <extra_id_0> <s> walks<extra_id_99>"])
    for name in ["config.json", "generation_config.json"]:
        config = json.loads((export / name).read_text())
        assert config["pad_token_id"] == oracle.pad_token_id
        assert config["eos_token_id"] == oracle.eos_token_id


def test_spaces_are_cleaned_up_where_the_folder_says_so(tmp_path, weights):
    lines = ["on Sunday . I do n't , he 's ' sure ' ! ?", "Sunday ."]
    folder = folder_of(tmp_path, published_vocabulary(), clean_up_tokenization_spaces=True)
    assert_same(folder, theirs(folder), lines)
    assert decode(folder, encode(folder, lines))[1] == "Sunday."

    spiece = train_spiece(tmp_path / "small.model")
    assert_followed(folder_of(tmp_path, spiece, clean_up_tokenization_spaces=True), weights, lines)


def test_words_added_by_transformers_4_get_their_spaces_back(tmp_path, weights):
    added = {250: {"content": "zorblat", "normalized": True}, 251: {"content": "{"}}
    added[252] = {"content": "qua", "single_word": True}
    spiece = train_spiece(tmp_path / "small.model")
    folder = folder_of(tmp_path, spiece, legacy=True, added_tokens_decoder=added)
    lines = ["the zorblat walks", "zorblat zorblat", "an qua", "a{ n", "equal qua,"]
    assert encode(folder, lines) == theirs(folder)(lines).input_ids
    assert decode(folder, encode(folder, lines))[:4] == lines[:4]
    export = export_of(folder, weights)
    assert_same(export, theirs(export), lines)


def test_the_map_of_special_tokens_comes_before_the_configuration(tmp_path, weights):
    folder = folder_of(tmp_path, train_spiece(tmp_path / "small.model"), sep_token="<x>")
    roles = {"sep_token": "<sep>", "mask_token": "<mask>"}
    (folder / "special_tokens_map.json").write_text(json.dumps(roles))
    assert_followed(folder, weights, ["an <sep> the<mask> <x>"])


def test_a_text_that_spells_the_end_token_gets_only_one(tmp_path):
    for model in ["bytes", train_spiece(tmp_path / "spiece.model")]:
        plain, *spelt = encode(model, ["an", "an</s>", "an </s>", "an </s> </s> "])
        assert spelt == [plain] * 3


def test_what_is_not_followed_is_refused_by_name(tmp_path):
    folder = save_pipeline(tmp_path / "model", "BPE", splitter=[S.Metaspace()])
    whole = folder / "tokenizer.json"
    original = json.loads(whole.read_text())
    frame = original["post_processor"]
    for change, words in [
        ({"normalizer": {"type": "ByteLevel"}}, 'the normalizer "ByteLevel"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, 'the pre_tokenizer "UnicodeScripts"'),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}}, 'the "pattern" of'),
        ({"decoder": {"type": "CTC"}}, 'the decoder "CTC"'),
        ({"post_processor": frame | {"single": frame["single"] * 2}}, "this post_processor"),
        ({"model": original["model"] | {"dropout": 0.1}}, 'a BPE with "dropout"'),
    ]:
        whole.write_text(json.dumps(original | change))
        assert f"tokenizer.json: {words}" in t5mpi("tokenize", folder, expect=2).stderr

    folder = folder_of(tmp_path, train_spiece(tmp_path / "small.model"), split_special_tokens=True)
    assert '"split_special_tokens" is not' in t5mpi("tokenize", folder, expect=2).stderr
    config = {"split_special_tokens": False, "tokenizer_class": "XLMRobertaTokenizer"}
    edit_json(folder / "tokenizer_config.json", **config)
    assert "XLMRobertaTokenizer uses spiece.model" in t5mpi("tokenize", folder, expect=2).stderr


def test_a_foreign_tokenizer_and_a_presets_spare_rows_are_named(tmp_path, weights):
    spiece = train_spiece(tmp_path / "small.model")
    folder_of(shutil.copytree(weights, tmp_path / "model"), spiece)
    (tmp_path / "input.toml").write_text('model.from = "model"\ntrain.steps = 0\n')

    def report(*overrides):
        return t5mpi("check", tmp_path / "input.toml", *overrides).stderr

    assert "gives other ids than the tokenizer that" in report("model.tokenizer=bytes")
    assert "warning" not in report(f"model.tokenizer={spiece}")
    preset = ["model.preset=t5-small", f"model.tokenizer={spiece}"]
    assert "Set model.vocab_size = 250." in report(*preset)
    assert "warning" not in report(*preset, "model.vocab_size=1000")
