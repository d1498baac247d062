"""Every file in inputs/ is planned at its full size, and runs with a small model."""

import csv
import gzip
import json
import math
import os
import random
import re
import shutil

import pytest
from embedding import read_arrays
from launch import ROOT, driver, events, t5mpi
from shards import write_hub_split, write_tfds
from tiny import write_jsonl

ALL_NAMES = sorted(path.stem for path in (ROOT / "inputs").glob("*.toml"))
NAMES = [name for name in ALL_NAMES if not name.startswith("embed-")]
ROWS = 256  # The largest batch of a fine-tune.
WORDS = "the house river green seven people water music small city".split()  # A token each.
GIB = 2**30
SMALL = [
    *(f"model.{size}=8" for size in ("d_model", "d_ff", "d_kv")),
    *(f"model.{size}=2" for size in ("heads", "encoder_layers", "decoder_layers")),
]
BRIEFLY = ["run.device=cpu", "train.batch_size=2", "eval.max_rows=2", "decode.max_tokens=4"]


def write_stand_ins(data):
    """Files with the names and fields that the recipes describe, and rows of full length."""
    generator = random.Random(0)

    def rows(**lengths):
        return [
            {name: " ".join(generator.choices(WORDS, k=count)) for name, count in lengths.items()}
            for _ in range(ROWS)
        ]

    def write_csv(name, rows):
        with (data / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def write_squad(name):
        paragraphs = [
            {"context": row["context"], "qas": [{"question": "Which?", "answers": [row]}]}
            for row in rows(context=512, text=256)
        ]
        (data / name).write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))

    for folder in ("wmt", "squad", "cnn-dailymail", "xsum", "c4", "sst2", "msmarco", "pubmed"):
        (data / folder).mkdir(parents=True)
    for split in ("train", "validation", "test"):
        write_csv(f"{split}.csv", rows(source_text=512, target_text=128))
        pairs = [{"translation": row} for row in rows(en=256, de=256)]
        write_hub_split(data / "wmt/de-en", split, pairs)
        labelled = [f"{row['text']}\t{i % 2}\n" for i, row in enumerate(rows(text=20))]
        sst2 = data / f"sst2/{split.replace('validation', 'dev')}.tsv"
        sst2.write_text("".join(["sentence\tlabel\n", *labelled]))
        write_jsonl(data / f"cnn-dailymail/{split}.jsonl", rows(article=512, highlights=200))
        write_hub_split(data / "xsum/data", split, rows(document=1024, summary=256))
    article = [{"article": "river " * 16384, "abstract": "city " * 512}]
    write_jsonl(data / "pubmed/train.jsonl", article + rows(article=8, abstract=2))
    write_jsonl(data / "pubmed/validation.jsonl", article)
    for name in ("squad/train-v1.1.json", "squad/dev-v1.1.json", "xquad.en.json"):
        write_squad(name)
    write_jsonl(data / "triplets.jsonl", rows(query=64, positive=256, negative=256) * 2)
    for name in ("devset.csv", "testset_w_refs.csv"):
        write_csv(name, rows(mr=20, ref=20))
    for name in ("queries.dev.small.tsv", "collection.tsv"):
        (data / "msmarco" / name).write_text("1\tgreen river\n2\tsmall city\n")
    (data / "msmarco/bm25.trec").write_text("1 Q0 2 1 9.5 bm25\n1 Q0 1 2 7.1 bm25\n")
    (data / "msmarco/qrels.dev.small.tsv").write_text("1\t0\t1\t1\n")
    for name in ("c4-train.00000-of-01024", "c4-validation.00000-of-00008"):
        lines = "".join(json.dumps(row) + "\n" for row in rows(text=300))
        (data / f"c4/{name}.json.gz").write_bytes(gzip.compress(lines.encode(), 1))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "inputs", folder / "inputs")
    shutil.copy(ROOT / "input.toml", folder)
    write_stand_ins(folder / "data")
    return folder


def text_of(name):
    return (ROOT / "inputs" / f"{name}.toml").read_text()


def preset_of(name):
    """The preset with the shape of a recipe's model, which then needs no download."""
    named = re.findall(r'^(?:extends|from|preset) = "(.*?)"', text_of(name), re.MULTILINE)[-1]
    last_part = named.rpartition("/")[2].removesuffix(".toml")
    last_part = last_part.replace("monot5-base-msmarco", "t5-base")
    last_part = last_part.removesuffix("-prefixlm-it").removeprefix("sentence-")
    return preset_of(last_part) if last_part in NAMES else last_part


def model_of(name):
    """The hub keeps Gemma's tokenizer behind a licence."""
    stand_in = ["model.tokenizer=google-t5/t5-small"] if name == "t5gemma" else []
    return [f"model.preset={preset_of(name)}", *stand_in]


def options_of(name):
    """Those of the `check` command in a recipe's comment."""
    found = re.search(rf"t5mpi check inputs/{name}\.toml (.*)", text_of(name))
    return found[1].split() if found else []


@pytest.fixture(scope="module")
def plans(checkout):
    def check(name):
        words = [*options_of(name), *model_of(name), "--json"]
        return json.loads(t5mpi("check", f"inputs/{name}.toml", *words, cwd=checkout).stdout)

    return {name: check(name) for name in NAMES}


@pytest.mark.parametrize("name", [name for name in NAMES if options_of(name)])
def test_a_recipe_fits_the_cards_that_it_names(plans, name):
    plan, options = plans[name], options_of(name)
    ranks, memory = (options[options.index(option) + 1] for option in ("--ranks", "--memory"))
    assert (plan["device"], plan["grid"]["data"] * plan["grid"]["model"]) == ("cuda", int(ranks))
    # Each weight is on some card, in two bytes at least.
    least = 2 * plan["parameters"] / int(ranks)
    assert least < plan["bytes_per_rank"] < int(memory.removesuffix("GiB")) * GIB


def test_ul2_is_planned_for_16_cards_of_80_gib(plans):
    plan = plans["xsum-ul2"]
    assert plan["parameters"] == 19_459_613_696
    assert (plan["device"], plan["grid"]["data"] * plan["grid"]["model"]) == ("cuda", 16)
    # Masters and gradients in fp32 have to be somewhere.
    assert 8 * plan["parameters"] / 16 < plan["bytes_per_rank"] <= 77 * GIB
    assert "sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 " in plan["sbatch"]
    assert "jobs/finetune.slurm inputs/xsum-ul2.toml" in plan["sbatch"]


def table_row(name, plan):
    grid, options = plan["grid"], options_of(name)
    cells = [
        f"[{name}](../../inputs/{name}.toml)",
        preset_of(name),
        f"{grid['data'] * grid['model']} x {options[options.index('--memory') + 1][:-3]}",
        f"{grid['data']} x {grid['model']}",
        grid["shard"],
        grid["recompute"],
        plan["accumulate"],
        f"{plan['bytes_per_rank'] / GIB:.1f}",
        f"{plan['checkpoint_bytes'] / GIB:.2f}" if plan["checkpoint_bytes"] else "",
    ]
    return f"| {' | '.join(map(str, cells))} |\n"


def test_the_table_of_recipes_is_up_to_date(plans):
    page = ROOT / "docs/guide/grids.md"
    table = "".join(table_row(name, plans[name]) for name in NAMES if options_of(name))
    expected, found = re.subn(r"(\| \[[\w-]+\]\(\.\./\.\./inputs/.*\n)+", table, page.read_text())
    if os.environ.get("T5MPI_UPDATE_DOCS"):
        page.write_text(expected)
    assert found == 1
    assert page.read_text() == expected, "run this test with T5MPI_UPDATE_DOCS=1"


def run_small(checkout, command, name, *overrides):
    words = [*model_of(name), *SMALL, *BRIEFLY, *overrides]
    return t5mpi(command, f"inputs/{name}.toml", *words, cwd=checkout)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if name not in ("rerank", "xquad", "xsum-eval")]
)
def test_a_recipe_takes_two_steps_and_evaluates(checkout, name):
    run_small(checkout, "train", name, "train.steps=2")
    steps, scores = (events(checkout / "runs" / name, kind) for kind in ("train", "eval"))
    assert [step["step"] for step in steps] == [1, 2]
    assert all(0 < event["loss"] < math.inf for event in steps + scores)
    assert len(scores) == (3 if name == "mixture" else 1)


@pytest.mark.parametrize("name", ["cnn-dailymail", "squad", "wmt", "xsum"])
def test_a_recipe_finds_the_same_rows_in_the_hubs_files_and_in_tfds(tmp_path, name):
    def rows(split):
        texts = [f"{split} {number}" for number in range(3)]
        if name == "wmt":
            return [{"translation": {"de": text.upper(), "en": text}} for text in texts]
        fields = "article highlights context question document summary".split()
        return [
            {"answers": {"text": [text, "too"]}, **{field: field + text for field in fields}}
            for text in texts
        ]

    splits = {split: rows(split) for split in ("train", "validation")}
    for split, its_rows in splits.items():
        write_hub_split(tmp_path / "hub/data" / name / "config", split, its_rows)
    flat = {split: [row.get("translation", row) for row in splits[split]] for split in splits}
    write_tfds(tmp_path / "tfds/data" / name, "generated", flat)
    printed = []
    for folder in (tmp_path / "hub", tmp_path / "tfds"):
        shutil.copytree(ROOT / "inputs", folder / "inputs")
        words = [f"inputs/{name}.toml", "model.tokenizer=bytes", *BRIEFLY]
        printed.append(
            t5mpi(*words, "train.steps=1", program=driver("data_rows"), cwd=folder).stdout
        )
    batch, validation = map(json.loads, printed[0].splitlines())
    assert printed[0] == printed[1]
    assert len(batch) == len(validation) == 2 and not any(row in batch for row in validation)


@pytest.mark.parametrize("name", sorted({*ALL_NAMES} - {*NAMES}))
def test_a_recipe_embeds(checkout, name):
    data = checkout / "data"
    (data / "images").mkdir(exist_ok=True)
    (data / "sentences.txt").write_text("the house\nthe river\n")
    (data / "proteins.fasta").write_text(">sp|P1|A_B generated\nMKA\n")
    write_jsonl(data / "images/metadata.jsonl", [{"file_name": "1.png", "text": "a small city"}])
    t5mpi("embed", f"inputs/{name}.toml", "model.preset=t5-small", *SMALL, cwd=checkout)
    file, shapes = {
        "embed-sentences": ("sentences.npy", {"embeddings": (2, 8)}),
        "embed-proteins": ("proteins.h5", {"P1": (8,)}),
        "embed-captions": (
            "captions.safetensors",
            {"embeddings": (1, 512, 8), "attention_mask": (1, 512), "keys": (1, 5)},
        ),
    }[name]
    assert {key: array.shape for key, array in read_arrays(data / file).items()} == shapes


def test_xquad_is_scored(checkout):
    assert "squad_f1" in json.loads(run_small(checkout, "eval", "xquad").stdout)


def test_ms_marco_is_reranked(checkout):
    assert json.loads(run_small(checkout, "rank", "rerank").stdout)["mrr"] in (50, 100)


def test_the_run_of_xsum_is_scored(checkout):
    run_small(checkout, "train", "xsum", "train.steps=2")
    scored = t5mpi("eval", "inputs/xsum-eval.toml", *BRIEFLY, cwd=checkout)
    assert "runs/xsum" in scored.stderr
    assert "rouge2" in json.loads(scored.stdout)
