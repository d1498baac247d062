"""`t5mpi report`, on generated run folders."""

import csv
import json
import math
import random
from itertools import pairwise

import html5lib
import pytest
from launch import t5mpi
from report_pages import MARKUP, charts, parse, table, text_of, train, write_lines


def plotted(figure, shape):
    """A shape's points as (step, value), read off the labels of a chart with linear axes."""

    def scale(anchor, coordinate, offset):
        labels = [each for each in figure.iter("text") if each.get("text-anchor") == anchor]
        (p, a), *_, (q, b) = [
            (float(each.get(coordinate)) - offset, float(each.text.replace("k", "e3")))
            for each in labels
        ]
        return lambda place: a + (float(place) - p) * (b - a) / (q - p)

    step, value = scale("middle", "x", 0), scale("end", "y", 4)
    pairs = (point.split(",") for point in figure.find(f".//{shape}").get("points").split())
    return [(step(x), value(y)) for x, y in pairs]


def evaluation(step, **fields):
    return {"event": "eval", "step": step, "rows": 7, "time": 1.7e9 + step, **fields}


def make_run(folder, events, rate=1e-4, best="loss", source="text"):
    write_lines(folder / "metrics.jsonl", events)
    write_lines(folder / "status.json", [{"state": "finished", "step": 1, "reason": "patience"}])
    (folder / "settings.toml").write_text(
        f'[model]\npreset = "t5-small"\ntokenizer = "bytes"\n'
        f'[data]\ntrain = "gone.csv"\nvalidation = "gone.csv"\nsource = {json.dumps(source)}\n'
        f"[optimizer]\nlearning_rate = {rate}\n"
        f'[eval]\nmetrics = ["loss", "bleu"]\nbest = "{best}"\n'
    )
    return folder


def report(folder):
    t5mpi("report", folder)
    return parse((folder / "report.html").read_text())


def test_the_curves_pass_through_the_logged_values_and_mark_restarts(tmp_path):
    losses = {step: 3 + math.sin(step) for step in range(1, 21)}
    events = [train(step, loss=loss) for step, loss in losses.items()]
    events[4] = train(5, loss=None, grad_norm=None)
    events[10]["resumed"] = True
    del losses[5]
    figures = charts(report(make_run(tmp_path, events)))
    assert list(figures) == ["Training loss", "Learning rate", "Gradient norm", "Tokens per second"]
    expected = [pytest.approx(point, abs=0.01) for point in losses.items()]
    assert plotted(figures["Training loss"], "polyline") == expected
    assert plotted(figures["Tokens per second"], "polyline")[0] == pytest.approx((1, 2000), 0.01)
    for figure in figures.values():
        marks = figure.findall(".//path[@class='restart']")
        assert [text_of(mark) for mark in marks] == ["Restarted at step 11"]


def test_the_table_marks_the_best_of_each_column_and_the_chosen_step(tmp_path):
    scores = [(1, 2.0, 10.0), (2, 1.0, 20.0), (3, 1.5, 30.0), (4, 1.75, 25.0)]
    events = [evaluation(step, loss=loss, bleu=bleu) for step, loss, bleu in scores]
    page = report(make_run(tmp_path, events, best="bleu"))
    assert list(charts(page)) == ["loss", "bleu"]
    assert table(page, "Step")[2:4] == [
        ["2", "1.0000", "20.00"],
        ["3 best by bleu", "1.5000", "30.00"],
    ]
    assert [cell.text for cell in page.findall(".//td[@class='best']")] == ["1.0000", "30.00"]
    assert "finished patience" in text_of(page)
    assert ["optimizer.learning_rate", "0.0001"] in table(page, "Setting")


def test_the_tasks_of_a_mixture_get_their_own_columns_and_their_mean_chooses(tmp_path):
    events = [evaluation(5, task="a", loss=1.0), evaluation(5, task="b", loss=2.0, chrf=3.0)]
    events += [evaluation(6, task="a", loss=0.5), evaluation(6, task="b", loss=3.0, chrf=4.0)]
    page = report(make_run(tmp_path, events))
    assert table(page, "Step") == [
        ["Step", "a/loss", "b/loss", "b/chrf"],
        ["5 best by loss", "1.0000", "2.0000", "3.00"],
        ["6", "0.5000", "3.0000", "4.00"],
    ]
    assert "Best evaluated loss1.5" in text_of(page)


@pytest.mark.parametrize("separators", [(", ", ": "), (",", ":")], ids=["a run's", "compact"])
def test_numbers_read_alike_in_any_spelling_and_the_last_loss_is_a_mean(tmp_path, separators):
    rates = [1e-5, 2.5e-7, 0.00012345678901234567, 1.2345678901234567e-05, 0.0, 3e-4] * 5
    events = [
        train(n, loss=n, learning_rate=rate, task_rows={"loss": 7})
        for n, rate in enumerate(rates, 1)
    ]
    lines = [json.dumps(each, separators=separators) + "\n" for each in events]
    (tmp_path / "metrics.jsonl").write_text("".join(lines))
    page = report(tmp_path)
    titles = [text_of(dot) for dot in charts(page)["Learning rate"].iter("circle")]
    assert titles == [f"Step {n}: {rate:.6g}" for n, rate in enumerate(rates, 1)]
    assert "Last training loss28.5" in text_of(page)


def test_a_step_that_was_skipped_for_its_gradient_alone_is_counted(tmp_path):
    events = [train(1), train(2, grad_norm=None, skipped=True), train(3, loss=None, skipped=True)]
    assert "Skipped steps2" in text_of(report(make_run(tmp_path, events)))


def test_a_long_run_makes_a_small_page_that_keeps_its_spike_and_its_best(tmp_path):
    rng = random.Random(0)
    events = [train(n, loss=9 if n == 31_337 else 2 + rng.random()) for n in range(1, 50_001)]
    events += [evaluation(n, loss=abs(n - 12_350) + 1.0) for n in range(50, 50_001, 50)]
    page = report(make_run(tmp_path, events))
    assert (tmp_path / "report.html").stat().st_size < 120_000
    figure = charts(page)["Training loss"]
    step, peak = max(plotted(figure, "polygon"), key=lambda point: point[1])
    assert step == pytest.approx(31_337, abs=150) and peak == pytest.approx(9, abs=0.01)
    line = plotted(figure, "polyline")
    assert all(abs(value - 2.5) < 0.2 for _, value in line)
    assert all(0 < after - before < 150 for (before, _), (after, _) in pairwise(line))
    rows = table(page, "Step")
    assert len(rows) < 30 and ["12350 best by loss", "1.0000"] in rows and rows[-1][0] == "50000"


def test_several_runs_share_charts_and_show_the_settings_that_differ(tmp_path):
    names = ["a/run", "b/run", "c"]
    for number, name in enumerate(names, 1):
        events = [train(1), evaluation(1, loss=5.0), train(2), evaluation(2, loss=number * 2.0)]
        make_run(tmp_path / name, events, rate=number / 4)
    t5mpi("report", *names, cwd=tmp_path, ranks=2)
    page = parse((tmp_path / "report.html").read_text())
    lines = [len(figure.findall(".//polyline")) for figure in charts(page).values()]
    assert lines == [1] + [3] * 5, "the loss against the rate, then each run's curves"
    heading, *differences = table(page, "Setting")
    assert heading == ["Setting", *names]
    assert ["optimizer.learning_rate", "0.25", "0.5", "0.75"] in differences
    assert "model.preset" not in [row[0] for row in differences]
    assert "a/runloss22.0000\nb/runloss24.0000\ncloss15.0000" in text_of(page)


@pytest.fixture
def run_full_of_markup(tmp_path):
    events = [train(1), evaluation(1, task=MARKUP, loss=1.0)]
    folder = make_run(tmp_path / "<img src=x onerror='a()'>", events, source=MARKUP)
    write_lines(folder / "status.json", [{"state": MARKUP, "reason": MARKUP}])
    sample = {"source": MARKUP, "prediction": MARKUP, "references": [MARKUP]}
    write_lines(folder / "evaluations/step-00000009.jsonl", [{"source": "older"}])
    write_lines(folder / "evaluations/step-00000010.jsonl", [sample])
    write_lines(folder / "evaluations/step-00000011.jsonl.partial", [{"source": "unfinished"}])
    return folder


def assert_all_is_text(page, folder):
    assert not {"script", "img", "link", "a", "extra_id_0"} & {each.tag for each in page.iter()}
    assert not [name for each in page.iter() for name in each.attrib if name in ("src", "href")]
    assert "url(" not in page.find(".//style").text
    assert table(page, "Source")[1:] == [[MARKUP] * 3]
    assert folder.name in text_of(page)


@pytest.mark.parametrize("copies", [1, 2])
def test_users_text_stays_text_and_the_page_loads_nothing(run_full_of_markup, tmp_path, copies):
    t5mpi("report", *[run_full_of_markup] * copies, "--output", tmp_path / "page.html")
    assert_all_is_text(parse((tmp_path / "page.html").read_text()), run_full_of_markup)


def test_users_text_stays_text_for_the_parser_that_browsers_follow(run_full_of_markup, tmp_path):
    t5mpi("report", run_full_of_markup, "--output", tmp_path / "page.html")
    html5 = html5lib.HTMLParser(strict=True, namespaceHTMLElements=False)
    with (tmp_path / "page.html").open("rb") as page:  # The page must name its own encoding.
        assert_all_is_text(html5.parse(page), run_full_of_markup)


def test_a_killed_run_is_reported_as_far_as_it_got(tmp_path):
    text = json.dumps(train(1)) + "\n\0\0\n" + json.dumps(train(2)) + '\n{"event": "train", "st'
    (tmp_path / "metrics.jsonl").write_text(text)
    (tmp_path / "settings.toml").write_text("[unknown]\nkey = 1\n")
    log = t5mpi("report", tmp_path).stderr
    assert "metrics.jsonl:2: not a JSON object" in log and "leaves out the settings" in log
    page = parse((tmp_path / "report.html").read_text())
    assert len(plotted(charts(page)["Training loss"], "polyline")) == 2


@pytest.mark.parametrize("losses", [[], [0.0], [0.0, 0.0], [1e-320, 1e308], [-1e308, 1e308], [-3]])
def test_extreme_values_stay_inside_the_chart(tmp_path, losses):
    events = [train(n, loss=loss, seconds=0) for n, loss in enumerate(losses, 1)]
    page = report(make_run(tmp_path, events))
    assert ("No step has been taken" in text_of(page)) == (not losses)
    for dot in page.iter("circle"):
        assert 0 < float(dot.get("cx")) < 520 and 0 < float(dot.get("cy")) < 250
    assert not [each for each in page.iter("text") if "n" in each.text], "inf or nan"


def test_a_folder_that_is_no_run_is_refused_and_nothing_is_written(tmp_path):
    assert "not the folder of a run" in t5mpi("report", tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())
    make_run(tmp_path, [])
    assert "not a file" in t5mpi("report", tmp_path, "--output", tmp_path, expect=2).stderr
    data = tmp_path / "train.csv"
    data.write_text("mine")
    assert "is no report" in t5mpi("report", tmp_path, "--output", data, expect=2).stderr
    assert data.read_text() == "mine"


def test_a_csv_has_each_runs_best_evaluation_and_its_test(tmp_path):
    def scored(event, step, loss, bleu):
        return {"event": event, "step": step, "loss": loss, "bleu": bleu}

    tied = [scored("eval", 1, 3.0, 0.0), scored("eval", 2, 2.0, 0.0), scored("test", 2, 2.5, 1.0)]
    changed = [scored("eval", 1, 1.0, 9.0), scored("eval", 2, 1.0, 8.0)]
    changed += [scored("rescore", 1, 1.0, 4.0), scored("eval", 3, 1.0, 5.0)]
    runs = [make_run(tmp_path / "=tied", tied), make_run(tmp_path / "changed", changed)]
    for run in runs:
        (run / "settings.toml").write_text('[eval]\nmetrics = ["bleu"]\nbest = "bleu"')
        t5mpi("report", *runs, "--output", tmp_path / "table.csv")
    with open(tmp_path / "table.csv", newline="") as file:
        rows = [(r["run"], r["best_step"], r["bleu"], r["test/loss"]) for r in csv.DictReader(file)]
    assert rows == [("'=tied", "2", "0.0", "2.5"), ("changed", "3", "5.0", "")]
    assert "scored once on data.test" in text_of(report(runs[0]))
    assert "format" in t5mpi("report", *runs, "--output", tmp_path / "a.pdf", expect=2).stderr
