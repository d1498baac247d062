"""LongT5's own rules. test_families.py compares it with transformers."""

import json

import emulated
import pytest
from launch import EMULATED, t5mpi
from tiny import GRADIENT_STEP, Tiny, assert_close, assert_identical, gradients, losses, tensors

FP64 = ["run.device=reference", "run.precision=fp64"]
LOCAL = ["model.encoder_attention=local", "model.local_radius=3"]
# The rows have from 2 to 31 tokens, so some have no block and most have a remainder.
GLOBAL = ["model.encoder_attention=transient-global", *LOCAL[1:], "model.global_block_size=5"]
LORA = ["lora.rank=2", "lora.dropout=0.2", "train.steps=2"]
ATTENTION = "encoder.block.{}.layer.0.TransientGlobalSelfAttention"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("longt5"))


@pytest.fixture(scope="module")
def alone(rows):
    return rows.train("alone", *GLOBAL, *FP64, *GRADIENT_STEP)


@pytest.fixture(scope="module")
def t5(rows):
    return rows.train("t5") / "model"


@pytest.mark.parametrize(
    ("grid", "overrides"),
    [
        ((2, 2), ["grid.shard=parameters", "grid.sequence_parallel=false", "train.accumulate=2"]),
        ((1, 4), ["grid.sequence_parallel=true", "grid.recompute=layers"]),
    ],
    ids=["2x2", "1x4"],
)
def test_gradients_with_dropout_do_not_depend_on_the_grid(rows, alone, grid, overrides):
    spread = rows.train(f"grid-{grid[1]}", *GLOBAL, *FP64, *GRADIENT_STEP, *overrides, grid=grid)
    assert losses(spread) == pytest.approx(losses(alone), rel=1e-10)
    assert_close(gradients(spread), gradients(alone), 1e-10)


def test_the_global_norm_learns_when_all_below_it_is_frozen(rows, alone):
    frozen = 'model.freeze=["shared*", "encoder.block.0.*", "*.layer_norm.*", "*.k.*"]'
    ours = gradients(rows.train("frozen", *GLOBAL, *FP64, *GRADIENT_STEP, frozen))
    assert f"{ATTENTION.format(1)}.global_input_layer_norm.weight" in ours
    assert_close(ours, {name: gradients(alone)[name] for name in ours}, 1e-10)


@pytest.mark.sanitize
def test_lora_with_dropout_does_not_depend_on_the_grid(rows, t5):
    settings = [f"model.from={t5}", *GLOBAL, *FP64, *LORA]
    one = rows.train("lora", *settings)
    spread = rows.train("lora-spread", *settings, "grid.sequence_parallel=true", grid=(2, 2))
    assert abs(tensors(one)[f"{ATTENTION.format(0)}.v.lora_B.weight"]).max() > 0
    assert_close(tensors(spread), tensors(one), 1e-10)


@pytest.mark.sanitize
def test_a_run_resumes_with_the_same_bits(rows):
    settings = [*GLOBAL, "run.precision=bf16"]
    rows.train("resumed", *settings, "train.steps=2")
    assert_identical(rows.train("resumed", *settings), rows.train("unbroken", *settings))


def test_tensor_cores_give_the_cpus_gradients(rows):
    settings = [*GLOBAL, *GRADIENT_STEP, "model.global_block_size=16", "train.batch_size=2"]
    settings += ["model.d_kv=64", "model.heads=1", "data.shuffle=false"]
    on_gpu = {"program": EMULATED, "env": emulated.machine()}
    ours = rows.train("gpu", *settings, "run.device=cuda", "run.precision=bf16", **on_gpu)
    assert_close(gradients(ours), gradients(rows.train("cpu", *settings)), 0.1)


def test_a_t5_keeps_its_loss_in_a_window_that_covers_its_rows(rows, t5):
    def loss(name, *overrides):
        return losses(rows.train(name, f"model.from={t5}", "train.steps=1", *FP64, *overrides))

    full = loss("full")
    assert loss("wide", LOCAL[0], "model.local_radius=30") == pytest.approx(full, rel=1e-12)
    assert loss("narrow", *LOCAL) != pytest.approx(full, rel=1e-6)


def test_global_tokens_start_from_a_t5s_norms_with_no_bias(rows, t5):
    run = rows.train("warm", f"model.from={t5}", GLOBAL[0], "train.steps=0")
    new, old = tensors(run), tensors(t5.parent)
    copies = {
        f"{ATTENTION.format(1)}.k": "encoder.block.1.layer.0.SelfAttention.k",
        f"{ATTENTION.format(1)}.global_input_layer_norm": "encoder.block.1.layer.0.layer_norm",
    }
    for name, origin in copies.items():
        assert (new[f"{name}.weight"] == old[f"{origin}.weight"]).all(), name
    assert not new[f"{ATTENTION.format(0)}.global_relative_attention_bias.weight"].any()
    config = json.loads((run / "model" / "config.json").read_text())
    keys = ["model_type", "encoder_attention_type", "local_radius", "global_block_size"]
    assert [config[key] for key in keys] == ["longt5", "transient-global", 127, 16]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["model.preset=umt5-small", LOCAL[0]], "this model's type is umt5"),
        (["model.local_radius=5"], "model.local_radius is for LongT5"),
        ([*LOCAL, "model.global_block_size=4"], "this model has no global tokens"),
    ],
)
def test_a_setting_that_the_model_cannot_have_is_refused(rows, overrides, words):
    assert words in rows.run("train", "refused", *overrides, expect=2).stderr


def test_the_plan_counts_the_flops_of_a_window_and_of_global_tokens(tmp_path):
    def step_flops(preset, source):
        (tmp_path / "rows.csv").write_text(f"source_text,target_text\n{'a' * (source - 1)},b\n")
        words = [f"model.preset={preset}", "model.tokenizer=bytes", "model.vocab_size=384"]
        words += ["data.train=rows.csv", f"data.max_source_tokens={source}", "train.batch_size=1"]
        (tmp_path / "input.toml").write_text("")
        plan = t5mpi("check", "input.toml", *words, "--memory", "80GiB", "--json", cwd=tmp_path)
        return json.loads(plan.stdout)["step_flops"]

    n, width, layers = 4096, 768, 12
    full, local = step_flops("t5-v1_1-base", n), step_flops("long-t5-local-base", n)
    assert full - local == pytest.approx(layers * 12 * n * (n - 255) * width)
    blocks = n // 16
    added = layers * (12 * n * blocks * width + 6 * blocks * 3 * width**2)
    assert step_flops("long-t5-tglobal-base", n) - local == pytest.approx(added)
