"""Runs that take only part of a model, or train only part of it."""

import json
import shutil

import numpy as np
import oracle
import pytest
from launch import t5mpi
from pair import FP64, Pair
from tiny import GRADIENT_STEP, assert_close, assert_identical, gradients, losses, tensors

NO_STEPS = "train.steps=0"
EMBEDDING, HEAD = "shared.weight", "lm_head.weight"
NORM = "decoder.final_layer_norm.weight"


@pytest.fixture
def untied(tmp_path):
    return Pair(tmp_path, "gated", "float64")


@pytest.fixture
def tied(tmp_path):
    return Pair(tmp_path, "original", "float64")


def unchanged(output, pair):
    """The names of the run's tensors that are still the source's, bit for bit."""
    source = oracle.arrays(pair.model)
    found = tensors(output).items()
    return {name for name, array in found if np.array_equal(array, source.get(name))}


def refusal(pair, *overrides, name="refused"):
    return pair.tiny.run("train", name, *overrides, expect=2).stderr


@pytest.mark.parametrize(
    ("globs", "is_frozen", "grid"),
    [
        ("encoder.*", lambda name: name.startswith("encoder."), (1, 1)),
        ("encoder.*,shared.*", lambda name: name.startswith(("encoder.", "shared.")), (1, 1)),
        ("shared.weight", lambda name: name == EMBEDDING, (1, 1)),
        ("*.q.weight", lambda name: ".q." in name, (2, 2)),
        ("*.k.weight,*.wi_1.*", lambda name: ".k." in name or ".wi_1." in name, (1, 1)),
        ("*coder.*,shared.*", lambda name: name != HEAD, (1, 1)),
    ],
)
def test_frozen_tensors_stay_and_the_others_have_autograds_gradients(
    untied, globs, is_frozen, grid
):
    settings = [*FP64, *GRADIENT_STEP, "optimizer.weight_decay=0.1", f"model.freeze={globs}"]
    output = untied.tiny.train("run", *settings, grid=grid)
    expected = untied.gradients(untied.loss(1))
    frozen = set(filter(is_frozen, expected))
    assert unchanged(output, untied) == frozen
    assert not {path.split("/")[0] for path in tensors(output, "optimizer")} & frozen
    assert_close(gradients(output), {n: expected[n] for n in expected.keys() - frozen}, 1e-9)


def test_a_warm_and_frozen_run_resumes_exactly_without_its_sources(untied):
    tiny = untied.tiny
    np.save(tiny.folder / "norm.npy", np.linspace(0.5, 1.5, 24))
    settings = ["model.freeze=encoder.*", "model.load_skip=lm_head.*", "model.dropout=0.1"]
    settings += [f"model.arrays={NORM}={tiny.folder}/norm.npy", "optimizer.name=adafactor"]
    whole = tiny.train("whole", *settings, "train.steps=4")
    tiny.train("parts", *settings, "train.steps=2")
    (tiny.folder / "norm.npy").unlink()
    shutil.rmtree(tiny.folder / "start")
    for change in ["model.freeze=decoder.*", "model.load_skip=[]", f"model.arrays={NORM}=b.npy"]:
        message = refusal(untied, *settings, "train.steps=4", change, name="parts")
        assert change.split("=")[0] in message
    assert_identical(tiny.train("parts", *settings, "train.steps=4"), whole)


def test_what_is_not_loaded_starts_as_in_a_preset_and_may_change_size(untied):
    tiny = untied.tiny
    sizes = ["model.decoder_layers=3", "model.vocab_size=392", NO_STEPS]
    log = tiny.run("train", "warm", "model.load_only=encoder.*", *sizes).stderr
    encoder = {name for name in oracle.arrays(untied.model) if name.startswith("encoder.")}
    assert unchanged(tiny.folder / "warm", untied) == encoder

    sizes += ["model.d_model=24", "model.d_ff=40", "model.d_kv=5", "model.heads=3"]
    fresh = tensors(
        tiny.train("fresh", "model.preset=t5-v1_1-small", "model.tokenizer=bytes", *sizes)
    )
    warm = tensors(tiny.folder / "warm")
    assert all(np.array_equal(warm[name], fresh[name]) for name in warm.keys() - encoder)
    assert oracle.load_model(tiny.folder / "warm" / "model").config.num_decoder_layers == 3

    values = sum(warm[name].size for name in encoder)
    assert f"Loaded: {len(encoder)} tensors with {values} values (encoder.*)." in log
    assert f"Random init: {len(warm) - len(encoder)} tensors" in log
    assert f"Unused in model.from: {len(oracle.arrays(untied.model)) - len(encoder)} tensors" in log


def test_skipped_layers_may_be_left_out(untied):
    settings = ["model.load_skip=decoder.block.1.*", "model.decoder_layers=1", NO_STEPS]
    output = untied.tiny.train("run", *settings)
    kept = {name for name in oracle.arrays(untied.model) if "decoder.block.1." not in name}
    assert unchanged(output, untied) == kept == tensors(output).keys()


def test_arrays_replace_their_tensors_from_a_file_and_from_settings_toml(untied):
    tiny, generator = untied.tiny, np.random.default_rng(0)
    arrays = {
        EMBEDDING: np.asfortranarray(generator.normal(size=(390, 24)).astype("float32")),
        HEAD: generator.normal(size=(390, 24)).astype("float16"),
        NORM: generator.normal(size=24),
    }
    for name, array in arrays.items():
        np.save(tiny.folder / f"{name}.npy", array)
    table = "".join(f'{name} = "{name}.npy"\n' for name in arrays)
    tiny.input.write_text(f"{tiny.input.read_text()}[model.arrays]\n{table}")
    output = tiny.train("run", "model.vocab_size=390", NO_STEPS, grid=(1, 2))
    assert unchanged(output, untied) == oracle.arrays(untied.model).keys() - arrays.keys()
    t5mpi(output / "settings.toml", f"run.output={tiny.folder / 'again'}", "grid.model=1", cwd="/")
    for found in tensors(output), tensors(tiny.folder / "again"):
        assert all(np.array_equal(found[n], array.astype("float32")) for n, array in arrays.items())


def test_an_untied_head_starts_as_the_embedding_and_learns_apart(tied):
    import torch

    output = tied.tiny.train("run", "model.tie_embeddings=false", *FP64, *GRADIENT_STEP)
    tied.model.lm_head.weight = torch.nn.Parameter(tied.model.shared.weight.detach().clone())
    assert_close(gradients(output), tied.gradients(tied.loss(1)), 1e-9)


def test_a_tied_head_drops_the_old_one_and_exports_as_it_trains(untied):
    tiny = untied.tiny
    log = tiny.run("train", "run", "model.tie_embeddings=true", NO_STEPS).stderr
    assert f"Unused in model.from: 1 tensor with 9600 values ({HEAD})." in log
    assert tensors(tiny.folder / "run").keys() == oracle.arrays(untied.model).keys() - {HEAD}
    untied.model = oracle.load_model(tiny.folder / "run" / "model")
    assert untied.model.lm_head.weight is untied.model.shared.weight
    output = tiny.train("step", "model.tie_embeddings=true", "train.steps=1")
    assert losses(output) == pytest.approx([untied.loss(1).item()], rel=1e-5)


def test_a_preset_is_tied_and_untied_as_transformers_would_build_it(tiny):
    for preset, ties in [("t5-v1_1-small", True), ("t5-small", False)]:
        settings = [f"model.preset={preset}", f"model.tie_embeddings={json.dumps(ties)}", NO_STEPS]
        output = tiny.train(preset, *settings)
        assert (HEAD not in tensors(output)) == ties
        described = json.loads(t5mpi("inspect", output, "--json").stdout)["checkpoints"][0]
        assert described["config"]["scale_decoder_outputs"] == ties


def test_check_counts_what_learns_and_warns_of_tokens_that_cannot(untied):
    settings = ["model.freeze=encoder.*,shared.weight", "model.add_tokens=<new>"]
    log = untied.tiny.run("check", "run", *settings).stderr
    arrays = oracle.arrays(untied.model).items()
    trainable = sum(array.size for name, array in arrays if name.startswith(("decoder", "lm_head")))
    assert f"Trainable: {trainable} parameters" in log
    assert "values (shared.weight, encoder.*)." in log
    assert "added tokens cannot learn in shared.weight, because of model.freeze" in log
    assert (
        "cannot learn"
        not in untied.tiny.run("check", "run", "model.freeze=encoder.*", settings[1]).stderr
    )


def test_what_matches_nothing_or_contradicts_is_refused(tied):
    small = tied.tiny.folder / "small.npy"
    np.save(small, np.ones((3, 24)))
    cases = [
        (["model.freeze=encoder"], "PART is one of layer_norm, SelfAttention.relative_attention"),
        (["model.freeze=*"], "nothing would learn"),
        (["model.freeze=lm_head.*"], "model.tie_embeddings = false"),
        (["model.load_only=encoder.*,decodr.*"], '"decodr.*" in model.load_only matches no'),
        (["model.load_skip=*.wi_0.*"], "DenseReluDense.wi, "),
        (["model.load_skip=*"], "nothing to load"),
        (["model.load_only=shared.*", "model.load_skip=shared.*"], "Keep one of them"),
        (["model.load_only=shared.*", f"model.arrays={EMBEDDING}={small}"], "Keep one of them"),
        (["model.preset=t5-small", "model.load_only=shared.*"], "a preset loads none"),
        (["model.d_ff=48"], "model.load_skip"),
        (["model.d_ff=48", "model.load_skip=*.wi.*"], "DenseReluDense.wo.weight is 24 x 48"),
        (["model.encoder_layers=3", "model.load_skip=decoder.*"], "encoder.block.2.layer.0."),
        ([f"model.arrays={EMBEDDING}={small}"], "shape [3, 24], but the model gives it [400, 24]"),
        ([f"model.arrays={json.dumps({HEAD: str(small)}, separators=',=')}"], "tie_embeddings"),
        ([f"model.arrays={EMBEDDING}=absent.npy"], "absent.npy"),
        (["model.arrays=small.npy"], "a table with one path for each name"),
        (["model.tie_embeddings=no"], "true or false"),
        (["model.router_jitter=0.1"], "model.router_jitter is for Switch models"),
        (["model.preset=t5-small", "model.experts=4"], "model.experts is for Switch models"),
    ]
    for overrides, words in cases:
        assert words in refusal(tied, *overrides), overrides
    assert not (tied.tiny.folder / "refused").exists()
