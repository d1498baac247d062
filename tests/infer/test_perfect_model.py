"""A model that has learnt its targets gets full marks, or its run is refused with the remedy."""

import json
import random

import pytest
import tomllib
from launch import events, read_jsonl, t5mpi
from model_folders import edit_json, save_model, train_spiece
from tiny import assert_identical, write_jsonl
from tokenizing import decode, encode, folder_of, save_codet5_style, theirs

FIELDS = "exact_match bleu chrf rouge1 rouge2 rougeL rougeLsum squad_em squad_f1".split()
WORDS = ["an", "park", "walks", "table", "mo"]
# Each is the form of a target, in which @ stands for a word.
EXACT = ["", "@", "the", "{@: <@>}", "@\n@", "10³ ½ @", "今天下雨了，@", "@ . @ ?"]
RESPACED = ["<extra_id_0> @ <extra_id_1>@", "@:\n    @\t@", " @  @\u00a0@\n", "@ </s>", "@e\u0301"]
INPUT = """
run = { device = "cpu", threads = 1, precision = "fp32", output = "run" }
data = { train = "rows.jsonl", validation = "rows.jsonl", source = "id", target = "texts[]" }
train = { steps = 150, batch_size = 13 }
optimizer = { learning_rate = 0.01, warmup_steps = 10 }
eval = { every = 1000, metrics = ["exact_match", "bleu", "chrf", "rouge", "squad"] }
decode = { max_tokens = 48 }
[model]
preset = "t5-v1_1-small"
tokenizer = "./tokenizer"
vocab_size = 600
d_model = 32
d_ff = 64
d_kv = 8
heads = 4
encoder_layers = 1
decoder_layers = 1
dropout = 0.0
"""


def generated_targets(forms, seed):
    draw = random.Random(seed)
    return ["".join(draw.choice(WORDS) if c == "@" else c for c in form) for form in forms]


def write_targets(folder, targets):
    """Every other row has a second reference."""
    rows = [
        {"id": f"<extra_id_{i % 100}>", "texts": [target, "an other walk"][: 1 + i % 2]}
        for i, target in enumerate(targets)
    ]
    write_jsonl(folder / "rows.jsonl", rows)


@pytest.fixture(scope="module")
def spiece(tmp_path_factory):
    return train_spiece(tmp_path_factory.mktemp("spiece") / "spiece.model")


@pytest.fixture
def project(tmp_path, spiece):
    folder_of(tmp_path / "tokenizer", spiece, clean_up_tokenization_spaces=True)
    (tmp_path / "input.toml").write_text(INPUT)
    return tmp_path / "input.toml"


def use_bytes(folder):
    edit_json(folder / "tokenizer_config.json", tokenizer_class="ByT5Tokenizer")


def use_byte_pairs(folder):
    (folder / "spiece.model").unlink()
    save_codet5_style(folder)


def use_pipeline(folder):
    theirs(folder).backend_tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")


@pytest.mark.parametrize(
    ("seed", "change"), list(enumerate([None, use_bytes, use_byte_pairs, use_pipeline]))
)
def test_a_model_that_has_learnt_its_targets_gets_full_marks(project, seed, change):
    folder, targets = project.parent, generated_targets(EXACT + RESPACED, seed)
    if change:
        change(folder / "tokenizer")
    write_targets(folder, targets)
    t5mpi(project)
    scores = events(folder / "run", "eval")[-1]
    assert {field: scores[field] for field in FIELDS} == dict.fromkeys(FIELDS, 100)

    export, output = folder / "run/model", folder / "out.jsonl"
    files = [f"predict.input={folder / 'rows.jsonl'}", f"predict.output={output}"]
    (folder / "alone.toml").write_text('model.from = "run/model"\ndata.source = "id"\n')
    t5mpi("predict", folder / "alone.toml", *files, "decode.max_tokens=48", "run.threads=1")
    predictions = [row["prediction"] for row in read_jsonl(output)]
    assert predictions[: len(EXACT)] == targets[: len(EXACT)]
    assert "<extra_id_1>" in predictions[len(EXACT)] and ":\n    " in predictions[len(EXACT) + 1]

    oracle = theirs(export)
    labels = oracle([target.removesuffix(" </s>") for target in targets]).input_ids
    assert [text.strip() for text in oracle.batch_decode(labels, skip_special_tokens=True)] == [
        text.strip() for text in predictions
    ]


def added_characters(run):
    return tomllib.loads((run / "settings.toml").read_text())["model"]["add_characters"]


def test_a_few_stray_characters_leave_the_tokenizer_as_it_is(project):
    write_targets(project.parent, ["an park"] * 300 + ["an {", "an }", "anª", "an\n"])
    report = t5mpi(project, "train.steps=1", "eval.max_rows=1").stderr
    assert "3 targets lose characters" in report and "Normalizing changes ª (in 1)" in report
    assert added_characters(project.parent / "run") == ["auto"]


def test_added_characters_survive_a_resume_and_lora_and_can_be_declined(project, spiece):
    folder = project.parent
    save_model(folder_of(folder / "base", spiece), vocab_size=250)
    write_targets(folder, ["{an}", "park"])
    project.write_text(INPUT.partition("[model]")[0] + 'model.from = "base"\nlora.rank = 2\n')

    def train(name, steps, *overrides, **options):
        constant = ["optimizer.schedule=constant", "decode.max_tokens=2"]
        words = [f"run.output={folder / name}", f"train.steps={steps}", *constant, *overrides]
        t5mpi(project, *words, **options)
        return folder / name

    train("run", 2)
    assert_identical(train("run", 4), train("whole", 4))
    assert added_characters(folder / "run") == ["auto", "{", "}"]
    assert json.loads(t5mpi("eval", project, "decode.max_tokens=2", ranks=2).stdout)["step"] == 4
    assert decode(folder / "run/model", encode(folder / "run/model", ["{an}"])) == ["{an}"]
    plain = train("plain", 1, "model.add_characters=[]")
    assert encode(plain, ["{an}"]) == encode(spiece, ["{an}"])


@pytest.mark.parametrize(
    ("targets", "overrides", "words", "remedy"),
    [
        ([chr(0x4E00 + i) for i in range(400)], [], "256 commonest", "model.add_characters=[]"),
        (["{"], ["model.freeze=lm_head.weight"], "Let the head learn", "model.add_characters=[]"),
        (["an </s> park"], [], "the end token in the middle", "model.add_characters=[]"),
        (["an park " * 400], ["decode.max_tokens=513"], "stop early", "data.max_target_tokens=512"),
    ],
)
def test_targets_that_cannot_be_learnt_are_refused(project, targets, overrides, words, remedy):
    write_targets(project.parent, targets)
    refusal = t5mpi(project, *overrides, expect=2).stderr
    assert words in refusal and remedy.replace("=", " = ") in refusal
    assert not (project.parent / "run").exists()
    t5mpi("check", project, *overrides, remedy)


def test_lost_characters_earn_no_marks_and_chinese_asks_for_its_bleu(project):
    write_targets(project.parent, ["今天下雨了"] * 3)
    done = t5mpi(project, "model.add_characters=[]", "train.steps=30")
    assert 'Set eval.bleu_tokenizer = "zh"' in done.stderr
    assert events(project.parent / "run", "eval")[-1]["exact_match"] == 0
