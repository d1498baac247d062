"""The planner: what "auto" becomes, what is refused, and the bytes that ranks hold and send."""

import json
import re
import resource

import emulated
import pytest
from launch import EMULATED, events, t5mpi
from tiny import Tiny, checkpoints, losses, write_jsonl

GIB = 2**30
PLAIN = {"model": 1, "shard": "none", "recompute": "none", "sequence_parallel": False}

# Every row has the greatest length, as in `bench`, and Adafactor factors every matrix.
ROWS, SOURCE, TARGET = 12, 48, 32
WIDTH, INNER, FFN, VOCAB, ENCODER, DECODER = 128, 128, 192, 384, 2, 1
SIZES = [
    f"model.d_model={WIDTH}",
    "model.heads=4",
    f"model.d_kv={INNER // 4}",
    f"model.d_ff={FFN}",
    f"model.vocab_size={VOCAB}",
    f"model.encoder_layers={ENCODER}",
    f"model.decoder_layers={DECODER}",
    f"data.max_source_tokens={SOURCE}",
    f"data.max_target_tokens={TARGET}",
    f"train.batch_size={ROWS}",
    "train.steps=1",
]


class Full(Tiny):
    def __init__(self, folder):
        super().__init__(folder)
        rows = [{"source_text": f"{i} a" * 400, "target_text": f"{i} b" * 200} for i in range(ROWS)]
        write_jsonl(self.data, rows)

    def arguments(self, name, *overrides):
        return super().arguments(name, *SIZES, *overrides)

    def plan(self, ranks, *words, **options):
        checked = self.run("check", "checked", "--json", f"--ranks={ranks}", *words, **options)
        return json.loads(checked.stdout)

    def plan_preset(self, preset, ranks, memory, *words, **options):
        """For a model of its published size, on GPUs."""
        lines = ["[model]", f'preset = "{preset}"', 'tokenizer = "bytes"']
        lines += ["[data]", 'train = "train.jsonl"', "max_target_tokens = 114"]
        path = self.folder / "preset.toml"
        path.write_text("\n".join(lines))
        words = [f"--ranks={ranks}", f"--memory={memory}", "run.device=cuda", *words]
        output = f"run.output={self.folder / 'checked'}"
        return json.loads(t5mpi("check", path, output, "--json", *words, **options).stdout)


@pytest.fixture
def full(tmp_path):
    return Full(tmp_path)


def notes(output):
    """What each "auto" became, by the last part of its key."""
    return dict(re.findall(r'(\w+) = "auto"  # (.*)', (output / "settings.toml").read_text()))


def remedy(log):
    return re.search(r"It would fit.* with (.*)\.", log)[1].split()


# ---- Choices ----


def test_what_fits_plainly_runs_plainly(full):
    plan = full.plan(4, "run.precision=bf16")
    assert (plan["grid"], plan["accumulate"]) == ({"data": 4, **PLAIN}, 1)
    assert (plan["fits"], plan["train_rows"], plan["steps"]) == (True, ROWS, 1)
    assert ["truncated" in warning for warning in plan["warnings"]] == [True, True]
    assert sum(plan["bytes_by_kind"].values()) == plan["bytes_per_rank"]
    count = plan["parameters"]
    kinds = [plan["bytes_by_kind"][kind] for kind in ("weights", "gradients", "optimizer")]
    assert kinds == pytest.approx([6 * count, 4 * count, 8 * count], rel=0.01)


def test_ranks_that_would_have_no_row_split_the_model(full):
    grid = full.plan_preset("t5-v1_1-xl", 8, "80GiB", "train.batch_size=2")["grid"]
    assert grid["model"] >= 4
    assert grid["recompute"] == "none"
    on_cpus = full.plan_preset("t5-v1_1-xl", 8, "80GiB", "train.batch_size=2", "run.device=cpu")
    assert on_cpus["grid"]["model"] >= 4
    assert (on_cpus["grid"]["shard"], on_cpus["grid"]["recompute"]) == ("none", "none")


def test_one_byte_less_takes_one_more_micro_batch(full):
    kept = ["grid.model=1", "grid.shard=none", "grid.recompute=none"]
    memory, counts = GIB, []
    for _ in range(3):
        plan = full.plan(2, f"--memory={memory}B", *kept)
        assert plan["grid"] == {"data": 2, **PLAIN}
        assert full.plan(2, f"--memory={plan['bytes_per_rank']}B", *kept)["grid"] == plan["grid"]
        memory = plan["bytes_per_rank"] - 1
        counts.append(plan["accumulate"])
    assert counts == [1, 2, 3]


def test_the_model_axis_leaves_a_node_only_when_nothing_else_fits(full):
    def model_ranks(*words):
        return full.plan_preset("ul2", 32, "80GiB", "--ranks-per-node=2", *words)["grid"]["model"]

    assert model_ranks("train.batch_size=64") <= 2
    assert model_ranks("train.batch_size=64", "grid.shard=none") == 8


def test_thousands_of_ranks_and_experts_are_planned_in_seconds(full):
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    settings = ["train.batch_size=8192", "optimizer.name=adafactor"]
    plan = full.plan_preset("switch-base-256", 4096, "16GiB", *settings)
    assert plan["bytes_per_rank"] <= plan["bytes_available"] == 12 * GIB
    assert plan["grid"]["shard"] == "parameters"
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before < 10


def test_an_adapter_of_the_head_needs_no_scratch_for_a_ragged_vocabulary(full):
    def scratch(vocabulary):
        lora = ["lora.rank=8", 'lora.targets=["lm_head"]', f"model.vocab_size={vocabulary}"]
        return full.plan_preset("mt5-small", 1, "80GiB", *lora)["bytes_by_kind"]["scratch"]

    assert scratch(250101) == pytest.approx(scratch(250112), rel=0.01)


@pytest.mark.sanitize
def test_a_tight_run_does_what_check_says_and_learns_the_same(full):
    settings = ["train.steps=2", f"data.validation={full.dev}", "eval.metrics=exact_match"]
    settings.append(f"decode.max_tokens={TARGET}")
    roomy = full.train("roomy", *settings)
    settings.append(f"grid.memory={full.plan(4, *settings)['bytes_per_rank'] // 3}B")
    plan = full.plan(4, *settings)
    assert plan["grid"] != {"data": 4, **PLAIN}

    log = full.run("train", "tight", *settings, ranks=4).stderr
    became = notes(full.folder / "tight")
    assert [became[key] for key in PLAIN] == [str(plan["grid"][key]).lower() for key in PLAIN]
    assert became["accumulate"] == str(plan["accumulate"])
    assert f"Memory per rank: {plan['bytes_per_rank'] / 2**20:.2f} MiB" in log
    assert losses(full.folder / "tight") == pytest.approx(losses(roomy), rel=1e-5)


@pytest.mark.parametrize("command", ["eval", "predict", "score"])
def test_inference_is_planned_too(full, command):
    weights = full.plan(1)["bytes_by_kind"]["weights"]
    settings = [f"data.validation={full.dev}", f"predict.input={full.dev}", "decode.batch_size=1"]
    settings.append(f"grid.memory={weights}B")
    assert "on 2 ranks" in full.run(command, "run", *settings, expect=2).stderr
    assert (
        "Grid: 1 data parallel x 2 tensor parallel"
        in full.run(command, "run", *settings, ranks=2).stderr
    )


def test_a_gpu_gives_all_its_memory_less_the_reserve(tiny):
    options = {"program": EMULATED, "env": emulated.machine(card="T4")}
    words = ["run.device=auto", "run.precision=auto", "grid.reserve=1GiB"]
    plan = json.loads(tiny.run("check", "run", "--json", *words, **options).stdout)
    assert (plan["device"], plan["precision"]) == ("cuda", "fp32")
    assert plan["bytes_available"] == 14914 * 2**20 - GIB

    shared = ["run.devices=[0]", "run.share_devices=true", "grid.reserve=7.5GiB"]
    refused = tiny.run("train", "run", *words, *shared, ranks=2, expect=2, **options).stderr
    assert "only 0 B of memory, after a grid.reserve of 7.50 GiB" in refused


@pytest.mark.parametrize(
    ("ranks", "words", "reserve"),
    [
        (1, [], 1),
        (2, ["grid.model=1"], 2.5),
        (2, ["grid.model=2"], 2.5),
        (4, ["grid.model=2"], 4),
        (4, ["grid.model=2", "run.devices=[0]", "run.share_devices=true"], 1.25),
        (4, ["grid.model=2", "grid.reserve=3GiB"], 3),
    ],
)
def test_the_reserve_follows_the_communicators_unless_it_is_given(full, ranks, words, reserve):
    plan = full.plan(ranks, "--memory=16GiB", "run.device=cuda", *words)
    assert plan["bytes_available"] == (16 - reserve) * GIB


def test_a_plan_for_an_absent_card_fits_an_h100(full):
    assumed = full.plan(1, "run.device=cuda")
    real = full.plan(1, "run.device=cuda", program=EMULATED, env=emulated.machine(card="H100"))
    assert 0 <= real["bytes_available"] - assumed["bytes_available"] < GIB / 2


def test_check_says_how_to_plan_for_gpus_and_what_it_assumes(tiny):
    no_gpu = {"env": {"CUDA_VISIBLE_DEVICES": ""}}
    log = tiny.run("check", "run", "run.device=auto", **no_gpu).stderr
    assert "on cpu in fp32" in log
    assert "as in --gpu h100" in log
    log = tiny.run("check", "run", "run.device=cuda", **no_gpu).stderr
    assert "warning: this machine has no GPU, so the plan is for cards of 79.0 GiB" in log


# ---- Refusals ----


@pytest.mark.sanitize
def test_a_run_that_cannot_fit_is_refused_with_settings_that_do(full):
    given = ["grid.model=1", "grid.shard=none", "grid.recompute=none", "train.accumulate=1"]
    needed = full.plan(2, *given)["bytes_per_rank"]
    given.append(f"grid.memory={needed // 2}B")
    plan = full.plan(2, *given, expect=2)
    assert (plan["fits"], plan["bytes_per_rank"]) == (False, needed)

    log = full.run("train", "run", *given, ranks=2, expect=2).stderr
    sizes = re.findall(r"need ([\d.]+) MiB .* only ([\d.]+) MiB", log)
    assert [tuple(map(float, pair)) for pair in sizes] == [
        pytest.approx((needed / 2**20, needed / 2**21), rel=0.01)
    ]
    assert not (full.folder / "run").exists()
    full.run("train", "run", *given, *remedy(log), ranks=2)


def test_a_run_whose_beam_search_alone_cannot_fit_is_refused(full):
    settings = [f"data.validation={full.data}", "decode.beams=64", "decode.max_tokens=16"]
    settings.append(f"grid.memory={full.plan(1, *settings)['bytes_per_rank']}B")
    log = full.run("train", "run", *settings, "eval.metrics=bleu", expect=2).stderr
    assert remedy(log)[-1].startswith("decode.batch_size=")
    assert full.plan(1, *settings, "eval.metrics=bleu", *remedy(log))["fits"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--memory=80", "with its unit"),
        ("--memory=0GiB", "with its unit"),
        ("grid.memory=-1GiB", 'such as "16GiB"'),
        ("grid.reserve=much", 'such as "16GiB"'),
        ("--ranks-per-node=3", "does not divide"),
        ("--memory=1KiB", "More ranks would not help"),
    ],
)
def test_a_bad_size_is_refused(tiny, word, message):
    assert message in tiny.run("check", "run", "--ranks=4", word, expect=2).stderr


# ---- Bytes ----


def test_the_plan_is_within_a_tenth_of_the_real_peak_and_two_model_ranks_hold_half(tiny):
    """Resident memory, less that of the same job with a tiny model, which is the libraries'."""

    def peak(*sizes):
        result = tiny.run("bench", "run", *rows, *sizes)
        return json.loads(result.stdout)["peak_gib"] * GIB

    def planned(*words):
        checked = tiny.run("check", "run", "--json", *rows, *large, *words)
        return json.loads(checked.stdout)["bytes_per_rank"]

    rows = ["data.max_source_tokens=8", "data.max_target_tokens=8", "train.steps=1"]
    large = ["model.d_model=384", "model.d_ff=1024", "model.d_kv=64"]
    assert peak(*large) - peak() == pytest.approx(planned(), rel=0.1)
    assert planned("grid.model=2") == pytest.approx(planned() / 2, rel=0.1)


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_the_checkpoint_has_the_planned_size(full, optimizer):
    settings = [f"optimizer.name={optimizer}", "model.vocab_size=16384"]
    output = full.train("run", *settings, "train.batch_size=1")
    assert len(events(output, "train")) == 1
    planned = full.plan(1, *settings)["checkpoint_bytes"]
    assert checkpoints(output)[-1].stat().st_size == pytest.approx(planned, rel=0.02)


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
@pytest.mark.parametrize("preset", ["t5-v1_1-xl", "ul2"])
def test_eight_ranks_that_shard_parameters_each_hold_at_most_a_sixth(full, preset, optimizer):
    def held(ranks):
        settings = ["grid.model=1", "grid.shard=parameters", f"optimizer.name={optimizer}"]
        plan = full.plan_preset(preset, ranks, "1TiB", "run.precision=fp32", *settings)
        kinds = plan["bytes_by_kind"]
        return kinds["weights"] + kinds["gradients"] + kinds["optimizer"]

    assert 1 / 8 < held(8) / held(1) <= 1 / 6


def formula(data, model, shard, accumulate, c):
    """That of docs/internals/planner.md, for an untied model under AdamW."""
    table = VOCAB * WIDTH
    attention, network = 4 * WIDTH * INNER, 3 * WIDTH * FFN
    layers = ENCODER * (attention + network) + DECODER * (2 * attention + network)
    matrices = (layers + 2 * table) / model
    small = WIDTH * (2 * ENCODER + 3 * DECODER + 2) + 2 * 32 * 4 / model
    over_data = {
        "none": 8 * matrices,
        "optimizer": (4 + c) * matrices,
        "parameters": accumulate * ((4 + 2 * c) * layers + (4 + c) * 3 * table) / model,
    }[shard] + 8 * small
    source, target = (ROWS // data * length for length in (SOURCE, TARGET))
    over_model = source * 2 * WIDTH * ((4 * ENCODER + 1) * c + 4)
    over_model += target * (2 * WIDTH * (6 * DECODER + 2) * c + 16 * model)
    return {"data": over_data * (data - 1) / data, "model": over_model * (model - 1) / model}


def counted_and_planned(full, data, model, *settings):
    settings = [f"grid.model={model}", *settings]
    counted = json.loads(full.run("bench", "run", *settings, ranks=data * model).stdout)
    return counted["sent_bytes"], full.plan(data * model, *settings)["sent_bytes"]


@pytest.mark.parametrize("shard", ["none", "optimizer", "parameters"])
def test_counted_bytes_match_the_formula_and_check(full, shard):
    sent = {}
    for accumulate in (1, 3):
        settings = [f"grid.shard={shard}", f"train.accumulate={accumulate}", "run.precision=bf16"]
        counted, planned = counted_and_planned(full, 2, 2, *settings)
        assert counted == pytest.approx(formula(2, 2, shard, accumulate, c=2), rel=1e-3)
        assert counted == pytest.approx(planned, rel=1e-3)
        sent[accumulate] = counted["data"]
    assert (sent[3] == sent[1]) == (shard != "parameters")


def test_sequence_parallelism_sends_what_the_formula_and_check_say(full):
    settings = ["grid.sequence_parallel=true", "run.precision=bf16"]
    counted, planned = counted_and_planned(full, 1, 4, *settings)
    c, scales = 2, WIDTH * (2 * ENCODER + 3 * DECODER + 2)
    sent = ROWS * SOURCE * WIDTH * ((10 * ENCODER + 3) * c + 4) + 8 * scales
    sent += ROWS * TARGET * (WIDTH * (15 * DECODER + 4) * c + 16 * 4)
    assert counted["model"] == pytest.approx(sent * 3 / 4, rel=1e-3)
    assert counted == pytest.approx(planned, rel=1e-3)


def test_the_formula_holds_for_a_longer_ring_in_fp32(full):
    counted, _ = counted_and_planned(full, 4, 1, "grid.shard=parameters", "grid.recompute=layers")
    assert counted == pytest.approx(formula(4, 1, "parameters", 1, c=4), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        "optimizer.name=adafactor grid.shard=optimizer",
        "lora.rank=4 grid.shard=parameters",
        "model.freeze=encoder.*,shared.* grid.shard=parameters",
        "model.preset=switch-base-8 model.experts=3 grid.shard=parameters",
    ],
)
def test_check_knows_the_traffic_of_other_models(full, settings):
    counted, planned = counted_and_planned(full, 2, 2, *settings.split())
    assert counted == pytest.approx(planned, rel=2e-3)
