"""Ranks that stall, die, or do not have the same inputs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
from launch import MPIRUN, PROGRAM, ending, environment, ranks_of, running
from tiny import (
    ENDLESS,
    Tiny,
    checkpoints,
    generated_rows,
    lines_logged,
    state,
    wait_until,
    write_jsonl,
)

HOST = socket.gethostname()
IMPATIENT = "run.stall_timeout=2s"


def messages(log):
    return [line for line in log.splitlines() if line.startswith("t5mpi: ")]


# ---- Stalls ----


def test_a_rank_that_freezes_while_tokenizing_is_named(tiny, faults):
    copy = tiny.folder / "copy.json"
    env = {**faults.environment("freeze", path="*/part-2", rank=2), "T5MPI_STATUS_FILE": str(copy)}
    log = tiny.run("train", "run", IMPATIENT, ranks=3, env=env, expect=1).stderr
    assert messages(log) == [
        f"t5mpi: rank 2 on {HOST} stopped answering: frozen, dead or cut off from the network."
    ]
    assert json.loads(copy.read_text())["stalled"] is True


@pytest.mark.parametrize(("path", "rank"), [("*/part-1", 1), ("*/settings.toml*", 0)])
def test_a_rank_whose_file_system_hangs_is_named(tiny, faults, path, rank):
    env = faults.environment("slow", path=path, rank=rank, seconds=1000)
    log = tiny.run("train", "run", IMPATIENT, ranks=3, env=env, expect=1).stderr
    [message] = messages(log)
    assert message.startswith(f"t5mpi: rank {rank} on {HOST} did not come")


def test_long_work_on_one_rank_is_no_stall(tiny, faults):
    env = faults.environment("busy", path="*/part-1", rank=1, seconds=4)
    assert state(tiny.train("run", IMPATIENT, grid=(2, 1), env=env))["state"] == "finished"


def test_suspended_time_is_no_stall(tiny):
    output = tiny.folder / "run"
    with running(*tiny.arguments("run", ENDLESS, IMPATIENT, "grid.model=2"), ranks=2) as job:
        wait_until(lambda: lines_logged(output) >= 2, job)
        ranks = ranks_of(job)
        for rank in ranks:
            os.kill(rank, signal.SIGSTOP)
            time.sleep(0.1)  # The other is left waiting in a collective.
        time.sleep(4)
        steps = lines_logged(output)
        for rank in reversed(ranks):
            os.kill(rank, signal.SIGCONT)
            time.sleep(0.3)
        wait_until(lambda: lines_logged(output) >= steps + 2, job)
        os.kill(ranks[0], signal.SIGUSR1)
        assert ending(job)[0] == 75


def test_a_rank_that_dies_ends_the_job_though_the_others_would_save(tiny):
    patient = {"OMPI_MCA_odls_base_sigkill_timeout": "1"}
    with running(*tiny.arguments("run", ENDLESS), ranks=3, env=patient) as job:
        wait_until(lambda: lines_logged(tiny.folder / "run") >= 2, job)
        os.kill(ranks_of(job)[1], signal.SIGKILL)
        assert ending(job)[0] not in (0, 75)


# ---- Inputs ----


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """What a node has on its own disk: the input, data, a model, an adapter and a checkpoint."""
    tiny = Tiny(tmp_path_factory.mktemp("node"))
    for seed in (1, 2):
        run = tiny.train(f"run{seed}", f"run.seed={seed}", "train.steps=1")
        shutil.copy(checkpoints(run)[-1], tiny.folder / f"saved{seed}.h5")
        shutil.move(run / "model", tiny.folder / f"model{seed}")
        lora = tiny.train(f"lora{seed}", f"run.seed={seed}", "train.steps=1", "lora.rank=2")
        shutil.move(lora / "adapter", tiny.folder / f"adapter{seed}")
        np.save(tiny.folder / f"array{seed}.npy", np.full(24, seed, np.float32))
        shutil.rmtree(run), shutil.rmtree(lora)
    write_jsonl(tiny.folder / "other.jsonl", generated_rows(7, seed=2))
    (tiny.folder / "other.toml").write_text(tiny.input.read_text().replace("1e-2", "2e-2"))
    (tiny.folder / "plain.toml").write_text('[data]\nvalidation = "dev.jsonl"\n')
    config = (tiny.folder / "model1" / "config.json").read_text()
    (tiny.folder / "config.json").write_text(config.replace("1e-6", "1e-5"))
    assert (tiny.folder / "config.json").read_text() != config
    return tiny.folder


@pytest.fixture
def nodes(node, tmp_path):
    return [shutil.copytree(node, tmp_path / name) for name in "ab"]


def run_apart(nodes, words, second_words=None, env=None):
    """Two ranks, each in its own folder."""
    output = f"run.output={nodes[0].parent}/run"
    first, second = (
        ["-np", "1", "-wdir", folder, PROGRAM, *text.split(), output]
        for folder, text in zip(nodes, [words, second_words or words], strict=True)
    )
    options = {"env": environment(env), "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run([MPIRUN, *first, ":", *second], **options)


ARRAY = 'model.arrays={"encoder.final_layer_norm.weight"="array1.npy"}'


@pytest.mark.parametrize(
    ("words", "stale", "file", "named"),
    [
        ("input.toml", "other.toml", "input.toml", "`optimizer.learning_rate = 0.01` against"),
        ("input.toml", "other.jsonl", "train.jsonl", None),
        ("input.toml data.train=t*.jsonl", "other.jsonl", "two.jsonl", "files in data.train"),
        ("input.toml data.validation=dev.jsonl", "other.jsonl", "dev.jsonl", None),
        ("predict input.toml predict.input=dev.jsonl", "other.jsonl", "dev.jsonl", None),
        ("eval plain.toml model.from=./model1", "config.json", "model1/config.json", None),
        (
            "eval plain.toml model.from=./model1",
            "model2/model.safetensors",
            "model1/model.safetensors",
            None,
        ),
        ("eval plain.toml model.from=saved1.h5", "saved2.h5", "saved1.h5", None),
        (
            "input.toml lora.from=adapter1",
            "adapter2/adapter_model.safetensors",
            "adapter1/adapter_model.safetensors",
            None,
        ),
        (f"input.toml {ARRAY}", "array2.npy", "array1.npy", None),
    ],
)
def test_a_stale_copy_on_one_node_is_refused_by_name(nodes, words, stale, file, named):
    shutil.copy(nodes[1] / stale, nodes[1] / file)
    refused = run_apart(nodes, words)
    assert refused.returncode == 2, refused.stderr
    [message] = messages(refused.stderr)
    assert (named or f"{file} differs") in message
    assert f"between rank 0 on {HOST} and rank 1 on {HOST}" in message
    assert not (nodes[0].parent / "run").exists()


def test_equal_copies_run_and_each_node_may_have_its_own_threads(nodes):
    words = f"input.toml data.validation=dev.jsonl lora.from=adapter1 {ARRAY}"
    assert run_apart(nodes, words, f"{words} run.threads=2").returncode == 0


def test_ranks_with_other_commands_are_refused(nodes):
    refused = run_apart(nodes, "eval input.toml", "predict input.toml")
    assert refused.returncode == 2
    assert "`eval` against `predict`" in refused.stderr


def test_large_files_are_read_only_where_their_times_differ(nodes, faults):
    """Two bytes differ far behind the rows that are evaluated."""
    words = "eval input.toml data.validation=large.jsonl eval.max_rows=2"
    for folder, end in zip(nodes, [b"a", b"b"], strict=True):
        (folder / "large.jsonl").write_bytes((folder / "dev.jsonl").read_bytes() * 200_000 + end)
    assert "large.jsonl differs" in run_apart(nodes, words).stderr
    (nodes[1] / "large.jsonl").unlink()
    (nodes[1] / "large.jsonl").symlink_to(nodes[0] / "large.jsonl")
    stop_if_read = faults.environment("signal", path="*/large.jsonl", after=20)
    assert run_apart(nodes, words, env=stop_if_read).returncode == 0


def test_a_file_that_one_node_lacks_is_reported_with_its_rank_and_host(nodes):
    (nodes[1] / "train.jsonl").unlink()
    refused = run_apart(nodes, "input.toml")
    assert refused.returncode == 2
    assert messages(refused.stderr)[0].endswith(f"or directory. (Seen by rank 1 on {HOST}.)")
    (nodes[0] / "train.jsonl").unlink()
    assert "Seen by" not in run_apart(nodes, "input.toml").stderr
