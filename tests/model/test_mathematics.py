"""Losses, gradients and updates against transformers, PyTorch and optax."""

import numpy as np
import oracle
import pytest
from launch import events
from pair import ARCHITECTURES, FP64, Pair
from tiny import GRADIENT_STEP, LONG_ROW, assert_close, gradients, losses, tensors


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_loss_and_every_gradient_equal_transformers_in_fp64(tmp_path, architecture):
    pair = Pair(tmp_path, architecture, "float64", longest=LONG_ROW)
    output = pair.tiny.train("run", *FP64, *GRADIENT_STEP)
    loss = pair.loss(1)
    expected = pair.gradients(loss)
    (event,) = events(output, "train")
    assert event["loss"] == pytest.approx(loss.item(), rel=1e-9)
    norm = np.sqrt(sum(np.square(gradient).sum() for gradient in expected.values()))
    assert event["grad_norm"] == pytest.approx(norm, rel=1e-9)
    assert_close(gradients(output), expected, 1e-9)


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"), [(FP64, "float64", 1e-9), ([], "float32", 1e-4)]
)
def test_label_smoothing_and_z_loss_equal_autograd(tmp_path, precision, dtype, tolerance):
    pair = Pair(tmp_path, "gated", dtype)
    settings = ["train.label_smoothing=0.1", "train.z_loss=0.01", *precision, *GRADIENT_STEP]
    output = pair.tiny.train("run", *settings, grid=(1, 2))
    objective = pair.loss(1, smoothing=0.1, z_loss=0.01)
    (event,) = events(output, "train")
    assert event["objective"] == pytest.approx(objective.item(), rel=tolerance)
    assert event["loss"] == pytest.approx(pair.loss(1).item(), rel=tolerance)
    assert_close(gradients(output), pair.gradients(objective), tolerance)


@pytest.mark.parametrize(
    ("architecture", "grid", "betas", "epsilon"),
    [("original", (1, 1), [0.9, 0.999], 1e-8), ("gated", (2, 2), [0.7, 0.9], 1e-3)],
)
def test_twenty_adamw_steps_follow_pytorch_into_the_export(
    tmp_path, architecture, grid, betas, epsilon
):
    import torch
    from transformers import T5ForConditionalGeneration, get_linear_schedule_with_warmup

    pair = Pair(tmp_path, architecture)
    output = pair.tiny.train(
        "run",
        "train.steps=20",
        "optimizer.learning_rate=1e-3",
        "optimizer.weight_decay=0.5",
        "optimizer.schedule=linear",
        "optimizer.warmup_steps=4",
        f"optimizer.betas={betas}",
        f"optimizer.epsilon={epsilon}",
        grid=grid,
    )
    groups = [
        {"params": [parameter], "weight_decay": 0 if "norm" in name or "bias" in name else 0.5}
        for name, parameter in pair.model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=betas, eps=epsilon)
    schedule = get_linear_schedule_with_warmup(optimizer, 4, 20)
    expected, norms = [], []
    for step in range(1, 21):
        loss = pair.loss(step)
        pair.gradients(loss)
        norms.append(torch.nn.utils.clip_grad_norm_(pair.model.parameters(), 1.0).item())
        optimizer.step()
        schedule.step()
        expected.append(loss.item())
    assert losses(output) == pytest.approx(expected, rel=1e-4)
    assert_close(tensors(output), oracle.arrays(pair.model), 1e-4)
    assert [e["grad_norm"] for e in events(output, "train")] == pytest.approx(norms, rel=1e-4)
    assert max(norms) > 1

    load = T5ForConditionalGeneration.from_pretrained
    exported, report = load(output / "model", output_loading_info=True)
    assert not any(report.values())
    batch = oracle.byte_batch(pair.tiny.rows[:8])
    ours, theirs = (
        oracle.logits_and_labels(m, *batch)[0].detach().numpy() for m in (exported, pair.model)
    )
    assert_close({"logits": ours}, {"logits": theirs}, 1e-5)


@pytest.mark.parametrize(
    ("architecture", "scales", "dtype", "tolerance"),
    [
        ("original", True, "float32", 1e-4),
        ("gated", True, "float32", 1e-4),
        # Steps this large magnify fp32's rounding, in either program.
        ("gated", False, "float64", 1e-8),
    ],
)
def test_twenty_adafactor_steps_follow_optax(tmp_path, architecture, scales, dtype, tolerance):
    import jax
    import optax
    import torch

    sizes = {"d_model": 128, "d_ff": 136, "d_kv": 64, "num_heads": 2, "num_layers": 1}
    jax.config.update("jax_enable_x64", dtype == "float64")
    pair = Pair(tmp_path, architecture, dtype, **sizes)
    overrides = [] if scales else ["optimizer.scale_by_parameter=false", *FP64]
    output = pair.tiny.train("run", "train.steps=20", "optimizer.name=adafactor", *overrides)
    assert tensors(output, "optimizer")["shared.weight/row"].shape == (400,)

    optimizer = optax.adafactor(1e-3, multiply_by_parameter_scale=scales)  # Else as in T5X.
    if dtype == "float64":  # The same parts, but for a decay rate that optax rounds to fp32.
        factored = optax.scale_by_factored_rms(
            decay_rate_fn=lambda i, r: 1 - (i.astype(float) + 1) ** -r
        )
        optimizer = optax.chain(factored, optax.clip_by_block_rms(1), optax.scale(-1e-3))
    update = jax.jit(optimizer.update)
    weights = oracle.arrays(pair.model)
    state = optimizer.init(weights)
    expected = []
    for step in range(1, 21):
        loss = pair.loss(step)
        changes, state = update(pair.gradients(loss), state, weights)
        for name, parameter in pair.model.named_parameters():
            weights[name] = weights[name] + np.array(changes[name])
            parameter.data = torch.tensor(weights[name])
        expected.append(loss.item())
    assert losses(output) == pytest.approx(expected, rel=tolerance)
    assert_close(tensors(output), weights, tolerance)


def test_adafactor_decays_by_the_learning_rate_what_adamw_decays(tiny):
    settings = [*FP64, "optimizer.name=adafactor", "train.steps=1"]
    initial = tensors(tiny.train("initial", *settings, "train.steps=0"))
    expected = tensors(tiny.train("plain", *settings))
    for name, array in initial.items():
        expected[name] -= 0 if "norm" in name or "bias" in name else 1e-2 * 0.5 * array
    decayed = tiny.train("decayed", *settings, "optimizer.weight_decay=0.5")
    assert_close(tensors(decayed), expected, 1e-12)


@pytest.mark.parametrize(
    ("name", "warmup"),
    [("constant", 3), ("linear", 3), ("cosine", 3), ("inverse_sqrt", 3), ("inverse_sqrt", 0)],
)
def test_schedules_equal_transformers(tiny, name, warmup):
    import torch
    from transformers import get_scheduler

    settings = ["train.steps=12", f"optimizer.warmup_steps={warmup}", f"optimizer.schedule={name}"]
    rates = [event["learning_rate"] for event in events(tiny.train("run", *settings), "train")]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-2)
    their_name = "constant_with_warmup" if name == "constant" else name
    (factor,) = get_scheduler(their_name, optimizer, warmup, 12).lr_lambdas
    assert rates == pytest.approx([1e-2 * factor(done) for done in range(12)], rel=1e-12)


def test_a_constant_warm_up_gives_the_pretraining_schedule_of_t5x(tiny):
    settings = ["optimizer.schedule=inverse_sqrt", "optimizer.warmup=constant"]
    output = tiny.train("run", "train.steps=8", "optimizer.warmup_steps=4", *settings)
    rates = [event["learning_rate"] for event in events(output, "train")]
    assert rates == pytest.approx([2e-2 / max(done, 4) ** 0.5 for done in range(8)], rel=1e-12)


def test_dropout_has_a_gradient_that_matches_its_loss(tiny):
    """A step against the gradient lowers the same batch's loss, under the same masks, as due."""
    rate, settings = 1e-7, [*FP64, *GRADIENT_STEP, "model.dropout=0.3"]
    first = tiny.train("first", *settings, f"optimizer.learning_rate={rate}")
    second = tiny.train("second", *settings, f"model.from={first}")
    steps = [np.square(g) / (np.abs(g) + 1e-8) for g in gradients(first).values()]
    due = rate * sum(step.sum() for step in steps)
    assert losses(first)[0] - losses(second)[0] == pytest.approx(due, rel=1e-4)
    assert losses(first) != losses(tiny.train("plain", *settings, "model.dropout=0"))


def test_fresh_weights_have_the_published_deviations(tiny):
    sizes = ["model.d_model=256", "model.d_ff=512", "model.d_kv=16", "train.steps=0"]
    weights = tensors(tiny.train("run", *sizes))
    block = "decoder.block.1.layer"
    deviations = {
        "shared": 1,
        "lm_head": 256**-0.5,
        f"{block}.0.SelfAttention.q": (256 * 16) ** -0.5,
        f"{block}.1.EncDecAttention.k": 256**-0.5,
        f"{block}.1.EncDecAttention.o": 96**-0.5,
        f"{block}.2.DenseReluDense.wi_1": 256**-0.5,
        f"{block}.2.DenseReluDense.wo": 512**-0.5,
    }
    for name, deviation in deviations.items():
        values = weights[f"{name}.weight"]
        assert values.std() == pytest.approx(deviation, rel=0.02), name
        assert abs(values.mean()) < 0.03 * deviation, name
    assert (weights[f"{block}.0.layer_norm.weight"] == 1).all()
    assert len({array.tobytes() for array in weights.values() if array.ndim == 2}) == sum(
        array.ndim == 2 for array in weights.values()
    )
