"""Generates the inputs that the fuzz targets start from: seeds.py TARGET FOLDER."""

import argparse
import base64
import gzip
import io
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

TESTS = Path(__file__).resolve().parent.parent
PART_MARK = b"\n=====\n"


def table():
    rows = 'Title\n\nSource Text,target\n"a, ""b""\nc",é\r\n\n1,2\n'
    row = {"q": "é\n", "n": 1.5, "answers": [{"text": "a"}, {"text": None}], "t": {"en": True}}
    lines = f"{json.dumps(row)}\n\n{json.dumps(row, indent=1)}\n"
    nested = json.dumps({"data": [{"title": "x", "qas": [row, row]}]}, indent=1)
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]:
        yield "a", "", "source_text", "{{{target}}}", rows.encode(encoding)
    yield "a", "", "a", "b", "sep=;\na;b;\n1,5;'2';\n"
    yield "b", "", "a", "x {b} {a}", 'a\tb\r"1\t2\r'
    yield "c", "", "{q}: {t.en} {n}", "answers[].text", lines
    yield "d", "", "q", "answers[0].text", json.dumps([row, row])
    yield "d", "data[].qas[]", "{title} {q}", "answers[].text", nested
    yield "b", "", "a", "b", 'a\tb\n"1 ""2""\t\n3"\t"4, 5"\n"6\t7"\n'
    yield "c", "", "join(answers.text, ', ')", "answers.text[1]", lines
    yield "d", "", "a", "b", '{"a": {"0": "x", "1": "\\ud83d"}, "b": {"0": 1, "1": null}}'
    yield "d", "", "a", "b", '{"0": {"a": "x", "b": 1}, "1": {"a": "y", "b": 2}}'
    yield "d", "", "a", "b", '{"columns": ["a", "b"], "index": [0], "data": [["x", 1]]}'
    for kind, text in {
        "aa": '"1\n";2\n',
        "ba": '"1\t"\t2\n',
        "ca": "[1, 2]",
        "da": "[[1, []]]",
    }.items():
        yield kind, "", "a", "b", text
    yield "f", "", "{accession} {id}", "source_text", ";note\n>sp|P1|A b\nMK-v\n\nAé*\n>c\nA"
    yield "e", "", "text", "", "one\n\n two\x1a"
    yield "e", "", "text", "", gzip.compress(b"one\n", mtime=0) * 2
    yield "e", "", "text", "", b"\x28\xb5\x2f\xfd\x20\x04\x21\x00\x00one\n"


def tfrecord():
    folder = TESTS / "data/samples/tfds/questions/1.0.0"
    shard = (folder / "generated-validation.tfrecord-00000-of-00002").read_bytes()
    length = int.from_bytes(shard[:8], "little")
    examples = shard[12 : 12 + length], shard[length + 28 : -4]
    beside = [
        (folder / name).read_text()
        for name in ("dataset_info.json", "features.json", "label.labels.txt")
    ]
    yield "{question} {label} {meta.weight}", "answers[].text", *examples, "", *beside
    yield "{id} {is_impossible}", "translation.tags[]", *examples
    yield "answers/answer_start[0]", "question", "", "", shard
    yield "id", "question", "", "", gzip.compress(shard, mtime=0)


def settings():
    text = (
        'extends = "base.toml"\n[run]\ndevices = [0, 1]\ntime_limit = "3h50m"\nthreads = "auto"\n'
        '[model]\npreset = "t5-small"\nd_model = 8\ndropout = 0.1\n'
        '[data]\ntrain = ["a*.csv", \'b\\c\']\nsource = "é: {q}"\nshuffle = false\n'
        '[optimizer]\nbetas = [0.9, 0.99]\nschedule = "cosine"\n'
    )
    base = 'checkpoint.every = "epoch"\n[eval]\nevery = 5\nmetrics = ["loss", "bleu"]\n'
    for encoding in ["utf-8", "utf-16", "cp1252"]:
        yield text.encode(encoding), base
    yield "", "", "train.epochs=1.5", "eval.metrics=loss,bleu", "model.from=a/b", "run.output=~/x"
    yield "", "", "decode.beams=4", "optimizer.betas=0.9,0.99", "eval.every=10m", "data.train=a.csv"
    for page in sorted((TESTS.parent / "docs").rglob("*.md")):
        for block in page.read_text().split("```toml\n")[1:]:
            yield (block.split("```")[0],)


def safetensors():
    header, at = {"__metadata__": {"format": "pt"}}, 0
    for name, width in {"F32": 4, "F16": 2, "BF16": 2, "F64": 8, "I8": 1}.items():
        header[name] = {"dtype": name, "shape": [2, 3], "data_offsets": [at, at + 6 * width]}
        at += 6 * width
    text = json.dumps(header).encode()
    index = {"metadata": {}, "weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    yield text, bytes(range(at)), json.dumps(index)
    yield "", len(text).to_bytes(8, "little") + text + bytes(at)


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def zip_of(members):
    """With every ZIP64 record and field."""
    file = io.BytesIO()
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 0), zipfile.ZipFile(file, "w") as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return file.getvalue()


def torch():
    import torch

    def save(file, **options):
        torch.save(tensors, file, **options)

    matrix = torch.arange(12.0).reshape(3, 4)
    tensors = torch.nn.Linear(2, 1).half().state_dict()
    tensors |= {"a": matrix.T, "b": matrix[1:, ::2], "c": matrix[0].expand(300, 4), "d": 0.5}
    tensors |= {"e": torch.nn.Parameter(matrix[0].bfloat16()), "f": torch.arange(2)}
    options = {"hyper_parameters": argparse.Namespace(a={1}, b=b"c"), "state_dict": tensors}
    yield (saved(lambda file: torch.save(options, file, pickle_protocol=4)),)
    for protocol in [2, 4]:
        yield (saved(save, pickle_protocol=protocol, _use_new_zipfile_serialization=False),)
        archive = zipfile.ZipFile(io.BytesIO(saved(save, pickle_protocol=protocol)))
        yield "", archive.read("archive/data.pkl")
    yield (saved(save),)
    yield (zip_of({name: archive.read(name) for name in archive.namelist()}),)


def trec():
    texts = "q\twhy\na\tbecause\nb\t\nc\tsee\ttoo\n"
    yield "q Q0 a 1 2.5 x\nq Q0 b 2 2.5 x\nq Q0 c 3 -1e3 x\n", texts, "q 0 a 1\nq 0 c -1\n"
    yield "q\ta\t2\r\nq\tb\t1\r\n", texts, "query-id\tcorpus-id\tscore\nq\ta\t2\n"


def npy():
    import numpy as np

    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix, matrix.T.astype(">f4"), matrix[0].astype("f2"), matrix.astype(int)]
    for number, array in enumerate(arrays):
        yield (saved(np.lib.format.write_array, array, (number % 3 + 1, 0)),)


def t5x():
    from t5x_checkpoints import generated_tensors, packed, t5x_arrays

    def arrays(scanned=False, **options):
        sizes = {"vocab": 4, "d": 2, "ff": 1, "heads": 2, "head": 1, "layers": (2, 1)}
        tensors = generated_tensors(bias_per_layer=scanned, **sizes, **options)
        return {name: a.astype("f2") for name, a in t5x_arrays(tensors, scanned).items()}

    yield (packed(arrays(gated=False, tied=True, experts=2)),)
    yield (packed(arrays(scanned=True), piece_bytes=100),)
    leaves = arrays(scanned=True)
    leaves["token_embedder/embedding"] = {"driver": "zarr", "kvstore": {"path": "a/"}}
    description = {
        "shape": [4, 2],
        "chunks": [3, 2],
        "dtype": "<f4",
        "order": "C",
        "fill_value": None,
    }
    for compressor, chunk in [
        ({"id": "gzip"}, gzip.compress(bytes(24), mtime=0)),
        (None, bytes(24)),
    ]:
        yield packed(leaves), json.dumps({**description, "compressor": compressor}), chunk, chunk


def ocdbt():
    import numpy as np
    from t5x_checkpoints import save_ocdbt

    arrays = {"a/b": np.arange(12, dtype="f4").reshape(3, 4), "a/c": np.ones(3, "f2")}
    plain = {"compression": None, "max_inline_value_bytes": 20}
    for config, compressor in [
        (plain, None),
        ({**plain, "max_decoded_node_bytes": 150}, "zstd"),
        ({"max_inline_value_bytes": 1024}, "zstd"),
    ]:
        with tempfile.TemporaryDirectory() as name:
            folder = save_ocdbt(Path(name), arrays, config, compressor)
            files = [part for path in folder.glob("d/*") for part in (path.name, path.read_bytes())]
            yield (folder / "manifest.ocdbt").read_bytes(), *files


def config():
    sizes = "vocab_size d_model d_ff d_kv num_heads num_layers num_decoder_layers".split()
    first = {"model_type": "t5", **dict.fromkeys(sizes, 8), "decoder_start_token_id": 0}
    second = {
        "feed_forward_proj": "gated-gelu",
        "dense_act_fn": "gelu_new",
        "is_gated_act": True,
        "tie_word_embeddings": False,
        "scale_decoder_outputs": False,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "dropout_rate": 0.1,
        "layer_norm_epsilon": 1e-6,
        "initializer_factor": 1.0,
        "eos_token_id": 1,
        "pad_token_id": 0,
    }
    yield (json.dumps(first),)
    yield (json.dumps({**first, **second}),)


def field(number, body):
    """A protocol buffer's field of under 16,384 bytes."""
    size = [len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7]
    return bytes([number << 3 | 2, *size]) + body


def charsmap():
    """SentencePiece's trie for one rule, which makes a tab a space."""
    units = [0] * 256
    units[0], units[1 ^ 9], units[2] = 1 << 10, (1 ^ 9 ^ 2) << 10 | 256 | 9, 1 << 31
    return struct.pack("<257I", 1024, *units) + b" \0"


def tokenizer():
    text, additions = "ab <extra_id_0>\t<m> é{a's 12  \n</s>", "{ ab \t"
    pieces = ["<pad>", "</s>", "<unk>", "▁", "a", "b", "▁ab"]
    spiece = b"".join(
        field(1, field(1, piece.encode()) + struct.pack("<Bf2B", 21, -2, 24, kind))
        for piece, kind in zip(pieces, [3, 3, 2, 1, 1, 4, 1], strict=True)
    )
    mask = {"content": "<m>", "lstrip": True, "rstrip": True, "normalized": True, "special": True}
    options = {"extra_ids": 2, "legacy": False, "added_tokens_decoder": {"9": mask}}
    specials = {"eos_token": "</s>", "additional_special_tokens": [mask, "<n>"]}
    normalizer = {
        "type": "Precompiled",
        "precompiled_charsmap": base64.b64encode(charsmap()).decode(),
    }
    unigram = {
        "added_tokens": [{"id": 7, **mask}, {"id": 8, "content": "<extra_id_0>"}],
        "normalizer": {"type": "Sequence", "normalizers": [normalizer, {"type": "Strip"}]},
        "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.5] for piece in pieces]},
    }
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    ids = {piece: id for id, piece in enumerate(["<s>", "</s>", *alphabet, "ab", "Ġab"])}
    pairs = {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": ids, "merges": ["a b", ["Ġ", "ab"]]},
    }
    metaspace = {"type": "Metaspace", "replacement": "▁"}
    split = {"type": "Split", "pattern": {"Regex": "a*"}, "behavior": "MergedWithNext"}
    steps = unigram | {
        "normalizer": {"type": "Sequence", "normalizers": [normalizer, {"type": "NFKC"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [metaspace, split]},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, metaspace]},
    }
    llama = spiece + field(2, b"\x18\x02") + field(3, b"")
    for files in [
        ["", {"clean_up_tokenization_spaces": True}, steps],
        ["", {"tokenizer_class": "LlamaTokenizer"}, "", "", "", "", "", llama],
        [*[""] * 8, "[PAD]\n[UNK]\n[SEP]\na\n##b\n"],
        [spiece + field(3, field(2, charsmap())), options],
        [
            spiece + field(2, b"\x18\x02") + field(3, b"\x18\0\x20\0"),
            {"extra_ids": 1},
            "",
            {"{": 8},
        ],
        ["", {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 1}, "", "", specials],
        ["", "", unigram],
        ["", "", pairs],
        ["", {"mask_token": mask}, "", "", specials, ids, "#version: 0.2\na b\r\nĠ ab\n"],
    ]:
        texts = [json.dumps(f, ensure_ascii=False) if isinstance(f, dict) else f for f in files]
        yield text, additions, *texts
        yield text, "", *texts


TARGETS = {
    seeds.__name__: seeds
    for seeds in [
        table,
        tfrecord,
        trec,
        settings,
        safetensors,
        torch,
        npy,
        t5x,
        ocdbt,
        config,
        tokenizer,
    ]
}


def write(target, folder):
    """Returns the paths of the files."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, parts in enumerate(TARGETS[target]()):
        paths.append(folder / f"seed-{number}")
        encoded = [part.encode() if isinstance(part, str) else part for part in parts]
        paths[-1].write_bytes(PART_MARK.join(encoded))
    return paths


if __name__ == "__main__":
    sys.path.append(str(TESTS / "support"))
    write(sys.argv[1], Path(sys.argv[2]))
