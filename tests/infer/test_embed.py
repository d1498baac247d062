"""`t5mpi embed` on texts, against sentence-transformers and transformers."""

import csv
import html
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from embedding import Embedding, assert_near, hidden_states, keys_of, load_encoder, read_arrays
from launch import EMULATED, EVERY_COMBINATION, ROOT, t5mpi
from model_folders import generated_sentences, new_folder, save_family
from oracle import byte_ids
from sentence_folders import load_embedder, save_embedder
from tiny import write_jsonl

TEXTS = [
    *generated_sentences(9, seed=3),
    "",
    " A  ΟΔΟΣ İ\u00a0&amp;lt;b&#x3E; it&#39;s\n",
    "x" * 600,
]
KEYS = [f"é/{index}.jpg" for index in range(len(TEXTS))]
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "Query: ", "document": "A passage: "}


def embedding_of(folder, model, texts=TEXTS):
    rows = [{"source_text": text, "name": f"é/{index}.jpg"} for index, text in enumerate(texts)]
    return Embedding(folder, model, write_jsonl(folder / "rows.jsonl", rows))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A whole one."""
    return new_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def states(model):
    encoder = load_encoder(model)
    return [hidden_states(encoder, [*byte_ids(text)[:-1][:511], 1]) for text in TEXTS]


@pytest.fixture
def job(tmp_path, model):
    return embedding_of(tmp_path, model)


@pytest.fixture(scope="module")
def prompted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompted") / "model"
    options = {"max_seq_length": 40, "prompts": PROMPTS, "default_prompt_name": "document"}
    return save_embedder(folder, tuple(POOLINGS), "tanh linear normalize", False, **options)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_pooling_is_sentence_transformers(job, states, pooling):
    import torch
    from sentence_transformers.sentence_transformer.modules import Pooling

    def pool(tokens):
        mask = torch.ones(1, len(tokens), dtype=torch.long)
        features = {"token_embeddings": torch.tensor(tokens)[None], "attention_mask": mask}
        return Pooling(tokens.shape[1], pooling)(features)["sentence_embedding"][0].numpy()

    job.run("", f"embed.pooling={pooling}", "embed.batch_tokens=50")
    expected = np.stack([pool(tokens) for tokens in states])
    found = np.load(job.folder / "run/embeddings.npy")
    growth = np.sqrt([[len(tokens)] for tokens in states]) if "sqrt" in pooling else 1
    assert_near(found / growth, expected / growth)
    assert "are truncated to 512" in job.log


@pytest.mark.parametrize(
    ("prompt", "ranks", "grid"),
    [
        ({}, 1, []),
        ({"prompt_name": "query"}, 4, ["grid.model=2", "embed.batch_tokens=2"]),
        (
            {"prompt": "Mine. "},
            2,
            ["grid.model=1", "grid.shard=parameters", "embed.batch_tokens=9"],
        ),
        ({"prompt": ""}, 1, ["run.device=reference", "run.precision=fp64"]),
    ],
)
def test_a_folder_gives_its_own_vectors_on_any_grid(tmp_path, prompted, prompt, ranks, grid):
    overrides = [f"embed.{key}={value}" for key, value in prompt.items()]
    found = embedding_of(tmp_path, prompted).arrays("out.npy", *overrides, *grid, ranks=ranks)
    assert found.keys() == {"embeddings"}
    assert_near(found["embeddings"], load_embedder(prompted).encode(TEXTS, **prompt))


@pytest.mark.parametrize("name", ["out.npy", "out.h5", "out.safetensors"])
def test_each_format_holds_the_tokens_vectors_with_offsets_and_keys(job, states, name):
    found = job.arrays(name, "embed.pooling=none", "embed.key=name", "embed.batch_tokens=4")
    assert found.keys() == {"embeddings", "offsets", "keys"} and keys_of(found) == KEYS
    assert found["offsets"].tolist() == np.cumsum([0, *map(len, states)]).tolist()
    assert_near(found["embeddings"], np.concatenate(states))
    stated = float(re.search(r"will take ([\d.]+) KiB", job.log)[1]) * 1024
    assert stated == pytest.approx(sum(array.nbytes for array in found.values()), rel=0.01)


def test_each_type_is_the_rounding_of_normalized_vectors(job, states):
    import torch

    means = torch.tensor(np.stack([tokens.mean(0) for tokens in states]))
    full = job.arrays("out.npy", "embed.normalize=true")["embeddings"]
    assert_near(full, torch.nn.functional.normalize(means).numpy())
    for dtype, expected, names in [
        ("fp16", full.astype(np.float16), ["out.npy", "out.h5"]),
        ("bf16", torch.tensor(full).bfloat16().float().numpy(), ["out.h5", "out.safetensors"]),
    ]:
        for name in names:
            found = job.arrays(name, "embed.normalize=true", f"embed.dtype={dtype}")["embeddings"]
            assert found.dtype == expected.dtype and np.array_equal(found, expected)
    found = job.arrays("out.h5", "embed.dtype=fp64", "run.precision=bf16")["embeddings"]
    assert found.dtype == np.float64 and 1e-5 < np.abs(found - means.numpy()).max() < 0.1


def as_in_diffusers(encoder, form, length):
    """The steps of the pipelines' encode_prompt."""
    from transformers import ByT5Tokenizer

    texts = TEXTS
    if form == "pixart":
        texts = [text.lower().strip() for text in TEXTS]
    if form == "wan":
        texts = [" ".join(html.unescape(html.unescape(text)).split()) for text in TEXTS]
    options = {"padding": "max_length", "max_length": length, "truncation": True}
    batch = ByT5Tokenizer()(texts, **options, return_tensors="pt")
    mask = batch.attention_mask
    states = encoder(batch.input_ids, mask if form in ("pixart", "wan") else None).last_hidden_state
    return (states * mask[..., None] if form == "wan" else states).numpy(), mask.numpy()


@pytest.mark.parametrize(
    ("form", "length", "name", "overrides"),
    [
        ("flux", 512, "out.safetensors", []),
        ("sd3", 256, "out.h5", []),
        ("cogvideox", 226, "out.npy", []),
        ("pixart", 300, "out.safetensors", []),
        ("pixart", 70, "out.h5", ["data.max_source_tokens=70", "grid.model=2"]),
        ("pixart", 70, "out.npy", ["data.max_source_tokens=70", "run.device=cuda"]),
        ("wan", 512, "out.safetensors", []),
    ],
)
def test_captions_are_padded_as_their_diffusion_model_expects(
    tmp_path, model, form, length, name, overrides
):
    if form == "wan":
        save_family(model := tmp_path / "umt5", "UMT5", True)
    options = {"ranks": 2} if "grid.model=2" in overrides else {}
    options |= {"program": EMULATED} if "run.device=cuda" in overrides else {}
    found = embedding_of(tmp_path, model).arrays(name, f"embed.form={form}", *overrides, **options)
    states, mask = as_in_diffusers(load_encoder(model), form, length)
    assert_near(found["embeddings"], states)
    assert np.array_equal(found["attention_mask"], mask)


def test_the_field_of_data_truncate_gives_way_behind_a_prompt(job, model):
    settings = ["data.source=<{source_text}>", "data.truncate=source_text", "embed.prompt=é: "]
    found = job.arrays("out.npy", *settings, "data.max_source_tokens=12")["embeddings"]
    assert_near(found[-1], hidden_states(load_encoder(model), byte_ids("é: <xxxxx>")).mean(0))


@pytest.mark.parametrize(("name", "moments"), [("out.h5", range(1, 20, 2)), ("out.npy", [2, 30])])
def test_a_run_that_is_killed_ten_times_gives_the_same_file(tmp_path, model, faults, name, moments):
    """Each attempt dies at a later one of the calls that change the output's files."""
    job = embedding_of(tmp_path, model, generated_sentences(40, seed=4))
    settings = ["embed.pooling=none", "embed.key=name", "embed.batch_tokens=4"]
    (tmp_path / "unbroken").mkdir()
    job.run(f"unbroken/{name}", *settings)
    for calls in moments:
        env = faults.environment("kill", path="*.partial/[op][ur]*", after=calls)
        job.run(name, *settings, env=env, expect=-signal.SIGKILL)
    assert not list(tmp_path.glob("*.npy")) and not (tmp_path / name).exists()
    assert "the settings have changed" in job.refusal(name, *settings, "embed.prompt=new")
    job.run(name, *settings)
    assert "Resuming after row" in job.log and not list(tmp_path.glob("*.partial"))
    for expected in (tmp_path / "unbroken").iterdir():
        assert (tmp_path / expected.name).read_bytes() == expected.read_bytes()


def test_the_keys_of_a_replaced_output_go_with_it(tmp_path, model):
    job = embedding_of(tmp_path, model, generated_sentences(3, seed=4))
    job.run("out.npy", "embed.key=name")
    assert (tmp_path / "out.keys.npy").exists()
    job.run("out.npy")
    assert not (tmp_path / "out.keys.npy").exists()


def test_memory_does_not_grow_with_the_rows(tmp_path):
    small = new_folder(tmp_path / "small", d_model=8, d_ff=8, num_heads=1, num_layers=1)

    def peak(rows):
        (tmp_path / "rows.txt").write_text("a\n" * rows)
        job = Embedding(tmp_path, small, tmp_path / "rows.txt")
        kib = job.peak_kib("out.npy", "embed.pooling=none", "embed.batch_tokens=256")
        assert len(np.load(tmp_path / "out.offsets.npy")) == rows + 1
        return kib

    rows = 1_000_000 if EVERY_COMBINATION else 100_000
    assert peak(rows) < peak(rows // 10) + 2048


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("out.jsonl", "", "End predict.output in .npy, .h5 or .safetensors"),
        ("out.npy", "embed.dtype=bf16", "NumPy has no bf16"),
        ("out.npy", "embed.prompt_name=querry", 'no prompt named "querry". It has none'),
        ("out.npy", "embed.prompt_name=a embed.prompt=b", "are both given"),
        ("out.h5", "embed.form=flux embed.pooling=mean", "pools nothing"),
        ("out.h5", "embed.key=source_text", "rows.jsonl:10: this row's key is empty"),
        ("weights.safetensors", "", "holds a model's tensors"),
        ("checkpoint.h5", "", "holds a model's tensors"),
    ],
)
def test_what_cannot_work_is_refused(job, model, name, overrides, message):
    shutil.copy(model / "model.safetensors", job.folder / "weights.safetensors")
    shutil.copy(ROOT / "tests/checkpoint/samples/version-1-adamw.h5", job.folder / "checkpoint.h5")
    assert message in job.refusal(name, *overrides.split())


def test_vectors_that_are_not_finite_are_not_stored(tmp_path, model):
    from model_folders import rewrite

    huge = shutil.copytree(model, tmp_path / "huge")
    rewrite(huge, lambda tensors: tensors["encoder.final_layer_norm.weight"].mul_(1e6))
    log = embedding_of(tmp_path, huge).refusal("out.npy", "embed.dtype=fp16", "embed.key=name")
    assert "a vector of row 0 passes the range of fp16" in log


def test_check_plans_for_embed_and_states_the_size(job):
    words = job.arguments("out.h5", "embed.form=flux", "--gpu", "h100", "--ranks", 2, "--json")
    checked = t5mpi("check", *words)
    plan = json.loads(checked.stdout)
    assert "jobs/embed.slurm" in plan["sbatch"] and plan["fits"] and not plan["warnings"]
    assert f"{len(TEXTS) * 512} vectors of 24 in fp32" in checked.stderr
    assert not (job.folder / "out.h5").exists()


@pytest.mark.skipif("T5MPI_TEST_DATA" not in os.environ, reason="a long form: set T5MPI_TEST_DATA")
def test_sentence_t5_gets_its_published_score_on_the_sts_benchmark(tmp_path):
    from scipy.stats import spearmanr
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/sentence-t5-base"
    with Path(os.environ["T5MPI_TEST_DATA"], "stsb-en-test.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    texts = [text for row in rows for text in row[:2]]
    expected = SentenceTransformer(name, device="cpu").float().encode(texts)
    for ranks in (1, 2):
        output = embedding_of(tmp_path, name, texts).run("out.npy", ranks=ranks, timeout=3000)
        found = read_arrays(output)["embeddings"]
        assert_near(found, expected)
        score = spearmanr((found[::2] * found[1::2]).sum(1), [float(row[2]) for row in rows])[0]
        assert round(100 * score, 2) == 85.52
