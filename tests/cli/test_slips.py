"""Settings that have no effect, or are surely a slip, are named."""

import json
import re

import pytest
from launch import t5mpi
from tiny import write_jsonl


def named(log):
    return sorted(re.findall(r"^warning: [^ ]*(?: line)?: (\w+\.\w+)", log, re.MULTILINE))


def checked(tiny, *overrides):
    result = tiny.run("check", "run", *overrides, "--json")
    listed = "".join(f"warning: {text}\n" for text in json.loads(result.stdout)["warnings"])
    assert named(listed) == named(result.stderr)
    return named(listed)


@pytest.mark.parametrize(
    ("context", "slips"),
    [
        (
            "eval.metrics=loss",
            """eval.patience=2 eval.every=3 eval.max_rows=5 decode.temperature=0.7 decode.top_k=5
            decode.top_p=0.9 decode.length_penalty=2 decode.min_tokens=512 run.devices=[0]
            optimizer.learning_rate=3e4 optimizer.epsilon=1e8 optimizer.warmup=constant
            optimizer.scale_by_parameter=false train.z_loss=1e4 train.label_smoothing=0.9
            model.dropout=0.9 data.noise_density=0.3 data.mean_span=5 data.mixture_cap=9
            data.mixture_temperature=2 data.source=target_text grid.reserve=1GiB""",
        ),
        (
            "data.validation=DEV optimizer.name=adafactor eval.every=2",
            """optimizer.warmup_steps=4 optimizer.betas=[0.8,0.9] optimizer.epsilon=1e-6
            optimizer.weight_decay=10 eval.bleu_tokenizer=intl eval.group_by=source_text
            eval.patience=1 data.source=a:{target_text}""",
        ),
        (
            "grid.model=1",
            """eval.metrics=bleu eval.best=bleu optimizer.learning_rate=0
            grid.sequence_parallel=true""",
        ),
        (
            "data.objective=prefix_lm data.max_source_tokens=9 decode.top_k=1",
            "data.target=other data.noise_density=0.3 decode.sample=true",
        ),
    ],
)
def test_check_names_each_slip_once(tiny, context, slips):
    words = [*context.replace("DEV", str(tiny.dev)).split(), *slips.split()]
    assert checked(tiny, *words) == sorted(slip.split("=")[0] for slip in slips.split())


def test_sound_settings_and_a_runs_own_file_have_no_slip(tiny):
    sound = [f"data.validation={tiny.dev}", "eval.metrics=bleu", "eval.best=bleu", "eval.every=1"]
    sound += ["eval.patience=2", "decode.sample=true", "decode.top_p=0.9", "decode.max_tokens=2"]
    assert checked(tiny, *sound, "optimizer.warmup_steps=3", "eval.group_by=source_text") == []
    assert named(tiny.run("train", "run", "eval.patience=2").stderr) == ["eval.patience"]
    assert named(t5mpi("check", tiny.folder / "run", "eval.patience=0").stderr) == []


def test_slips_that_the_data_or_a_mixture_shows(tiny):
    write_jsonl(tiny.data, [{"source_text": text, "target_text": text} for text in "abc"])
    assert checked(tiny) == ["data.source"]
    task = f'{{name = "a", train = "{tiny.dev}", mean_span = 2}}'
    assert checked(tiny, f"data.mixture=[{task}]") == ["data.mean_span", "data.train"]


def test_an_override_for_another_command_is_named(tiny):
    tiny.input.write_text(
        tiny.input.read_text().replace("[train]", 'validation = "dev.jsonl"\n[train]')
        + '[predict]\ninput = "dev.jsonl"\n'
    )
    words = ["--weights=initial", "decode.beams=2"]
    log = tiny.run("eval", "run", *words, f"predict.input={tiny.data}").stderr
    assert named(log) == ["decode.beams", "predict.input"]
    log = tiny.run("score", "run", *words, f"data.validation={tiny.data}").stderr
    assert named(log) == ["data.validation", "decode.beams"]


def test_only_a_near_setting_is_suggested():
    assert "Did you mean" not in t5mpi("help", "accuracy", expect=2).stderr
    assert '"train.steps"' in t5mpi("help", "stpes", expect=2).stderr
