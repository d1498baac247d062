"""The calculated step: it makes the calls that the emulator counts, and plans follow from it."""

import json

import emulated
import pytest
from launch import EMULATED, t5mpi
from tiny import Tiny, write_jsonl

CALLS = ["launches", "products", "fills", "copies", "collectives", "collective_groups", "syncs"]
SMALL = """
    data.max_source_tokens=8 data.max_target_tokens=4 run.device=cuda run.precision=bf16
    model.encoder_layers=1 model.decoder_layers=1 model.d_model=16 model.heads=2 model.d_ff=16
    train.batch_size=12 grid.sequence_parallel=false
""".split()
DEEP = "model.encoder_layers=6"  # The optimizers then need several launches.


class Full(Tiny):
    """Its rows all have the greatest length, so every step makes the same calls."""

    def __init__(self, folder):
        super().__init__(folder)
        write_jsonl(self.data, [{"source_text": "a" * 1100, "target_text": "b" * 300}] * 24)

    def check(self, preset, *words, **options):
        """For a model of its published size."""
        path = self.folder / "preset.toml"
        lines = ["[model]", f'preset = "{preset}"', 'tokenizer = "bytes"', "[data]"]
        path.write_text("\n".join([*lines, 'train = "train.jsonl"', "max_target_tokens = 114"]))
        output = f"run.output={self.folder / 'checked'}"
        return t5mpi("check", path, output, "--json", *words, **options)

    def plan(self, preset, *words):
        return json.loads(self.check(preset, *words).stdout)


@pytest.fixture
def full(tmp_path):
    return Full(tmp_path)


@pytest.mark.parametrize(
    ("data", "model", "settings"),
    [
        (1, 1, "optimizer.name=adafactor grid.recompute=layers model.d_model=128 model.d_ff=128"),
        (2, 1, f"grid.shard=none run.precision=fp16 {DEEP}"),
        (3, 1, "grid.shard=optimizer grid.reduce_precision=bf16 model.preset=t5-small"),
        (1, 2, "lora.rank=4 run.precision=fp32 train.accumulate=5"),
        (2, 2, f"grid.shard=optimizer grid.sequence_parallel=true optimizer.name=adafactor {DEEP}"),
        (2, 2, "grid.shard=parameters train.accumulate=2"),
        (1, 1, "run.precision=fp8 grid.recompute=layers"),
    ],
)
def test_the_timeline_makes_the_calls_that_the_emulator_counts(full, data, model, settings):
    words = [*SMALL, f"grid.model={model}", *settings.split()]

    def count(steps):
        path = full.folder / f"counts-{steps}"
        env = emulated.machine(counts=path)
        options = {"ranks": data * model, "program": EMULATED, "env": env}
        full.run("train", f"run-{steps}", *words, f"train.steps={steps}", **options)
        return emulated.counts(path)[0]

    one, two = count(1), count(2)
    checked = full.run("check", "run", "--json", "--gpu=h100", f"--ranks={data * model}", *words)
    calculated = json.loads(checked.stdout)["calculated"]["calls"]
    assert calculated == {call: two[call] - one[call] for call in CALLS}


def test_check_gives_the_step_in_parts_and_the_run_in_hours(full):
    words = ["--gpu", "H100", "--ranks=16", "train.batch_size=1024", "train.steps=90000"]
    checked = full.check("t5-v1_1-base", *words, "grid.network=3200Gb/s")
    plan = json.loads(checked.stdout)
    step, calculated = plan["step_seconds"], plan["calculated"]
    assert (plan["device"], plan["precision"], calculated["gpu"]) == ("cuda", "bf16", "h100")
    assert sum(calculated["parts"].values()) == pytest.approx(step)
    assert calculated["run_seconds"] == pytest.approx(90000 * step)
    assert calculated["gpu_hours"] == pytest.approx(16 * 25 * step)
    assert f"not measured: a step takes {1000 * step:.1f} ms (matmuls " in checked.stderr
    assert f" and {calculated['gpu_hours']:.0f} GPU hours" in checked.stderr
    assert "grid.network=400GB/s out of each node" in checked.stderr
    assert plan["sbatch"].endswith(" run.device=cuda")


def test_each_card_has_its_memory_its_precision_and_its_speed(full):
    plans = [full.plan("t5-small", f"--gpu={gpu}") for gpu in ["h100", "a100", "l4", "t4"]]
    assert [plan["bytes_available"] / 2**30 + 1 for plan in plans] == [79, 39, 21.5, 14.5]
    assert [plan["precision"] for plan in plans] == ["bf16", "bf16", "bf16", "fp32"]
    seconds = [plan["step_seconds"] for plan in plans]
    assert seconds == sorted(set(seconds))
    assert full.plan("t5-small", "run.device=cpu")["step_seconds"] is None


def test_the_time_is_for_rows_of_the_mean_length(full):
    rows = [{"source_text": "a" * length, "target_text": "b" * 99} for length in (99, 499)]
    write_jsonl(full.data, rows)
    ragged = full.plan("t5-v1_1-base", "--gpu=a100")
    write_jsonl(full.data, [{"source_text": "a" * 299, "target_text": "b" * 99}])
    even = full.plan("t5-v1_1-base", "--gpu=a100")
    assert ragged["step_seconds"] == even["step_seconds"]
    assert ragged["bytes_per_rank"] > even["bytes_per_rank"]


def test_a_thin_network_changes_the_plan_and_gains_from_narrow_gradients(full):
    def plan(*words):
        job = ["--gpu=h100", "--ranks=16", "train.batch_size=256"]
        return full.plan("t5-v1_1-xl", *job, *words)

    wide, thin = plan("grid.network=376GB/s"), plan("grid.network=25GB/s")
    narrow = plan("grid.network=25GB/s", "grid.reduce_precision=bf16")
    assert wide["grid"]["model"] == 1 < thin["grid"]["model"]
    assert wide["step_seconds"] < narrow["step_seconds"] < 0.9 * thin["step_seconds"]


def test_an_unknown_network_gets_the_plan_that_loses_least_on_a_fast_or_a_slow_one(full):
    job = ["t5-v1_1-xl", "--gpu=h100", "--ranks=64", "train.batch_size=1024"]
    unknown = full.plan(*job)
    slow, fast = (full.plan(*job, f"grid.network={rate}GB/s") for rate in (25, 400))
    assert unknown["grid"] == fast["grid"] != slow["grid"]
    assert slow["step_seconds"] < unknown["step_seconds"] < 1.15 * slow["step_seconds"]


def test_sequence_parallelism_is_taken_only_where_it_pays(full):
    def plan(preset, *words):
        return full.plan(preset, "--gpu=h100", "--ranks=4", "grid.model=4", *words)

    large = ["t5-v1_1-xxl", "train.batch_size=64", "optimizer.name=adafactor"]
    chosen, without = plan(*large), plan(*large, "grid.sequence_parallel=false")
    assert chosen["grid"]["sequence_parallel"]
    assert chosen["step_seconds"] < without["step_seconds"] / 1.03
    assert not plan("t5-small", "train.batch_size=1")["grid"]["sequence_parallel"]


def test_check_says_when_fewer_gpus_would_be_as_fast(full):
    def warnings(*words):
        plan = full.plan("t5-small", "--gpu=h100", "--ranks=8", *words)
        return [text for text in plan["warnings"] if "as fast" in text]

    (warning,) = warnings("data.max_source_tokens=32", "data.max_target_tokens=8")
    assert warning.startswith("1 GPU would be as fast as these 8: a step is calculated")
    assert warnings("train.batch_size=1024") == []


def test_an_unknown_network_is_no_reason_to_advise_fewer_gpus(full):
    job = ["t5-v1_1-large", "--gpu=h100", "--ranks=16", "train.batch_size=128"]
    unknown, fast = full.check(*job).stderr, full.plan(*job, "grid.network=400GB/s")
    assert "as fast" in full.check(*job, "grid.network=25GB/s").stderr
    assert "as fast" not in unknown
    assert f"400GB/s, a step is calculated to take {1000 * fast['step_seconds']:.1f} ms" in unknown
    assert "here, even on a fast network" in full.check(*job, "train.batch_size=2").stderr


def test_ranks_that_share_a_card_get_no_calculated_time(full):
    shared = ["--gpu=t4", "--ranks=4", "run.devices=[0]", "run.share_devices=true"]
    plan = full.plan("t5-small", *shared)
    assert plan["fits"]
    assert plan["step_seconds"] is plan["calculated"] is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gpu=b200", "one of h100, a100, a100-80gb, l4, t4"),
        ("--gpu=t4 run.precision=bf16", "a T4 has no bf16"),
        ("--gpu=a100 run.precision=fp8", "has no fp8"),
        ("--gpu=t4 grid.reduce_precision=bf16", "this one is in fp32"),
        ("grid.network=25GB", 'such as "50GB/s"'),
        ("grid.network=0GB/s", "from 1MB/s up"),
    ],
)
def test_a_bad_card_or_network_is_refused(full, words, message):
    assert message in full.check("t5-small", *words.split(), expect=2).stderr


def test_bench_gives_calculated_beside_measured_for_each_op(tiny):
    words = ["run.device=cuda", "train.steps=1", "train.batch_size=2"]
    words += ["data.max_source_tokens=8", "data.max_target_tokens=8"]
    job = tiny.run("bench", "run", *words, program=EMULATED, env=emulated.machine(card="L4"))
    result = json.loads(job.stdout)
    calculated = result["calculated"]
    assert calculated["gpu"] == "l4"
    assert calculated["ops"].keys() == result["ops"].keys()
    assert 0 < sum(calculated["ops"].values()) <= calculated["step_seconds"]
    line = next(line for line in job.stderr.splitlines() if "multiply" in line)
    pair = [1000 * source["ops"]["multiply"] for source in (result, calculated)]
    assert list(map(float, line.split()[1:])) == pytest.approx(pair, rel=1e-3, abs=1e-3)
