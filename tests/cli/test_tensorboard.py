"""Event files, read by TensorBoard itself."""

import html
import re
import resource
import signal

import pytest
from launch import driver, t5mpi


def write(folder, first, last, *texts, kept=0, **options):
    return t5mpi(folder, kept, first, last, *texts, program=driver("report_tensorboard"), **options)


def load(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "tensors": 0}).Reload()


def steps(folder):
    return [each.step for each in load(folder).Scalars("train/loss")]


def test_a_fresh_start_replaces_earlier_events_and_spares_other_files(tmp_path):
    folder = tmp_path / "run" / "tensorboard"
    write(folder, 1, 400)
    (folder / "events.out.tfevents.1.elsewhere").write_bytes(next(folder.iterdir()).read_bytes())
    (folder / "notes.txt").write_text("mine")
    write(folder, 1, 300)
    curve = load(folder).Scalars("train/loss")
    assert [(each.step, each.wall_time) for each in curve] == [(n, 1000 + n) for n in range(1, 301)]
    assert [each.value for each in curve] == pytest.approx([1 / n for n in range(1, 301)])
    assert (folder / "notes.txt").read_text() == "mine"


def test_two_restarts_that_lose_steps_leave_one_unbroken_curve(tmp_path):
    saved = write(tmp_path, 1, 10).stdout
    write(tmp_path, 11, 15, kept=saved)
    saved = write(tmp_path, 11, 20, kept=saved).stdout
    write(tmp_path, 21, 23, kept=saved)
    write(tmp_path, 21, 30, kept=saved)
    assert steps(tmp_path) == list(range(1, 31))


def test_a_file_that_was_cut_or_removed_is_still_readable_after_a_restart(tmp_path):
    saved = write(tmp_path, 1, 5).stdout
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-7])
    assert "lacks earlier steps" in write(tmp_path, 6, 7, kept=saved).stderr
    assert steps(tmp_path) == [1, 2, 3, 4, 6, 7]
    write(tmp_path / "new", 6, 7, kept=saved)
    assert steps(tmp_path / "new") == [6, 7]


def test_text_is_shown_as_it_is_and_not_as_markdown(tmp_path):
    from tensorboard.plugin_util import markdown_to_safe_html

    texts = [
        "<extra_id_0> </p><script>alert(1)</script> &amp; 雨",
        "# *a* __b__ `c` [d](e) ![f](g) \\*",
        "```\ncode\n```\n\n    indented\n| a | b |\n|---|---|\n- item " + "long " * 100,
    ]
    write(tmp_path, 1, 0, *texts)
    events = load(tmp_path)
    assert events.SummaryMetadata("eval/samples").plugin_data.plugin_name == "text"
    for number, (event, text) in enumerate(zip(events.Tensors("eval/samples"), texts, strict=True)):
        shown = markdown_to_safe_html(event.tensor_proto.string_val[0])
        inner = re.fullmatch(r"<p>(.*)</p>", shown.strip())[1].replace("<br>", "\n")
        assert "<" not in inner and html.unescape(inner) == text
        assert event.step == 2**40 + number


def test_a_write_that_fails_is_reported_with_its_file(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    message = write(tmp_path, 1, 1000, expect=1, preexec_fn=limit_file_size).stderr
    assert "events.out.tfevents." in message and "File too large" in message
