"""The model card of an export, as the hub's own client and a Markdown parser read it."""

import shutil
import socket

import pytest
import tomllib
from huggingface_hub import ModelCard
from launch import events, t5mpi
from markdown_it import MarkdownIt
from model_folders import run_card
from tiny import Tiny, checkpoints

AWKWARD = "x\n---\n```\n<script>| [a](b) *c* `d` \"e\" 'f' &amp; # é😀\u2028"
FILE_NAME = '<b>a|b *c* [d](e) `f` &lt; "g": #é😀.jsonl'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tiny = Tiny(tmp_path_factory.mktemp("card"))
    dev = shutil.copy(tiny.dev, tiny.folder / FILE_NAME)
    words = [f"data.validation={dev}", f"data.test={tiny.data}", "eval.every=2"]
    words += [f"data.source={AWKWARD}{{source_text}}", "eval.metrics=chrf", "decode.max_tokens=4"]
    return tiny.train("run", *words, "checkpoint.keep=all", "checkpoint.every=2")


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def parsed(folder):
    return MarkdownIt("commonmark").enable("table").parse(card_of(folder).text)


def blocks(folder):
    return {token.info: token.content for token in parsed(folder) if token.type == "fence"}


def scores(folder):
    results = card_of(folder).data.eval_results or []
    return {(each.dataset_split, each.metric_type): each.metric_value for each in results}


def logged(run, kind, step):
    (event,) = [event for event in events(run, kind) if event["step"] == step]
    split = "validation" if kind == "eval" else kind
    return {(split, name): pytest.approx(event[name], abs=5.1e-5) for name in ("loss", "chrf")}


def test_it_has_the_scores_of_its_weights(run, tmp_path):
    best = events(run, "test")[0]["step"]
    assert scores(run / "model") == logged(run, "eval", best) | logged(run, "test", best)
    t5mpi("export", checkpoints(run)[0], tmp_path / "early")
    assert best != 2 and scores(tmp_path / "early") == logged(run, "eval", 2)


def test_it_names_no_place_and_users_text_stays_text(run):
    text = (run / "model" / "README.md").read_text()
    assert run.parent.name not in text and f" {socket.gethostname()}" not in text
    assert card_of(run / "model").data.eval_results[0].dataset_name == FILE_NAME
    inlines = [token.children for token in parsed(run / "model") if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    assert FILE_NAME in ["".join(child.content for child in children) for children in inlines]
    settings = tomllib.loads(blocks(run / "model")["toml"])
    assert settings["data"]["source"] == AWKWARD + "{source_text}"
    assert settings["optimizer"] == {"name": "adamw", "learning_rate": 0.01}
    assert settings["train"] == {"batch_size": 8, "steps": 4}


def test_its_code_runs(run, capsys):
    assert run_card(run / "model")["texts"] == [AWKWARD + "{source_text}"]
    assert capsys.readouterr().out.startswith("[")


def test_an_export_passes_it_on_and_keeps_what_the_user_wrote(run, tmp_path):
    own = (run / "model" / "README.md").read_text()
    for source in (run, run / "model"):
        t5mpi("export", source, tmp_path)
        assert (tmp_path / "README.md").read_text() == own
    for mine in (own.replace("# ", "# My "), own + "More.\n", "Mine.\n"):
        (tmp_path / "README.md").write_text(mine)
        assert "so it stays" in t5mpi("export", run, tmp_path).stderr
        assert (tmp_path / "README.md").read_text() == mine


def test_an_adapter_and_a_mixture_on_a_local_base(run, tiny):
    task = f'train = "{tiny.data}", validation = "{tiny.dev}"'
    mixture = f'data.mixture=[{{name = "a", {task}}}, {{name = "b", rate = 2, {task}}}]'
    output = tiny.train("lora", f"model.from={run / 'model'}/", "lora.rank=2", mixture)
    for name, library in [("model", "transformers"), ("adapter", "peft")]:
        card = card_of(output / name)
        assert (card.data.library_name, card.data.base_model) == (library, None)
        assert [each.dataset_type for each in card.data.eval_results] == ["a", "b"]
        assert not any(folder.name in str(card) for folder in (run.parent, tiny.folder))
        assert tomllib.loads(blocks(output / name)["toml"])["data"]["mixture"][1]["rate"] == 2
