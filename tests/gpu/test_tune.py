"""`t5mpi tune`, among the emulator's algorithms, of which only one is both sound and faster."""

import json

import emulated
import pytest
from launch import EMULATED
from tiny import Tiny, assert_identical, losses

MODEL = """
    run.device=cuda run.precision=bf16 model.d_model=16 model.d_ff=16 model.d_kv=8 model.heads=2
    model.encoder_layers=1 model.decoder_layers=1 data.max_source_tokens=40
    data.max_target_tokens=30 train.batch_size=4 train.steps=2
""".split()
SOUND = 4  # See tests/emulator/device/cublas_lt.cpp.


def run(tiny, command, name, *overrides, expect=0, ranks=1, **machine):
    options = {"program": EMULATED, "env": emulated.machine(**machine), "ranks": ranks}
    return tiny.run(command, name, *MODEL, *overrides, expect=expect, **options)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A project, the file that tuning it wrote, and what that printed."""
    tiny = Tiny(tmp_path_factory.mktemp("tuned"), rows=8)
    printed = json.loads(run(tiny, "tune", "tuned", "train.batch_size=8", ranks=2).stdout)
    return tiny, (tiny.folder / "tuned" / "algorithms.json").read_text(), printed


def folder_with(tiny, name, text):
    (tiny.folder / name).mkdir()
    (tiny.folder / name / "algorithms.json").write_text(text)
    return tiny.folder / name


def test_only_an_algorithm_that_is_right_repeats_and_gains_3_percent_is_taken(tuned):
    _, text, printed = tuned
    ((card, choices),) = json.loads(text).items()
    assert "H100" in card and "cuBLASLt 130100" in card
    for name, algorithm in choices.items():
        is_weight_gradient = " TN " in name
        assert algorithm is None if is_weight_gradient else algorithm[0] == SOUND, name
    assert {name.split()[4].split("x")[0] for name in choices if " NT " in name} == {"128", "256"}
    assert (printed["tried"], printed["untried"]) == (len(choices), 0)
    assert printed["rejected"] == 2 * len(choices)
    assert printed["improved"] == sum(map(bool, choices.values()))


def test_every_rank_and_every_resume_takes_the_recorded_choices(tuned, tmp_path):
    tiny, text, _ = tuned
    unbroken, resumed = (folder_with(tiny, name, text) for name in ["unbroken", "resumed"])
    batch = "train.batch_size=8"
    run(tiny, "train", "unbroken", batch, ranks=2, counts=tmp_path / "counts")
    for counted in emulated.counts(tmp_path / "counts"):
        assert counted["lt_products"] == 2 * 2 * (4 + 7 + 1)  # Steps, directions and weights.
    run(tiny, "train", "resumed", batch, "train.steps=1", ranks=2)
    assert json.loads(run(tiny, "tune", "resumed").stdout)["tried"] == 0
    assert (resumed / "algorithms.json").read_text() == text
    run(tiny, "train", "resumed", batch, ranks=2)
    assert_identical(resumed, unbroken)

    other = folder_with(tiny, "other", text)
    log = run(tiny, "train", "other", batch, card="A100", counts=tmp_path / "other").stderr
    assert "is for other cards" in log
    assert emulated.counts(tmp_path / "other")[0]["lt_products"] == 0
    assert losses(other) == pytest.approx(losses(unbroken), rel=2e-3)


def test_it_ends_at_the_time_limit(tiny):
    printed = json.loads(run(tiny, "tune", "run", "run.time_limit=0.001s").stdout)
    assert printed["untried"] > printed["tried"]


@pytest.mark.parametrize(
    ("fail", "message"),
    [("cublasLtMatmul:60", "tuning failed at"), ("hang:1", "tuning hung at")],
)
def test_a_candidate_that_fails_or_hangs_ends_it_with_nothing_recorded(tiny, fail, message):
    limit = ["run.stall_timeout=2s"] * fail.startswith("hang")
    assert message in run(tiny, "tune", "run", *limit, fail=fail, expect=1).stderr
    assert not (tiny.folder / "run" / "algorithms.json").exists()


@pytest.mark.parametrize("text", ["", '{"card": {"matmul": [1, 2]}}'])
def test_a_damaged_file_is_refused(tiny, text):
    folder_with(tiny, "run", text)
    assert "algorithms.json is not as" in run(tiny, "train", "run", expect=2).stderr


def test_a_job_on_the_cpu_is_refused(tiny):
    assert "needs no tuning" in run(tiny, "tune", "run", "run.device=cpu", expect=2).stderr
