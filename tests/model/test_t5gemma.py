"""T5Gemma and T5Gemma 2 against transformers 5. test_families.py has the window of version 4."""

import json
import shutil

import emulated
import gemma_oracle as theirs
import numpy as np
import oracle
import pytest
from launch import EMULATED, EVERY_COMBINATION, driver, events, read_jsonl, t5mpi
from model_folders import assert_same_tensors, edit_json, refusal, rewrite, tensors_of
from tiny import GRADIENT_STEP, Tiny, assert_close, assert_identical, gradients, losses

FP64 = ["run.device=reference", "run.precision=fp64"]
ON_GPU = {"program": EMULATED, "env": emulated.machine()}
KINDS = ["unequal", "second"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Gives a run from a tiny model of that kind, which its `model` is in transformers."""
    made = {}

    def of(kind):
        if kind not in made:
            tiny = made[kind] = Tiny(tmp_path_factory.mktemp(kind), rows=4, longest=14)
            tiny.start = tiny.folder / "start"
            theirs.save(tiny.start, kind)
            tiny.model = theirs.load(tiny.start)
            tiny.input.write_text(
                '[run]\ndevice = "cpu"\nprecision = "fp32"\n[model]\nfrom = "start"\n'
                '[data]\ntrain = "train.jsonl"\n'
            )
        return made[kind]

    return of


@pytest.mark.parametrize("kind", [*KINDS, "untied"])
def test_loss_and_every_gradient_equal_transformers(start, kind):
    tiny = start(kind)
    loss, expected = theirs.loss_and_gradients(tiny.model, tiny.rows)
    ways = [(FP64, {}, 1e-9), ([], {}, 1e-5), (["run.device=cuda"], ON_GPU, 1e-5)]
    for number, (overrides, options, tolerance) in enumerate(ways):
        output = tiny.train(f"way-{number}", *overrides, *GRADIENT_STEP, **options)
        assert losses(output) == pytest.approx([loss], rel=tolerance)
        assert_close(gradients(output), expected, tolerance)


# The stacks have one or two key heads. Three ranks share two of them unevenly.
GRIDS = [
    ((2, 2), ["grid.shard=parameters", "grid.recompute=layers", "grid.sequence_parallel=false"]),
    ((1, 4), ["grid.sequence_parallel=true"]),
    ((1, 3), ["grid.sequence_parallel=false", "train.accumulate=2"]),
]


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", KINDS)
def test_dropout_and_gradients_do_not_depend_on_the_grid(start, kind):
    tiny = start(kind)
    settings = [*FP64, *GRADIENT_STEP, "model.dropout=0.2"]
    alone = tiny.train("alone", *settings)
    assert losses(alone) != pytest.approx([theirs.loss_and_gradients(tiny.model, tiny.rows)[0]])
    for grid, overrides in GRIDS:
        spread = tiny.train("grid-{}x{}".format(*grid), *settings, *overrides, grid=grid)
        assert losses(spread) == pytest.approx(losses(alone), rel=1e-10)
        assert_close(gradients(spread), gradients(alone), 1e-10)


def generate(model, source, ends, **search):
    import torch

    with theirs.all_in_fp64():
        output = model.generate(torch.tensor([source]), eos_token_id=ends, **search)
    return output[0, 1:].tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_equals_transformers_past_the_window_and_at_each_end_token(start, kind, tmp_path):
    tiny = start(kind)
    sources = oracle.byte_batch(tiny.rows)[0]
    search = {"max_new_tokens": 10, "no_repeat_ngram_size": 1}
    ends = [1, generate(tiny.model, sources[0], [1], **search)[6]]
    folder = shutil.copytree(tiny.start, tmp_path / "model")
    edit_json(folder / "generation_config.json", eos_token_id=ends)
    settings = [f"model.from={folder}", f"predict.input={tiny.data}", "decode.max_tokens=10"]
    settings += ["decode.no_repeat_ngram=1", f"predict.output={tmp_path / 'out.jsonl'}"]
    on_three = (["run.device=cuda", "grid.model=3"], {"ranks": 3, **ON_GPU})
    for beams, (overrides, options) in {1: ([], {}), 3: on_three}.items():
        tiny.run("predict", "none", *settings, f"decode.beams={beams}", *overrides, **options)
        records = read_jsonl(tmp_path / "out.jsonl")
        for record, source in zip(records, sources, strict=True):
            ids = generate(tiny.model, source, ends, num_beams=beams, **search)
            text = bytes(i - 3 for i in ids if 3 <= i < 259).decode(errors="ignore")
            assert record["prediction"] == text
            with theirs.all_in_fp64():
                expected = oracle.log_probability(tiny.model, source, ids)
            assert record["log_probability"] == pytest.approx(expected, rel=1e-5)
        (tmp_path / "out.jsonl").unlink()


@pytest.mark.parametrize("kind", KINDS)
def test_a_bf16_run_resumes_with_the_same_bits_and_its_export_has_its_loss(start, kind):
    tiny = start(kind)
    settings = ["run.precision=bf16", "model.dropout=0.1", "optimizer.learning_rate=1e-2"]
    unbroken = tiny.train("unbroken", *settings, "train.steps=6")
    tiny.train("resumed", *settings, "train.steps=3")
    assert_identical(tiny.train("resumed", *settings, "train.steps=6"), unbroken)
    assert losses(unbroken)[-1] < losses(unbroken)[0] - 0.2

    exported = unbroken / "model"
    again = tiny.train("again", *FP64, *GRADIENT_STEP, f"model.from={exported}", "model.dropout=0")
    loss = theirs.loss_and_gradients(theirs.load(exported), tiny.rows)[0]
    assert losses(again) == pytest.approx([loss], rel=1e-9)
    before, after = tensors_of(tiny.start), tensors_of(exported)
    kept = {name for name in before if before[name].equal(after[name])}
    assert kept == {name for name in before if any(part in name for part in theirs.FOR_IMAGES)}


def test_an_untied_second_has_all_three_tables_and_the_same_loss(start):
    tiny = start("second")
    output = tiny.train("untied", "model.tie_embeddings=false", "train.steps=0")
    losses_of = (
        theirs.loss_and_gradients(model, tiny.rows)[0]
        for model in (tiny.model, theirs.load(output / "model"))
    )
    assert len(set(losses_of)) == 1


def test_tensors_may_have_their_names_in_memory_and_those_for_images_may_be_gone(start, tmp_path):
    tiny = start("second")
    folder = shutil.copytree(tiny.start, tmp_path / "model")

    def rename(tensors):
        for name in list(tensors):
            if name.startswith("model.encoder.") and not any(p in name for p in theirs.FOR_IMAGES):
                tensors[name.replace(".encoder.", ".encoder.text_model.")] = tensors.pop(name)

    rewrite(folder, rename)
    output = tiny.train("renamed", f"model.from={folder}", "train.steps=0", grid=(2, 1))
    assert_same_tensors(tensors_of(output / "model"), tensors_of(tiny.start))
    shutil.rmtree(folder)
    log = t5mpi("export", output, tmp_path / "text").stderr
    assert "this export is for text only" in log and f"{folder} is gone" in log
    assert not any("vision" in name for name in tensors_of(tmp_path / "text"))


@pytest.mark.parametrize("kind", KINDS)
def test_lora_has_pefts_gradients_and_its_adapter_goes_both_ways(start, kind):
    from peft import PeftModel

    tiny = start(kind)
    lora = ["lora.rank=2", 'lora.targets=["q", "k_proj", "v", "down"]']
    first = tiny.train("lora", *lora, "train.steps=2", "optimizer.learning_rate=0.05")
    model = PeftModel.from_pretrained(theirs.load(tiny.start), first / "adapter", is_trainable=True)
    loss, expected = theirs.loss_and_gradients(model, tiny.rows)
    adapter = f"lora.from={first / 'adapter'}"
    second = tiny.train("lora-on", *FP64, *GRADIENT_STEP, adapter, grid=(1, 3))
    assert losses(second) == pytest.approx([loss], rel=1e-9)
    assert_close(gradients(second), expected, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_and_the_probabilities_of_choices_equal_transformers(start, kind, tmp_path):
    import torch

    tiny, choices = start(kind), ["a bad one", "good"]
    files = [f"predict.input={tiny.data}", f"predict.output={tmp_path / 'vectors.npy'}"]
    tiny.run("embed", "none", *files)
    files[1] = f"predict.output={tmp_path / 'choices.jsonl'}"
    tiny.run("predict", "none", *files, f"data.choices={json.dumps(choices)}")
    found = zip(
        oracle.byte_batch(tiny.rows)[0],
        np.load(tmp_path / "vectors.npy"),
        read_jsonl(tmp_path / "choices.jsonl"),
        strict=True,
    )
    for source, vector, record in found:
        with theirs.all_in_fp64(), torch.no_grad():
            encoded = tiny.model.get_encoder()(torch.tensor([source])).last_hidden_state[0]
            sums = [oracle.log_probability(tiny.model, source, oracle.byte_ids(c)) for c in choices]
        assert vector == pytest.approx(encoded.mean(0).numpy(), abs=1e-5)
        expected = torch.tensor(sums).softmax(0).tolist()
        assert record["probabilities"] == pytest.approx(expected, rel=1e-3, abs=0)


def count_text_parameters(config):
    import torch
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    with torch.device("meta"):
        model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**config))
    return sum(
        parameter.numel()
        for name, parameter in model.named_parameters()
        if not any(part in name for part in theirs.FOR_IMAGES)
    )


def test_presets_have_the_parameters_of_transformers_and_of_the_published_models():
    presets = json.loads(t5mpi(program=driver("arch_presets")).stdout)
    names = [name for name in presets if name.startswith("t5gemma")]
    for name in names if EVERY_COMBINATION else ["t5gemma-9b-2b", "t5gemma-2-270m-270m"]:
        assert presets[name][0] == count_text_parameters(presets[name][1]), name
    # The published 4B-4B, less its vision tower and projector.
    assert presets["t5gemma-2-4b-4b"][0] == 7_508_928_880 - 416_866_032 - 2_950_272


def test_a_preset_takes_other_sizes_unless_they_cannot_be(tiny):
    sizes = ["model.preset=t5gemma-9b-2b", "train.steps=8"]
    output = tiny.train("small", *sizes)
    assert losses(output)[-1] < losses(output)[0] - 1
    config = theirs.load(output / "model").config
    assert (config.encoder.num_key_value_heads, config.decoder.num_key_value_heads) == (6, 3)
    assert config.decoder.hidden_size == 24 and events(output, "train")
    log = tiny.run("check", "odd", *sizes, "model.d_kv=5", expect=2).stderr
    assert "model.d_kv must be even" in log


def test_a_missing_decoder_embedding_is_not_taken_from_the_encoder(start, tmp_path):
    folder = shutil.copytree(start("untied").start, tmp_path / "model")
    rewrite(folder, lambda tensors: tensors.pop("model.decoder.embed_tokens.weight"))
    assert "model.decoder.embed_tokens.weight is missing" in refusal(folder)
