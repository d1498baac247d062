"""What a run does with its rows, what it logs and leaves, and what it refuses."""

import json
import math
import os
import pty
import re
import shutil
import subprocess

import emulated
import numpy as np
import pytest
from launch import EMULATED, PROGRAM, command, environment, events, t5mpi, uses_mpich
from model_folders import train_spiece
from safetensors.numpy import load_file, save_file
from tiny import (
    assert_close,
    assert_identical,
    checkpoints,
    generated_rows,
    losses,
    state,
    tensors,
    write_jsonl,
)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.sanitize
def test_a_run_leaves_what_the_manual_promises(tiny):
    output = tiny.train("run", f"data.validation={tiny.dev}", grid=(2, 1))
    names = "cache checkpoints log.txt metrics.jsonl model report.html run.json settings.toml"
    expected = [*names.split(), "status.json", "tensorboard"]
    assert sorted(path.name for path in output.iterdir()) == expected
    assert state(output) == {"state": "finished", "step": 4, "reason": "complete", "saved_step": 4}
    assert [(event["step"], event["rows"]) for event in events(output, "eval")] == [(3, 7), (4, 7)]
    assert all(0 < event["seconds"] < 300 for event in events(output, "train"))
    exported = load_file(output / "model" / "model.safetensors")
    assert all(np.array_equal(array, exported[name]) for name, array in tensors(output).items())

    again = tiny.folder / "again"
    t5mpi(output / "settings.toml", f"run.output={again}", ranks=2)
    assert_identical(again, output)


def test_without_shuffling_a_step_is_the_next_rows_of_the_file(tiny):
    steps = events(tiny.train("run", "data.shuffle=false"), "train")
    batches = [tiny.rows[:8], tiny.rows[8:16], tiny.rows[16:], tiny.rows[:8]]
    for event, rows in zip(steps, batches, strict=True):
        assert event["rows"] == len(rows)
        assert event["source_tokens"] == sum(len(row["source_text"]) + 1 for row in rows)
        assert event["target_tokens"] == sum(len(row["target_text"]) + 1 for row in rows)


def test_each_epoch_visits_every_row_once_in_a_new_order(tiny):
    lengths = list(range(2, 39))
    write_jsonl(tiny.data, [{"source_text": "x" * (n - 1), "target_text": "y"} for n in lengths])
    output = tiny.train("run", "train.batch_size=1", "train.epochs=2")
    seen = [event["source_tokens"] for event in events(output, "train")]
    first, second = seen[: len(lengths)], seen[len(lengths) :]
    assert sorted(first) == sorted(second) == lengths
    assert lengths != first != second


@pytest.mark.parametrize(("epochs", "steps"), [(1, 10), (0.25, 3), (1.1, 11)])
def test_fractional_epochs_round_up_to_whole_steps(tiny, epochs, steps):
    write_jsonl(tiny.data, generated_rows(19))
    assert len(losses(tiny.train("run", "train.batch_size=2", f"train.epochs={epochs}"))) == steps


def test_long_rows_are_truncated_and_counted_before_the_first_step(tiny):
    limits = ["data.max_source_tokens=10", "data.max_target_tokens=5", "train.batch_size=21"]
    log = tiny.run("train", "run", *limits).stderr.split("step 1/")[0]
    for side, limit in [("source", 10), ("target", 5)]:
        lengths = [len(row[f"{side}_text"]) + 1 for row in tiny.rows]
        assert f"{sum(n > limit for n in lengths)} {side}s are truncated to {limit} tokens" in log
        event = events(tiny.folder / "run", "train")[0]
        assert event[f"{side}_tokens"] == sum(min(n, limit) for n in lengths)


def test_off_a_terminal_progress_is_plain_lines(tiny):
    result = tiny.run("train", "run", "train.steps=7", "run.log_every=3", ranks=2)
    line = r"^step (\d)/7  loss \d\.\d{4}  \d+ tokens/s  \S+ left  \S+ TFLOP/s  \S+ MiB$"
    assert re.findall(line, result.stderr, re.MULTILINE) == ["1", "3", "6", "7"]
    assert re.findall(r"^  rank (\d) on \S+: ", result.stderr, re.MULTILINE) == ["0", "1"]
    for part in ("data", "matmuls", "attention", "communication", "saving"):
        assert re.search(rf"^  {part} .*%$", result.stderr, re.MULTILINE)
    assert "\033" not in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("ranks", [1, 2])
def test_on_a_terminal_progress_is_a_bar(tiny, ranks):
    if ranks > 1 and uses_mpich():
        pytest.skip("needs Open MPI: only its mpirun gives the ranks a terminal")
    screen, terminal = pty.openpty()
    words = command(*tiny.arguments("run", "train.steps=30"), ranks=ranks)
    shown = b""
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=terminal, env=environment()):
        os.close(terminal)
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:
            os.close(screen)  # The job has closed its side.
    assert re.search(rb"\r\033\[K\[[#-]{20}\] step \d+/30  loss \S+  \d+ tokens/s  \S+ left", shown)
    assert state(tiny.folder / "run")["state"] == "finished"


def test_auto_says_when_it_takes_the_cpu(tiny):
    result = tiny.run("train", "run", "run.device=auto", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "Running on the CPU, because " in result.stderr
    assert re.search(r'device = "auto" +#.*cpu', (tiny.folder / "run/settings.toml").read_text())


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=absent.csv", "absent.csv"),
        ("data.source=question", "source_text"),
        ("model.preset=t5-tiny", "t5-v1_1-small"),
        ("model.vocab_size=300", "384 entries, but the model has only 300 rows"),
        ("model.from=./nowhere", "no such folder"),
        ("optimizer.learning_rat=1", "optimizer.learning_rate"),
        ("run.precision=fp64", "fp64"),
        ("run.device=cuda", "has no GPU"),
        ("--fast", "no option --fast"),
    ],
)
def test_bad_input_is_refused_once_and_leaves_nothing(tiny, override, words):
    options = {"ranks": 2, "expect": 2, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    refused = tiny.run("train", "run", override, **options)
    assert words in refused.stderr
    assert refused.stderr.count("t5mpi: ") == 1
    assert not (tiny.folder / "run").exists()


def test_every_rank_exits_with_the_refusals_status(tiny):
    words = ["-c", '"$@"; echo $?', "bash", PROGRAM, *tiny.arguments("run", "data.target=absent")]
    assert t5mpi(*words, program="bash", ranks=3).stdout.split() == ["2"] * 3


def test_check_validates_and_writes_nothing(tiny):
    checked = tiny.run("check", "run", "--ranks", "6", "grid.model=2", "train.epochs=2")
    assert "6 steps of 8 rows, on a grid of 3 data parallel x 2 tensor parallel" in checked.stderr
    assert "21 rows" in checked.stderr
    assert (
        "does not divide" in tiny.run("check", "run", "--ranks=5", "grid.model=2", expect=2).stderr
    )
    assert "absent" in tiny.run("check", "run", "data.target=absent", expect=2).stderr
    assert not (tiny.folder / "run").exists()


def test_check_reads_the_file_to_predict(tiny):
    good = [f"predict.input={tiny.dev}"]
    bad = [*good, "predict.keep=absent"]
    assert "would fail" not in tiny.run("check", "run", *good).stderr
    assert tiny.run("check", "run", *bad, ranks=2).stderr.count("predict` would fail") == 1
    assert "is ready" in tiny.run("check", "run", *good, "data.train=[]").stderr
    assert 'no field "absent"' in tiny.run("check", "run", *bad, "data.train=[]", expect=2).stderr


def test_a_finished_run_trains_nothing_but_takes_more_steps(tiny):
    output = tiny.train("run")
    before = snapshot(output)
    assert "complete at step 4" in tiny.run("train", "run").stderr
    refused = tiny.run("train", "run", "optimizer.learning_rate=0.5", expect=2)
    assert "optimizer.learning_rate" in refused.stderr
    assert snapshot(output) == before

    changes = ["train.steps=6", "optimizer.learning_rate=0.5", "train.accumulate=2"]
    log = tiny.run("train", "run", *changes, "checkpoint.every=1").stderr
    assert "Saved step 4" not in log and "Saved step 5" in log
    assert log.count("optimizer.learning_rate changed from 0.01 to 0.5") == 1
    assert "train.steps changed from 4 to 6" in log
    assert 'train.accumulate changed from "auto" to 2' in log
    assert 'checkpoint.every changed from "30m" to 1' in log
    assert [path.stem for path in checkpoints(output)] == ["step-00000005", "step-00000006"]
    assert [e["learning_rate"] for e in events(output, "train")] == [0.01] * 4 + [0.5] * 2


def test_a_finished_run_without_its_checkpoints_is_not_overwritten(tiny):
    output = tiny.train("run")
    shutil.rmtree(output / "checkpoints")
    before = snapshot(output)
    assert "finished run" in tiny.run("train", "run", expect=2).stderr
    assert snapshot(output) == before


def test_a_new_run_never_replaces_the_model_that_it_starts_from(tiny):
    output = tiny.folder / "run"
    t5mpi("export", tiny.train("made", "train.steps=0"), output / "model")
    before = snapshot(output)
    refused = tiny.run("train", "run", f"model.from={output / 'model'}", expect=2)
    assert "would replace its model/ folder" in refused.stderr
    assert snapshot(output) == before


def test_a_run_that_falls_back_to_its_ending_forgets_the_later_steps(tiny):
    model = tiny.train("run") / "model" / "model.safetensors"
    at_step_4 = model.read_bytes()
    output = tiny.train("run", "train.steps=6")
    checkpoints(output)[-1].unlink()
    tiny.train("run")
    assert (state(output)["state"], state(output)["step"]) == ("finished", 4)
    assert [event["step"] for event in events(output, "train")] == [1, 2, 3, 4]
    assert model.read_bytes() == at_step_4


def test_a_model_larger_than_the_host_is_refused_with_both_sizes(tiny):
    sizes = ["model.d_model=65536", "model.d_ff=1048576", "model.encoder_layers=100"]
    refused = tiny.run("train", "run", *sizes, ranks=2, expect=2).stderr
    assert len(re.findall(r"need [\d.]+ TiB .* only [\d.]+ .iB of memory", refused)) == 1
    assert not (tiny.folder / "run").exists()


@pytest.fixture
def from_folder(tiny):
    """Two steps from an exported model, in the folder `start`."""
    start = tiny.folder / "start"
    t5mpi("export", tiny.train("made", "train.steps=0"), start)
    tiny.train("run", f"model.from={start}", "train.steps=2")
    return tiny


def test_a_checkpoint_to_start_from_brings_its_dropout_and_not_its_step(tiny):
    start = checkpoints(tiny.train("made", "train.steps=1", "model.dropout=0.3"))[-1]
    given = tiny.train("given", f"model.from={start}", "model.dropout=0.3")
    tiny.input.write_text(tiny.input.read_text().replace("dropout = 0.1", ""))
    assert_identical(tiny.train("own", f"model.from={start}"), given)
    assert [event["step"] for event in events(given, "train")] == [1, 2, 3, 4]


def assert_resume_is_refused(tiny, start, words, *overrides):
    before = snapshot(tiny.folder / "run")
    refused = tiny.run("train", "run", f"model.from={start}", *overrides, expect=2).stderr
    assert words in refused
    assert "model.from = " in refused
    assert snapshot(tiny.folder / "run") == before


def test_a_resume_with_other_data_or_another_model_is_refused(from_folder):
    tiny, start = from_folder, from_folder.folder / "start"
    other = write_jsonl(tiny.folder / "other.jsonl", tiny.rows[::-1])
    assert_resume_is_refused(tiny, start, "the training data", f"data.train={other}")
    assert_resume_is_refused(tiny, start, "train.batch_size", "train.batch_size=4")
    wider = tiny.train("wider", "train.steps=0", "model.d_ff=48") / "model"
    assert_resume_is_refused(tiny, wider, "the model's d_ff")
    namesake = tiny.folder / "elsewhere" / "start"
    t5mpi("export", tiny.folder / "run", namesake)
    assert_resume_is_refused(tiny, namesake, "has other weights")
    pieces = train_spiece(tiny.folder / "spiece.model")
    assert_resume_is_refused(tiny, start, "the tokenizer", f"model.tokenizer={pieces}")


def test_a_resume_needs_neither_the_first_model_nor_the_same_paths(from_folder):
    tiny, start = from_folder, from_folder.folder / "start"
    unbroken = tiny.train("unbroken", f"model.from={start}")
    tiny.train("run", f"model.from={tiny.folder / 'made/model'}", "train.steps=3")
    start = tiny.folder / "made/model"
    shutil.rmtree(start)
    moved = tiny.data.rename(tiny.folder / "moved.jsonl")
    assert_identical(tiny.train("run", f"model.from={start}", f"data.train={moved}"), unbroken)


def poison(tiny, change):
    """Exports fresh weights and lets `change` edit them."""
    folder = tiny.train("made", "train.steps=0") / "model"
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return f"model.from={folder}"


@pytest.mark.sanitize
def test_one_batch_that_is_not_finite_is_logged_and_not_applied(tiny):
    def overflow_on_tilde(weights):
        layer = "encoder.block.0.layer"
        weights["shared.weight"][:, 0] = weights[f"{layer}.0.SelfAttention.o.weight"][0] = 0
        weights["shared.weight"][ord("~") + 3, 0] = weights[f"{layer}.1.layer_norm.weight"][0] = 1e3
        for half in ("wi_0", "wi_1"):
            weights[f"{layer}.1.DenseReluDense.{half}.weight"][:, 0] = 1e17

    settings = [poison(tiny, overflow_on_tilde), "model.dropout=0", "data.shuffle=false"]
    settings += ["checkpoint.every=1", "checkpoint.keep=all"]
    clean = tiny.train("clean", *settings, "train.steps=1", grid=(2, 2))
    write_jsonl(tiny.data, [{"source_text": "~", "target_text": "a"}] * 8 + tiny.rows)
    log = tiny.run("train", "run", *settings, "train.steps=2", "grid.model=2", ranks=4).stderr
    output = tiny.folder / "run"
    assert "step 1 is not applied" in log
    assert [event.get("skipped", False) for event in events(output, "train")] == [True, False]
    assert losses(output) == [None, *losses(clean)]
    assert [path.name for path in checkpoints(output)] == ["step-00000002.h5"]
    assert_close(tensors(output), tensors(clean), 0)


@pytest.mark.parametrize("steps", [20, 2])
def test_a_weight_that_is_not_finite_fails_the_run_by_name(tiny, steps):
    name = "decoder.block.1.layer.1.EncDecAttention.v.weight"
    start = poison(tiny, lambda weights: weights[name].__setitem__((40, 3), np.nan))
    failed = tiny.run(
        "train", "run", start, f"train.steps={steps}", "grid.model=2", ranks=2, expect=1
    )
    assert f"at step {min(steps, 5)}, {name} is not finite" in failed.stderr
    assert state(tiny.folder / "run")["state"] == "failed"
    assert name in state(tiny.folder / "run")["reason"]
    assert not checkpoints(tiny.folder / "run")


def test_a_diverging_run_fails_and_keeps_only_sound_checkpoints(tiny):
    settings = ["optimizer.learning_rate=1e15", "train.steps=20", "checkpoint.every=1"]
    failed = tiny.run("train", "run", *settings, expect=1)
    assert re.search(r"not been finite since step \d+.* that of \S+\.weight", failed.stderr)
    for group in ("parameters", "optimizer"):
        assert all(np.isfinite(a).all() for a in tensors(tiny.folder / "run", group).values())


@pytest.mark.parametrize(
    ("precision", "device"),
    [("fp32", "cpu"), ("bf16", "cpu"), ("fp64", "reference"), ("tf32", "cuda")],
)
def test_activations_past_the_range_of_fp16_stay_finite(tiny, precision, device):
    def amplify(weights):
        weights["encoder.block.0.layer.1.DenseReluDense.wo.weight"] *= 1e6

    settings = [poison(tiny, amplify), f"run.precision={precision}", f"run.device={device}"]
    on_gpu = {"program": EMULATED, "env": emulated.machine()} if device == "cuda" else {}
    output = tiny.train("run", *settings, "train.steps=2", **on_gpu)
    assert all(math.isfinite(loss) for loss in losses(output))


def test_bench_prints_one_object(tiny):
    sizes = ["data.max_source_tokens=20", "data.max_target_tokens=9", "train.batch_size=4"]
    result = json.loads(t5mpi("bench", tiny.input, *sizes, "grid.model=2", ranks=2).stdout)
    figures = ["step_s", "rows_per_s", "tflops", "gemm_tflops", "peak_gib"]
    assert list(result) == [*figures, "ops", "sent_bytes"]
    assert result["rows_per_s"] == pytest.approx(4 / result["step_s"], rel=1e-4)
    layer, inner = 3 * 24 * 44, 48
    encoder = 20 * (4 * 24 * inner + layer) + 2 * 20 * 20 * inner
    decoder = 9 * (6 * 24 * inner + layer) + 20 * 2 * 24 * inner + 2 * 9 * 29 * inner
    flops = 4 * 6 * (2 * (encoder + decoder) + 9 * 24 * 388)
    assert result["tflops"] * 1e12 * result["step_s"] == pytest.approx(flops, rel=1e-4)
    assert result["ops"]["multiply"] > 0 and result["gemm_tflops"] > 0


def test_bench_counts_only_the_products_that_frozen_parts_and_adapters_make(tiny):
    def flops(*overrides):
        sizes = ["data.max_source_tokens=20", "data.max_target_tokens=9", "train.batch_size=1"]
        result = json.loads(t5mpi("bench", tiny.input, *sizes, *overrides).stdout)
        return result["tflops"] * 1e12 * result["step_s"]

    forward, head = flops() / 3, 2 * 9 * 24 * 388
    only_head = flops('model.freeze=["shared.*", "encoder.*", "decoder.*"]')
    assert only_head == pytest.approx(forward + head, rel=1e-4)
    adapter = 2 * 9 * 2 * (24 + 388)
    adapted_head = flops("lora.rank=2", 'lora.targets=["lm_head"]')
    assert adapted_head == pytest.approx(forward + 3 * adapter, rel=1e-4)


def test_usage_help_and_version():
    assert "t5mpi predict INPUT" in t5mpi("--help").stdout
    version = r"t5mpi \d+\.\d+\.\d+( \(commit [0-9a-f]{12,}(-dirty)?\))?\n"
    version += r"back ends: reference; cpu .*\nlibraries: .*MPI.*HDF5 \d.*\n"
    assert re.fullmatch(version, t5mpi("--version", ranks=2).stdout)
    assert "clip" in t5mpi("help", "optimizer.clip_norm").stdout
    assert "--help" in t5mpi(expect=2).stderr
    assert "neither a command nor an input file" in t5mpi("trian", expect=2).stderr
    assert "is one word" in t5mpi("train", "a.toml", "train.steps", "=", "4", expect=2).stderr
