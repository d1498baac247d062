"""Small generated Hugging Face folders, for the tests of import, export and the hub."""

import contextlib
import json
import random

from launch import t5mpi

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 791656\n"
SIZES = {"vocab_size": 400, "d_model": 24, "d_ff": 40, "d_kv": 5, "num_heads": 3, "num_layers": 2}
SYLLABLES = "the an in par k wal s or qu é ü ta ble mo on e a n o".split()


def generated_sentences(count, seed):
    draw = random.Random(seed)

    def word():
        return "".join(draw.choices(SYLLABLES, k=draw.randint(1, 4))) + draw.choice(
            [""] * 8 + [","]
        )

    return [" ".join(word() for _ in range(draw.randint(1, 12))) for _ in range(count)]


def train_spiece(path, **options):
    """A vocabulary laid out as T5's is."""
    import sentencepiece

    options = {"vocab_size": 150, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, **options}
    with path.open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(generated_sentences(500, seed=0)),
            model_writer=model,
            num_threads=1,
            minloglevel=2,
            **options,
        )
    return path


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def use_bytes(folder):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "ByT5Tokenizer"}')


def save_model(folder, tied=True, scaled=True, shard_size="1GB", dtype="float32", **sizes):
    """Saves random weights with transformers, and returns the model. It adds no tokenizer."""
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    config = T5Config(**{**SIZES, **sizes}, decoder_start_token_id=0)
    config.scale_decoder_outputs = scaled
    model = T5ForConditionalGeneration(config).eval()
    if not tied:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    for name, parameter in model.named_parameters():
        if "layer_norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    return model


def tensors_of(folder):
    from safetensors.torch import load_file

    return {
        name: tensor
        for path in folder.glob("*.safetensors")
        for name, tensor in load_file(path).items()
    }


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype and found[name].equal(tensor), name


def new_folder(path, **options):
    save_model(path, **options)
    use_bytes(path)
    return path


def refusal(folder, ranks=1):
    output = folder.parent / "refused"
    message = t5mpi("export", folder, output, expect=2, ranks=ranks).stderr
    assert message.count("t5mpi: ") == 1 and not output.exists()
    return message


def save_bin(folder, state, form="zip", shards=1, **options):
    """Saves a state_dict with torch, under the names that transformers 4 gives the files."""
    import torch

    options["_use_new_zipfile_serialization"] = form == "zip"
    if shards == 1:
        torch.save(state, folder / "pytorch_model.bin", **options)
        return
    weight_map = {}
    for shard in range(shards):
        file, names = f"pytorch_model-{shard + 1:05}-of-{shards:05}.bin", list(state)[shard::shards]
        torch.save({name: state[name] for name in names}, folder / file, **options)
        weight_map |= dict.fromkeys(names, file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))


def rewrite(folder, change):
    from safetensors.torch import save_file

    tensors = {name: tensor.clone() for name, tensor in tensors_of(folder).items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def save_family(folder, prefix, has_head, **keys):
    """Returns a model of transformers 5, which ties every head unless it is given its own."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{prefix}Config")(**{**SIZES, **keys}, decoder_start_token_id=0)
    config._attn_implementation = "eager"
    model = getattr(transformers, f"{prefix}ForConditionalGeneration")(config).eval()
    if has_head:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    model.save_pretrained(folder)
    use_bytes(folder)
    return model


def run_card(folder):
    """Runs the code in a folder's model card, and returns its variables."""
    code = (folder / "README.md").read_text().partition("```python\n")[2].partition("\n```")[0]
    names = {}
    with contextlib.chdir(folder):
        exec(code, names)
    return names
