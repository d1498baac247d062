"""The package's calls give what the program gives on files, and its failures leave nothing."""

import copy
import json
import os
import signal
import subprocess
import sys
import threading
import time

import launch
import numpy as np
import package
import pandas as pd
import pytest
import t5mpi
from launch import read_jsonl
from package import TINY, processes_in
from slurm_cluster import Cluster, wait_until
from tiny import SMALL, assert_identical, generated_rows, lines_logged, losses, state, write_jsonl

ROWS = [*generated_rows(20), {"source_text": 'NA "é"\n\t007', "target_text": "null"}]
FRAME = pd.DataFrame(ROWS)
TEMPLATE = {"data.source": 'it\'s $(touch gone) `x` "{source_text}"\n'}
ENDLESS = TINY | {"train.steps": 1_000_000}


@pytest.fixture(autouse=True)
def here(monkeypatch, tmp_path):
    package.use(monkeypatch, tmp_path)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's & ignores it.
    yield tmp_path
    signal.signal(signal.SIGINT, earlier)


def assert_nothing_is_left(folder):
    wait_until(lambda: not processes_in(folder), lambda: str(processes_in(folder)))


def when(condition, action):
    def watch():
        wait_until(condition, lambda: "it never came")
        action()

    threading.Thread(target=watch, daemon=True).start()


def test_every_call_gives_what_the_program_gives_on_a_file(here):
    file = write_jsonl(here / "rows.jsonl", ROWS)
    words = [launch.ROOT / "python/t5mpi/empty.toml", *SMALL, "run.output=plain"]
    words += [f"data.source={TEMPLATE['data.source']}"]
    launch.t5mpi(*words, f"data.train={file}", f"data.validation={file}")
    evaluated = json.loads(launch.t5mpi("eval", "plain").stdout)
    for command in ("predict", "score"):
        launch.t5mpi(command, "plain", f"predict.input={file}", f"predict.output={command}.jsonl")

    with t5mpi.Model(settings=TINY).train(FRAME, file, output="run", settings=TEMPLATE) as model:
        assert_identical(here / "run", here / "plain")
        assert model.evaluate(ROWS)["loss"] == evaluated["loss"]
        assert model.score(FRAME) == [r["log_probability"] for r in read_jsonl("score.jsonl")]
        expected = read_jsonl("predict.jsonl")
        assert model.predict_records(FRAME) == expected
        loaded = processes_in(here)
        whole = [TEMPLATE["data.source"].format(**row) for row in ROWS]
        for rows in (whole, pd.Series(whole), file, "rows.jsonl", FRAME.to_dict("list")):
            assert model.predict_records(rows) == expected
        assert model.predict(whole[0]) == [expected[0]["prediction"]] and model.predict([]) == []
        assert processes_in(here) == loaded and list(loaded.values()) == ["t5mpi"]
        assert (
            model.train(FRAME, file, output="run", settings={"train.steps": 4}).name == model.name
        )
        assert losses(here / "run")[:-1] == losses(here / "plain")
    assert_nothing_is_left(here)


def test_values_become_the_texts_that_they_show(here):
    import datasets

    frame = pd.DataFrame({"x": np.float32([3.8, 0.1]), 7: pd.to_datetime(["2020-01-02", None])})
    frame = frame.assign(y=["good", "bad"], unused=[object(), pd.NA])
    labels = datasets.Dataset.from_dict({"x": ["?", "3.8", "0.1"], "y": [0, 1, 0]})
    labels = labels.cast_column("y", datasets.ClassLabel(names=["bad", "good"])).select([1, 2])
    model = t5mpi.Model(settings=TINY).train([("3.8", "good"), ("0.1", "bad")], output="pairs")
    columns = {"data": {"source": "x", "target": "y"}}
    expected = model.score([("3.8", "good"), ("0.1", "bad")])
    assert model.score(frame, settings=columns) == model.score(labels, settings=columns) == expected
    with pytest.raises(t5mpi.BadInput, match=r"jsonl:2: .*null"):
        model.score(frame, settings={"data.source": "7", "data.target": "y"})
    with pytest.raises(t5mpi.BadInput, match="Give one"):
        model.predict(datasets.DatasetDict(test=labels))


def test_a_classifier_predicts_its_choices_in_a_copy_too(here):
    choices = {"data.choices": ["good", "bad"]}
    model = t5mpi.Model(settings=TINY | choices).train([("a", 0), ("b", 1)], output="run")
    (record,) = copy.deepcopy(model).predict_records(["a"])
    scores = model.score([("a", "good"), ("a", "bad")])
    assert record["prediction"] == ["good", "bad"][np.argmax(scores)]
    assert record["log_probability"] == pytest.approx(max(scores), rel=1e-5)


def test_embed_gives_each_rows_vector_or_its_tokens(here):
    t5mpi.Model(settings=TINY).train(FRAME, output="run")
    model = t5mpi.Model("run/model", settings={"run.precision": "fp32"})
    by_token = model.embed(FRAME, settings={"embed.pooling": "none"})
    assert [len(each) for each in by_token] == [len(r["source_text"].encode()) + 1 for r in ROWS]
    means = np.stack([each.mean(axis=0) for each in by_token])
    np.testing.assert_allclose(model.embed(FRAME.source_text), means, atol=1e-5)


def test_given_rows_are_all_read_and_alike_whatever_the_run_has_set(here):
    rows = [{"text": row["source_text"], "target_text": row["target_text"]} for row in ROWS[:5]]
    settings = {"data.source": "say: {text}!", "data.truncate": "text", "eval.max_rows": 2}
    settings |= {"predict.keep": ["text"], "eval.breakdown": ["text"]}
    model = t5mpi.Model(settings=TINY).train(rows, rows, output="run", settings=settings)
    pairs = [(f"say: {row['text']}!", row["target_text"]) for row in rows]
    export = t5mpi.Model("run/model", settings={"run.precision": "fp32"})
    with_template = t5mpi.Model("run", settings={"data.source": settings["data.source"]})
    assert model.score(rows) == export.score(rows) == with_template.score(pairs)
    assert model.evaluate(pairs)["rows"] == 5 and model.evaluate()["rows"] == 2
    with model:
        assert model.predict_records(pairs) == model.predict_records(rows)


def test_a_mixture_is_evaluated_on_the_given_rows(here):
    file = write_jsonl(here / "rows.jsonl", ROWS)
    tasks = [{"name": name, "train": file, "validation": file} for name in "ab"]
    model = t5mpi.Model(settings=TINY).train(output="run", settings={"data.mixture": tasks})
    assert {task: each["rows"] for task, each in model.evaluate().items()} == {"a": 21, "b": 21}
    assert model.evaluate(ROWS[:5])["rows"] == 5


def test_a_sweep_keeps_its_rows_and_names_its_cells(here):
    rates = {"sweep.optimizer.learning_rate": [1e-3, 2e-3]}
    (here / "runs").mkdir()
    (here / "runs/learning_rate=0.002").touch()  # In the second cell's way.
    with pytest.raises(t5mpi.Error, match="0.002"):
        t5mpi.Model(settings=TINY).train(FRAME, FRAME, output="runs", settings=rates)
    with pytest.raises(t5mpi.BadInput, match=r"Choose one.*learning_rate=0\.001"):
        t5mpi.Model("runs").predict(["a"])
    with t5mpi.Model("runs/learning_rate=0.001") as cell:
        by_cell = cell.evaluate(settings={"sweep.decode.beams": [1, 2]})
        assert {name: each["rows"] for name, each in by_cell.items()} == {".": 21, "beams=2": 21}
        assert len(cell.predict(["a"])) == 1


def test_no_model_answers_with_weights_that_training_has_replaced(here):
    base = t5mpi.Model(settings=TINY)
    with base.train(FRAME, output="run") as first:
        before = first.predict_records(["a"])
        with base.train(FRAME, output="run", settings={"train.steps": 6}) as second:
            assert first.predict_records(["a"]) == second.predict_records(["a"]) != before


def test_an_interrupt_saves_and_the_same_call_resumes(here, capsys):
    model = t5mpi.Model(settings=ENDLESS)
    when(lambda: lines_logged("run") > 2, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="The same command goes on"):
        model.train(FRAME, output="run", ranks=2)
    stopped = state("run")
    assert stopped["state"] == "stopped" and stopped["saved_step"] == stopped["step"] > 2
    assert "aborted" not in capsys.readouterr().err
    assert_nothing_is_left(here)
    for name in ("run", "unbroken"):
        model.train(FRAME, output=name, ranks=2, settings={"train.steps": stopped["step"] + 2})
    assert f"Resuming at step {stopped['step']}" in capsys.readouterr().err
    assert_identical("run", "unbroken")


def test_a_training_saves_and_ends_when_python_is_killed(here):
    code = f"import t5mpi; t5mpi.Model(settings={ENDLESS}).train({ROWS}, output='run')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as python:
        wait_until(lambda: lines_logged("run") > 2, lambda: "no steps")
        python.kill()
    assert_nothing_is_left(here)
    assert state("run")["state"] == "stopped" and state("run")["saved_step"] > 2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (FRAME.rename(columns={"target_text": "t"}), {"ranks": 2}, r'"target_text".*"t"'),
        (FRAME, {"settings": {"train.epoch": 1}}, '"train.epochs"'),
        (FRAME, {"settings": {"--help": 1}}, "is no setting"),
        (FRAME, {"settings": {"train.epochs": None}}, "cannot be None"),
        (FRAME.set_axis(["a", "a"], axis=1), {}, "have one name"),
        ([("a", "b", "c")], {}, "row 0 is"),
    ],
)
def test_bad_input_is_one_exception_and_leaves_nothing(here, rows, options, message):
    with pytest.raises(t5mpi.BadInput, match=f"(?s){message}") as raised:
        t5mpi.Model(settings=TINY).train(rows, output="runs/a", **options)
    assert raised.value.__context__ is None and "mpirun" not in str(raised.value)
    assert not list(here.iterdir())
    assert_nothing_is_left(here)


@pytest.mark.parametrize(
    ("victim", "number"), [("t5mpi", signal.SIGSEGV), (launch.MPIRUN, signal.SIGKILL)]
)
def test_a_crash_is_one_exception_with_the_cause(here, victim, number):
    def crash():
        os.kill(max(p for p, name in processes_in(here).items() if name == victim), number)

    when(lambda: lines_logged("run") > 2, crash)
    with pytest.raises(t5mpi.Error, match=r"was ended by SIG|Segmentation fault") as raised:
        t5mpi.Model(settings=ENDLESS).train(FRAME, output="run", ranks=2)
    assert number.name in str(raised.value) or launch.uses_mpich()
    assert_nothing_is_left(here)


def test_predict_recovers_from_a_crash_and_from_an_interrupt(here):
    model = t5mpi.Model(settings=TINY, quiet=True).train(FRAME, output="run")
    first = model.predict_records(["a"])
    [process] = processes_in(here)
    os.kill(process, signal.SIGKILL)
    os.waitid(os.P_PID, process, os.WEXITED | os.WNOWAIT)  # Until its last thread has gone.
    assert model.predict_records(["a"]) == first
    started = time.monotonic()
    when(lambda: time.monotonic() > started + 0.1, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.predict(["b" * 500] * 20_000)
    assert model.predict_records(["a"]) == first
    del model
    assert_nothing_is_left(here)


def test_a_missing_launcher_or_library_is_named(here, monkeypatch):
    model = t5mpi.Model(settings=TINY)
    monkeypatch.setenv("T5MPI_MPIRUN", "no-mpirun")
    with pytest.raises(t5mpi.Error, match="2 ranks need MPI's no-mpirun"):
        model.train(FRAME, output="run", ranks=2)
    foreign = launch.PROGRAM.read_bytes().replace(b"libmpi", b"libMPI")
    launch.executable(here / "foreign", "").write_bytes(foreign)
    monkeypatch.setenv("T5MPI", str(here / "foreign"))
    with pytest.raises(t5mpi.Error, match="lacks libraries .*libMPI"):
        model.train(FRAME, output="run")
    assert not (here / "run").exists()


@pytest.mark.slurm
def test_slurm_gets_users_text_as_text_and_an_interrupt_saves(here, monkeypatch):
    awkward = "a b'$(touch gone);`touch gone`%j"
    options = ["--cpus-per-task=1", f"--comment={awkward}"]
    output = here / awkward
    model = t5mpi.Model(settings=ENDLESS | TEMPLATE)
    with Cluster(nodes=1) as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        when(lambda: lines_logged(output) > 2, lambda: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="goes on"):
            model.train(FRAME, output=output, ranks=2, slurm=options)
        assert f"Comment={awkward}" in cluster.ask("scontrol", "show", "job")
        steps = {"train.steps": state(output)["saved_step"] + 1}
        trained = model.train(FRAME, output=output, ranks=2, slurm=options, settings=steps)
        assert trained.evaluate(FRAME, slurm=[])["loss"] == trained.evaluate(FRAME)["loss"]
        with pytest.raises(t5mpi.BadInput, match="source_text"):
            trained.predict([{"other": "a"}], slurm=[])
        with pytest.raises(t5mpi.Error, match="invalid partition"):
            trained.score(FRAME, slurm="--partition=none")
        # As in a notebook that srun has started.
        code = f"import t5mpi; t5mpi.Model(settings={model.settings | steps})"
        code += f".train({ROWS}, output='local')"
        cluster.ask(
            "srun", "--mpi=none", sys.executable, "-c", code, cwd=here, env=package.VARIABLES
        )
    assert losses(output) == pytest.approx(losses("local"), rel=1e-3)
    assert not list(here.rglob("gone")) and not list(here.glob("t5mpi-*"))
