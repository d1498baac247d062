"""Prediction in fp32 beside transformers and CTranslate2.

t5mpi is timed from launch to exit, with its default batch of 64 rows. The peers are timed with
their models already loaded. CTranslate2 sorts the rows by length, and its better time with batches
of 16 and of 64 counts. transformers takes batches of 16 in the file's order, as larger ones hold
more padding.
"""

import importlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import transformers
from measuring import Figure, Setup, Text, core_count, seconds_of

MODEL, ROWS, MOST_TOKENS = "google/flan-t5-small", 500, 32
Predictor = Callable[[list[str], int, int], list[str]]


class Result(NamedTuple):
    seconds: float
    texts: list[str]


def load_transformers(setup: Setup) -> Predictor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).to(setup.device)

    def predict(rows: list[str], beams: int, batch_size: int) -> list[str]:
        texts: list[str] = []
        for first in range(0, len(rows), batch_size):
            batch = tokenizer(
                rows[first : first + batch_size], padding=True, truncation=True, return_tensors="pt"
            ).to(setup.device)
            ids = model.generate(**batch, num_beams=beams, max_new_tokens=MOST_TOKENS)
            texts += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return texts

    return predict


def load_ctranslate2(setup: Setup) -> Predictor:
    library, converted = importlib.import_module("ctranslate2"), str(setup.scratch / "converted")
    library.converters.TransformersConverter(MODEL).convert(converted)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    translator = library.Translator(
        converted,
        setup.device,
        compute_type="float32",
        intra_threads=core_count(),
    )

    def predict(rows: list[str], beams: int, batch_size: int) -> list[str]:
        pieces = map(tokenizer.convert_ids_to_tokens, tokenizer(rows, truncation=True).input_ids)
        results = translator.translate_batch(
            list(pieces),
            max_batch_size=batch_size,
            beam_size=beams,
            max_decoding_length=MOST_TOKENS,
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return [str(tokenizer.decode(row, skip_special_tokens=True)) for row in ids]

    return predict


def with_t5mpi(setup: Setup, rows: list[Text], beams: int) -> Result:
    job = setup.write_job(rows, f'from = "{MODEL}"')
    settings = [f"decode.beams={beams}", f"decode.max_tokens={MOST_TOKENS}"]
    seconds, _ = seconds_of(*setup.t5mpi("predict", job, *settings))
    return Result(seconds, job.with_name("predictions.txt").read_text().splitlines())


def with_peer(predict: Predictor, rows: list[Text], beams: int, batch_size: int) -> Result:
    started = time.perf_counter()
    texts = predict([row["source_text"] for row in rows], beams, batch_size)
    return Result(time.perf_counter() - started, texts)


def prediction(setup: Setup) -> Iterator[Figure]:
    """Prediction with flan-t5-small"""
    rows = setup.xquad()[:ROWS]
    close_peer, slow_peer = load_ctranslate2(setup), load_transformers(setup)
    for search, beams in [("greedy", 1), ("4 beams", 4)]:
        before = with_t5mpi(setup, rows, beams)
        peers = {"CTranslate2": min(with_peer(close_peer, rows, beams, size) for size in (16, 64))}
        ours = (before.seconds + with_t5mpi(setup, rows, beams).seconds) / 2
        peers["transformers"] = with_peer(slow_peer, rows, beams, 16)
        for name, theirs in peers.items():
            pairs = zip(before.texts, theirs.texts, strict=True)
            remark = f"{sum(a.strip() == b.strip() for a, b in pairs)} equal outputs"
            yield Figure(
                f"{len(rows)} questions, {search}", ours, name, theirs.seconds, remark=remark
            )
