"""Event files, read by TensorBoard itself."""

import html
import re
import resource
import signal

import pytest
from launch import driver, t5mpi


def write(folder, steps, *texts, **options):
    return t5mpi(folder, steps, *texts, program=driver("format_tensorboard"), **options)


def load(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "tensors": 0}).Reload()


def test_reopening_a_folder_leaves_one_unbroken_curve_and_other_files(tmp_path):
    folder = tmp_path / "run" / "tensorboard"
    write(folder, 200)
    (folder / "notes.txt").write_text("mine")
    write(folder, 300)
    curve = load(folder).Scalars("train/loss")
    assert [(each.step, each.wall_time) for each in curve] == [(n, 1000 + n) for n in range(1, 301)]
    assert [each.value for each in curve] == pytest.approx([1 / n for n in range(1, 301)])
    assert (folder / "notes.txt").read_text() == "mine"


def test_text_is_shown_as_it_is_and_not_as_markdown(tmp_path):
    from tensorboard.plugin_util import markdown_to_safe_html

    texts = [
        "<extra_id_0> </p><script>alert(1)</script> &amp; 雨",
        "# *a* __b__ `c` [d](e) ![f](g) \\*",
        "```\ncode\n```\n\n    indented\n| a | b |\n|---|---|\n- item " + "long " * 100,
    ]
    write(tmp_path, 0, *texts)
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

    message = write(tmp_path, 1000, expect=1, preexec_fn=limit_file_size).stderr
    assert "events.out.tfevents." in message and "File too large" in message
