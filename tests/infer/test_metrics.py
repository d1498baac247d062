"""The text metrics against sacrebleu, rouge-score and the SQuAD formula."""

import csv
import json
import random
import re
import string
from collections import Counter, defaultdict
from itertools import zip_longest
from statistics import mean

import pytest
from corpora import bookings, on_both_corpora, public_data
from launch import driver, t5mpi

ROUGES = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
ASCII_PIECES = [
    *["the", "The", "a", "an", "cat", "Cat", "sat", "mat", "dog", "it's", "x_y", "3.5", "1,000"],
    *["7", "9-5", "well-", " . ", "\n", "\t", "&amp;", "&quot;", "&amp;lt;", "&gt;", "<skipped>"],
    *["\x1f", "..", ",", "."],
]
OTHER_PIECES = [
    *[
        "été",
        "ÉTÉ",
        "добрый",
        "ВЕЧЕР",
        "今天",
        "下雨",
        "。",
        "«",
        "’",
        "€",
        "½",
        "٣",
        "😀",
        "İ",
        "i",
    ],
    *["ΟΔΟΣ", "οδος", "\xa0", "\u3000", "\u2028", "\x85", "\u0301", "\u200b", "ß"],
]


def scores(corpora, *metrics, tokenizer="13a"):
    """Each corpus is a list of [prediction, reference, ...]."""
    lines = "".join(json.dumps(corpus) + "\n" for corpus in corpora)
    done = t5mpi(tokenizer, *metrics, program=driver("metrics_score"), stdin=lines)
    return [json.loads(line) for line in done.stdout.splitlines()]


def random_corpora(pieces, count=120):
    """Small corpora, so that errors cannot average out, of texts that are edits of each other."""
    rng = random.Random(len(pieces))

    def piece():
        text = rng.choice(pieces if rng.random() < 0.85 else string.punctuation)
        return text + rng.choice([" ", " ", ""])

    def texts():
        base = [piece() for _ in range(rng.choice([0, 1, 2, 5, 12, 30]))]
        for _ in range(rng.randint(2, 4)):
            rate = rng.choice([0, 0.1, 0.4, 1])
            edits = (rng.choice(["", piece(), p + p]) if rng.random() < rate else p for p in base)
            yield "".join(edits)

    return [[list(texts()) for _ in range(rng.choice([1, 1, 3, 8]))] for _ in range(count)]


def sacrebleu_scores(corpus, tokenizer):
    import sacrebleu

    if all(ours in golds for ours, *golds in corpus):
        return {"bleu": 100, "chrf": 100}
    predictions, *references = zip_longest(*corpus)
    bleu = sacrebleu.BLEU(tokenize=tokenizer)
    rows = bleu._extract_corpus_statistics(predictions, references)
    bleu.effective_order = max(reference_length for _, reference_length, *_ in rows) < 4
    return {
        "bleu": bleu.corpus_score(predictions, references).score,
        "chrf": sacrebleu.corpus_chrf(predictions, references).score,
    }


def rouge_scores(corpus):
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGES)
    split = ([text.replace(" . ", " .\n") for text in texts] for texts in corpus)  # As T5 does.
    rows = [scorer.score_multi(references, prediction) for prediction, *references in split]
    rows = list(zip(rows, (ours in golds for ours, *golds in corpus), strict=True))
    return {name: 100 * mean(exact or row[name].fmeasure for row, exact in rows) for name in ROUGES}


def squad_scores(corpus):
    def words(text):
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", bare).split()

    def f1(ours, gold):
        shared = (Counter(ours) & Counter(gold)).total()
        return ours == gold or (shared and 2 / (len(ours) / shared + len(gold) / shared))

    def best(compare, ours, golds):
        answers = [words(gold) for gold in golds if words(gold)] or [[]]  # As in SQuAD 2.
        return ours in golds or max(compare(words(ours), answer) for answer in answers)

    return {
        "exact_match": 100 * mean(ours in golds for ours, *golds in corpus),
        "squad_em": 100 * mean(best(list.__eq__, ours, golds) for ours, *golds in corpus),
        "squad_f1": 100 * mean(best(f1, ours, golds) for ours, *golds in corpus),
    }


def assert_agree(corpora, ours, oracle):
    for corpus, mine in zip(corpora, ours, strict=True):
        assert mine == pytest.approx(oracle(corpus), abs=1e-6, rel=0), corpus


@pytest.mark.parametrize("tokenizer", ["13a", "intl", "zh", "char"])
def test_bleu_and_chrf_equal_sacrebleu_on_random_text(tokenizer):
    corpora = random_corpora(ASCII_PIECES) + random_corpora(ASCII_PIECES + OTHER_PIECES)
    ours = scores(corpora, "bleu", "chrf", tokenizer=tokenizer)
    assert sum(0 < mine["bleu"] < 100 for mine in ours) > len(ours) / 2
    assert_agree(corpora, ours, lambda corpus: sacrebleu_scores(corpus, tokenizer))


def test_rouge_equals_rouge_score_on_random_ascii():
    corpora = random_corpora(ASCII_PIECES, 300)
    ours = scores(corpora, "rouge")
    assert sum(mine["rougeL"] != mine["rougeLsum"] for mine in ours) > 20
    assert_agree(corpora, ours, rouge_scores)


def test_exact_match_and_squad_equal_their_formulas_on_random_text():
    corpora = random_corpora(ASCII_PIECES + OTHER_PIECES, 300) + [[["ΟΔΟΣ", "οδος"]]]
    assert_agree(corpora, scores(corpora, "loss", "exact_match", "squad"), squad_scores)


@on_both_corpora
def test_all_metrics_equal_their_oracles_on_paraphrases(public):
    """E2E's references for one meaning, or the generated requests with one name and city."""
    groups = defaultdict(list)
    if public:
        with public_data("testset_w_refs.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                groups[row["mr"]].append(row["ref"])
    else:
        for row in bookings():
            groups[row["booking"].partition("; day")[0]].append(row["request"])
    corpus = [texts for texts in groups.values() if len(texts) > 1][::3]
    assert len(corpus) > 30
    for tokenizer in ["13a", "intl"]:
        ours = scores([corpus], "bleu", "chrf", "exact_match", "squad", tokenizer=tokenizer)
        expected = sacrebleu_scores(corpus, tokenizer) | squad_scores(corpus)
        assert ours == [pytest.approx(expected, abs=1e-6, rel=0)]
    assert_agree([corpus], scores([corpus], "rouge"), rouge_scores)


@pytest.mark.parametrize(
    ("text", "partly"),
    [
        ("добрый вечер, друг", "Добрый вечер, враг"),
        ("今天下雨了", "今天下雪了"),
        ("きょうはあめです", "きょうははれです"),
        ("วันนี้ฝนตก", "วันนี้แดดออก"),
        ("आज बारिश हुई", "आज बारिश होगी"),
        ("مساء الخير صديقي", "مساء الخير أخي"),
        ("오늘 비가 왔다", "오늘 비가 온다"),
    ],
)
def test_rouge_is_full_for_the_same_text_and_partial_for_an_overlap_in_any_script(text, partly):
    same, overlap = scores([[[text, text]], [[partly, text]]], "rouge")
    assert same == dict.fromkeys(ROUGES, 100)
    assert all(0 < overlap[name] < 100 for name in ROUGES)


def test_rouge_lsum_does_not_mind_the_order_of_sentences():
    [result] = scores([[["it rained . we stayed in", "we stayed in\nit rained"]]], "rouge")
    assert (result["rougeL"], result["rougeLsum"]) == (60, 100)


def test_bleu_cuts_every_character_as_sacrebleus_zh_does():
    texts = ["".join(f"x{chr(i + j)}" for j in range(64)) for i in range(0x1F00, 0x10100, 64)]
    corpora = [[[text + " y", text]] for text in texts if not "\ud800" <= text[1] <= "\udfff"]
    ours = scores(corpora, "bleu", "chrf", tokenizer="zh")
    assert_agree(corpora, ours, lambda corpus: sacrebleu_scores(corpus, "zh"))


def test_bleu_ranks_predictions_of_references_that_have_no_four_words():
    corpora = [[["new york", "new york"], [guess, "old town"]] for guess in ["old city", "far off"]]
    closer, further = scores(corpora, "bleu")
    assert 0 < further["bleu"] < closer["bleu"] < 100


def test_no_inputs_score_zero():
    [result] = scores([[]], "exact_match", "bleu", "chrf", "rouge", "squad")
    assert list(result.values()) == [0] * 9


@pytest.mark.filterwarnings("ignore")  # Of a side that has one class, or one value.
def test_metrics_of_labels_equal_scikit_learns_and_scipys():
    from scipy import stats
    from sklearn import metrics

    def expected(corpus):
        predicted, labels = zip(*corpus, strict=True)
        # T5's scoring of STS-B counts a text that is no number as -1.
        numbers = [-1 if text in ("none", "2 5") else float(text) for text in predicted]
        pair = numbers, [float(label) for label in labels]
        return {
            "accuracy": 100 * metrics.accuracy_score(labels, predicted),
            "f1": 100 * metrics.f1_score(labels, predicted, average="macro"),
            "matthews": 100 * metrics.matthews_corrcoef(labels, predicted),
            "pearson": 100 * stats.pearsonr(*pair).statistic,
            "spearman": 100 * stats.spearmanr(*pair).statistic,
        }

    rng = random.Random(0)
    corpora = []
    for _ in range(40):
        labels = rng.sample(["0", "0.1", "2.4", "-3", "1e3", "5.0", "5"], rng.randint(1, 6))
        guesses = rng.choice([labels, labels[:1], [*labels, "none", "2 5", "7"]])
        right = rng.choice([0, 0.6, 1])
        drawn = rng.choices(labels, k=rng.choice([2, 3, 9, 60]))
        corpora.append([[x if rng.random() < right else rng.choice(guesses), x] for x in drawn])
    ours = scores(corpora, "accuracy", "f1", "matthews", "pearson", "spearman")
    for corpus, result in zip(corpora, ours, strict=True):
        assert result == pytest.approx(expected(corpus), abs=1e-9, nan_ok=True), corpus
