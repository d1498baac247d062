"""Prediction in fp32 and int8 beside CTranslate2, and in fp32 beside transformers.

t5mpi is timed from launch to exit, with its default batch. The peers are timed from the loading of
the model to the last text, in a Python that has imported them and the tokenizer. CTranslate2 reads
a model that was converted and quantized beforehand, at its best batch size. It and t5mpi take three
turns, and the fastest of each counts. transformers runs once, with batches of 16 in the file's
order, as larger ones hold more padding.
"""

import importlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import transformers
from measuring import Figure, Setup, core_count, rounded, seconds_of

ROWS, SINGLE_ROWS, TURNS = 200, 20, 3
COMPUTE_TYPES = {"fp32": "float32", "int8": "int8"}


class Result(NamedTuple):
    seconds: float
    texts: list[str]
    batch_size: int = 0

    def equal_to(self, other: "Result") -> int:
        return sum(a.strip() == b.strip() for a, b in zip(self.texts, other.texts, strict=False))


@dataclass
class Workload:
    setup: Setup
    name: str
    model: str
    sources: list[str]
    beams: int
    most_tokens: int

    def with_t5mpi(self, precision: str, rows: int, *settings: str) -> Result:
        texts = [{"source_text": source, "target_text": "-"} for source in self.sources[:rows]]
        job = self.setup.write_job(texts, f'from = "{self.model}"')
        search = [f"decode.beams={self.beams}", f"decode.max_tokens={self.most_tokens}", *settings]
        seconds, _ = seconds_of(*self.setup.t5mpi("predict", job, *search, precision=precision))
        return Result(seconds, job.with_name("predictions.txt").read_text().splitlines())

    def with_transformers(self) -> Result:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        started, texts = time.perf_counter(), []
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(self.model).to(self.setup.device)
        for first in range(0, len(self.sources), 16):
            batch = tokenizer(
                self.sources[first : first + 16], padding=True, truncation=True, return_tensors="pt"
            ).to(self.setup.device)
            ids = model.generate(**batch, num_beams=self.beams, max_new_tokens=self.most_tokens)
            texts += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return Result(time.perf_counter() - started, texts)

    def with_ctranslate2(self, precision: str, rows: int, batch_size: int) -> Result:
        library, compute_type = importlib.import_module("ctranslate2"), COMPUTE_TYPES[precision]
        converted = self.setup.scratch / f"{self.name}-{precision}"
        if not converted.exists():
            converter = library.converters.TransformersConverter(self.model)
            converter.convert(str(converted), quantization=compute_type)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        started = time.perf_counter()
        translator = library.Translator(
            str(converted), self.setup.device, compute_type=compute_type, intra_threads=core_count()
        )
        sources = tokenizer(self.sources[:rows], truncation=True).input_ids
        results = translator.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, sources)),
            max_batch_size=batch_size,
            beam_size=self.beams,
            max_decoding_length=self.most_tokens,
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        texts = [str(tokenizer.decode(row, skip_special_tokens=True)) for row in ids]
        return Result(time.perf_counter() - started, texts, batch_size)

    def best_batch(self, precision: str) -> int:
        """Halves or doubles the batch for as long as that gains."""
        best = self.with_ctranslate2(precision, ROWS, 16)
        for sizes in [(32, 64, 128), (8, 4, 2)]:
            for size in sizes:
                result = self.with_ctranslate2(precision, ROWS, size)
                if result.seconds >= best.seconds:
                    break
                best = result
            if best.batch_size != 16:
                break
        return best.batch_size

    def in_turns(self, precision: str, rows: int, batch_size: int) -> tuple[Result, Result, str]:
        """Our fastest, CTranslate2's, and the range of the ratio."""
        settings = ["decode.batch_size=1"] if batch_size == 1 else []
        ours, theirs = [], []
        for _ in range(TURNS):
            ours.append(self.with_t5mpi(precision, rows, *settings))
            theirs.append(self.with_ctranslate2(precision, rows, batch_size))
        ratios = sorted(b.seconds / a.seconds for a, b in zip(ours, theirs, strict=True))
        return min(ours), min(theirs), f"{rounded(ratios[0])} to {rounded(ratios[-1])} by turn"

    def figures(self) -> Iterator[Figure]:
        for precision in COMPUTE_TYPES if self.setup.device == "cpu" else ["fp32"]:
            ours, theirs, spread = self.in_turns(precision, ROWS, self.best_batch(precision))
            case, remark = (
                f"{ROWS} {self.name}, {precision}",
                f"{spread}; batch {theirs.batch_size}",
            )
            if precision == "fp32":
                exact = ours, theirs
                remark += f"; {theirs.equal_to(ours)} equal outputs"
            else:
                remark += (
                    f"; {ours.equal_to(exact[0])} and {theirs.equal_to(exact[1])} equal fp32's"
                )
            yield Figure(case, ours.seconds, "CTranslate2", theirs.seconds, remark=remark)
            if precision == "fp32":
                slow = self.with_transformers()
                remark = f"{slow.equal_to(ours)} equal outputs"
                yield Figure(case, ours.seconds, "transformers", slow.seconds, remark=remark)
            ours, theirs, spread = self.in_turns(precision, SINGLE_ROWS, 1)
            case = f"{SINGLE_ROWS} {self.name}, one at a time, {precision}"
            yield Figure(case, ours.seconds, "CTranslate2", theirs.seconds, remark=spread)


def prediction(setup: Setup) -> Iterator[Figure]:
    """Prediction"""
    prompts = [row["source_text"] for row in setup.xquad()[:ROWS]]
    questions = [prompt.removeprefix("question: ").split(" context: ")[0] for prompt in prompts]
    english = [f"translate English to German: {question}" for question in questions]
    yield from Workload(setup, "answers", "google/flan-t5-small", prompts, 1, 32).figures()
    yield from Workload(setup, "translations", "google-t5/t5-small", english, 4, 64).figures()
