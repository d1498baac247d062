"""`t5mpi report` on several seeds and systems, against statistics, SciPy and sacreBLEU."""

import csv
import math
import random
import re
import statistics

import pytest
import sacrebleu
from launch import t5mpi
from markdown_it import MarkdownIt
from report_pages import MARKUP, charts, parse, table, text_of, train, write_lines
from sacrebleu.significance import PairedTest
from scipy import stats

WORDS = [f"{a}{b}{c}" for a in "bdgklm" for b in "aeiou" for c in "nrst"]
REFERENCES = [" ".join(random.Random(row).choices(WORDS, k=12)) for row in range(60)]


def outputs(seed, share, references=REFERENCES):
    """Texts that have about this share of their references' words."""
    rng = random.Random(seed)
    return [
        " ".join(word if rng.random() < share else rng.choice(WORDS) for word in text.split())
        for text in references
    ]


def scored(folder, event, texts, references=REFERENCES, step=2, **fields):
    """Writes an evaluation's records, and returns its object."""
    name = f"evaluations/step-{step:08}.jsonl" if event == "eval" else "evaluations/test.jsonl"
    rows = [
        {"row": row, "source": f"s{row}", "references": [reference], "prediction": text}
        | {"bleu": sacrebleu.sentence_bleu(text, [reference]).score}
        for row, (text, reference) in enumerate(zip(texts, references, strict=True))
    ]
    write_lines(folder / name, rows)
    bleu = sacrebleu.corpus_bleu(texts, [references]).score
    named = {"predictions": name} if event == "test" else {}
    return {"event": event, "step": step, "rows": len(rows), "bleu": bleu, **named, **fields}


def make_run(folder, events, seed=1, state="finished", sha256="a", settings=""):
    write_lines(folder / "metrics.jsonl", [train(1), train(2), *events])
    write_lines(folder / "status.json", [{"state": state, "reason": "why"}])
    data = [{"setting": "data.train", "path": "/d/train.csv", "sha256": sha256, "rows": 80}]
    write_lines(folder / "run.json", [{"data": data}])
    (folder / "settings.toml").write_text(
        f'run.output = "."\nrun.seed = {seed}\neval.metrics = ["bleu"]\neval.best = "bleu"\n'
        + settings
    )
    return folder


def numbers(bleu, test=None, **fields):
    events = [{"event": "eval", "step": 2, "rows": 9, "bleu": bleu, **fields}]
    return events + ([{"event": "test", "step": 2, "rows": 9, "bleu": test}] if test else [])


def as_rows(folder, *words):
    t5mpi("report", *words, "--output", folder / "table.csv", cwd=folder)
    with (folder / "table.csv").open(newline="") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def as_page(folder, *words):
    t5mpi("report", *words, "--output", folder / "page.html", cwd=folder)
    return parse((folder / "page.html").read_text())


VALIDATION = {0.001: [20.0, 24.0, 31.0], 0.003: [30.0, 33.0, 34.5], 0.01: [9.0, 9.5, 12.0]}
TEST = {0.001: [40.0, 41.0, 45.0], 0.003: [28.0, 35.0, 29.0], 0.01: [40.5, 38.0, 47.0]}


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "sweep/cache").mkdir(parents=True)
    for rate in VALIDATION:
        for seed, (bleu, test) in enumerate(zip(VALIDATION[rate], TEST[rate], strict=True)):
            folder = tmp_path / f"sweep/learning_rate={rate},seed={seed}"
            breakdown = {
                "slots": {"10": {"inputs": 4, "bleu": test}, "9": {"inputs": 5, "bleu": 1}}
            }
            events = numbers(bleu, test, breakdown=breakdown)
            events.insert(1, {"event": "eval", "step": 3, "bleu": 0.0, "breakdown": {}})
            make_run(folder, events, seed, settings=f"optimizer.learning_rate = {rate}")
    failed = tmp_path / "sweep/learning_rate=0.003,seed=3"
    make_run(failed, numbers(1.0), 3, "failed", settings="optimizer.learning_rate = 0.003")
    return tmp_path


def test_seeds_are_grouped_and_without_records_tested_as_by_welch(sweep):
    rows = as_rows(sweep, "sweep", "--baseline", "learning_rate=0.001")
    failed = rows.pop("learning_rate=0.003,seed=3")
    assert (failed["state"], failed["n"], failed["bleu"]) == ("failed", "0", "1.0")
    for rate, row in zip(VALIDATION, rows.values(), strict=True):
        assert (row["run"], row["n"]) == (f"learning_rate={rate}", "3")
        assert float(row["optimizer.learning_rate"]) == rate
        for name, values in (("bleu", VALIDATION[rate]), ("test/bleu", TEST[rate])):
            assert float(row[name]) == pytest.approx(statistics.mean(values))
            assert float(row[f"{name}_sd"]) == pytest.approx(statistics.stdev(values))
        if rate != 0.001:
            welch = stats.ttest_ind(TEST[rate], TEST[0.001], equal_var=False)
            assert float(row["test/bleu_p"]) == pytest.approx(welch.pvalue, rel=1e-9)
            assert row["test/bleu_covers"] == "seeds only"
    assert len(as_rows(sweep, "sweep", "--by-run")) == 10
    log = t5mpi("report", sweep / "sweep", "--baseline", "rate=1", expect=2).stderr
    assert "names no one run or group" in log and "learning_rate=0.01" in log


def test_the_page_of_a_sweeps_input_chooses_on_validation_and_plots_the_rate(sweep):
    (sweep / "in.toml").write_text(
        'run.output = "sweep"\n[sweep]\noptimizer.learning_rate = [1e-3, 3e-3, 1e-2]\n'
        "run.seed = [0, 1, 2, 3]\n"
    )
    t5mpi("report", sweep / "in.toml")
    page = parse((sweep / "sweep/report.html").read_text())
    assert table(page, "System")[:2] == [
        ["System", "n", "bleu", "test/bleu"],
        ["learning_rate=0.001", "3", "25.00 ± 5.57", "42.00 ± 2.65"],
    ]
    assert [each.text for each in page.findall(".//b[@class='best']")] == ["learning_rate=0.003"]
    assert "learning_rate=0.003,seed=3 is in no mean: its state is failed" in text_of(page)
    assert "learning_rate=0.01,seed=3 has not begun" in text_of(page)
    dots = list(charts(page)["Test bleu"].iter("circle"))
    assert [text_of(dot) for dot in dots] == [f"{r}: {statistics.mean(TEST[r]):.6g}" for r in TEST]
    left, middle, right = (float(dot.get("cx")) for dot in dots)
    assert (middle - left) / (right - left) == pytest.approx(math.log10(3), abs=0.001)
    breakdown = table(page, "slots")
    assert [row[0] for row in breakdown[1:]] == ["9"] * 3 + ["10"] * 3
    assert breakdown[4] == ["10", "learning_rate=0.001", "4", "42.00 ± 2.65"]


def test_seeds_are_paired_where_only_the_decoding_differs(tmp_path):
    greedy, beams = [20.0, 31.0, 26.0], [20.9, 32.2, 26.8]
    for seed in range(3):
        make_run(tmp_path / f"beams=1,seed={seed}", numbers(greedy[seed]), seed)
        wide = numbers(beams[seed])
        make_run(tmp_path / f"wide{2 - seed}", wide, seed, settings="decode.beams = 4")
    row = as_rows(tmp_path, ".", "--baseline", "beams=1")["beams=4"]
    assert float(row["bleu_p"]) == pytest.approx(stats.ttest_rel(beams, greedy).pvalue)


def test_a_learning_curve_has_rows_and_epochs(tmp_path):
    for name, subset in (("a", 0.1), ("b", 40), ("c", 1.0)):
        make_run(tmp_path / name, numbers(5.0), settings=f"data.train_subset = {subset}")
    page = as_page(tmp_path, ".")
    assert [row[2] for row in table(page, "System")] == ["Epochs", "2.0", "0.4", "0.2"]
    dots = charts(page)["Validation bleu"].iter("circle")
    assert [text_of(dot) for dot in dots] == ["8: 5", "40: 5", "80: 5"]


def test_a_repeated_seed_and_an_edited_file_join_no_group(tmp_path):
    for name, seed, sha256 in (("a", 1, "x"), ("b", 2, "x"), ("copy", 2, "x"), ("edited", 3, "y")):
        make_run(tmp_path / name, numbers(5.0), seed, sha256=sha256)
    page = as_page(tmp_path, ".")
    groups = [row[:2] for row in table(page, "System")[1:]]
    assert groups == [["a and 1 more", "2"], ["copy", "1"], ["edited", "1"]]
    assert "/d/train.csv has another hash in edited than in a." in text_of(page)


def test_two_single_runs_get_sacrebleus_p_values(tmp_path):
    shares = {"base": 0.7, "a": 0.7, "b": 0.72, "c": 0.74, "d": 0.76, "e": 0.85}
    systems = {name: outputs(name, share) for name, share in shares.items()}
    for seed, (name, texts) in enumerate(systems.items()):
        chrf = sacrebleu.corpus_chrf(texts, [REFERENCES]).score
        make_run(tmp_path / name, [scored(tmp_path / name, "test", texts, chrf=chrf)], seed)
    rows = as_rows(tmp_path, *list(systems)[1:], "--baseline", "base")
    metrics = {"BLEU": sacrebleu.BLEU(), "chrF2": sacrebleu.CHRF()}
    _, results = PairedTest(list(systems.items()), metrics, [REFERENCES], "bs", 4000)()
    between = 0
    for field, title in (("bleu", "BLEU"), ("chrf", "chrF2")):
        base, *others = results[title]
        for name, result in zip(list(systems)[1:], others, strict=True):
            row, p = rows[name], result.p_value
            error = math.sqrt(p * (1 - p) * (1 / 1000 + 1 / 4000))
            assert float(row[f"test/{field}_p"]) == pytest.approx(p, abs=3 * error + 1 / 1000)
            assert float(row[f"test/{field}_diff"]) == pytest.approx(result.score - base.score)
            assert row[f"test/{field}_covers"] == "inputs only"
            between += 0.01 < p < 0.3
    assert between >= 3


def test_groups_count_seeds_and_inputs_and_classes_are_resampled_too(tmp_path):
    labels = [random.Random(row).choice("ab") for row in range(200)]
    right = {}
    for name, seed in [(name, seed) for name in "xy" for seed in (1, 2)]:
        rng = random.Random(name)  # Both seeds give the same outputs, so only the inputs vary.
        texts = [label if rng.random() < 0.6 else rng.choice("ab") for label in labels]
        right[name] = [100.0 * (a == b) for a, b in zip(texts, labels, strict=True)]
        matthews = 100 * statistics.correlation(*([c == "a" for c in s] for s in (texts, labels)))
        folder = tmp_path / f"prefix={name},seed={seed}"
        scores = {"accuracy": statistics.mean(right[name]), "matthews": matthews, "f1": 12.0}
        events = [scored(folder, "eval", texts, labels, **scores)]
        make_run(folder, events, seed, settings=f'data.source_prefix = "{name}"')
    row = as_rows(tmp_path, ".", "--baseline", "prefix=x,seed=2")["prefix=y"]
    assert row["accuracy_covers"] == row["matthews_covers"] == "seeds and inputs"
    assert row["f1_covers"] == "seeds only", "the records do not give this score"
    gaps = [a - b for a, b in zip(right["y"], right["x"], strict=True)]
    assert float(row["accuracy_se"]) == pytest.approx(stats.sem(gaps), rel=0.1)
    assert float(row["accuracy_p"]) == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue, abs=0.04)


@pytest.mark.parametrize(
    ("references", "cause"),
    [(REFERENCES[:50], "50 and 60 of them"), (REFERENCES[:59] + ["other"], "part at input 60")],
)
def test_runs_that_were_scored_on_different_rows_are_refused(tmp_path, references, cause):
    for seed, (name, own) in enumerate((("a", REFERENCES), ("b", references))):
        make_run(
            tmp_path / name, [scored(tmp_path / name, "test", outputs(0, 0.5, own), own)], seed
        )
    log = t5mpi("report", "a", "b", "--baseline", "a", cwd=tmp_path, expect=2).stderr
    assert "different test rows" in log and cause in log
    assert not (tmp_path / "report.html").exists()


def test_the_best_steps_worst_rows_and_another_systems_file(tmp_path):
    ours, theirs, run = outputs(1, 0.7), outputs(2, 0.6), tmp_path / "run"
    events = [scored(run, "eval", ours), scored(run, "eval", outputs(3, 0.2), step=3)]
    settings = 'data.validation = "../dev.csv"\ndata.source = "s"\ndata.target = "t"'
    make_run(run, events, settings=settings)
    (tmp_path / "dev.csv").write_text(
        "s,t\n" + "".join(f"s{row},{text}\n" for row, text in enumerate(REFERENCES))
    )
    (tmp_path / "theirs.txt").write_text("\n".join(theirs) + "\n")
    t5mpi("eval", run, "--predictions", tmp_path / "theirs.txt")
    page = as_page(tmp_path, "run", "--baseline", "theirs.txt")
    bleu = sacrebleu.corpus_bleu(theirs, [REFERENCES]).score
    assert table(page, "System")[2] == ["theirs.txt", "1", f"{bleu:.2f}"]
    assert table(page, "Against theirs.txt")[1][-1] == "inputs only"
    assert "BLEU: nrefs:1|case:mixed" in text_of(page)

    def own(texts, row):
        return sacrebleu.sentence_bleu(texts[row], [REFERENCES[row]]).score

    def shown(heading):
        return [int(row[0].split("row ")[1]) for row in table(page, heading)[1:]]

    assert shown("Source") == sorted(range(60), key=lambda row: own(ours, row))[:8]
    gaps = [abs(own(ours, row) - own(theirs, row)) for row in range(60)]
    assert [gaps[row] for row in shown("Input")] == pytest.approx(sorted(gaps)[::-1][:8])


NAME = r"=1+1 | *a* _b_ `c` [d](e) <i> &amp; $x^2$ 5% #1 {f} ~g~ \input --h www.i.org"


def test_users_text_stays_text_in_every_table(tmp_path):
    make_run(tmp_path / NAME, numbers(1.0, task=NAME), 1, settings="data.source_prefix = '=A1'")
    make_run(tmp_path / "1. [b]", numbers(2.0, breakdown={MARKUP: {MARKUP: {"inputs": 1}}}), 2)
    make_run(tmp_path / "- c", [], 3, "failed")
    assert as_rows(tmp_path, ".")[f"'{NAME}"]["data.source_prefix"] == "'=A1"
    page = as_page(tmp_path, ".")
    assert table(page, MARKUP)[1][0] == MARKUP
    for name in ("t.md", "t.tex", "t.md"):
        t5mpi("report", ".", "--output", name, cwd=tmp_path)

    rendered = parse(MarkdownIt("js-default").render((tmp_path / "t.md").read_text()))
    assert table(rendered, "System") == table(page, "System")
    assert NAME in [row[0] for row in table(rendered, "System")]
    plain = {"document", "p", "table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert {each.tag for each in rendered.iter()} <= plain

    latex = (tmp_path / "t.tex").read_text()
    assert (
        r"=1+1 \textbar{} {*}a{*} \_b\_ \textasciigrave{}c\textasciigrave{} {[}d](e) "
        r"\textless{}i\textgreater{} \&amp; \$x\textasciicircum{}2\$ 5\% \#1 \{f\} "
        r"\textasciitilde{}g\textasciitilde{} \textbackslash{}input -{}-h www.i.org & 1 & "
    ) in latex
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {3}
    (tmp_path / "paper.tex").write_text("mine")
    assert (
        "is no report"
        in t5mpi("report", ".", "--output", "paper.tex", cwd=tmp_path, expect=2).stderr
    )
