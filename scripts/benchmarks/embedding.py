"""sentence-t5-base in fp32 beside sentence-transformers.

t5mpi is timed from launch to exit. The peer is timed with its model already loaded and warm. It
sorts the rows by length, and its better time with batches of 32, its default, and of 128 counts.
"""

import importlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measuring import Figure, Setup, run, seconds_of

MODEL, PEER = "sentence-transformers/sentence-t5-base", "sentence-transformers"


def write_job(setup: Setup, texts: list[str]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=setup.scratch))
    (folder / "rows.txt").write_text("".join(f"{text}\n" for text in texts))
    (folder / "input.toml").write_text(
        f'[run]\noutput = "run"\n[model]\nfrom = "{MODEL}"\n'
        '[predict]\ninput = "rows.txt"\noutput = "vectors.npy"\n'
    )
    run(*setup.t5mpi("check", folder / "input.toml"))  # Downloads are not to be timed.
    return folder / "input.toml"


def with_peer(model: Any, texts: list[str], batch_size: int) -> tuple[float, Any]:
    started = time.perf_counter()
    vectors = model.encode(texts, batch_size=batch_size)
    return time.perf_counter() - started, vectors


def embedding(setup: Setup) -> Iterator[Figure]:
    """Embedding with sentence-t5-base"""
    library = importlib.import_module("sentence_transformers")
    model = library.SentenceTransformer(MODEL, device=setup.device).float()
    pairs = [row["source_text"].split(" context: ") for row in setup.xquad()]
    questions = [question.removeprefix("question: ") for question, _ in pairs]
    passages = list(dict.fromkeys(passage for _, passage in pairs))
    model.encode(questions[:32])
    for name, rows in [("questions", questions), ("passages", passages)]:
        texts = [" ".join(text.split()) for text in rows[:: setup.every]]
        job = write_job(setup, texts)
        before, _ = seconds_of(*setup.t5mpi("embed", job))
        theirs, expected = min(
            (with_peer(model, texts, size) for size in (32, 128)), key=lambda timed: timed[0]
        )
        after, _ = seconds_of(*setup.t5mpi("embed", job))
        error = np.abs(np.load(job.with_name("vectors.npy")) - expected).max()
        remark = f"the vectors differ by {error:.0e} at most"
        yield Figure(f"{len(texts)} {name}", (before + after) / 2, PEER, theirs, remark=remark)
