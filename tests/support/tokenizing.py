"""What the tests of tokenizers share."""

import json
import shutil

from launch import t5mpi
from model_folders import generated_sentences, save_model

AWKWARD = [
    "",
    " ",
    "  two   spaces ",
    "tab\there",
    "ﬁ ① 你好 {x}",
    "a\u00a0b\u200bc",
    "😀 \ufdd0 é",
]
WITH_SENTINELS = [
    "the <extra_id_0> walks in <extra_id_1> park",
    "a<extra_id_10>b<extra_id_1><extra_id_99>",
    "<extra_id_0>, then  <extra_id_100> <extra_id_",
    "<pad>one</s> two <unk>",
]


def encode(model, lines):
    output = t5mpi("tokenize", model, stdin="".join(line + "\n" for line in lines)).stdout
    return [[int(word) for word in line.split()] for line in output.splitlines()]


def decode(model, rows):
    lines = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    return t5mpi("tokenize", model, "--decode", stdin=lines).stdout.split("\n")[:-1]


def theirs(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def folder_of(path, spiece, **config):
    path.mkdir(exist_ok=True)
    shutil.copy(spiece, path / "spiece.model")
    (path / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "T5Tokenizer", **config})
    )
    return path


def exported(folder):
    """The folder that `t5mpi export` makes of a model with this tokenizer."""
    save_model(folder, vocab_size=700)
    t5mpi("export", folder, folder / "export")
    return folder / "export"


def save_codet5_style(folder, lines=None, size=500):
    """Trains a byte-level BPE, and saves it in the files of transformers 4's RobertaTokenizer."""
    from tokenizers import ByteLevelBPETokenizer

    def described(text, lstrip):
        return {"content": text, "lstrip": lstrip, "rstrip": False, "normalized": True}

    trained = ByteLevelBPETokenizer()
    lines = lines or generated_sentences(300, seed=0) + ["    x == 100 'll 你好"] * 20
    specials = ["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(lines, size, show_progress=False, special_tokens=specials)
    folder.mkdir(exist_ok=True)
    trained.save_model(str(folder))
    sentinels = [described(f"<extra_id_{i}>", True) for i in reversed(range(100))]
    roles = {"mask_token": described("<mask>", True), "additional_special_tokens": sentinels}
    (folder / "special_tokens_map.json").write_text(json.dumps(roles))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')
    return folder
