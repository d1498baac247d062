"""Decoding on the emulated GPU: its graphs, its choice of cache, and its calculated speed."""

import json
import os

import emulated
import numpy as np
import pytest
from launch import EMULATED, read_jsonl, t5mpi
from tiny import generated_rows, write_jsonl

NARROW = "model.encoder_layers=1 model.d_model=16 model.heads=2 model.d_ff=16".split()
WIDE = """
    model.encoder_layers=1 model.decoder_layers=1 model.d_model=512 model.heads=16 model.d_kv=128
    model.d_ff=16
""".split()


def predict(tiny, name, rows, *words, **options):
    source, output = write_jsonl(tiny.folder / "rows.jsonl", rows), tiny.folder / f"{name}.jsonl"
    files = [f"predict.input={source}", f"predict.output={output}"]
    tiny.run("predict", "run", *files, *words, **options)
    return read_jsonl(output)


def emulate(tiny, name, rows, *words):
    """The records, and the emulator's counts."""
    path = tiny.folder / f"{name}.counts"
    env = emulated.machine(counts=path)
    records = predict(tiny, name, rows, "run.device=cuda", *words, program=EMULATED, env=env)
    (counted,) = emulated.counts(path)
    assert counted["leaked_allocations"] == counted["bank_conflicts"] == 0
    assert counted["checked_replays"] == counted["replays"] - counted["graphs"]
    return records, counted


def check(folder, *words):
    """For t5-v1_1-base on an H100, with rows of 512 and 64 tokens."""
    write_jsonl(folder / "rows.jsonl", generated_rows(1))
    lines = ["[model]", 'preset = "t5-v1_1-base"', 'tokenizer = "bytes"']
    lines += ["[predict]", 'input = "rows.jsonl"', "[decode]", "max_tokens = 64"]
    (folder / "base.toml").write_text("\n".join(lines))
    output = f"run.output={folder / 'checked'}"
    return t5mpi("check", folder / "base.toml", output, "--json", "--gpu=h100", *words)


def calculated(folder, *words):
    return json.loads(check(folder, *words).stdout)["calculated_decoding"]


@pytest.mark.parametrize(
    ("settings", "replays"), [("decode.beams=2", 1), ("run.precision=fp16", 0)]
)
def test_a_token_makes_the_calls_that_the_timeline_prices(tiny, settings, replays):
    words = [*settings.split(), "decode.batch_size=3"]
    tiny.train("run", *NARROW, "train.steps=1")
    three, four = (
        emulate(tiny, f"{n}", generated_rows(3), *words, f"decode.max_tokens={n}")[1]
        for n in (3, 4)
    )
    priced = calculated(tiny.folder, *NARROW, "model.decoder_layers=2", *words)
    assert priced["calls"] == {call: four[call] - three[call] for call in priced["calls"]}
    assert four["replays"] - three["replays"] == priced["graph"] == replays


@pytest.mark.parametrize(
    ("settings", "keeps", "graph"),
    [
        ("", True, True),
        ("model.preset=t5-v1_1-large", True, True),
        ("decode.batch_size=8", False, True),
        ("data.max_source_tokens=64", False, True),
        ("decode.beams=4", False, True),
        ("model.preset=t5-v1_1-xl", False, True),
        ("run.precision=fp32", False, True),
        ('lora.rank=4 lora.targets=["q"]', True, True),
        ('lora.rank=4 lora.targets=["v"]', False, True),
        ("model.preset=switch-base-8", True, False),
        ("--ranks=2 grid.model=2", False, False),
        ("--ranks=2 grid.model=1 grid.shard=optimizer", True, False),
        ("--ranks=2 grid.model=1 grid.shard=parameters", False, False),
    ],
)
def test_the_cache_and_the_graph_suit_the_job(tmp_path, settings, keeps, graph):
    priced = calculated(tmp_path, "decode.batch_size=256", *settings.split())
    assert (priced["keeps_encoder_output"], priced["graph"]) == (keeps, graph)


def test_check_gives_the_rows_of_all_replicas(tmp_path):
    checked = check(tmp_path, "decode.batch_size=256", "--ranks=8")
    priced = json.loads(checked.stdout)["calculated_decoding"]
    row_seconds = priced["encoder_seconds"] + 64 * priced["token_seconds"] / 256
    assert priced["rows_per_second"] == pytest.approx(8 / row_seconds)
    assert sum(priced["parts"].values()) == pytest.approx(priced["token_seconds"])
    assert f"not measured: decoding makes {priced['rows_per_second']:.0f} rows/s" in checked.stderr


@pytest.mark.skipif(
    not os.getenv("T5MPI_WIDE_DECODING"), reason="a long form: set T5MPI_WIDE_DECODING"
)
def test_outputs_from_the_encoders_output_are_those_of_the_cpu(tiny):
    rows = [generated_rows(1, seed, longest=64 + seed % 3)[0] for seed in range(64)]
    tiny.train("run", *WIDE, "train.steps=1", "optimizer.learning_rate=1e-6")
    records, _ = emulate(tiny, "gpu", rows, "run.precision=bf16", "decode.max_tokens=3")
    expected = predict(tiny, "cpu", rows, "decode.max_tokens=3")
    job = [*WIDE, "data.max_source_tokens=65"]
    assert calculated(tiny.folder, *job)["keeps_encoder_output"]
    found, wanted = (np.array([r["log_probability"] for r in each]) for each in (records, expected))
    # In bf16, a few near ties go the other way.
    assert np.quantile(abs(found - wanted), 0.9) < np.ptp(wanted) / 50
