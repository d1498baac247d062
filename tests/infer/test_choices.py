"""data.choices: labels, the scores of every choice against transformers, and their metrics."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import oracle
import pytest
from corpora import T5_SMALL, public_data
from launch import ROOT, events, read_jsonl, t5mpi
from tiny import Tiny, batches_and_validation, write_jsonl

NAMES = ["no", "yes", "<é>"]
CHOICES = f"data.choices={json.dumps(NAMES)}"
LABELS = "data.target=label"


@pytest.fixture(scope="module")
def trained(tmp_path_factory: pytest.TempPathFactory) -> Tiny:
    tiny = Tiny(tmp_path_factory.mktemp("choices"))
    draw = random.Random(0)
    for path, count in ((tiny.data, 64), (tiny.dev, 11)):
        labels = draw.choices(range(3), k=count)
        tiny.dev_rows = [
            {
                "source_text": "".join(draw.choices("abc"[label] + "abc", k=draw.randint(1, 9))),
                "options": ["nos"[: draw.randint(0, 3)] + "y" * i for i in range(3 + label)],
                "label": label,
            }
            for label in labels
        ]
        write_jsonl(path, tiny.dev_rows)
    scoring = ["eval.metrics=accuracy,f1,matthews,spearman", "eval.best=matthews", "eval.every=8"]
    tiny.train("run", CHOICES, LABELS, f"data.validation={tiny.dev}", "train.steps=24", *scoring)
    return tiny


@pytest.fixture(scope="module")
def token_scores(trained: Tiny) -> Any:
    """Gives the log-probability of each token of a choice, by the exported model."""
    model = oracle.load_model(trained.folder / "run" / "model")

    def score(source: str, choice: str) -> np.ndarray:
        ids = [oracle.byte_ids(source)], [oracle.byte_ids(choice)]
        logits, labels = oracle.logits_and_labels(model, *ids)
        return np.array(logits.log_softmax(-1)[range(len(labels)), labels].tolist())

    return score


def softmax(scores: list[float]) -> np.ndarray:
    shares = np.exp(np.array(scores) - max(scores))
    return shares / shares.sum()


def predict(tiny: Tiny, *overrides: str, **options: Any) -> list[dict[str, Any]]:
    output = tiny.folder / "out.jsonl"
    files = [f"predict.input={tiny.dev}", f"predict.output={output}"]
    tiny.run("predict", "run", *files, *overrides, **options)
    return read_jsonl(output)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("ranks", "settings"),
    [(1, []), (4, ["grid.model=2", "grid.shard=parameters", "decode.batch_size=2"])],
)
def test_each_rows_own_choices_get_transformers_probabilities(
    trained: Tiny, token_scores: Any, ranks: int, settings: list[str]
) -> None:
    records = predict(trained, "data.choices=options[]", *settings, ranks=ranks)
    for row, record in zip(trained.dev_rows, records, strict=True):
        sums = [token_scores(row["source_text"], text).sum() for text in row["options"]]
        assert record["probabilities"] == pytest.approx(softmax(sums), abs=1e-5)
        assert record["prediction"] == row["options"][np.argmax(sums)]
        assert record["log_probability"] == pytest.approx(max(sums), abs=1e-5)


@pytest.mark.parametrize("unit", ["tokens", "characters"])
def test_choices_can_be_compared_per_length_and_without_their_end(
    trained: Tiny, token_scores: Any, unit: str
) -> None:
    has_end = unit == "tokens"
    rules = [f"decode.normalize_choices={unit}", f"decode.choice_end_token={json.dumps(has_end)}"]
    for row, record in zip(trained.dev_rows, predict(trained, CHOICES, *rules), strict=True):
        each = {name: token_scores(row["source_text"], name) for name in NAMES}
        means = [s.mean() if has_end else s[:-1].sum() / len(name) for name, s in each.items()]
        assert record["probabilities"] == pytest.approx(softmax(means), abs=1e-5)


def test_choices_that_outgrow_a_pass_take_several(trained: Tiny, tmp_path: Path) -> None:
    options = [f"{number % 7} " * 20 for number in range(7 * 16)]
    rows = write_jsonl(tmp_path / "many.jsonl", [{"source_text": "ab", "options": options}])
    settings = ["data.choices=options[]", "decode.normalize_choices=tokens"]
    [record] = predict(trained, f"predict.input={rows}", *settings)
    assert record["probabilities"] == pytest.approx(record["probabilities"][:7] * 16, rel=1e-4)


def test_generate_picks_among_choices_too(trained: Tiny, token_scores: Any) -> None:
    words = ["aab", "--json", CHOICES, "run.device=cpu"]
    record = json.loads(t5mpi("generate", trained.folder / "run", *words).stdout)
    sums = [token_scores("aab", name).sum() for name in NAMES]
    assert record["probabilities"] == pytest.approx(softmax(sums), abs=1e-5)


def test_training_scores_the_choices_and_keeps_the_best(trained: Tiny, token_scores: Any) -> None:
    import html5lib
    from scipy.stats import spearmanr
    from sklearn import metrics

    run = trained.folder / "run"
    best = max(events(run, "eval"), key=lambda event: (event["matthews"], -event["loss"]))
    labels = [row["label"] for row in trained.dev_rows]
    each = [[token_scores(row["source_text"], name) for name in NAMES] for row in trained.dev_rows]
    sums = np.array([[scores.sum() for scores in row] for row in each])
    picked = sums.argmax(1)
    assert len(set(picked)) > 1
    matrix = metrics.confusion_matrix(labels, picked).tolist()
    expected = {
        "loss": -np.concatenate([row[x] for row, x in zip(each, labels, strict=True)]).mean(),
        "accuracy": 100 * metrics.accuracy_score(labels, picked),
        "f1": 100 * metrics.f1_score(labels, picked, average="macro"),
        "matthews": 100 * metrics.matthews_corrcoef(labels, picked),
        "spearman": 100 * spearmanr(labels, picked).statistic,
    }
    spread = json.loads(t5mpi("eval", run, "grid.model=1", ranks=2).stdout)
    for scores in (best, spread):
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
        assert scores["confusion"] == {"labels": NAMES, "counts": matrix}
    for record, row in zip(read_jsonl(run / spread["predictions"]), sums, strict=True):
        assert record["probabilities"] == pytest.approx(softmax(list(row)), abs=1e-5)

    page = html5lib.parse((run / "report.html").read_text(), namespaceHTMLElements=False)
    table = page.findall(".//table[@class='numbers confusion']//tr")
    assert [[cell.text for cell in row] for row in table] == [
        [None, *NAMES],
        *([name, *map(str, row)] for name, row in zip(NAMES, matrix, strict=True)),
    ]


def test_labels_train_as_their_names_however_they_are_stored(tiny: Tiny) -> None:
    import datasets

    def targets(path: Path, *settings: str) -> list[list[int]]:
        order = ["data.shuffle=false", "train.steps=1", "train.batch_size=3"]
        [batch], _ = batches_and_validation(tiny, f"data.train={path}", LABELS, *order, *settings)
        return [target for _, target in batch]

    expected = [oracle.byte_ids(NAMES[label]) for label in (2, 0, 1)]
    table = tiny.folder / "labels.csv"
    table.write_text("source_text,label,a,b\nx,2,q,<é>\ny,0.0,r,s\nz,yes,yes,t\n")
    assert targets(table, CHOICES) == expected
    assert targets(table, 'data.choices=["no", "{a}", "{b}"]') == expected
    table.write_text("source_text,label\nx,3\ny,1.0\nz,2\n")
    assert targets(table, "data.choices=1,2,3") == [oracle.byte_ids(text) for text in "312"]
    rows = datasets.Dataset.from_dict({"source_text": list("xyz"), "label": [0, 2, 1]})
    parquet = tiny.folder / "labels.parquet"
    rows.cast_column("label", datasets.ClassLabel(names=NAMES[::-1])).to_parquet(parquet)
    assert targets(parquet, CHOICES) == expected


@pytest.mark.parametrize(
    ("label", "settings", "message"),
    [
        ("3", [CHOICES], 'bad.csv:3: the label "3" is not one of data.choices: "no", "yes", "<é>"'),
        ("Yes", [CHOICES], "by its text, or its index from 0 to 2"),
        ("0", ["data.choices=1,2"], "by its text, and no index, since some are numbers"),
        ("0", ["data.choices=source_text"], 'bad.csv:2: data.choices gives this row only "a"'),
        ("0", ["data.choices=no,no"], 'data.choices has "no" twice'),
        ("0", ["data.choices=no,not", "data.max_target_tokens=3"], "become the same tokens"),
        ("x", ["eval.metrics=pearson"], 'bad.csv:3: the target "x" is not a number'),
    ],
)
def test_a_bad_label_gets_one_message(
    tiny: Tiny, label: str, settings: list[str], message: str
) -> None:
    table = tiny.folder / "bad.csv"
    table.write_text(f"source_text,label\na,1\nb,{label}\n")
    files = [f"data.train={table}"] if label == "3" else [f"data.validation={table}"]
    command, ranks = ("train", 2) if label == "3" else ("eval", 1)
    log = tiny.run(command, "run", LABELS, *files, *settings, expect=2, ranks=ranks).stderr
    assert log.count(message) == 1, log


def test_t5_small_gets_its_accuracy_on_sst2(tmp_path: Path) -> None:
    data = ["data.train=[]", f"data.validation={public_data('sst2-dev.tsv')}"]
    run = [f"model.from={T5_SMALL}", f"run.output={tmp_path}", "run.precision=fp32"]
    scores = json.loads(t5mpi("eval", ROOT / "inputs/sst2.toml", *data, *run).stdout)
    assert scores["accuracy"] == pytest.approx(89.68, abs=0.25)
