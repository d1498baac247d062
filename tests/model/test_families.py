"""Each family against transformers 4, and Switch's own rules."""

import json

import emulated
import family_oracle as theirs
import gemma_oracle
import numpy as np
import oracle
import pytest
from launch import EMULATED, driver, events, read_jsonl, t5mpi
from model_folders import use_bytes
from tiny import GRADIENT_STEP, Tiny, assert_close, assert_identical, gradients, losses, write_jsonl

FP64 = ["run.device=reference", "run.precision=fp64"]
ON_GPU = {"program": EMULATED, "env": emulated.machine()}
# The overrides, the options of the launch, and the tolerance.
WAYS = {
    "fp64": (FP64, {}, 1e-9),
    "fp64-2x2": (FP64, {"grid": (2, 2)}, 1e-9),
    "cpu": ([], {}, 1e-5),
    "cpu-2x2": ([], {"grid": (2, 2)}, 1e-5),
    "emulated": (["run.device=cuda"], ON_GPU, 1e-5),
    "emulated-2x2": (["run.device=cuda"], {"grid": (2, 2), **ON_GPU}, 1e-5),
}
SWITCH = ["model.preset=switch-base-8", "model.experts=3", "model.expert_capacity=4"]
SWITCH += ["model.router_jitter=0.3", "model.router_aux_loss=0.1", "model.router_z_loss=0.01"]


@pytest.fixture(scope="module")
def ask():
    with theirs.Worker() as worker:
        yield worker


def start_from(folder, ask, family):
    tiny = Tiny(folder, rows=4, longest=20)
    tiny.start = tiny.folder / "start"
    ask(theirs.save, tiny.start, family)
    use_bytes(tiny.start)
    tiny.input.write_text(
        '[run]\ndevice = "cpu"\nprecision = "fp32"\n[model]\nfrom = "start"\ndropout = 0.0\n'
        '[data]\ntrain = "train.jsonl"\n'
    )
    return tiny


@pytest.fixture(scope="module", params=theirs.FAMILIES)
def family(request, tmp_path_factory, ask):
    return start_from(tmp_path_factory.mktemp(request.param), ask, request.param)


@pytest.mark.parametrize("way", WAYS)
def test_loss_and_every_gradient_equal_transformers(family, ask, way):
    overrides, options, tolerance = WAYS[way]
    output = family.train(way, *overrides, *GRADIENT_STEP, **options)
    expected, dropped, their_gradients = ask(
        theirs.one_step, family.start, *oracle.byte_batch(family.rows)
    )
    (event,) = events(output, "train")
    ours = {"loss": event["loss"], "objective": event.get("objective", event["loss"])}
    assert ours == pytest.approx(expected, rel=tolerance)
    assert event.get("dropped_tokens", 0) == dropped
    assert (dropped > 0) == ("switch-full" in family.folder.name)
    assert_close(gradients(output), their_gradients, tolerance)


@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        (["decode.beams=1"], {}),
        (["decode.beams=3", "run.device=cuda", "grid.model=2"], {"ranks": 2, **ON_GPU}),
    ],
    ids=["greedy", "beams-emulated-1x2"],
)
def test_decoding_equals_transformers(family, ask, tmp_path, overrides, options):
    files = [f"predict.input={family.data}", f"predict.output={tmp_path / 'out.jsonl'}"]
    limits = ["decode.max_tokens=5", "decode.no_repeat_ngram=1"]
    family.run("predict", "none", *files, *limits, *overrides, **options)
    sources = oracle.byte_batch(family.rows)[0]
    search = {"num_beams": int(overrides[0][-1]), "max_new_tokens": 5, "no_repeat_ngram_size": 1}
    expected = ask(theirs.generate, family.start, sources, **search)
    for record, source, (ids,) in zip(
        read_jsonl(tmp_path / "out.jsonl"), sources, expected, strict=True
    ):
        assert record["prediction"] == bytes(i - 3 for i in ids if 3 <= i < 259).decode(
            errors="ignore"
        )
        if "switch-full" not in family.folder.name:  # Decoding drops no token, and scoring does.
            scores = ask(theirs.logits, family.start, source, ids)[0].astype(float)
            scores -= np.log(np.exp(scores).sum(-1, keepdims=True))
            total = scores[range(len(ids)), ids].sum()
            assert record["log_probability"] == pytest.approx(total, rel=1e-5)


def test_the_export_loads_with_equal_logits(family, ask):
    exported = family.train("export", "train.steps=0") / "model"
    row = [side[0] for side in oracle.byte_batch(family.rows)]
    assert (ask(theirs.logits, exported, *row) == ask(theirs.logits, family.start, *row)).all()


def test_the_routers_losses_are_those_that_transformers_adds(tmp_path, ask):
    tiny = start_from(tmp_path, ask, "switch")
    write_jsonl(tiny.data, tiny.rows[:1])
    (event,) = events(tiny.train("run", "train.steps=1"), "train")
    row = [side[0] for side in oracle.byte_batch(tiny.rows)]
    assert event["objective"] > event["loss"] + 0.2
    assert event["objective"] == pytest.approx(
        ask(theirs.own_objective, tiny.start, *row), rel=1e-6
    )


def test_t5gemmas_encoder_has_the_window_of_transformers_4_which_loads_its_export(tmp_path, ask):
    tiny = Tiny(tmp_path, rows=1)
    gemma_oracle.save(tmp_path / "start", "unequal")
    tiny.input.write_text('[model]\nfrom = "start"\n[data]\ntrain = "train.jsonl"\n')
    output = tiny.train("run", *FP64, *GRADIENT_STEP, "optimizer.learning_rate=1e-30")
    row = [side[0] for side in oracle.byte_batch(tiny.rows)]
    expected = ask(theirs.own_objective, output / "model", *row)
    assert losses(output) == pytest.approx([expected], rel=1e-6)


def test_each_preset_has_as_many_parameters_as_in_transformers(tmp_path, ask):
    presets = json.loads(t5mpi(program=driver("arch_presets")).stdout)
    counted = {}
    for name, (count, config) in presets.items():
        if name.startswith("t5gemma"):  # test_t5gemma.py counts these.
            continue
        text = json.dumps(config)
        if text not in counted:
            (tmp_path / "config.json").write_text(text)
            counted[text] = ask(theirs.count_parameters, tmp_path)
        assert count == counted[text], name
    published = {"t5-small": 60_506_624, "mt5-small": 300_176_768, "byt5-small": 299_637_760}
    published |= {"long-t5-tglobal-base": 247_587_456}
    assert {name: presets[name][0] for name in published} == published
    assert {"t5-v1_1-base", "mt5-xl", "ul2", "switch-base-8"} < presets.keys()


@pytest.mark.sanitize
def test_jitter_dropout_and_capacity_do_not_depend_on_the_grid(tiny):
    alone = tiny.train("alone", *SWITCH, *FP64, *GRADIENT_STEP)
    spread = tiny.train("spread", *SWITCH, *FP64, *GRADIENT_STEP, "train.accumulate=2", grid=(2, 3))
    for field in ("loss", "objective", "dropped_tokens"):
        ours, expected = (events(run, "train")[0][field] for run in (spread, alone))
        assert ours == pytest.approx(expected, rel=1e-10) and expected > 0
    assert_close(gradients(spread), gradients(alone), 1e-10)
    config = json.loads((alone / "model" / "config.json").read_text())
    keys = ["num_experts", "expert_capacity", "router_aux_loss_coef", "router_z_loss_coef"]
    assert [config[key] for key in keys] == [3, 4, 0.1, 0.01]
    steady = tiny.train("steady", *SWITCH, *FP64, *GRADIENT_STEP, "model.router_jitter=0")
    assert losses(steady) != losses(alone)


def test_jitter_and_dropout_have_a_gradient_that_matches_their_objective(tiny):
    rate, settings = 1e-8, [*SWITCH, *FP64, *GRADIENT_STEP]
    first = tiny.train("first", *settings, f"optimizer.learning_rate={rate}")
    second = tiny.train("second", *FP64, *GRADIENT_STEP, f"model.from={first}")
    due = rate * sum((np.square(g) / (np.abs(g) + 1e-8)).sum() for g in gradients(first).values())
    before, after = (events(run, "train")[0]["objective"] for run in (first, second))
    assert before - after == pytest.approx(due, rel=1e-4)


@pytest.mark.sanitize
def test_a_switch_run_resumes_with_the_same_bits_and_learns(tiny):
    settings = [*SWITCH, "run.precision=bf16", f"data.validation={tiny.dev}"]
    unbroken = tiny.train("unbroken", *settings, "train.steps=12")
    tiny.train("resumed", *settings, "train.steps=6")
    assert_identical(tiny.train("resumed", *settings, "train.steps=12"), unbroken)
    assert losses(unbroken)[-1] < losses(unbroken)[0] - 1
