"""int8 and packed weights: close to fp32, and the same whatever the batch, threads and replicas."""

import json

import numpy as np
import pytest
from launch import EMULATED, PROGRAM, executable, read_jsonl, t5mpi
from tiny import WIDE, Tiny

SEARCH = ["decode.beams=3", "decode.max_tokens=6", "decode.no_repeat_ngram=2"]
GREEDY = ["decode.beams=1", "decode.max_tokens=6"]
# Rows and columns that end within a panel and within a block, and two slices of the vocabulary.
SIZES = [*WIDE, "model.d_model=136", "model.heads=3", "model.vocab_size=600"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("int8"), rows=40)
    tiny.train("run", *SIZES, "optimizer.learning_rate=1e-3")
    return tiny


def written(tiny, command, precision, *overrides, **options):
    path = tiny.folder / "out.jsonl"
    path.unlink(missing_ok=True)
    files = [f"predict.input={tiny.data}", f"predict.output={path}"]
    tiny.run(command, "run", *files, f"run.precision={precision}", *overrides, **options)
    return read_jsonl(path)


def error_against_fp32(tiny, *overrides, **options):
    """Of the targets' log-probabilities, relative to them."""
    exact = written(tiny, "score", "fp32", "run.device=reference")
    rounded = written(tiny, "score", "int8", *overrides, **options)
    a, b = (np.array([r["log_probability"] for r in rows]) for rows in (exact, rounded))
    return np.abs(b / a - 1).max()


@pytest.mark.parametrize(
    ("precision", "search"), [("int8", SEARCH), ("fp32", SEARCH), ("fp32", GREEDY)]
)
def test_records_depend_on_no_batch_thread_or_replica(tiny, precision, search):
    expected = written(tiny, "predict", precision, *search, "run.threads=1")
    assert len({record["log_probability"] for record in expected}) > 30
    few = ["decode.batch_size=1", "run.threads=3"]
    assert written(tiny, "predict", precision, *search, *few) == expected
    sharded = ["grid.model=1", "grid.shard=parameters"]
    assert written(tiny, "predict", precision, *search, *sharded, ranks=3) == expected


def predicted(tiny, *overrides, **options):
    records = written(tiny, "predict", "fp32", *GREEDY, *overrides, **options)
    return [(r["prediction"], pytest.approx(r["log_probability"], rel=1e-5)) for r in records]


def test_greedy_fp32_reads_the_encoders_output_as_the_reference_reads_keys(tiny):
    exact = written(tiny, "predict", "fp64", *GREEDY, "run.device=reference")
    expected = [(record["prediction"], record["log_probability"]) for record in exact]
    assert predicted(tiny) == expected
    assert predicted(tiny, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}) == expected
    assert predicted(tiny, "grid.model=2", ranks=2) == expected


def test_greedy_fp32_keeps_no_keys_or_values_of_the_sources(tiny):
    def cache_bytes(device, slots):
        words = [*GREEDY, f"run.device={device}", f"decode.batch_size={slots}", "--json"]
        plan = t5mpi("check", tiny.folder / "predict.toml", "run.precision=fp32", *words)
        return json.loads(plan.stdout)["bytes_by_kind"]["decoding"]

    (tiny.folder / "predict.toml").write_text(
        f'[model]\npreset = "t5-small"\ntokenizer = "bytes"\n[predict]\ninput = "{tiny.dev}"\n'
    )
    keys_and_values = 6 * 2 * 512 * 512 * 4  # Layers, tokens, columns and bytes.
    for device, least, most in [("reference", 1, 1.2), ("cpu", 1 / 12, 0.2)]:
        slot = (cache_bytes(device, 65) - cache_bytes(device, 64)) / keys_and_values
        assert least <= slot <= most, device


def test_unlike_processors_gather_their_weights_in_one_layout(tiny):
    older = '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 1 ] && export ONEDNN_MAX_CPU_ISA=SSE41'
    program = executable(tiny.folder / "unlike", f'{older}\nexec "{PROGRAM}" "$@"\n')
    sharded = ["grid.model=1", "grid.shard=parameters"]
    found = written(tiny, "score", "fp32", *sharded, ranks=2, program=program)
    assert [record["log_probability"] for record in found] == pytest.approx(
        [record["log_probability"] for record in written(tiny, "score", "fp32")], rel=1e-5
    )


def test_int8_is_within_its_rounding_of_fp32(tiny):
    assert 0 < error_against_fp32(tiny) < 0.02
    assert error_against_fp32(tiny, "grid.model=2", ranks=2) < 0.02
    for isa in ["AVX2", "SSE41"]:
        assert error_against_fp32(tiny, env={"ONEDNN_MAX_CPU_ISA": isa}) < 0.02


def test_adapters_work_in_int8(tiny):
    lora = [
        f"model.from={tiny.folder / 'run' / 'model'}",
        "lora.rank=2",
        'lora.targets=["q", "wo"]',
    ]
    output = tiny.train("lora", *lora, "optimizer.learning_rate=3e-2", "train.steps=20")
    adapter = f"model.from={output}"
    [exact, *_] = written(tiny, "score", "fp32", adapter)
    [tuned, *_], [base, *_] = (written(tiny, "score", "int8", *named) for named in ([adapter], []))
    assert tuned["log_probability"] == pytest.approx(exact["log_probability"], rel=0.02)
    assert abs(tuned["log_probability"] / base["log_probability"] - 1) > 0.02


@pytest.mark.parametrize("command", ["train", "check"])
def test_int8_cannot_train(tiny, command):
    log = tiny.run(command, "refused", "run.precision=int8", expect=2).stderr
    assert "int8 cannot train" in log
    assert not (tiny.folder / "refused").exists()


def test_a_gpu_refuses_int8_with_the_remedy(tiny):
    settings = [f"data.validation={tiny.dev}", "run.precision=int8", "run.device=cuda"]
    log = tiny.run("eval", "run", *settings, program=EMULATED, expect=2).stderr
    assert 'run.device = "cpu"' in log
