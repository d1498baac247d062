"""Span corruption, the prefix language model, UL2, mixtures and batches by tokens."""

import collections
import itertools
import json
import math
import random

import oracle
import pytest
from checkpoint_files import progress
from corpora import on_both_corpora, prose, published_vocabulary
from launch import events, read_jsonl, t5mpi
from model_folders import generated_sentences, train_spiece
from tiny import (
    assert_identical,
    batches_and_validation,
    checkpoints,
    generated_rows,
    losses,
    state,
    write_jsonl,
)

PIECES = 150
SENTINELS = [PIECES + 99 - number for number in range(100)]


@pytest.fixture(scope="module")
def spiece(tmp_path_factory):
    return train_spiece(tmp_path_factory.mktemp("pieces") / "spiece.model")


class Corpus:
    def __init__(self, tiny, spiece, sentences=300):
        import sentencepiece

        self.tiny = tiny
        lines = generated_sentences(sentences, seed=3)
        self.path = tiny.folder / "corpus.txt"
        self.path.write_text("\n".join(lines) + "\n")
        self.encode = sentencepiece.SentencePieceProcessor(model_file=str(spiece)).encode
        self.tokens = [token for ids in self.encode(lines) for token in ids]
        self.settings = [f"model.tokenizer={spiece}", f"data.train={self.path}"]
        self.settings += ["data.objective=span_corruption"]

    def rows(self, *overrides):
        batches, validation = batches_and_validation(self.tiny, *self.settings, *overrides)
        return [row for batch in batches for row in batch], validation


@pytest.fixture
def corpus(tiny, spiece):
    return Corpus(tiny, spiece)


def runs_of(ids):
    return [list(run) for hides, run in itertools.groupby(ids, SENTINELS.__contains__) if not hides]


def reassemble(source, target):
    """The chunk that a row was made from. It also checks the row's form."""
    assert source[-1] == target[-1] == 1
    marks = [token for token in source if token in SENTINELS]
    assert marks == SENTINELS[: len(marks)] == [token for token in target if token in SENTINELS]
    assert not marks or (source[-2] == marks[-1] and target[0] == marks[0])
    kept, hidden = runs_of(source[:-1]), runs_of(target[:-1])
    assert len(kept) == len(hidden) == max(len(marks), 1)
    return [token for runs in zip(kept, hidden, strict=True) for run in runs for token in run]


def chunks_of(tokens, length):
    return [tokens[first : first + length] for first in range(0, len(tokens) - 1, length)]


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", range(8))
def test_a_corrupted_row_always_reassembles_to_its_chunk(corpus, seed):
    draw = random.Random(seed)
    limit, density, span = draw.randint(4, 90), draw.uniform(0.02, 0.9), draw.uniform(1, 12)
    settings = [
        f"data.max_source_tokens={limit}",
        f"data.noise_density={density}",
        f"run.seed={seed}",
    ]
    rows, _ = corpus.rows(*settings, f"data.mean_span={span}", "train.epochs=1")
    chunks = [reassemble(*row) for row in rows]
    length = max(map(len, chunks))
    assert sorted(chunks) == sorted(chunks_of(corpus.tokens, length))
    for (source, target), chunk in zip(rows, chunks, strict=True):
        noise = min(max(round(len(chunk) * density), 1), len(chunk) - 1)
        spans = min(max(1, round(noise / span)), len(chunk) - noise)
        assert (len(source), len(target)) == (len(chunk) - noise + spans + 1, noise + spans + 1)
    assert max(len(source) for source, _ in rows) == limit


@pytest.mark.parametrize(
    ("inputs", "span", "chunk", "targets"),
    [(128, 3, 141, 29), (512, 3, 568, 114), (1024, 3, 1137, 229), (1024, 20, 1193, 189)],
)
def test_lengths_are_those_of_t5(corpus, inputs, span, chunk, targets):
    settings = [f"data.max_source_tokens={inputs}", f"data.mean_span={span}", "data.shuffle=false"]
    source, target = corpus.rows(*settings, "train.steps=1")[0][0]
    assert (len(source), len(target)) == (inputs, targets)
    assert reassemble(source, target) == corpus.tokens[:chunk]


def test_every_way_to_place_the_spans_is_equally_likely(corpus):
    settings = ["data.max_source_tokens=9", "data.noise_density=0.4", "data.mean_span=2"]
    rows, _ = corpus.rows(*settings, "train.epochs=8", "train.batch_size=100")
    shapes = collections.Counter(
        (source.index(SENTINELS[0]), target.index(SENTINELS[1]))
        for source, target in rows
        if len(reassemble(source, target)) == 10
    )
    assert len(shapes) == 5 * 3  # Six kept and four hidden tokens, each in two runs.
    mean = shapes.total() / len(shapes)
    assert all(abs(count - mean) < 4.5 * math.sqrt(mean) for count in shapes.values())


def test_noise_is_fresh_each_epoch_and_fixed_in_validation(corpus):
    settings = ["data.max_source_tokens=64", "data.shuffle=false", f"data.validation={corpus.path}"]
    rows, validation = corpus.rows(*settings, "train.epochs=2")
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    for other in (second, validation):
        assert [reassemble(*row) for row in first] == [reassemble(*row) for row in other]
        assert all(ours != theirs for ours, theirs in zip(first[:-1], other[:-1], strict=True))
    assert corpus.rows(*settings, "run.seed=5", "eval.max_rows=9")[1] == validation[:9]


def test_a_prefix_model_cuts_anywhere(corpus):
    settings = ["data.objective=prefix_lm", "data.max_source_tokens=9", "data.shuffle=false"]
    rows, _ = corpus.rows(*settings, "train.epochs=1")
    assert [source[:-1] + target[:-1] for source, target in rows] == chunks_of(corpus.tokens, 8)
    assert {len(source) - 1 for source, _ in rows} == set(range(1, 8))


@pytest.mark.sanitize
def test_ul2_tags_each_of_its_seven_denoisers(corpus):
    settings = ["data.objective=ul2", "data.max_source_tokens=400", "data.source_prefix=the"]
    rows, _ = corpus.rows(*settings, "data.shuffle=false", "train.epochs=60", "train.batch_size=64")
    tags = {
        name: corpus.encode("the") + corpus.encode(name) for name in ("[NLU]", "[NLG]", "[S2S]")
    }
    lead = len(tags["[NLU]"])
    assert all(source[:lead] in tags.values() and len(source) <= 400 for source, _ in rows)
    length = len(reassemble(rows[0][0][lead:], rows[0][1]))
    chunks = chunks_of(corpus.tokens, length)
    assert [reassemble(source[lead:], target) for source, target in rows] == chunks * 60

    whole = [row for row, chunk in zip(rows, chunks * 60, strict=True) if len(chunk) == length]
    prefix_targets = [len(target) - 1 for _, target in whole if target[0] not in SENTINELS]
    assert sum(prefix_targets) / len(prefix_targets) == pytest.approx(length / 4, rel=0.15)
    shapes = collections.Counter(len(target) for _, target in whole if target[0] in SENTINELS)
    published = [(3, 0.15), (8, 0.15), (3, 0.5), (8, 0.5), (64, 0.15), (64, 0.5)]
    assert set(shapes) == {
        round(length * density) + max(1, round(round(length * density) / span)) + 1
        for span, density in published
    }
    for count in [*shapes.values(), len(prefix_targets)]:
        assert count == pytest.approx(len(whole) / 7, rel=0.35)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["data.noise_density=0.5"], "needs 128 sentinels, but the tokenizer has 100"),
        (["data.objective=ul2", "data.max_source_tokens=1024"], "sentinels"),
        (["data.max_target_tokens=100"], "gives a target of 114"),
        (["data.max_source_tokens=2"], "no room for text"),
    ],
)
def test_impossible_noise_is_refused(corpus, overrides, words):
    assert words in corpus.tiny.run("train", "run", *corpus.settings, *overrides, expect=2).stderr
    assert not (corpus.tiny.folder / "run").exists()


def test_text_that_gives_no_row_is_refused_with_the_cause(tiny):
    path = tiny.folder / "one.txt"
    path.write_text("a\n")
    assert "set data.objective" in tiny.run("check", "run", f"data.train={path}", expect=2).stderr
    settings = ["data.objective=prefix_lm", f"data.train={path}"]
    assert "too little text" in tiny.run("check", "run", *settings, expect=2).stderr


def marked_tasks(tiny, sizes, *keys):
    """Tasks a, b, c..., whose sources are the task's letter and the row's number."""
    for letter, size, more in zip("abc", sizes, keys or [""] * len(sizes), strict=False):
        rows = [{"source_text": f"{letter}{row}", "target_text": "x"} for row in range(size)]
        write_jsonl(tiny.folder / f"{letter}.jsonl", rows)
        with tiny.input.open("a") as file:
            file.write(f'\n[[data.mixture]]\nname = "{letter}"\ntrain = "{letter}.jsonl"\n{more}\n')


@pytest.mark.parametrize(
    ("keys", "overrides", "rates"),
    [
        ([], [], [100, 25, 4]),
        ([], ["data.mixture_temperature=2"], [10, 5, 2]),
        ([], ["data.mixture_cap=20"], [20, 20, 4]),
        (["rate = 1", "rate = 2.5", 'rate = "size"'], [], [1, 2.5, 4]),
    ],
)
def test_tasks_get_their_shares_and_each_visits_its_rows_in_turn(tiny, keys, overrides, rates):
    sizes = [100, 25, 4]
    marked_tasks(tiny, sizes, *keys)
    batches, _ = batches_and_validation(tiny, *overrides, "train.epochs=8")
    texts = [bytes(i - 3 for i in source[:-1]).decode() for batch in batches for source, _ in batch]
    assert len(texts) == 8 * sum(sizes)
    for letter, size, rate in zip("abc", sizes, rates, strict=True):
        seen = [int(text[1:]) for text in texts if text[0] == letter]
        assert abs(len(seen) - len(texts) * rate / sum(rates)) <= 1
        epochs = [seen[first : first + size] for first in range(0, len(seen) - size + 1, size)]
        assert all(sorted(epoch) == list(range(size)) for epoch in epochs)
        assert len(epochs) < 2 or len(set(map(tuple, epochs))) > 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[data.mixture]]\ntrain = "train.jsonl"', "input.toml:1: this task has no name"),
        ('[[data.mixture]]\nname = "a"\n[[data.mixture]]\nname = "a"', ":4: two tasks are called"),
        ('[[data.mixture]]\nname = "a"\nrate = 0', ":3: rate cannot be 0"),
        ('[[data.mixture]]\nname = "a"\nsorce = "x"', '"data.source"'),
        ('[[data.mixture]]\nname = "a"\nworkers = 2', ":3: workers holds for all tasks"),
        ('[data.mixture]\nname = "a"', "[[data.mixture]]"),
        (
            '[[data.mixture]]\nname = "a"\n[eval]\nbest = "b/loss"',
            ':4: eval.best names the task "b"',
        ),
    ],
)
def test_a_mistaken_mixture_is_refused_by_line(tiny, text, words):
    tiny.input.write_text(text + "\n")
    assert words in tiny.run("check", "run", expect=2).stderr


def test_a_mixtures_settings_read_back_the_same(tiny):
    keys = [
        'source_prefix = "b"\nmax_target_tokens = 600',
        "source = '\"{source_text}\\'\nrate = 9",
    ]
    marked_tasks(tiny, [5, 3], *keys)
    saved = tiny.train("run", "data.source_prefix=[S]", "train.steps=2") / "settings.toml"
    assert "# max_tokens = 600" in saved.read_text()
    expected = batches_and_validation(tiny, "data.source_prefix=[S]", "train.steps=2")
    tiny.input = saved
    assert batches_and_validation(tiny) == expected


@pytest.mark.sanitize
def test_a_mixture_is_evaluated_per_task_and_resumes_on_any_grid(corpus, spiece):
    tiny = corpus.tiny
    tiny.input.write_text(
        tiny.input.read_text()
        + '[[data.mixture]]\nname = "text"\ntrain = "corpus.txt"\nvalidation = "corpus.txt"\n'
        + 'objective = "ul2"\nmax_source_tokens = 48\nrate = 3\n'
        + '[[data.mixture]]\nname = "pairs"\nvalidation = "dev.jsonl"\nrate = 1\n'
    )
    settings = [
        f"model.tokenizer={spiece}",
        "eval.max_rows=9",
        "eval.every=3",
        "eval.best=pairs/loss",
    ]
    # On the cpu back end, `eval` packs the weights and so rounds otherwise than training does.
    settings += ['eval.metrics=["chrf"]', "decode.max_tokens=3", "run.device=reference"]
    unbroken = tiny.train("unbroken", *settings, "train.steps=6")
    assert {json.dumps(e["task_rows"]) for e in events(unbroken, "train")} == {
        '{"text": 6, "pairs": 2}'
    }
    scored = [(e["step"], e["task"], e["rows"]) for e in events(unbroken, "eval")]
    assert scored == [(step, *task) for step in (3, 6) for task in [("text", 9), ("pairs", 7)]]
    pairs = [e["loss"] for e in events(unbroken, "eval") if e["task"] == "pairs"]
    assert progress(checkpoints(unbroken)[-1])["best_score"] == min(pairs)
    saved = read_jsonl(unbroken / "evaluations" / "step-00000006.jsonl")
    assert [record["task"] for record in saved] == ["text"] * 9 + ["pairs"] * 7
    printed = t5mpi("eval", unbroken / "settings.toml", "--weights=last").stdout.splitlines()
    assert [json.loads(line)["loss"] for line in printed] == [
        e["loss"] for e in events(unbroken, "eval")[2:]
    ]

    tiny.train("resumed", *settings, "train.steps=3")
    assert_identical(tiny.train("resumed", *settings, "train.steps=6"), unbroken)
    spread = tiny.train("spread", *settings, "train.steps=6", grid=(2, 2))
    assert losses(spread) == pytest.approx(losses(unbroken), rel=1e-5)
    tiny.input.write_text(tiny.input.read_text().replace("rate = 3", "rate = 2"))
    assert (
        "the training data"
        in tiny.run("train", "resumed", *settings, "train.steps=9", expect=2).stderr
    )


@pytest.mark.sanitize
def test_a_batch_by_tokens_takes_as_many_rows_as_fit(tiny):
    rows = generated_rows(60)
    write_jsonl(tiny.data, rows)
    tiny.input.write_text(tiny.input.read_text().replace("batch_size = 8", "batch_tokens = 100"))
    expected = [[]]
    for row in rows:
        if sum(expected[-1]) + len(row["source_text"]) + 1 > 100:
            expected.append([])
        expected[-1].append(len(row["source_text"]) + 1)
    steps = events(tiny.train("plain", "data.shuffle=false", "train.epochs=2"), "train")
    assert [(e["rows"], e["source_tokens"]) for e in steps] == [
        (len(b), sum(b)) for b in expected
    ] * 2

    settings = [f"data.validation={tiny.dev}", "train.epochs=1.5"]
    unbroken = tiny.train("unbroken", *settings)
    spread = tiny.train("spread", *settings, "train.accumulate=3", grid=(2, 2))
    assert losses(spread)[:6] == pytest.approx(losses(unbroken)[:6], rel=1e-5)
    assert len(losses(spread)) == len(losses(unbroken))
    tiny.train("resumed", *settings, "train.steps=4")
    assert_identical(tiny.train("resumed", *settings), unbroken)


def test_a_row_longer_than_the_token_batch_goes_alone(tiny):
    steps = events(tiny.train("run", "train.batch_tokens=3", "train.epochs=1"), "train")
    assert "3 source tokens a step" in t5mpi("inspect", tiny.folder / "run").stdout
    assert [event["rows"] for event in steps] == [1] * len(tiny.rows)


def test_a_token_batch_larger_than_the_data_needs_memory_only_for_the_data(tiny):
    steps = events(tiny.train("run", f"train.batch_tokens={2**26}", "train.steps=1"), "train")
    assert steps[0]["rows"] == len(tiny.rows)


@on_both_corpora
def test_t5_small_gives_transformers_loss_on_corrupted_text(tiny, public):
    (text := tiny.folder / "text.txt").write_text("\n".join(prose(public)))
    settings = [f"data.{key}={text}" for key in ("train", "validation")]
    settings += ["data.objective=span_corruption", "eval.max_rows=4"]
    _, rows = batches_and_validation(tiny, *settings, f"model.tokenizer={published_vocabulary()}")
    assert {(len(source), len(target)) for source, target in rows} == {(512, 114)}
    published = ["model.from=google-t5/t5-small", "model.tokenizer=google-t5/t5-small"]
    result = json.loads(tiny.run("eval", "run", *settings, *published).stdout)
    expected = oracle.mean_loss(oracle.load_model("google-t5/t5-small"), *zip(*rows, strict=True))
    assert result["loss"] == pytest.approx(expected, rel=1e-4)


@on_both_corpora
def test_pretraining_beats_token_frequencies(tiny, public):
    lines = prose(public)
    for name, part in [("train", lines[:-380]), ("validation", lines[-380:])]:
        (tiny.folder / f"{name}.txt").write_text("\n".join(part))
    settings = [f"data.{key}={tiny.folder / key}.txt" for key in ("train", "validation")]
    settings += [f"model.tokenizer={published_vocabulary()}", "model.vocab_size=32128"]
    settings += ["data.objective=span_corruption", "data.max_source_tokens=64", "train.epochs=2"]
    output = tiny.train("run", *settings)
    assert state(output)["state"] == "finished"

    batches, validation = batches_and_validation(tiny, *settings)
    counts = collections.Counter(t for batch in batches for _, target in batch for t in target)
    held_out = [token for _, target in validation for token in target]

    def frequency_loss(spare):
        total = counts.total() + spare * 32128
        return -sum(math.log((counts[token] + spare) / total) for token in held_out) / len(held_out)

    assert events(output, "eval")[-1]["loss"] < min(map(frequency_loss, [0.01, 0.03, 0.1, 0.3, 1]))
