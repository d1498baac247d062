"""LoRA against PEFT: gradients, checkpoints without a base, merging, and folders both ways."""

import csv
import json
import shutil

import numpy as np
import oracle
import pytest
from checkpoint_files import version
from launch import ROOT, read_jsonl, t5mpi
from model_folders import assert_same_tensors, edit_json, rewrite, tensors_of
from pair import FP64, Pair
from tiny import (
    GRADIENT_STEP,
    assert_close,
    assert_identical,
    checkpoints,
    gradients,
    losses,
    tensors,
    write_jsonl,
)

TARGETS = ["q", "v", "o", "wi_0", "wo", "lm_head"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(tie_word|save)_embedding")
LORA = ["lora.rank=3", f"lora.targets={','.join(TARGETS)}", "optimizer.learning_rate=1e-2"]


def add_adapter(model, folder, spread=0.1, safe_serialization=True, **options):
    """Puts an adapter whose B is not zero on the model, and saves it with PEFT."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    options = {"r": 3, "lora_alpha": 5, "task_type": "SEQ_2_SEQ_LM", **options}
    adapted = get_peft_model(model, LoraConfig(**options)).eval()
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=spread)
    adapted.save_pretrained(folder, safe_serialization=safe_serialization)
    return adapted


def adapter_arrays(model, of=lambda parameter: parameter):
    return {
        name.removeprefix("base_model.model.").replace(".default", ""): of(p).detach().numpy()
        for name, p in model.named_parameters()
        if "lora_" in name
    }


def logits(model, pair):
    return oracle.logits_and_labels(model, *oracle.byte_batch(pair.tiny.rows))[0].detach().numpy()


def assert_same_logits(model, expected, pair):
    assert_close({"logits": logits(model, pair)}, {"logits": logits(expected, pair)}, 1e-5)


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path, "gated", "float64")


@pytest.mark.parametrize(
    ("grid", "settings"),
    [((1, 1), []), ((2, 2), []), ((2, 2), ["grid.shard=parameters", "grid.recompute=layers"])],
)
def test_gradients_equal_pefts_in_fp64(pair, grid, settings):
    saved = pair.tiny.folder / "saved"
    pair.model = add_adapter(pair.model, saved, target_modules=TARGETS)
    settings = [f"lora.from={saved}", *FP64, *GRADIENT_STEP, *settings]
    output = pair.tiny.train("run", *settings, grid=grid)
    loss = pair.loss(1)
    loss.backward()
    assert losses(output) == pytest.approx([loss.item()], rel=1e-9)
    expected = adapter_arrays(pair.model, lambda parameter: parameter.grad)
    assert_close(gradients(output), expected, 1e-9)
    assert tensors(output).keys() == expected.keys()


def test_dropout_is_the_same_on_any_grid(pair):
    saved = pair.tiny.folder / "saved"
    add_adapter(pair.model, saved, target_modules=TARGETS, lora_dropout=0.3)
    settings = [f"lora.from={saved}", *FP64, *GRADIENT_STEP]
    alone = pair.tiny.train("alone", *settings)
    split = pair.tiny.train("split", *settings, "train.accumulate=2", grid=(2, 2))
    assert_close(gradients(split), gradients(alone), 1e-9)
    assert losses(alone) != losses(pair.tiny.train("without", *settings, "lora.dropout=0"))


def test_a_run_starts_at_its_base_and_ends_as_one_model_in_every_form(pair):
    from peft import PeftModel

    tiny, folder = pair.tiny, pair.tiny.folder
    log = tiny.run("train", "run", *LORA, "lora.alpha=6", "train.steps=6").stderr
    output = folder / "run"
    assert losses(output)[0] == pytest.approx(pair.loss(1).item(), rel=1e-6)
    assert f"Trainable: {sum(a.size for a in tensors(output).values())} parameters" in log

    base = oracle.arrays(oracle.load_model(folder / "start"))
    merged = oracle.load_model(output / "model")
    for name, array in oracle.arrays(merged).items():
        assert np.array_equal(array, base[name]) == (name.split(".")[-2] not in TARGETS), name
    adapted = PeftModel.from_pretrained(oracle.load_model(folder / "start"), output / "adapter")
    assert_same_logits(merged, adapted, pair)
    assert (adapted.active_peft_config.r, adapted.active_peft_config.lora_alpha) == (3, 6)
    assert oracle.mean_loss(merged, *oracle.byte_batch(tiny.rows[:8])) < losses(output)[0]

    for index, model in enumerate([output, checkpoints(output)[-1], output / "adapter"]):
        t5mpi("export", model, folder / f"export{index}", ranks=2 if index == 0 else 1)
        exported = (folder / f"export{index}" / "model.safetensors").read_bytes()
        assert exported == (output / "model" / "model.safetensors").read_bytes()

    expected = oracle.mean_loss(merged, *oracle.byte_batch(tiny.dev_rows))
    for choice in [], [f"model.from={output}"]:
        printed = tiny.run("eval", "run", f"data.validation={tiny.dev}", *choice).stdout
        assert json.loads(printed)["loss"] == pytest.approx(expected, rel=1e-5)

    tiny.run("predict", "run", f"predict.input={tiny.dev}", "decode.max_tokens=6")
    sources, _ = oracle.byte_batch(tiny.dev_rows)
    outputs = oracle.generate(merged, sources, 384, max_new_tokens=6)
    scores = [
        oracle.log_probability(merged, s, ids) for s, (ids,) in zip(sources, outputs, strict=True)
    ]
    records = read_jsonl(output / "predictions.jsonl")
    assert [record["log_probability"] for record in records] == pytest.approx(scores, rel=1e-4)


def test_a_rank_alone_adapts_q_and_v_unscaled(tiny):
    output = tiny.train("run", "lora.rank=2", "train.steps=0")
    config = json.loads((output / "adapter" / "adapter_config.json").read_text())
    assert (config["lora_alpha"], config["lora_dropout"]) == (2, 0)
    assert {name.split(".")[-3] for name in tensors(output)} == {"q", "v"}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resume_is_exact_on_a_base_that_the_settings_make(tiny, precision):
    settings = [*LORA, "lora.dropout=0.1", "model.freeze=encoder.block.0.*"]
    settings += [f"run.precision={precision}", "run.device=reference"]
    whole = tiny.train("whole", *settings)
    tiny.train("parts", *settings, "train.steps=2")
    for change in ["lora.rank=4", "lora.alpha=4", "lora.targets=q", f"lora.from={whole}/adapter"]:
        assert (
            change.split("=")[0] in tiny.run("train", "parts", *settings, change, expect=2).stderr
        )
    assert_identical(tiny.train("parts", *settings), whole)
    assert (
        "lora.from to this folder"
        in t5mpi("export", whole / "adapter", whole / "x", expect=2).stderr
    )


def test_a_base_that_is_gone_or_changed_is_refused_and_one_that_moved_is_found(pair):
    from safetensors.numpy import load_file, save_file

    tiny, folder = pair.tiny, pair.tiny.folder
    settings = [*LORA, "train.steps=2", f"data.validation={tiny.dev}", f"predict.input={tiny.dev}"]
    whole = tiny.train("whole", *settings)
    output = tiny.train("run", *settings, "train.steps=1")
    described = json.loads(t5mpi("inspect", output, "--json").stdout)["checkpoints"][-1]
    assert described["base_verified"] and described["adapter"]["r"] == 3

    def assert_refused(cause):
        jobs = [[name, *tiny.arguments("run", *settings)] for name in ("train", "eval", "score")]
        for job in [*jobs, ["inspect", output], ["export", output, folder / "export"]]:
            message = t5mpi(*job, expect=2, env={"HF_HUB_OFFLINE": "1"}).stderr
            assert cause in message and f"Put back {folder / 'start'}" in message

    shutil.copytree(folder / "start", folder / "moved")
    weights = load_file(folder / "start" / "model.safetensors")
    weights["lm_head.weight"][-1, -1] += 1e-6
    save_file(weights, folder / "start" / "model.safetensors")
    assert_refused("now gives other weights")
    shutil.rmtree(folder / "start")
    assert_refused("is gone")

    assert_identical(tiny.train("run", *settings, f"model.from={folder / 'moved'}"), whole)
    t5mpi("export", output / "adapter", folder / "export")


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gated", {"use_rslora": True, "target_modules": ["k", "wi", "wi_1"]}),
        ("gated", {"target_modules": r"decoder.*\.(q|wo)", "safe_serialization": False}),
        ("gated", {"exclude_modules": ["EncDecAttention.q"]}),
        ("original", {"target_modules": ["v", "lm_head"]}),
    ],
)
def test_pefts_folders_are_merged_and_written_back(tmp_path, architecture, options):
    from peft import PeftModel

    pair = Pair(tmp_path, architecture)
    adapted = add_adapter(pair.model, tmp_path / "saved", **options)
    t5mpi("export", tmp_path / "saved", tmp_path / "merged")
    assert_same_logits(oracle.load_model(tmp_path / "merged"), adapted, pair)
    assert t5mpi("tokenize", tmp_path / "saved", stdin="a\n").stdout == "100 1\n"
    settings = [f"lora.from={tmp_path / 'saved'}", "model.tie_embeddings=false", "train.steps=0"]
    ours = pair.tiny.train("run", *settings) / "adapter"
    base = json.loads((ours / "adapter_config.json").read_text())["base_model_name_or_path"]
    assert_same_logits(PeftModel.from_pretrained(oracle.load_model(base), ours), adapted, pair)


def with_whole_modules(pair, modules, rows=None):
    """Saves an adapter as if those modules had been trained."""
    import torch

    if rows:
        pair.model.resize_token_embeddings(rows, mean_resizing=False)
    adapted = add_adapter(pair.model, pair.tiny.folder / "saved", modules_to_save=modules)
    for name, parameter in adapted.named_parameters():
        if "modules_to_save" in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(pair.tiny.folder / "saved")
    return adapted


@pytest.mark.parametrize(
    ("architecture", "modules", "rows"),
    [
        ("original", ["embed_tokens", "layer_norm"], None),
        ("original", ["lm_head", "k"], None),
        ("original", None, 408),
        ("gated", ["embed_tokens", "lm_head"], 408),
    ],
)
def test_modules_that_peft_saved_whole_are_merged(tmp_path, architecture, modules, rows):
    pair = Pair(tmp_path, architecture)
    adapted = with_whole_modules(pair, modules, rows)
    t5mpi("export", tmp_path / "saved", tmp_path / "merged")
    assert_same_logits(oracle.load_model(tmp_path / "merged"), adapted, pair)


def test_modules_that_peft_saved_whole_learn_on_and_go_back(tmp_path):
    from peft import PeftModel

    pair = Pair(tmp_path, "original", "float64")
    pair.model = with_whole_modules(pair, ["embed_tokens", "final_layer_norm", "lm_head"])
    settings = [f"lora.from={tmp_path / 'saved'}", *FP64, *GRADIENT_STEP]
    output = pair.tiny.train("run", *settings, "grid.shard=parameters", grid=(2, 1))
    assert version(output) == 2
    pair.loss(1).backward()
    expected = {
        name.removeprefix("base_model.model.")
        .replace(".default", "")
        .replace(".modules_to_save", "")
        .replace("encoder.embed_tokens", "shared"): parameter.grad.numpy()
        for name, parameter in pair.model.named_parameters()
        if parameter.grad is not None
    }
    assert_close(gradients(output), expected, 1e-9)
    loaded = PeftModel.from_pretrained(oracle.load_model(tmp_path / "start"), output / "adapter")
    assert_same_logits(loaded, oracle.load_model(output / "model"), pair)


def test_an_adapter_beside_a_model_counts_once(tmp_path):
    pair = Pair(tmp_path, "gated")
    add_adapter(pair.model, tmp_path / "saved")
    both = shutil.copytree(tmp_path / "start", tmp_path / "both")
    shutil.copytree(tmp_path / "saved", both, dirs_exist_ok=True)
    edit_json(both / "adapter_config.json", base_model_name_or_path="elsewhere")
    expected = oracle.mean_loss(oracle.load_model(both), *oracle.byte_batch(pair.tiny.dev_rows))
    settings = [f"model.from={both}", f"data.validation={pair.tiny.dev}"]
    for more in [], [f"lora.from={both}"]:
        printed = pair.tiny.run("eval", "run", *settings, *more).stdout
        assert json.loads(printed)["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("ignored", ["adapter", "refused adapter", "embeddings"])
def test_a_run_keeps_the_base_that_release_0_1_read_in_its_folder(tmp_path, ignored):
    """The folder gets what that release ignored only once the run has begun."""
    pair, start = Pair(tmp_path, "original"), tmp_path / "start"
    whole = pair.tiny.train("whole", "lora.rank=2")
    pair.tiny.train("parts", "lora.rank=2", "train.steps=2")
    if ignored == "embeddings":
        name = "decoder.embed_tokens.weight"
        rewrite(start, lambda tensors: tensors.update({name: tensors["shared.weight"].flip(0)}))
    else:
        add_adapter(pair.model, start)
        edit_json(start / "adapter_config.json", use_dora=ignored == "refused adapter")
    parts = pair.tiny.train("parts", "lora.rank=2")
    assert_identical(parts, whole)
    assert version(parts) == 1
    t5mpi("export", parts, tmp_path / "out", ranks=1 + (ignored == "adapter"))
    assert_same_tensors(tensors_of(tmp_path / "out"), tensors_of(whole / "model"))


@pytest.mark.parametrize(("architecture", "grid"), [("original", (1, 1)), ("gated", (1, 2))])
def test_the_rows_of_added_tokens_learn_and_no_others(tmp_path, architecture, grid):
    import torch
    from peft import PeftModel

    # The tokens get the ids 384 to 395, and a second TP rank's vocabulary starts at 392.
    pair, added = Pair(tmp_path, architecture, "float64", vocab_size=784), slice(384, 396)
    tokens = [f"<{letter}>" for letter in "ABCDEFGHIJKL"]
    rows = [{"source_text": tokens[i] + "a", "target_text": tokens[11 - i]} for i in range(8)]
    write_jsonl(pair.tiny.data, rows)
    sources, targets = [[384 + i, 100, 1] for i in range(8)], [[395 - i, 1] for i in range(8)]
    settings = ["lora.rank=2", f"model.add_tokens={','.join(tokens)}", *FP64, *GRADIENT_STEP]
    output = pair.tiny.train("run", *settings, "optimizer.learning_rate=0.1", grid=grid)

    loss = torch.nn.functional.cross_entropy(
        *oracle.logits_and_labels(pair.model, sources, targets)
    )
    tables = {"shared", "lm_head"} if architecture == "gated" else {"shared"}
    expected = pair.gradients(loss)
    expected = {f"{t}.added_rows.weight": expected[f"{t}.weight"][added] for t in tables}
    assert_close({n: g for n, g in gradients(output).items() if "added" in n}, expected, 1e-9)

    merged = oracle.load_model(output / "model")
    for table in tables:
        changed = getattr(merged, table).weight != getattr(pair.model, table).weight
        assert changed.any(1).nonzero().flatten().tolist() == list(range(384, 396))
    adapted = PeftModel.from_pretrained(oracle.load_model(tmp_path / "start"), output / "adapter")
    trained = oracle.mean_loss(merged, sources, targets)
    assert oracle.mean_loss(adapted, sources, targets) == pytest.approx(trained, rel=1e-5)
    again = pair.tiny.train("again", *settings, f"lora.from={output / 'adapter'}")
    assert losses(again) == pytest.approx([trained], rel=1e-5)
    printed = pair.tiny.run("eval", "run", *settings, f"data.validation={pair.tiny.data}").stdout
    assert json.loads(printed)["loss"] == pytest.approx(trained, rel=1e-5)


def test_added_rows_resume_exactly_when_sharded_in_bf16(tiny):
    settings = [*LORA, "model.add_tokens=ab,cd", "run.precision=bf16", "optimizer.name=adafactor"]
    settings += ["grid.shard=parameters"]
    whole = tiny.train("whole", *settings, grid=(2, 1))
    tiny.train("parts", *settings, "train.steps=2", grid=(2, 1))
    assert_identical(tiny.train("parts", *settings, grid=(2, 1)), whole)
    assert tensors(whole)["shared.added_rows.weight"].all() and version(whole) == 2


def test_what_is_not_plain_lora_or_contradicts_it_is_refused(tmp_path):
    pair, saved = Pair(tmp_path, "original"), tmp_path / "saved"
    add_adapter(pair.model, saved)

    def refusal(*overrides):
        return pair.tiny.run("check", "run", *overrides, expect=2).stderr

    assert "Choose from q, k, v, o, wi, wo," in refusal("lora.rank=2", "lora.targets=q,query")
    assert "model.tie_embeddings = false" in refusal("lora.rank=2", "lora.targets=lm_head")
    assert "nothing would learn" in refusal("lora.rank=2", "model.freeze=*coder.*")
    assert "LoRA is off" in refusal("lora.alpha=2")
    assert "no adapter_config.json" in refusal(f"lora.from={tmp_path / 'start'}")
    for change in ["lora.rank=4", "lora.rank=0", "lora.alpha=3", "lora.targets=q"]:
        assert f"{change.split('=')[0]} is not as in" in refusal(f"lora.from={saved}", change)
    agreeing = ["lora.rank=3", "lora.alpha=5", "lora.targets=v,q", "model.add_tokens=<new>"]
    log = pair.tiny.run("check", "run", f"lora.from={saved}", *agreeing).stderr
    assert "cannot learn" not in log

    config = saved / "adapter_config.json"
    original = config.read_text()
    for key, value, words in [
        ("peft_type", "IA3", '"peft_type" is "IA3"'),
        ("use_dora", True, '"use_dora" is not supported'),
        ("rank_pattern", {"q": 2}, '"rank_pattern" is not supported'),
        ("alpha_pattern", {"q": 2}, '"alpha_pattern" is not supported'),
        ("modules_to_save", ["final_layer_norm"], "final_layer_norm.weight is missing"),
        ("trainable_token_indices", [5, 6], '"trainable_token_indices" is not supported'),
        ("lora_bias", True, '"lora_bias" is not supported'),
        ("init_lora_weights", "pissa", '"init_lora_weights" is not supported'),
        ("lora_alpha", "5", '"lora_alpha" must be a number'),
        ("r", 4, "has shape [3, 24]"),
        ("target_modules", ["q"], "v.lora_A.weight is not an adapter of a targeted"),
        ("target_modules", ["q", "k", "v"], "k.lora_A.weight is missing"),
        ("base_model_name_or_path", str(saved), "in a circle"),
    ]:
        edit_json(config, **{key: value})
        assert words in refusal(f"model.from={saved}"), key
        config.write_text(original)


def test_flan_t5_small_follows_pefts_losses_and_peft_loads_the_result(tmp_path):
    import torch
    from peft import PeftModel
    from transformers import AutoTokenizer

    name = "google/flan-t5-small"
    with (ROOT / "inputs" / "bookings-validation.csv").open() as file:
        rows = [
            {"source_text": row["request"][:40], "target_text": row["booking"][:16]}
            for row in list(csv.DictReader(file))[:20]
        ]
    model = add_adapter(oracle.load_model(name), tmp_path / "saved", 0.01, r=8, lora_alpha=16)
    (tmp_path / "input.toml").write_text(
        f'[model]\nfrom = "{name}"\ndropout = 0.0\n[lora]\nfrom = "saved"\n'
        f'[data]\ntrain = "{write_jsonl(tmp_path / "rows.jsonl", rows)}"\nshuffle = false\n'
        "[train]\nbatch_size = 2\nsteps = 10\n[optimizer]\nlearning_rate = 1e-3\n"
        '[run]\ndevice = "cpu"\nprecision = "fp32"\noutput = "run"\n'
    )
    t5mpi(tmp_path / "input.toml", timeout=900)

    tokenizer = AutoTokenizer.from_pretrained(name)
    sources, targets = (tokenizer([row[key] for row in rows]).input_ids for key in rows[0])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0)
    expected = []
    for first in range(0, 20, 2):
        batch = sources[first : first + 2], targets[first : first + 2]
        loss = torch.nn.functional.cross_entropy(*oracle.logits_and_labels(model, *batch))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        expected.append(loss.item())
    assert losses(tmp_path / "run") == pytest.approx(expected, rel=1e-4)
    assert checkpoints(tmp_path / "run")[-1].stat().st_size < 6 << 20  # The model has 294 MiB.

    trained = oracle.mean_loss(model, sources[:4], targets[:4])
    ours = tmp_path / "run" / "adapter"
    assert json.loads((ours / "adapter_config.json").read_text())["base_model_name_or_path"] == name
    loaded = PeftModel.from_pretrained(model.unload(), ours)
    assert oracle.mean_loss(loaded, sources[:4], targets[:4]) == pytest.approx(trained, rel=1e-4)
