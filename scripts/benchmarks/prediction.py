#!/usr/bin/env python3
"""Times prediction on XQuAD rows in fp32: t5mpi, transformers and, if installed, CTranslate2.

t5mpi is timed from launch to exit. The peers are timed with their models already loaded, on batches
of 16: transformers in the file's order, and CTranslate2 sorted by length, as it does by itself.
"""

import argparse
import importlib
import importlib.util
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import transformers

MODEL, BATCH, MOST_TOKENS = "google/flan-t5-small", 16, 32
Predictor = Callable[[list[str], int], list[str]]


def questions(path: Path) -> list[str]:
    return [
        f"question: {item['question']} context: {paragraph['context']}"
        for article in json.loads(path.read_text())["data"]
        for paragraph in article["paragraphs"]
        for item in paragraph["qas"]
    ]


def with_t5mpi(program: str, folder: Path) -> Predictor:
    def predict(rows: list[str], beams: int) -> list[str]:
        lines = [json.dumps({"source_text": row}) + "\n" for row in rows]
        (folder / "rows.jsonl").write_text("".join(lines))
        (folder / "input.toml").write_text(
            f'[run]\ndevice = "cpu"\nprecision = "fp32"\n[model]\nfrom = "{MODEL}"\n'
            f"[decode]\nbeams = {beams}\nmax_tokens = {MOST_TOKENS}\n"
            '[predict]\ninput = "rows.jsonl"\noutput = "predictions.txt"\n'
        )
        subprocess.run([program, "predict", folder / "input.toml"], check=True, capture_output=True)
        return (folder / "predictions.txt").read_text().splitlines()

    return predict


def with_transformers() -> Predictor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)

    def predict(rows: list[str], beams: int) -> list[str]:
        texts: list[str] = []
        for first in range(0, len(rows), BATCH):
            batch = tokenizer(
                rows[first : first + BATCH], padding=True, truncation=True, return_tensors="pt"
            )
            ids = model.generate(**batch, num_beams=beams, max_new_tokens=MOST_TOKENS)
            texts += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return texts

    return predict


def with_ctranslate2(folder: Path) -> Predictor:
    library = importlib.import_module("ctranslate2")
    library.converters.TransformersConverter(MODEL).convert(str(folder / "converted"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    translator = library.Translator(
        str(folder / "converted"),
        compute_type="float32",
        intra_threads=len(os.sched_getaffinity(0)),
    )

    def predict(rows: list[str], beams: int) -> list[str]:
        pieces = map(tokenizer.convert_ids_to_tokens, tokenizer(rows, truncation=True).input_ids)
        results = translator.translate_batch(
            list(pieces), max_batch_size=BATCH, beam_size=beams, max_decoding_length=MOST_TOKENS
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return [str(tokenizer.decode(row, skip_special_tokens=True)) for row in ids]

    return predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xquad", type=Path, help="xquad.en.json")
    parser.add_argument("--program", default="./t5mpi")
    parser.add_argument("--rows", type=int, default=500)
    options = parser.parse_args()
    rows = questions(options.xquad)[: options.rows]
    with tempfile.TemporaryDirectory() as name:
        predictors = {"t5mpi": with_t5mpi(options.program, Path(name))}
        predictors["transformers"] = with_transformers()
        if importlib.util.find_spec("ctranslate2"):
            predictors["CTranslate2"] = with_ctranslate2(Path(name))
        print("| beams | program | time | t5mpi is faster by | outputs equal to t5mpi's |")
        print("|---|---|---|---|---|")
        for beams in (1, 4):
            results = {}
            for program, predict in predictors.items():
                started = time.perf_counter()
                texts = predict(rows, beams)
                results[program] = (time.perf_counter() - started, texts)
                seconds, (our_seconds, our_texts) = results[program][0], results["t5mpi"]
                equal = sum(a.strip() == b.strip() for a, b in zip(texts, our_texts, strict=True))
                ratio = seconds / our_seconds
                print(
                    f"| {beams} | {program} | {seconds:.1f} s | {ratio:.2f} | {equal} |", flush=True
                )


if __name__ == "__main__":
    main()
