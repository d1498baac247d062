"""Real t5-small and flan-t5-small against transformers. They come from the hub."""

import csv
import json
import os

import oracle
import pytest
from corpora import bookings, published_vocabulary
from launch import ROOT, crossed, read_jsonl, t5mpi
from tiny import write_jsonl

MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
ROWS = int(os.environ.get("T5MPI_REAL_ROWS", "8"))


@pytest.fixture(scope="module", autouse=True)
def hub():
    published_vocabulary()  # Skips where the hub cannot be reached.


def prompts():
    """Tasks that the models were trained on, with generated texts of ragged lengths."""
    requests = [row["request"] for row in bookings()]
    tasks = [
        "translate English to German: {first}",
        "question: Who will be in town? context: {several}",
        "summarize: {several}",
        "translate English to French: {first}",
    ]
    for row in range(ROWS):
        several = " ".join(requests[row : row + 2 + row * 3 % 11])
        yield tasks[row % len(tasks)].format(first=requests[row], several=several)


class Published:
    def __init__(self, name, folder):
        from transformers import AutoTokenizer

        self.name, self.folder = name, folder
        self.model = oracle.load_model(name)
        self.tokenizer = AutoTokenizer.from_pretrained(name)

    def run(self, command, *overrides, **options):
        settings = [f"model.from={self.name}", f"run.output={self.folder}", "run.device=cpu"]
        return t5mpi(command, ROOT / "input.toml", *settings, *overrides, timeout=900, **options)


@pytest.fixture(scope="module", params=MODELS)
def published(request, tmp_path_factory):
    return Published(request.param, tmp_path_factory.mktemp("published"))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 1e-2)])
def test_the_loss_is_transformers(published, precision, tolerance):
    with (ROOT / "inputs" / "bookings-validation.csv").open() as file:
        rows = list(csv.DictReader(file))[:16]
    sources = published.tokenizer([f"book: {row['request']}" for row in rows]).input_ids
    targets = published.tokenizer([row["booking"] for row in rows]).input_ids
    settings = [f"run.precision={precision}", "eval.max_rows=16", "eval.metrics=loss"]
    loss = json.loads(published.run("eval", *settings).stdout)["loss"]
    assert loss == pytest.approx(oracle.mean_loss(published.model, sources, targets), rel=tolerance)


@pytest.mark.parametrize(("published", "beams"), crossed(MODELS, [4, 1]), indirect=["published"])
def test_outputs_are_transformers_on_one_rank_and_four(published, beams):
    texts = list(prompts())
    sources = published.tokenizer(texts, truncation=True).input_ids
    outputs = oracle.generate(published.model, sources, 32100, num_beams=beams, max_new_tokens=24)
    expected = [published.tokenizer.decode(ids[0], skip_special_tokens=True) for ids in outputs]
    assert len(set(expected)) > len(texts) / 2

    rows = write_jsonl(published.folder / "rows.jsonl", [{"request": text} for text in texts])
    settings = [f"predict.input={rows}", "data.source=request", "run.precision=fp32"]
    settings += [f"decode.beams={beams}", "decode.max_tokens=24"]
    for ranks, model in [(1, 1), (4, 2)]:
        published.run("predict", *settings, f"grid.model={model}", ranks=ranks)
        records = read_jsonl(published.folder / "predictions.jsonl")
        assert [record["prediction"] for record in records] == expected
        assert [record["tokens"] for record in records] == [len(ids[0]) for ids in outputs]


@pytest.mark.parametrize("name", ["input.toml", "inputs/offline.toml"])
def test_the_example_inputs_train(tmp_path, name):
    settings = [f"run.output={tmp_path}", "train.steps=3", "optimizer.warmup_steps=0"]
    settings += ["train.batch_size=4", "eval.max_rows=4", "eval.metrics=loss", "run.device=cpu"]
    before = json.loads(t5mpi("eval", ROOT / name, *settings).stdout)["loss"]
    t5mpi(ROOT / name, *settings, "grid.model=2", ranks=2)
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1]["loss"] < before
