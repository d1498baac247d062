"""Choices and rankers on the emulated GPU, against `score` on the reference back end."""

from typing import Any

import emulated
import numpy as np
import pytest
from launch import EMULATED, read_jsonl
from tiny import Tiny, write_jsonl

# An expert's capacity is that of one choice, and not of all of a row's.
SWITCH = ["model.preset=switch-base-8", "model.experts=2", "model.expert_capacity=2"]
FUSED = ["model.d_kv=64", "model.heads=1", "run.precision=bf16"]


@pytest.mark.parametrize(("model", "ranks", "limit"), [(SWITCH, 2, 1e-5), (FUSED, 1, 3e-2)])
def test_choices_that_share_a_source_score_as_they_do_alone(
    tiny: Tiny, model: list[str], ranks: int, limit: float
) -> None:
    options = [["tail", "f", "ox"], ["t", "f"], ["feet", "", "to", "t"]]
    rows = [{"query": "q", "document": "".join(own), "options": own} for own in options]
    pairs = write_jsonl(tiny.folder / "pairs.jsonl", rows)
    settings = [*model, f"predict.input={pairs}", "data.source={query} {document}:"]

    def records(command: str, *words: str, **launch: Any) -> list[dict[str, Any]]:
        output = tiny.folder / f"{command}.jsonl"
        tiny.run(command, "run", *settings, *words, f"predict.output={output}", **launch)
        return read_jsonl(output)

    on_gpu = ["run.device=cuda", f"grid.model={ranks}"]
    gpu = {"program": EMULATED, "env": emulated.machine(card="A100"), "ranks": ranks}
    alone = records("score", "data.target=options[]", "run.device=reference")
    chosen = records("predict", "data.choices=options[]", *on_gpu, **gpu)
    for ours, theirs in zip(chosen, alone, strict=True):
        sums = np.array([candidate["log_probability"] for candidate in theirs["candidates"]])
        assert np.log(ours["probabilities"]) + np.logaddexp.reduce(sums) == pytest.approx(
            sums, rel=limit
        )
    expected = [r["score"] for r in records("rank", "rank.tokens=t,~", "run.device=reference")]
    ranked = records("rank", "rank.tokens=t,~", *on_gpu, **gpu)
    assert [record["score"] for record in ranked] == pytest.approx(expected, abs=limit)
