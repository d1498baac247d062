"""fp16 follows fp32, even where a model's activations pass 65504."""

import math

import emulated
import h5py
import oracle
import pytest
from launch import EMULATED, events, read_jsonl
from model_folders import save_model, use_bytes
from tiny import Tiny, assert_identical, checkpoints, losses

ON_T4 = {"program": EMULATED, "env": emulated.machine(card="T4")}
REFERENCE = ["run.device=reference", "run.precision=fp16"]


@pytest.fixture(scope="module", params=["relu", "gated-gelu"])
def loud(request, tmp_path_factory):
    """Its hidden vectors and its residual stream are too large for fp16."""
    tiny = Tiny(tmp_path_factory.mktemp("loud"), rows=8, longest=12)
    tiny.start = tiny.folder / "start"
    model = save_model(tiny.start, feed_forward_proj=request.param)
    for name, parameter in model.named_parameters():
        if name.startswith(("encoder.block.0", "decoder.block.1")) and ".wi" in name:
            parameter.data *= 4e4 if request.param == "relu" else 300
    model.save_pretrained(tiny.start)
    use_bytes(tiny.start)
    tiny.input.write_text(
        '[run]\ndevice = "cpu"\nprecision = "fp32"\n[model]\nfrom = "start"\n[data]\n'
        'train = "train.jsonl"\nvalidation = "dev.jsonl"\n[train]\nsteps = 6\nbatch_size = 4\n'
        "[optimizer]\nlearning_rate = 3e-3\n[eval]\nevery = 3\n"
    )
    tiny.exact = tiny.train("exact")
    return tiny


def progress(output):
    with h5py.File(checkpoints(output)[-1]) as file:
        return dict(file["progress"].attrs)


def assert_follows(output, exact):
    assert not any("skipped" in event for event in events(output, "train"))
    for kind in ("train", "eval"):
        ours, theirs = ([event["loss"] for event in events(run, kind)] for run in (output, exact))
        assert ours == pytest.approx(theirs, rel=1e-2) and ours != theirs
    ours, theirs = (events(run, "train")[0]["grad_norm"] for run in (output, exact))
    assert ours == pytest.approx(theirs, rel=1e-2)


def test_a_plain_fp16_forward_pass_gives_nan(loud):
    batch = oracle.byte_batch(loud.rows)
    assert math.isfinite(oracle.mean_loss(oracle.load_model(loud.start), *batch))
    assert math.isnan(oracle.mean_loss(oracle.load_model(loud.start, "float16"), *batch))


@pytest.mark.sanitize
def test_training_follows_fp32_and_resumes_with_the_same_bits(loud):
    unbroken = loud.train("unbroken", *REFERENCE)
    assert_follows(unbroken, loud.exact)
    assert losses(unbroken)[-1] < losses(unbroken)[0]
    shrinks = progress(unbroken)["hidden_shrinks"]
    assert [digit != "0" for digit in shrinks] == [True, False, False, True]

    loud.train("resumed", *REFERENCE, "train.steps=3")
    resumed = loud.train("resumed", *REFERENCE)
    assert_identical(resumed, unbroken)
    assert events(resumed, "eval")[-1]["loss"] == events(unbroken, "eval")[-1]["loss"]


@pytest.mark.parametrize(("grid", "shard"), [((2, 1), "parameters"), ((1, 2), "none")])
def test_it_follows_on_a_pair_of_emulated_t4s(loud, grid, shard):
    settings = ["run.device=cuda", "run.precision=fp16", f"grid.shard={shard}"]
    output = loud.train(shard, *settings, "grid.recompute=layers", grid=grid, **ON_T4)
    assert_follows(output, loud.exact)


def test_it_follows_with_sequence_parallelism(loud):
    output = loud.train("divided", *REFERENCE, "grid.sequence_parallel=true", grid=(1, 2))
    assert_follows(output, loud.exact)


def test_an_adapters_dropout_does_not_push_a_hidden_vector_out_of_range(loud):
    settings = ["lora.rank=2", "lora.dropout=0.9", 'lora.targets=["wo"]', "train.steps=1"]
    assert_follows(loud.train("lora-half", *settings, *REFERENCE), loud.train("lora", *settings))


def test_prediction_finds_its_own_scales(loud, tmp_path):
    def predict(name, *overrides):
        files = [f"predict.input={loud.dev}", f"predict.output={tmp_path / name}"]
        loud.run("predict", "none", *files, "decode.max_tokens=4", "decode.beams=8", *overrides)
        return [record["log_probability"] for record in read_jsonl(tmp_path / name)]

    assert predict("half.jsonl", *REFERENCE) == pytest.approx(predict("full.jsonl"), rel=1e-2)


@pytest.mark.parametrize(
    "model",
    [
        ["model.preset=switch-base-8", "model.experts=2"],
        ["lora.rank=2", "lora.dropout=0.1", 'lora.targets=["wi_0", "wo", "v"]'],
    ],
    ids=["switch", "lora"],
)
def test_experts_and_adapters_follow_fp32(tiny, model):
    settings = [*model, f"data.validation={tiny.dev}", "optimizer.learning_rate=1e-3"]
    assert_follows(tiny.train("half", *settings, *REFERENCE), tiny.train("full", *settings))


def test_a_gradient_that_overflows_lowers_the_loss_scale_and_loses_no_batch(tiny):
    """With one target token, the first scale leaves a logit's gradient near 65536."""
    tiny.data.write_text('{"source_text": "abc", "target_text": ""}\n' * 3)
    settings = [f"data.validation={tiny.dev}", "train.batch_size=1", "optimizer.learning_rate=1e-3"]
    output = tiny.train("half", *settings, *REFERENCE)
    assert_follows(output, tiny.train("full", *settings))
    assert 1 < progress(output)["loss_scale"] == events(output, "train")[-1]["loss_scale"] < 2**16


def test_it_follows_through_an_overflow_with_attention_on_a_t4s_tensor_cores(tiny, tmp_path):
    tiny.data.write_text('{"source_text": "abc", "target_text": ""}\n' * 3)
    settings = [f"data.validation={tiny.dev}", "train.batch_size=1", "optimizer.learning_rate=1e-3"]
    settings += ["model.d_kv=64", "model.heads=1"]
    env = emulated.machine(card="T4", counts=tmp_path / "counts")
    on_t4 = ["run.device=cuda", "run.precision=fp16"]
    output = tiny.train("half", *settings, *on_t4, program=EMULATED, env=env)
    assert_follows(output, tiny.train("full", *settings))
    assert progress(output)["loss_scale"] < 2**16
    assert emulated.counts(tmp_path / "counts")[0]["warp_products"] > 0
