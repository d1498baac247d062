"""How a checkpoint is written: in collective stripes, in the background, and quickly at a stop."""

import errno
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from checkpoint_files import flip, read, snapshot, steps
from faults import traced
from launch import EVERY_COMBINATION, ending, running, t5mpi, uses_mpich
from tiny import (
    ENDLESS,
    STRIPED,
    Tiny,
    assert_close,
    assert_identical,
    checkpoints,
    lines_logged,
    state,
    tensors,
    wait_until,
)

STRIPE, HEAD = 8 << 20, 4096
CONTIGUOUS_COLLECTIVE = 4  # Of H5D_mpio_actual_io_mode_t.
ROMIO = {"OMPI_MCA_io": "^ompio"}
# The weights stay as they began, to the bit, and the moments are those of one gradient.
ONE_STEP = [*STRIPED, "train.steps=1", "optimizer.learning_rate=1e-30"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def alone(shared):
    return shared.train("alone", *ONE_STEP)


def model_files(folder):
    """Without the hidden note, which says more in an export than in a run's own model/."""
    return {path: data for path, data in snapshot(folder).items() if path.name[0] != "."}


def partials(output):
    return list((output / "checkpoints").glob("*.h5.partial"))


def messages(log):
    return [line for line in log.splitlines() if line.startswith("t5mpi: ")]


# ---- Stripes ----


@pytest.mark.parametrize(
    ("grid", "shard", "writers", "io"),
    [
        ((2, 2), "none", 1, {}),
        ((2, 2), "optimizer", 2, ROMIO),
        ((2, 2), "parameters", 3, {}),
    ],
)
def test_each_writer_has_whole_stripes_and_hdf5_calls_them_collective(
    shared, alone, faults, tmp_path, grid, shard, writers, io
):
    trace = tmp_path / "trace"
    settings = [*ONE_STEP, f"grid.shard={shard}", f"checkpoint.writers_per_node={writers}"]
    env = {**faults.environment("none", trace=trace), **io}
    output = shared.train(tmp_path / "run", *settings, grid=grid, env=env)

    size = checkpoints(output)[0].stat().st_size
    count = -(-size // STRIPE)
    assert count > writers
    starts = [HEAD, *range(STRIPE, size, STRIPE)]
    stripes = [
        (index % writers, start, min((index + 1) * STRIPE, size) - start)
        for index, start in enumerate(starts)
    ]
    writes = traced(trace, "write")
    assert sorted(write for write in writes if write[1] > 0) == sorted(stripes)
    assert [rank for rank, offset, _ in writes if offset <= 0] == [0, 0]  # The two heads.
    modes = [mode for _, mode, _ in traced(trace, "transfer")]
    assert modes == [CONTIGUOUS_COLLECTIVE] * (writers * -(-count // writers))

    assert_close(read(checkpoints(output)[0])[2], tensors(alone), 0)
    assert_close(tensors(output, "optimizer"), tensors(alone, "optimizer"), 1e-4)
    shutil.rmtree(output)


def test_a_split_model_reads_whole_rows_and_exports_whole_stripes(shared, alone, faults, tmp_path):
    output, trace = shutil.copytree(alone, tmp_path / "run"), tmp_path / "trace"
    env = faults.environment("none", trace=trace, path="*/step-00000001.h5")
    shared.train(output, *ONE_STEP, "train.steps=2", grid=(1, 2), env=env)
    tensor_count = len(tensors(alone)) + len(tensors(alone, "optimizer"))
    # A few reads find a tensor, and one takes it. One for each row of `wo` would be many more.
    assert len(traced(trace, "read")) < 2 * 4 * tensor_count

    trace.unlink()
    env = faults.environment("none", trace=trace, path="*/model.safetensors")
    t5mpi("export", output, tmp_path / "model", ranks=2, env=env)
    size = (tmp_path / "model/model.safetensors").stat().st_size
    assert sorted(traced(trace, "write")) == [(0, 0, STRIPE), (1, STRIPE, size - STRIPE)]
    assert model_files(tmp_path / "model") == model_files(output / "model")


def test_on_lustre_the_layout_is_set_before_the_first_byte(shared, faults, tmp_path):
    """A stand-in takes Lustre's request."""
    trace = tmp_path / "trace"
    shared.train(tmp_path / "run", *ONE_STEP, env=faults.environment("lustre", trace=trace))
    assert trace.read_text().startswith(f"0 layout {STRIPE} 4\n0 write 0 ")


# ---- In the background ----


@pytest.mark.sanitize
@pytest.mark.parametrize("grid", [(1, 1), (2, 2)])
def test_training_goes_on_during_a_save_and_does_not_change_it(tiny, faults, grid):
    settings = ["checkpoint.every=3", "checkpoint.keep=all", "train.steps=7"]
    output = tiny.folder / "run"
    words = tiny.arguments(output, *settings, f"grid.model={grid[1]}")
    env = faults.environment("gate", path="*/step-00000003.h5.partial", gate=tiny.folder / "open")
    with running(*words, ranks=grid[0] * grid[1], env=env) as job:
        wait_until(lambda: lines_logged(output) == 6, job)
        assert checkpoints(output) == [] and state(output)["saved_step"] == 0
        (tiny.folder / "open").touch()
        status, log = ending(job)
    assert status == 0, log
    assert re.search(r"Saved step 3 .*, of which training waited", log)

    paused = tiny.train("paused", *settings, "checkpoint.background=false", grid=grid)
    assert steps(output) == steps(paused) == [3, 6, 7]
    for ours, theirs in zip(checkpoints(output)[::-1], checkpoints(paused)[::-1], strict=True):
        read(ours)
        for group in ("parameters", "optimizer"):
            assert_close(tensors(output, group), tensors(paused, group), 0)
        ours.unlink(), theirs.unlink()


def test_the_planner_counts_the_snapshot_and_does_without_where_it_must(tiny):
    def plan(*options):
        return json.loads(tiny.run("check", "run", "--json", *options).stdout)

    roomy = plan()
    assert roomy["snapshot_bytes"] == roomy["checkpoint_bytes"]
    assert roomy["grace_seconds"] == 1
    split = plan("--ranks", "4", "grid.model=2")
    assert 1 <= 4 * split["snapshot_bytes"] / split["checkpoint_bytes"] < 1.1

    enough = roomy["bytes_per_rank"] + roomy["snapshot_bytes"]
    assert plan(f"grid.memory={enough}B")["snapshot_bytes"] == roomy["snapshot_bytes"]
    log = tiny.run("train", "run", f"grid.memory={enough - 1}B", "checkpoint.every=1").stderr
    assert "Saves pause training" in log and "training waited" not in log
    assert log.count("Saved step") == 4


def test_without_threads_in_mpi_saves_pause_training(tiny):
    env = {"T5MPI_FUNNELED": "1"}
    log = tiny.run("train", "run", "checkpoint.every=2", ranks=2, env=env).stderr
    assert "MPI_THREAD_MULTIPLE" in log and "training waited" not in log
    assert steps(tiny.folder / "run") == [2, 4]


# ---- Stops ----


def waits_for_save(job):
    """The main thread sleeps only once it has decided on the save in flight."""
    return "nanosleep" in Path(f"/proc/{job.pid}/wchan").read_text()


def has_taken_signals(job):
    """None is pending, and the thread that takes them is waiting for the next."""
    process = Path(f"/proc/{job.pid}")
    return re.search(r"ShdPnd:\s0+$", (process / "status").read_text(), re.MULTILINE) and any(
        "sigtimedwait" in path.read_text() for path in process.glob("task/*/wchan")
    )


def stop_during_save(tiny, faults, *settings, waits=False):
    """Signals a run while its first save is held up. Returns the last step, and the trace."""
    output, gate, trace = tiny.folder / "run", tiny.folder / "open", tiny.folder / "trace"
    env = faults.environment("gate", gate=gate, trace=trace)
    with running(*tiny.arguments(output, ENDLESS, *settings), env=env) as job:
        wait_until(lambda: lines_logged(output) >= 20 and partials(output), job)
        if waits:
            wait_until(lambda: waits_for_save(job), job)
        job.send_signal(signal.SIGUSR1)
        wait_until(lambda: has_taken_signals(job) and waits_for_save(job), job)
        gate.touch()
        status, log = ending(job)
    assert status == 75, log
    assert partials(output) == []
    return state(output)["step"], trace


@pytest.mark.parametrize(("keep", "kept"), [("1", []), ("all", [0])])
def test_a_stop_drops_or_finishes_the_save_in_flight_and_reads_nothing_back(
    tiny, faults, keep, kept
):
    step, trace = stop_during_save(
        tiny, faults, "checkpoint.at_start=true", f"checkpoint.keep={keep}"
    )
    output = tiny.folder / "run"
    assert steps(output) == [*kept, step] and state(output)["saved_step"] == step
    assert [size for _, _, size in traced(trace, "read") if size > 512] == []
    for name in ("run", "unbroken"):
        tiny.train(name, f"train.steps={step + 1}")
    assert_identical(output, tiny.folder / "unbroken")


def test_a_stop_also_drops_a_save_that_the_next_one_is_waiting_for(tiny, faults):
    step, _ = stop_during_save(tiny, faults, "checkpoint.every=10", waits=True)
    assert step == 20 and steps(tiny.folder / "run") == [20]


def test_a_stop_never_drops_the_best(tiny, faults):
    settings = [f"data.validation={tiny.dev}", "eval.every=19", "checkpoint.keep=1"]
    stop_during_save(tiny, faults, *settings)
    assert 19 in steps(tiny.folder / "run")


def test_the_last_verified_checkpoint_outlives_stops_and_they_do_not_pile_up(tiny):
    output = tiny.train("run", "train.steps=2", "checkpoint.keep=1")
    stops = [2]
    for _ in range(2):
        with running(*tiny.arguments(output, ENDLESS, "checkpoint.keep=1")) as job:
            wait_until(lambda: lines_logged(output) > stops[-1], job)
            job.send_signal(signal.SIGUSR1)
            assert "The stop cut its read-back short" in ending(job)[1]
        stops.append(state(output)["step"])
        assert steps(output) == stops[-2:]
    flip(checkpoints(output)[-1], 100_000)
    log = tiny.run("train", output, f"train.steps={stops[-1]}", "checkpoint.keep=1").stderr
    assert f"Resuming at step {stops[-2]} " in log and steps(output) == stops[-1:]


def test_a_stop_during_the_last_save_leaves_no_extra_file_once_the_run_is_finished(tiny, faults):
    settings = ["checkpoint.every=2", "checkpoint.keep=1"]
    env = faults.environment("signal", path="*/step-00000004.h5.partial")
    assert steps(tiny.train("run", *settings, env=env, expect=75)) == [2, 4]
    assert steps(tiny.train("run", *settings)) == [4]


def test_a_slow_save_moves_the_stop_earlier_and_is_compared_with_the_grace_time(tiny, faults):
    env = {**faults.environment("latency", seconds=0.2), "T5MPI_GRACE_SECONDS": "0.3"}
    settings = [ENDLESS, "checkpoint.at_start=true", "run.time_limit=4s"]
    log = tiny.run("train", "run", *settings, env=env, expect=75).stderr
    margin = re.search(r"will stop ([\d.]+)s before its time limit", log)
    assert float(margin[1]) >= 2 * 3 * 0.2 + 1  # Two saves of three writes, and a second.
    assert log.count("Slurm allows 0.3s after a preemption") == 1


# ---- Failures ----


def failures():
    """Two writers have five stripes. Rank 0 also writes a head before and after."""
    everywhere = [(0, after) for after in range(5)] + [(1, after) for after in range(2)]
    causes = [errno.ENOSPC, errno.EDQUOT, errno.EIO]
    cases = [
        pytest.param(rank, after, cause, io, id=f"{rank}-{after}-{errno.errorcode[cause]}-{name}")
        for name, io in [("ompio", {}), ("romio", ROMIO)]
        for cause in causes
        for rank, after in everywhere
    ]
    return cases if EVERY_COMBINATION else [cases[i] for i in (1, 13, 18, 26)]


@pytest.mark.parametrize(("rank", "after", "cause", "io"), failures())
def test_a_failed_write_in_the_background_gives_one_message_and_harms_nothing(
    shared, alone, faults, tmp_path, rank, after, cause, io
):
    output = shutil.copytree(alone, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    before = snapshot(output / "checkpoints")
    env = {**faults.environment("bad_write", rank=rank, after=after, error=cause), **io}
    settings = [*ONE_STEP, ENDLESS, "checkpoint.every=2", "checkpoint.writers_per_node=2"]
    settings += ["checkpoint.keep=1", "run.stall_timeout=5s"]
    log = shared.run("train", output, *settings, ranks=2, env=env, expect=1, timeout=60).stderr
    [message] = messages(log)
    assert f"step-00000002.h5: cannot write it: {os.strerror(cause)}" in message
    if io == ROMIO or uses_mpich():  # Its other writers hang, so the watchdog has ended the job.
        for path in partials(output):
            path.unlink()
    assert snapshot(output / "checkpoints") == before
    assert state(output).items() >= {"state": "failed", "saved_step": 1}.items()
    shutil.rmtree(output)


def test_an_export_heeds_any_failure_of_the_write_behind(alone, faults, tmp_path):
    """The kernel tells of it only once, and an export is not read back."""

    def export(cause, status):
        env = faults.environment("bad_writeback", path="*/model.safetensors", error=cause)
        return t5mpi("export", alone, tmp_path / "model", env=env, expect=status).stderr

    assert f"cannot write it: {os.strerror(errno.EACCES)}" in export(errno.EACCES, 1)
    assert not (tmp_path / "model/model.safetensors").exists()
    export(errno.ENOSYS, 0)
    assert model_files(tmp_path / "model") == model_files(alone / "model")


def test_a_save_that_hangs_in_the_background_ends_the_job_with_the_cause(tiny, faults):
    env = faults.environment("slow", seconds=1000)
    settings = [ENDLESS, "checkpoint.at_start=true", "run.stall_timeout=2s"]
    [message] = messages(tiny.run("train", "run", *settings, ranks=2, env=env, expect=1).stderr)
    assert re.match(r"t5mpi: rank 0 on .* the sync of a checkpoint: the file system hangs", message)
    assert state(tiny.folder / "run")["stalled"] is True
