"""The checkpoint file, the shelf that keeps them, and what a failing disk does to both."""

import json
import os
import random
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
from checkpoint_files import edited, flip, progress, read, snapshot, steps, version
from launch import PROGRAM, ROOT, command, environment, events, start, t5mpi
from safetensors.numpy import load_file
from slurm_cluster import wait_until
from tiny import WIDE, Tiny, assert_close, assert_identical, checkpoints, losses, state, tensors

ROMIO = {"OMPI_MCA_io": "^ompio"}
EVERY_STEP = ["checkpoint.every=1"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def unbroken(shared):
    """Four steps."""
    return shared.train("unbroken")


@pytest.fixture(scope="module")
def two_steps(shared):
    return shared.train("two", "train.steps=2", *EVERY_STEP)


@pytest.fixture
def half(two_steps, tmp_path):
    """A run with the checkpoints of steps 1 and 2, for a test to change."""
    return shutil.copytree(two_steps, tmp_path / "half")


# ---- The format ----


def test_the_documented_code_verifies_and_reads_what_the_export_holds(unbroken):
    step, config, weights = read(checkpoints(unbroken)[-1])
    exported = load_file(unbroken / "model/model.safetensors")
    assert (step, config["d_model"]) == (4, 24)
    assert_close(weights, exported, 0)
    with h5py.File(checkpoints(unbroken)[-1]) as file:
        for name, contents in file["tokenizer"].items():
            assert contents[()].tobytes() == (unbroken / "model" / name).read_bytes()
        assert "learning_rate = 0.01" in file["settings"].asstr()[()]
        assert file["optimizer/shared.weight/v"].shape == (388, 24)


def test_the_documentation_lists_every_attribute(unbroken):
    page = (ROOT / "docs/internals/checkpoint-format.md").read_text()
    assert [name for name in progress(checkpoints(unbroken)[-1]) if f"`{name}`" not in page] == []


@pytest.mark.sanitize
def test_every_grid_and_way_of_writing_makes_the_same_tensors(tiny):
    # The file has two stripes, and the feed-forward's columns split unevenly.
    fresh = ["train.steps=0", "model.vocab_size=44003", "model.d_ff=45"]
    expected = tensors(tiny.train("alone", *fresh))
    for name, grid, env in [
        ("ompio", (2, 2), {}),
        ("romio", (1, 4), ROMIO),
        ("at 12:30", (2, 2), ROMIO),
        ("long" * 60, (1, 2), {}),
    ]:
        output = tiny.train(name, *fresh, "checkpoint.writers_per_node=2", grid=grid, env=env)
        assert_close(read(checkpoints(output)[0])[2], expected, 0)
        assert os.listdir(output / "checkpoints") == ["step-00000000.h5"]


def test_unknown_names_are_ignored_and_absent_attributes_default(shared, half, unbroken):
    with edited(checkpoints(half)[-1]) as file:
        file["progress"].attrs["from_a_later_release"] = 7
        file["from_a_later_release"] = np.ones(3)
        file["settings"][()] += b"\n[from_a_later_release]\nkey = 7\n"
        for name in ("best_step", "hub_commit", "skipped_in_a_row"):
            del file["progress"].attrs[name]
    assert "Resuming at step 2" in shared.run("train", half).stderr
    assert_identical(half, unbroken)
    assert progress(checkpoints(half)[-1])["best_step"] == -1


def test_a_tokenizer_that_release_0_1_lacks_raises_the_version(tiny):
    pieces = tiny.folder / "vocab.txt"
    pieces.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abc"]))
    assert version(tiny.train("run", f"model.tokenizer={pieces}", "train.steps=0")) == 2


def test_a_later_format_is_refused_and_not_skipped(shared, half):
    with edited(checkpoints(half)[-1]) as file:
        file.attrs["format_version"] = 3
    before = snapshot(half)
    assert "format version 3" in shared.run("train", half, expect=2).stderr
    assert snapshot(half) == before


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "name", ["config", "parameters/shared.weight", "optimizer/shared.weight/m"]
)
def test_an_edit_that_gives_the_wrong_shape_is_refused_by_name(shared, half, name):
    with edited(checkpoints(half)[-1]) as file:
        del file[name]
        file[name] = np.ones((3, 2), np.float32)
    assert name in shared.run("train", half, expect=1 if name == "config" else 2).stderr


# ---- Resuming elsewhere ----


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_a_run_that_changes_its_grid_at_every_step_equals_one_rank(tiny, optimizer):
    exact = [*WIDE, f"optimizer.name={optimizer}", "run.device=reference", "run.precision=fp64"]
    exact += ["model.heads=2", "model.decoder_layers=1", "train.batch_size=4"]
    expected = tiny.train("alone", *exact)
    for step, grid in enumerate([(2, 2), (4, 1), (1, 2), (1, 1)], 1):
        output = tiny.train("moved", *exact, f"train.steps={step}", grid=grid)
    assert losses(output) == pytest.approx(losses(expected), rel=1e-10)
    for group in ("parameters", "optimizer"):
        assert_close(tensors(output, group), tensors(expected, group), 1e-8)
    slots = {name: array.shape for name, array in tensors(output, "optimizer").items()}
    if optimizer == "adafactor":
        assert (slots["shared.weight/row"], slots["shared.weight/column"]) == ((388,), (128,))
        assert slots["encoder.final_layer_norm.weight/v"] == (128,)


@pytest.mark.sanitize
def test_a_run_resumes_on_another_back_end_and_precision(shared, half, unbroken):
    shared.train(half, "train.steps=3", "run.device=reference", "run.precision=fp64")
    assert tensors(half)["shared.weight"].dtype == np.float64
    assert load_file(half / "model/model.safetensors")["shared.weight"].dtype == np.float32
    in_bf16 = shutil.copytree(half, half.with_name("bf16"))
    assert losses(shared.train(half)) == pytest.approx(losses(unbroken), rel=1e-5)
    assert_close(tensors(half, "optimizer"), tensors(unbroken, "optimizer"), 1e-3)
    shared.train(in_bf16, "run.precision=bf16")
    assert losses(in_bf16) == pytest.approx(losses(unbroken), rel=2e-2)
    assert tensors(in_bf16)["shared.weight"].dtype == np.float32


def test_a_resume_after_a_billion_steps_replays_none(shared, half):
    """Replaying them, even at ten million a second, would pass the time-out."""
    done = 3 * 333_333_333 + 2  # An epoch has three batches.
    path = checkpoints(half)[-1]
    with edited(path) as file:
        file["progress"].attrs.update(step=done, updates=done, epoch=done // 3)
    path.rename(path.with_name(f"step-{done}.h5"))
    shared.train(half, f"train.steps={done + 2}", timeout=60)
    latest = events(half, "train")[-2:]
    assert [(event["step"], event["rows"]) for event in latest] == [(done + 1, 5), (done + 2, 8)]


# ---- What is kept ----


def test_the_newest_and_the_best_are_kept(tiny):
    # Training makes these targets ever less likely, so the best comes early.
    tiny.dev.write_text(json.dumps({"source_text": "a", "target_text": "0123456789" * 3}) + "\n")
    options = [*EVERY_STEP, f"data.validation={tiny.dev}", "eval.every=1", "train.steps=11"]
    output = tiny.train("run", *options)
    best = min(events(output, "eval"), key=lambda event: event["loss"])["step"]
    assert best < 10
    assert steps(output) == [best, 10, 11]
    exported = load_file(output / "model/model.safetensors")
    assert_close(exported, read(checkpoints(output)[0])[2], 0)

    flip(checkpoints(output)[0], 600)
    log = t5mpi("export", output, tiny.folder / "model", expect=2).stderr
    assert f"best checkpoint, of step {best}, is lost" in log
    assert f"t5mpi export {checkpoints(output)[-1]} DIR" in log
    t5mpi("export", checkpoints(output)[-1], tiny.folder / "model")
    assert_close(load_file(tiny.folder / "model/model.safetensors"), tensors(output), 0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["checkpoint.every=1"], [6, 7]),
        (["checkpoint.every=1", "checkpoint.keep=1"], [7]),
        (["checkpoint.keep=all", "checkpoint.at_start=true"], [0, 7]),
        (["checkpoint.keep=all", "checkpoint.every=2"], [2, 4, 6, 7]),
        (["checkpoint.keep=all", "checkpoint.every=epoch"], [3, 6, 7]),
    ],
)
def test_saves_follow_the_settings(tiny, options, expected):
    assert steps(tiny.train("run", "train.steps=7", *options)) == expected


def test_saves_by_time_are_that_far_apart(tiny):
    options = ["checkpoint.every=0.2s", "checkpoint.keep=all", "train.steps=1000000"]
    with start(*tiny.arguments("run", *options), ranks=2) as job:
        try:
            wait_until(lambda: len(checkpoints(tiny.folder / "run")) >= 3, lambda: "three saves")
        finally:
            job.send_signal(signal.SIGUSR1)
            job.communicate(timeout=60)
    times = [path.stat().st_mtime for path in checkpoints(tiny.folder / "run")[:3]]
    assert np.diff(times).min() >= 0.19


def test_a_save_sweeps_what_a_killed_one_left_and_nothing_of_the_users(shared, half):
    own = ["notes.txt", "step-00000001.h5.copy", "step-1.h5"]
    for name in [*own, "step-00000003.h5.partial", "step-00000009.h5.partial.locktest.1"]:
        (half / "checkpoints" / name).write_text("text")
    log = shared.run("train", half, "checkpoint.keep=1").stderr
    (warning,) = [line for line in log.splitlines() if "Skipped" in line]
    assert "step-00000003.h5.partial" in warning and "Resuming at step 2" in log
    assert sorted(os.listdir(half / "checkpoints")) == sorted([*own, "step-00000004.h5"])


# ---- Damage ----


def flip_a_weight(path):
    with h5py.File(path) as file:
        offset = file["parameters/shared.weight"].id.get_offset()
    flip(path, offset + 100)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("damage", "words"),
    [(flip_a_weight, "checksum"), (lambda p: os.truncate(p, 70000), "cut short")],
)
def test_a_damaged_newest_is_named_skipped_and_never_counted_as_kept(
    shared, half, unbroken, damage, words
):
    damage(checkpoints(half)[-1])
    log = shared.run("train", half).stderr
    (warning,) = [line for line in log.splitlines() if "Skipped" in line]
    assert "step-00000002.h5" in warning and words in warning
    assert_identical(half, unbroken)
    assert steps(half) == [1, 4]


def test_a_damaged_file_of_a_later_step_goes_after_the_next_save(shared, half):
    (half / "checkpoints/step-00000050.h5").write_bytes(b"")
    assert steps(shared.train(half)) == [2, 4]


def test_with_no_whole_checkpoint_the_run_refuses_to_start_over(shared, half):
    for path in checkpoints(half):
        flip_a_weight(path)
    before = snapshot(half)
    log = shared.run("train", half, ranks=2, expect=1).stderr
    assert log.count("no checkpoint here is whole") == 1
    assert snapshot(half) == before


@pytest.mark.sanitize
def test_any_flipped_bit_or_change_of_length_is_found(two_steps, tmp_path):
    whole = checkpoints(two_steps)[-1].read_bytes()
    generator = random.Random(0)
    seal_and_superblock = [*range(64), 511, *range(512, 560, 4)]
    offsets = [*seal_and_superblock, *generator.sample(range(len(whole)), 60), len(whole) - 1]
    lengths = [0, 1, 511, 512, 513, len(whole) - 1, *generator.sample(range(len(whole)), 5)]
    variants = [whole, whole + b"\0", whole[:512] + whole[-4096:] + whole[512:-4096]]
    variants += [whole[:length] for length in lengths] + [whole] * len(offsets)
    (tmp_path / "checkpoints").mkdir()
    for step, contents in enumerate(variants):
        (tmp_path / f"checkpoints/step-{step:08}.h5").write_bytes(contents)
    for path, offset in zip(checkpoints(tmp_path)[-len(offsets) :], offsets, strict=True):
        flip(path, offset, generator.randrange(8))

    result = t5mpi("inspect", tmp_path, "--json", ranks=2, expect=1)
    verdicts = [checkpoint["whole"] for checkpoint in json.loads(result.stdout)["checkpoints"]]
    assert verdicts == [True] + [False] * (len(variants) - 1)
    assert "HDF5" not in result.stderr
    shutil.rmtree(tmp_path / "checkpoints")


# ---- inspect ----


@pytest.mark.sanitize
def test_inspect_describes_a_run_and_a_checkpoint(two_steps):
    run = json.loads(t5mpi("inspect", two_steps, "--json").stdout)
    assert (run["state"], run["step"], run["whole"]) == ("finished", 2, True)
    assert [checkpoint["step"] for checkpoint in run["checkpoints"]] == [1, 2]
    path = checkpoints(two_steps)[-1]
    one = json.loads(t5mpi("inspect", path, "--json").stdout)
    assert one == run["checkpoints"][-1]
    assert (one["format_version"], one["row"], one["bytes"]) == (1, 16, path.stat().st_size)
    assert one["parameters"] == sum(array.size for array in tensors(two_steps).values())
    text = t5mpi("inspect", two_steps).stdout
    assert text.count("checksum verified") == 2 and f"{one['parameters']} parameters" in text


def test_inspect_refuses_what_is_no_run_and_no_checkpoint(tiny):
    assert "no status.json" in t5mpi("inspect", tiny.folder, expect=2).stderr
    assert "No such file" in t5mpi("inspect", tiny.folder / "absent.h5", expect=2).stderr
    assert "not a t5mpi checkpoint" in t5mpi("inspect", tiny.data, expect=1).stderr


# ---- Disks that fail ----


def assert_save_failed_cleanly(output, log, cause, before):
    (message,) = [line for line in log.splitlines() if "step-00000004.h5" in line]
    assert cause in message
    assert "HDF5" not in log and "signal" not in log
    assert snapshot(output / "checkpoints") == before
    assert state(output)["state"] == "failed" and cause in state(output)["reason"]


@pytest.mark.parametrize(
    ("fault", "details", "ranks", "io", "cause"),
    [
        ("full", {}, 1, {}, "No space left on device"),
        ("full", {"after": 1}, 1, {}, "No space left on device"),
        ("full", {"after": 1}, 2, {}, "No space left on device"),
        ("full", {"after": 1}, 2, ROMIO, "No space left on device"),
        ("quota", {}, 2, {}, "Disk quota exceeded"),
        ("lost_write", {"after": 1}, 2, {}, "does not read back"),
    ],
)
def test_a_failed_write_gives_its_cause_and_harms_nothing(
    shared, half, faults, fault, details, ranks, io, cause
):
    before = snapshot(half / "checkpoints")
    env = {**faults.environment(fault, **details), **io}
    log = shared.run("train", half, ranks=ranks, env=env, expect=1, timeout=60).stderr
    assert_save_failed_cleanly(half, log, cause, before)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_file_size_limit_on_one_rank_is_named(tiny, rank):
    large = "model.vocab_size=12000"  # The limit must leave room for MPI's shared memory.
    output = tiny.train("run", large, "train.steps=3")
    before = snapshot(output / "checkpoints")
    script = f'[ "${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}" != {rank} ] || ulimit -f 5000; exec "$@"'
    words = [
        "-c",
        script,
        "bash",
        PROGRAM,
        *tiny.arguments(output, large, "checkpoint.writers_per_node=2"),
    ]
    shared_memory = {"OMPI_MCA_btl_sm_segment_size": str(4 << 20)}  # Open MPI 5 would take more.
    log = t5mpi(*words, program="bash", ranks=2, expect=1, timeout=60, env=shared_memory).stderr
    assert_save_failed_cleanly(output, log, f"file-size limit of rank {rank}", before)


def test_a_really_full_disk_is_named_and_the_run_goes_on_once_there_is_room(
    shared, half, unbroken, tmp_path
):
    disk, failed = tmp_path / "disk", tmp_path / "failed"
    disk.mkdir()
    private = ["unshare", "--map-root-user", "--mount"]
    mountable = subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", disk], check=False)
    if mountable.returncode != 0:
        pytest.skip("no file system can be mounted in a private namespace")
    before = snapshot(half / "checkpoints")
    size = sum(len(contents) + 4096 for contents in snapshot(half).values()) + 100_000
    script = """
        mount -t tmpfs -o "size=$1" tmpfs "$2" && cp -r "$3/." "$2" || exit 99
        "${@:5}"; code=$?
        cp -r "$2" "$4"; exit $code"""
    words = ["bash", "-c", script, "bash", str(size), disk, half, failed]
    words += command(*shared.arguments(disk), ranks=2)
    job = subprocess.run(
        [*private, *words], env=environment(), capture_output=True, text=True, timeout=60
    )
    assert job.returncode == 1, job.stderr
    assert_save_failed_cleanly(failed, job.stderr, "No space left on device", before)
    assert_identical(shared.train(failed), unbroken)


@pytest.mark.parametrize("component", [None, "sm"])
def test_a_semaphore_that_another_user_left_fails_no_save(tiny, component):
    """A folder in its place cannot be opened either. A caller of the library may have chosen sm."""
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]).returncode:
        pytest.skip("no file system can be mounted in a private namespace")
    script = """mount -t tmpfs tmpfs /dev/shm &&
        mkdir /dev/shm/sem.OMPIO_step-00000004.h5.partial && exec "$@" """
    words = [*private, "sh", "-c", script, "sh", *command(*tiny.arguments("run"), ranks=2)]
    env = environment({"OMPI_MCA_sharedfp": component} if component else {})
    job = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60)
    assert job.returncode == 0, job.stderr
    assert steps(tiny.folder / "run") == [4]


def test_saves_and_resumes_need_no_file_locks(shared, half, unbroken, faults):
    env = faults.environment("no_locks")
    refused = subprocess.run(["flock", half, "true"], env=environment(env), capture_output=True)
    assert b"No locks available" in refused.stderr
    shared.train(half, "train.steps=3", grid=(1, 2), env=env)
    shared.train(half, env=env)
    assert steps(half) == [3, 4]
    assert losses(half) == pytest.approx(losses(unbroken), rel=1e-5)
