"""The contrastive loss, against sentence-transformers and across grids."""

import json
import types
from pathlib import Path
from typing import Any

import emulated
import gemma_oracle
import numpy as np
import pytest
from launch import EMULATED, events, t5mpi
from model_folders import new_folder, save_family
from oracle import exact_norm
from sentence_folders import load_embedder, save_embedder
from tiny import (
    GRADIENT_STEP,
    Tiny,
    assert_close,
    assert_identical,
    generated_rows,
    gradients,
    losses,
    tensors,
    write_jsonl,
)

EVERY_POOLING = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
NEGATIVES = 'data.negatives=["hard[0]", "hard[1]"]'
EXACT = ["run.device=reference", "run.precision=fp64", "data.shuffle=false"]
CONTRASTIVE = ["data.objective=contrastive", "train.batch_size=7"]


def triplets(count: int, seed: int) -> list[dict[str, Any]]:
    texts = [row["source_text"] for row in generated_rows(4 * count, seed, longest=18)]
    return [
        {"source_text": texts[i], "target_text": texts[i + 1], "hard": texts[i + 2 : i + 4]}
        for i in range(0, len(texts), 4)
    ]


ROWS, DEV_ROWS = triplets(15, 0), triplets(9, 1)


@pytest.fixture(scope="module")
def project(tmp_path_factory: pytest.TempPathFactory) -> Tiny:
    tiny = Tiny(tmp_path_factory.mktemp("contrastive"))
    write_jsonl(tiny.data, ROWS)
    write_jsonl(tiny.dev, DEV_ROWS)
    prompts = {"query": "find: ", "document": "in "}
    modules = "tanh normalize linear"
    save_embedder(tiny.folder / "full", EVERY_POOLING, modules, False, prompts=prompts)
    return tiny


def start_of(project: Tiny) -> list[str]:
    return [*CONTRASTIVE, f"model.from={project.folder / 'full'}", NEGATIVES]


def exact_embedder(folder: Path) -> Any:
    model = load_embedder(folder).double().eval()
    for norm in model.modules():
        if type(norm).__name__ == "T5LayerNorm":  # Its own forward drops to fp32.
            norm.forward = types.MethodType(exact_norm, norm)
    return model


def their_loss(model: Any, rows: list[dict[str, Any]], negatives: int, scale: float = 20) -> Any:
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    columns = zip(
        *([row["source_text"], row["target_text"], *row["hard"][:negatives]] for row in rows),
        strict=True,
    )
    features = [
        model.preprocess(list(texts), prompt=model.prompts["document" if index else "query"])
        for index, texts in enumerate(columns)
    ]
    return MultipleNegativesRankingLoss(model, scale)(features, None)


def their_gradients(model: Any) -> dict[str, Any]:
    found = {name: p.grad.numpy() for name, p in model[0].auto_model.named_parameters()}
    for index, module in list(enumerate(model))[2:]:
        found |= {f"{index}_Dense.{n}": p.grad.numpy() for n, p in module.named_parameters()}
    return found


@pytest.mark.parametrize("start", ["embedder", "whole model"])
def test_the_loss_and_every_gradient_equal_sentence_transformers(project: Tiny, start: str) -> None:
    if start == "embedder":
        folder, negatives, scale, words = project.folder / "full", 2, 20, start_of(project)
    else:
        folder, negatives, scale = new_folder(project.folder / "whole"), 0, 8
        words = [*CONTRASTIVE, f"model.from={folder}", "train.temperature=0.125"]
    words += [*EXACT, "model.dropout=0"]
    output = project.train(start, *words, *GRADIENT_STEP, "train.accumulate=2")
    model = exact_embedder(folder)
    loss = their_loss(model, ROWS[:7], negatives, scale)
    loss.backward()
    assert losses(output) == [pytest.approx(loss.item(), rel=1e-9)]
    assert_close(gradients(output), their_gradients(model), 1e-9)

    words += [f"data.validation={project.dev}", "--weights", "initial"]
    scored = json.loads(project.run("eval", start, *words, ranks=2).stdout)
    parts = [DEV_ROWS[:7], DEV_ROWS[7:]]
    total = sum(len(rows) * their_loss(model, rows, negatives, scale).item() for rows in parts)
    assert scored["loss"] == pytest.approx(total / len(DEV_ROWS), rel=1e-9)


@pytest.mark.parametrize("family", ["longt5", "t5gemma"])
def test_the_export_of_another_family_has_the_runs_validation_loss(
    project: Tiny, family: str
) -> None:
    folder = project.folder / family
    if family == "longt5":
        keys = {"encoder_attention_type": "transient-global", "global_block_size": 4}
        save_family(folder, "LongT5", has_head=False, local_radius=3, **keys)
    else:
        gemma_oracle.save(folder, "unequal")
    words = [f"model.from={folder}", NEGATIVES, f"data.validation={project.dev}", "eval.max_rows=7"]
    output = project.train(f"{family}-run", *CONTRASTIVE, *words, "train.steps=1")
    model = load_embedder(output / "model").eval()
    if family == "t5gemma":  # In transformers 5 it is one wider than in Google's code.
        model[0].auto_model.encoder.config.sliding_window -= 1
    expected = their_loss(model, DEV_ROWS[:7], 2).item()
    assert events(output, "eval")[-1]["loss"] == pytest.approx(expected, rel=1e-4)


SWITCH = ["model.preset=switch-base-8", "model.experts=3", "model.expert_capacity=5"]
GRIDS = [
    ((1, 1), ["train.accumulate=3", "grid.recompute=layers"]),
    ((3, 1), ["train.accumulate=2", "grid.shard=parameters"]),
    ((2, 2), ["grid.shard=optimizer", "grid.sequence_parallel=false"]),
    ((1, 3), ["train.accumulate=2", "grid.sequence_parallel=true"]),
]


@pytest.mark.parametrize("kind", ["embedder", "lora", "switch"])
def test_every_grid_and_accumulation_equals_one_rank_with_dropout(project: Tiny, kind: str) -> None:
    """The third batch has one row, so most micro-batches are empty."""
    words = [*CONTRASTIVE, *SWITCH] if kind == "switch" else start_of(project)
    words += ["lora.rank=2", "lora.dropout=0.1"] if kind == "lora" else []
    words += [*EXACT, "train.steps=3", f"data.validation={project.dev}"]
    expected = project.train(f"{kind}-alone", *words)
    for index, (grid, choices) in enumerate(GRIDS if kind == "embedder" else GRIDS[2:]):
        output = project.train(f"{kind}-{index}", *words, *choices, grid=grid)
        assert_close(tensors(output, "optimizer"), tensors(expected, "optimizer"), 1e-9)
        for event in ("train", "eval"):
            ours, theirs = ([e["loss"] for e in events(run, event)] for run in (output, expected))
            assert ours == pytest.approx(theirs, rel=1e-9) and theirs


def test_a_text_gets_other_dropout_as_a_document_than_as_a_query(project: Tiny) -> None:
    """Else each query's cosine with itself is 1, and at this temperature no loss is left."""
    words = ["data.target=source_text", "train.temperature=1e-4", "model.dropout=0.9"]
    assert losses(project.train("same", *CONTRASTIVE, *words, "train.steps=1"))[0] > 1


@pytest.mark.parametrize(
    "device, precision, limit",
    [("cpu", "fp32", 1e-4), ("cuda", "fp32", 1e-4), ("cuda", "bf16", 0.2), ("cuda", "fp16", 0.03)],
)
def test_each_back_end_agrees_with_the_reference(
    project: Tiny, device: str, precision: str, limit: float
) -> None:
    # With max pooling, a rounding can choose another token.
    folder = project.folder / "smooth"
    if not folder.exists():
        save_embedder(folder, "weightedmean", "tanh")
    words = [*CONTRASTIVE, f"model.from={folder}", NEGATIVES, *GRADIENT_STEP, "data.shuffle=false"]
    expected = gradients(project.train("exact", *words, *EXACT))
    options = {"program": EMULATED, "env": emulated.machine()} if device == "cuda" else {}
    words += [f"run.device={device}", f"run.precision={precision}", "train.accumulate=2"]
    found = gradients(project.train(device + precision, *words, grid=(2, 1), **options))
    for name, gradient in expected.items():
        assert np.linalg.norm(found[name] - gradient) < limit * np.linalg.norm(gradient), name


@pytest.mark.parametrize("lora", [0, 2])
def test_a_run_resumes_and_exports_the_vectors_that_embed_gives(project: Tiny, lora: int) -> None:
    start = start_of(project) if lora else [*CONTRASTIVE, "embed.pooling=lasttoken"]
    words = [*start, f"lora.rank={lora}", "data.query_prompt=Q: ", "data.validation_split=3"]
    words += ["data.max_source_tokens=12", "data.max_target_tokens=12"]
    project.train(f"resumed-{lora}", *words, "train.steps=2")
    output = project.train(f"resumed-{lora}", *words)
    assert_identical(output, project.train(f"unbroken-{lora}", *words))
    assert "2 + 0 layers" in t5mpi("inspect", output).stdout

    texts = [row["source_text"] for row in DEV_ROWS]
    expected = load_embedder(output / "model").encode_query(texts)
    assert ".encode_query(texts)" in (output / "model/README.md").read_text()
    words += [f"predict.input={project.dev}", "embed.prompt_name=query", "--weights", "best"]
    project.run("embed", output.name, *words)
    assert np.abs(np.load(output / "embeddings.npy") - expected).max() < 1e-5


def test_a_runs_limit_for_queries_cuts_no_document_and_no_caption(project: Tiny) -> None:
    output = project.train("short", *CONTRASTIVE, "data.max_source_tokens=4", "train.steps=1")
    words = ["embed", output, f"predict.input={project.dev}", "run.precision=fp32"]
    t5mpi(*words)
    expected = load_embedder(output / "model").encode([row["source_text"] for row in DEV_ROWS])
    assert np.abs(np.load(output / "embeddings.npy") - expected).max() < 1e-5

    output = project.train("text", "data.max_source_tokens=4", "train.steps=1")
    t5mpi("embed", output, *words[2:], "embed.form=sd3", f"predict.output={output / 'sd3.npy'}")
    assert np.load(output / "sd3.npy").shape[1] == 256


def test_a_resume_with_another_temperature_scores_the_best_again(project: Tiny) -> None:
    words = [*CONTRASTIVE, f"data.validation={project.dev}"]
    project.train("warmer", *words, "train.steps=1")
    output = project.train("warmer", *words, "train.steps=3", "train.temperature=1")
    words += ["train.temperature=1", "--weights", "best"]
    best = json.loads(project.run("eval", "warmer", *words).stdout)
    scored = events(output, "rescore") + events(output, "eval")[1:]
    assert [event["step"] for event in scored] == [1, 3]
    assert best["loss"] == pytest.approx(min(event["loss"] for event in scored))


def test_a_vocabulary_is_trained_on_the_documents_too(project: Tiny) -> None:
    import sentencepiece

    rows = [{"source_text": "abc", "target_text": "déf", "hard": ["ñ", "ü"]}] * 9
    data, model = write_jsonl(project.folder / "accents.jsonl", rows), project.folder / "own.model"
    words = [f"data.train={data}", f"model.tokenizer={model}", "model.vocab_size=400"]
    project.run("vocab", "vocab", *CONTRASTIVE, NEGATIVES, *words)
    pieces = sentencepiece.SentencePieceProcessor(str(model))
    assert not any(map(pieces.is_byte, pieces.encode("aéñü")))


def test_the_adapter_of_an_encoder_loads_on_its_whole_base(project: Tiny) -> None:
    import peft
    import torch
    from transformers import T5EncoderModel

    base = new_folder(project.folder / "base")
    output = project.train("adapted", *CONTRASTIVE, f"model.from={base}", "lora.rank=2")
    t5mpi("export", output / "adapter", output / "again")
    theirs = peft.PeftModel.from_pretrained(
        T5EncoderModel.from_pretrained(base), output / "adapter"
    )
    ids = torch.tensor([[70, 80, 90, 1]])
    for folder in ("model", "again"):
        ours = T5EncoderModel.from_pretrained(output / folder)(ids)[0]
        assert torch.allclose(ours, theirs(ids)[0], atol=1e-5)


@pytest.mark.parametrize(
    "words, expected",
    [
        (["data.objective=supervised", NEGATIVES], "data.negatives is for"),
        (["eval.metrics=bleu"], "only the loss"),
        (["embed.pooling=none"], "one vector for each text"),
        (["train.batch_size=1"], "nothing to tell apart"),
        (["data.validation_split=1"], "the loss is always 0"),
        (["train.batch_tokens=100"], "Set train.batch_size instead"),
        (['data.negatives=["hard[]"]'], "train.jsonl:1: data.negatives"),
        (['data.mixture=[{name="a"}, {name="b", negatives=["hard[0]"]}]'], "as many negatives"),
        (['data.mixture=[{name="a"}, {name="b", objective="ul2"}]'], "must all be contrastive"),
    ],
)
def test_what_cannot_be_trained_is_refused(project: Tiny, words: list[str], expected: str) -> None:
    assert expected in project.run("train", "refused", *CONTRASTIVE, *words, expect=2).stderr


def test_an_embedder_from_an_untied_model_is_averaged_with_its_export(project):
    base = project.train("untied", "model.tie_embeddings=false", "train.steps=1") / "model"
    output = project.train("averaged", *CONTRASTIVE, f"model.from={base}", "train.steps=1")
    mean = project.folder / "mean"
    t5mpi("export", output, output / "model", mean)
    pooling = mean / "1_Pooling/config.json"
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | {"include_prompt": False}))
    refusal = t5mpi("export", output, mean, project.folder / "soup", expect=2).stderr
    assert "differ in their sentence_transformers_modules" in refusal
