"""`t5mpi rank`: both rankers against transformers, TREC's files, and metrics against trec_eval."""

import csv
import json
import random
import signal
from pathlib import Path
from statistics import mean
from typing import Any

import oracle
import pytest
from launch import events, read_jsonl, running, t5mpi
from model_folders import save_model, use_bytes
from tiny import wait_until, write_jsonl

LIMIT = 48
INPUT = f"""\
[run]
device = "cpu"
precision = "fp32"
output = "run"
[model]
from = "model"
[data]
max_source_tokens = {LIMIT}
[rank]
tokens = ["t", "f"]
"""
TRUE, FALSE = ord("t") + 3, ord("f") + 3
EXTRA_ID_10 = 269
FROM_RUN = ["predict.input=bm25.run", "rank.queries=queries.tsv", "rank.documents=corpus.jsonl"]
Scores = dict[str, dict[str, float]]


class Collection:
    """A tiny ranker, and generated queries, documents, a first stage's run and judgments."""

    def __init__(self, folder: Path, tied: bool = True) -> None:
        draw = random.Random(0)
        self.folder = folder
        self.model = save_model(folder / "model", tied=tied, scaled=tied)
        use_bytes(folder / "model")
        (folder / "input.toml").write_text(INPUT)
        self.queries = {f"q{i}": '"why' + "ab"[i % 2] * i for i in range(5)} | {"long": "w" * 60}
        # Documents that agree in their starts are cut to the same source, and so tie.
        texts = ["x", "yz", "zebra", "a" * 30, "a" * 31, "a" * 32, "b" * 30, "b" * 40]
        self.documents = {f"d{7 * i}": text for i, text in enumerate(texts)}
        self.pairs = [(q, d) for q in self.queries for d in draw.sample(list(self.documents), 7)]
        self.qrels = {
            query: {
                d: draw.choice([-1, 0, 1, 3])
                for d in [*self.documents, "gone"][draw.randint(0, 4) :]
            }
            for query in ["q0", "q1", "q2", "long", "unranked"]
        } | {"q3": {"d0": 0}}
        self.write("queries.tsv", [f"{id}\t{text}" for id, text in self.queries.items()])
        corpus = [{"_id": id, "text": text} for id, text in self.documents.items()]
        write_jsonl(folder / "corpus.jsonl", corpus)
        lines = [f"{q} Q0 {d} 0 {-i} bm25" for i, (q, d) in enumerate(self.pairs)]
        self.write("bm25.run", lines[::-1])
        judgments = [(q, d, grade) for q, own in self.qrels.items() for d, grade in own.items()]
        self.write("qrels.txt", [f"{q} 0 {d} {grade}" for q, d, grade in judgments])
        beir = [f"{q}\t{d}\t{grade}" for q, d, grade in judgments]
        self.write("qrels.tsv", ["query-id\tcorpus-id\tscore", *beir])
        self.rows = [
            {
                "query_id": q,
                "document_id": d,
                "query": self.queries[q],
                "document": self.documents[d],
                "grade": max(self.qrels.get(q, {}).get(d, 0), 0),
            }
            for q, d in self.pairs
        ]
        write_jsonl(folder / "pairs.jsonl", self.rows)

    def write(self, name: str, lines: list[str]) -> None:
        (self.folder / name).write_text("".join(line + "\n" for line in lines))

    def run(self, *words: str, command: str = "rank", **options: Any) -> Any:
        return t5mpi(command, "input.toml", *words, cwd=self.folder, **options)

    def first_logits(self, cue: str, model: Any = None) -> Any:
        """The document is cut before the cue and, if that is not enough, the query too."""
        texts = [f"Query: {row['query']} Document: {row['document']}" for row in self.rows]
        sources = [oracle.byte_ids(text[: LIMIT - 1 - len(cue)] + cue) for text in texts]
        return oracle.logits_and_labels(model or self.model, sources, [[1]] * len(sources))[0]

    def mono_t5(self, model: Any = None) -> list[float]:
        logits = self.first_logits(" Relevant:", model)[:, [TRUE, FALSE]]
        return list(logits.log_softmax(-1)[:, 0].tolist())

    def scores(self, *words: str, **options: Any) -> list[float]:
        self.run("predict.input=pairs.jsonl", "predict.output=out.jsonl", *words, **options)
        return [record["score"] for record in read_jsonl(self.folder / "out.jsonl")]


@pytest.fixture(scope="module")
def collection(tmp_path_factory: pytest.TempPathFactory) -> Collection:
    return Collection(tmp_path_factory.mktemp("ranking"))


def trec_eval(qrels: dict[str, dict[str, int]], run: Scores, cutoff: int) -> dict[str, float]:
    """recip_rank has no cutoff of its own, so ranks past it count as 0 here."""
    import pytrec_eval

    measures = {"recip_rank", f"ndcg_cut.{cutoff}"}
    each = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run).values()
    return {
        "queries": len(each),
        "mrr": 100 * mean(q["recip_rank"] * (q["recip_rank"] >= 1 / cutoff) for q in each),
        "ndcg": 100 * mean(q[f"ndcg_cut_{cutoff}"] for q in each),
    }


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("ranks", "grid"), [(1, []), (4, ["grid.model=2", "grid.shard=parameters"])]
)
def test_mono_t5_cuts_the_document_and_keeps_the_cue(
    collection: Collection, ranks: int, grid: list[str]
) -> None:
    scores = collection.scores("decode.batch_size=4", *grid, ranks=ranks)
    assert scores == pytest.approx(collection.mono_t5(), abs=1e-5)


def test_rank_t5_takes_one_logit_of_an_untied_head(tmp_path: Path) -> None:
    untied = Collection(tmp_path, tied=False)
    scores = untied.scores("rank.tokens=<extra_id_10>", "grid.model=2", ranks=2)
    assert scores == pytest.approx(untied.first_logits("")[:, EXTRA_ID_10].tolist(), abs=1e-5)


@pytest.mark.parametrize(("qrels", "cutoff"), [("qrels.txt", 10), ("qrels.tsv", 2)])
def test_a_run_is_reranked_and_scored_as_by_trec_eval(
    collection: Collection, qrels: str, cutoff: int
) -> None:
    import pytrec_eval

    settings = [f"rank.qrels={qrels}", f"eval.cutoff={cutoff}", "decode.batch_size=1"]
    done = collection.run(*FROM_RUN, "rank.depth=6", *settings)
    assert "1 of the 6 queries of rank.qrels have no pair" in done.stderr
    lines = (collection.folder / "run/ranking.trec").read_text().splitlines()
    run = pytrec_eval.parse_run(lines)
    expected = dict(zip(collection.pairs, collection.mono_t5(), strict=True))
    for query, scores in run.items():
        best = [document for own, document in collection.pairs if own == query][:6]
        assert scores == pytest.approx({d: expected[query, d] for d in best}, abs=1e-5)
        assert len(set(scores.values())) < 6
        order = sorted(scores, key=lambda document: (scores[document], document), reverse=True)
        own = [line.split()[2:4] for line in lines if line.split()[0] == query]
        assert own == [[document, str(rank)] for rank, document in enumerate(order, 1)]
    judged = trec_eval(collection.qrels, run, cutoff)
    assert json.loads(done.stdout) == pytest.approx({"event": "rank", "rows": 36, **judged})


def test_a_table_of_pairs_is_scored_too(collection: Collection) -> None:
    files = ["predict.input=pairs.jsonl", "predict.output=out.csv", "rank.qrels=qrels.txt"]
    for _ in range(2):  # The second replaces the first's file.
        printed = json.loads(collection.run(*files, "predict.keep=query,document").stdout)
    run: Scores = {query: {} for query in collection.queries}
    with (collection.folder / "out.csv").open() as file:
        for record in csv.DictReader(file):
            run[record["query_id"]][record["document_id"]] = float(record["score"])
    judged = trec_eval(collection.qrels, run, 10)
    assert printed == pytest.approx({"event": "rank", "rows": 42, **judged})
    assert "jobs/rank.slurm" in collection.run(*FROM_RUN, command="check").stderr


def test_training_keeps_the_best_ranker_whose_adapters_count(collection: Collection) -> None:
    data = ["data.train=pairs.jsonl", "data.validation=pairs.jsonl", "data.target=grade"]
    run = ["run.output=tuned", "data.source=Query: {query} Document: {document} Relevant:"]
    scoring = ["eval.metrics=mrr,ndcg", "eval.best=ndcg", "eval.group_by=query_id", "eval.every=1"]
    lora = ["lora.rank=2", "lora.targets=q,lm_head", "optimizer.learning_rate=0.05"]
    save_model(collection.folder / "untied", tied=False, scaled=False)
    use_bytes(collection.folder / "untied")
    words = [*run, *lora, "model.from=untied", "train.steps=3", "train.batch_size=42"]
    collection.run(*data, *scoring, *words, command="train")
    tuned = collection.folder / "tuned"
    t5mpi(
        "rank", tuned, "predict.input=pairs.jsonl", "grid.model=2", ranks=2, cwd=collection.folder
    )
    scores = [record["score"] for record in read_jsonl(tuned / "ranking.jsonl")]
    assert scores == pytest.approx(collection.mono_t5(oracle.load_model(tuned / "model")), abs=1e-5)

    ranked: Scores = {query: {} for query in collection.queries}
    grades: dict[str, dict[str, int]] = {query: {} for query in collection.queries}
    for row, score in zip(collection.rows, scores, strict=True):
        name = f"{row['document']} Relevant:"
        ranked[row["query_id"]][name], grades[row["query_id"]][name] = round(score, 4), row["grade"]
    best = max(events(tuned, "eval"), key=lambda event: (event["ndcg"], -event["loss"]))
    judged = trec_eval(grades, ranked, 10)
    assert (best["mrr"], best["ndcg"]) == pytest.approx((judged["mrr"], judged["ndcg"]))


def test_a_query_that_begins_within_max_rows_keeps_its_documents(collection: Collection) -> None:
    rows = sorted(collection.rows, key=lambda row: row["document_id"])
    begun = {row["query_id"] for row in rows[:2]}
    write_jsonl(collection.folder / "mixed.jsonl", rows)
    write_jsonl(collection.folder / "begun.jsonl", [r for r in rows if r["query_id"] in begun])
    words = ["data.source=Query: {query} Document: {document} Relevant:", "data.target=grade"]
    words += ["eval.metrics=mrr,ndcg", "eval.group_by=query_id"]
    cut, whole = (
        json.loads(collection.run(*words, *data, command="eval").stdout)
        for data in (
            ["data.validation=mixed.jsonl", "eval.max_rows=2"],
            ["data.validation=begun.jsonl"],
        )
    )
    assert (cut["rows"], cut["mrr"], cut["ndcg"]) == (14, whole["mrr"], whole["ndcg"])


def test_a_killed_job_goes_on_to_the_same_run(collection: Collection) -> None:
    folder = collection.folder
    write_jsonl(
        folder / "many.jsonl",
        [{**collection.rows[i % 42], "query_id": f"q{i // 7}"} for i in range(700)],
    )
    words = ["predict.input=many.jsonl", "decode.batch_size=1", "run.threads=1"]
    collection.run(*words, "predict.output=whole.trec")
    with running("rank", "input.toml", *words, "predict.output=cut.trec", cwd=folder) as job:
        wait_until((folder / "cut.trec.partial/progress").exists, job)
        job.send_signal(signal.SIGKILL)
    assert "Resuming after row" in collection.run(*words, "predict.output=cut.trec").stderr
    assert (folder / "cut.trec").read_text() == (folder / "whole.trec").read_text()
    assert not (folder / "cut.trec.partial").exists()


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["q0 Q0 d0 1 2 x", "q0 Q0 d7 2 x"], [], "bad:2: this is not a line of a TREC run"),
        (["q0\td0\t1", "q0\td1\t2"], [], 'bad:2: the id "d1" is not in rank.documents'),
        (["q0 d0 1", "", "q0 d0 2"], [], "bad:3: this row has the same ids of query and document"),
        (["q0 d0 1"], ["predict.output=bm25.run", *FROM_RUN], "holds this run's data"),
        (["q0 d0 1"], ["rank.tokens=true,false"], '"true" in rank.tokens is not one token'),
        (["q0 d0 1"], ["data.source=query"], "does not show where the document is"),
        (["q0 d0 1"], ["data.source=source_text"], "does not show where the document is"),
        (["q0 0 d0 0.5"], [*FROM_RUN, "rank.qrels=bad"], "bad:1: this is not a judgment"),
        (["0 0 d0 1"], [*FROM_RUN, "rank.qrels=bad"], "judges none of the queries"),
    ],
)
def test_bad_input_is_refused(
    collection: Collection, lines: list[str], settings: list[str], message: str
) -> None:
    collection.write("bad", lines)
    log = collection.run(*FROM_RUN, "predict.input=bad", *settings, expect=2).stderr
    assert log.count(message) == 1, log
