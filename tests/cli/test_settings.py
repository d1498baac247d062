"""Input files and overrides, judged by the settings.toml that they give."""

import glob
import os
import random
import re

import launch
import pytest
import tomlkit

pytestmark = pytest.mark.sanitize


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def show(*words, **options):
    return launch.t5mpi(*words, program=launch.driver("settings_show"), **options)


def load(*words, **options):
    tables = tomlkit.parse(show(*words, **options).stdout).unwrap()
    return {f"{table}.{key}": value for table in tables for key, value in tables[table].items()}


def refusal(*words):
    return show(*words, expect=2, errors="replace").stderr


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_an_empty_value_restores_the_default(tmp_path):
    given = {
        "run.seed": "7",
        "eval.group_by": '"id"',
        "eval.metrics": '["bleu"]',
        "train.batch_tokens": "99",  # It has replaced train.batch_size.
        "train.steps": "5",
        "optimizer.learning_rate": "0.5",
        "data.mixture": '[{name = "a"}]',
        "model.arrays": '{a = "a.npy"}',
        "model.preset": '"t5-small"',
    }
    lines = "".join(f"{key} = {value}\n" for key, value in given.items())
    write(tmp_path / "base" / "a.toml", lines + "model.heads = 2\n")
    unset = "".join(f'{key} = ""\n' for key in given)
    write(tmp_path / "over" / "a.toml", 'extends = "../base/a.toml"\n' + unset)
    defaults = show(write(tmp_path / "a.toml", "")).stdout
    assert show("over/a.toml").stdout == defaults
    assert show("base/a.toml", *(f"{key}=" for key in given)).stdout == defaults
    kept = load("base/a.toml", "train.batch_size=", "embed.prompt=")
    assert "train.batch_size" not in kept and kept["embed.prompt"] == ""


def test_the_settings_page_is_up_to_date():
    page = launch.ROOT / "docs/reference/settings.md"
    introduction, mark, _ = page.read_text().partition("-->\n")
    expected = introduction + mark + show("--reference").stdout
    if os.environ.get("T5MPI_UPDATE_DOCS"):
        page.write_text(expected)
    assert page.read_text() == expected, "run this test with T5MPI_UPDATE_DOCS=1"


# Users rely on these. The page above cannot guard them, since it is generated from the program.
DEFAULTS = """
    run.seed=1234 run.device=auto run.share_devices=false run.precision=auto run.threads=auto
    run.log_every=10 run.stall_timeout=30m model.add_tokens=[] model.freeze=[]
    grid.model=auto grid.shard=auto grid.recompute=auto grid.memory=auto grid.reserve=auto
    grid.sequence_parallel=auto model.add_characters=[auto]
    grid.network=auto grid.reduce_precision=full
    data.source=source_text data.target=target_text data.max_source_tokens=512
    data.max_target_tokens=512 data.objective=supervised data.noise_density=0.15 data.mean_span=3
    data.shuffle=true data.workers=2 data.negatives=[] train.temperature=0.05
    train.batch_size=8 train.accumulate=auto train.epochs=3 train.label_smoothing=0 train.z_loss=0
    optimizer.name=adamw optimizer.learning_rate=1e-4 optimizer.schedule=constant
    optimizer.warmup_steps=0 optimizer.warmup=linear optimizer.betas=[0.9,0.999]
    optimizer.epsilon=1e-8 optimizer.weight_decay=0 optimizer.clip_norm=1 lora.rank=0
    checkpoint.every=30m checkpoint.keep=2 checkpoint.at_start=false
    eval.every=epoch eval.metrics=[loss] eval.bleu_tokenizer=13a eval.best=loss eval.patience=0
    decode.beams=1 decode.candidates=1 decode.length_penalty=1 decode.repetition_penalty=1
    decode.no_repeat_ngram=0 decode.min_tokens=0 decode.max_tokens=512 decode.sample=false
    decode.temperature=1 decode.top_k=50 decode.top_p=1 predict.keep=[]
""".split()


def test_the_defaults_stay_what_they_are():
    def values(*words):
        """With those that follow from others, which are commented out."""
        return re.findall(r"^(?:# )?(\w+ = .*?)(?:  #.*)?$", show(*words).stdout, re.MULTILINE)

    assert values() == values(*DEFAULTS)
    assert len(values()) > len(DEFAULTS)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[optimizer]\nlearning_rat = 1e-4", 2, 'Did you mean "optimizer.learning_rate"?'),
        ("[optimizer]\nlr = 1e-4", 2, '"optimizer.learning_rate"'),
        ("[train]\n\nlearning_rate = 1e-4", 3, "learning_rate goes under [optimizer]"),
        ("[training]\nbatch_size = 8", 2, '"train.batch_size"'),
        ("[decode]\nnum_beams = 4", 2, '"decode.beams"'),
        ("[train]\nnum_train_epochs = 4", 2, '"train.epochs"'),
        ("seed = 1", 1, '"run.seed"'),
        ('model = "t5-small"', 1, "model is a table"),
        ("[[train]]\nsteps = 1", 1, "train is a table"),
        ("[nothing]", 1, 'no setting "nothing"'),
        ('[run]\nextends = "a.toml"', 2, "top of a file"),
        ('[train]\nbatch_size = "8"', 2, "from 1 to 1048576: leave out the quotes"),
        ("[train]\nbatch_size = 8.5", 2, "a whole number"),
        ("[train]\nbatch_size = 1048577", 2, "from 1 to 1048576"),
        ("[train]\nsteps = -1", 2, "from 0 to"),
        ("[train.steps]\nmore = 1", 1, "cannot be a table"),
        ("[model]\ndropout = 1.5", 2, "from 0 to below 1"),
        ("[optimizer]\nlearning_rate = nan", 2, "cannot be nan"),
        ("[optimizer]\nlearning_rate = inf", 2, "cannot be inf"),
        ("[optimizer]\nbetas = [0.9]", 2, "two numbers"),
        ("[optimizer]\nbetas = [0.9, 1]", 2, "below 1"),
        ('[optimizer]\nname = "sgd"', 2, '"adamw" or "adafactor"'),
        ("[data]\nmax_source_tokens = 1", 2, "from 2 to 65536"),
        ("[data]\nshuffle = 1", 2, "true or false"),
        ('[data]\nsource = "a\\u0000b"', 2, "NUL"),
        ("[run]\noutput = 1", 2, "a path"),
        ('[model]\nrevision = "main"', 2, "a whole commit of 40 digits"),
        ("[data]\ntrain_subset = 2.5", 2, "whole number of rows"),
        ("[sweep]\nrun.seed = [1, 2]", 2, "one run, and not a sweep"),
        ("[run]\ntime_limit = 90", 2, '"3h50m"'),
        ("[run]\ntime_limit = 03:50:00", 2, '"3h50m"'),
        ('[run]\ntime_limit = "3h50"', 2, '"3h50m"'),
        ("[checkpoint]\nevery = 0", 2, "steps from 1"),
        ('[eval]\nevery = "10m"', 2, '"epoch", or a number of steps from 1 up.'),
        ('[eval]\nmetrics = ["loss", "blue"]', 2, '"bleu"'),
        ('[eval]\nbest = "rougeL"', 2, 'Add "rouge" to eval.metrics'),
        ('[eval]\nmetrics = ["rouge"]\nbest = "rouge"', 3, "rouge1, rouge2"),
        ("[decode]\nbeams = 4\ncandidates = 5", 3, "5 is more than decode.beams = 4"),
        ("[decode]\nbeams = 4\nsample = true", 3, "Use one beam"),
        ("[train]\nepochs = 1\nsteps = 5", 3, "both given"),
        ('[model]\npreset = "t5-small"\nfrom = "a/b"', 3, "both given"),
        ('[model]\nheads = 4\nfrom = "a/b"', 2, "Give model.preset"),
        ('extends = "absent.toml"', 1, "does not exist"),
        ('extends = "./input.toml"', 1, "cycle"),
        ("extends = 1", 1, "a path"),
        ("[data]\ntrain = \u201ctrain.csv\u201d", 2, "smart"),
        ("[train]\nsteps\u00a0= 1", 2, "no-break"),
        ('[data]\ntrain = "C:\\Users\\me\\a.csv"', 2, "backslash"),
        ('[data]\ntrain = "data\\train.csv"', 2, "backslash"),
        ("[data]\ntrain = 'data\\dev.csv'", 2, "backslash"),
        ("[model]\nfrom = t5-small", 2, "need quotes"),
        ("[model]\ndropout = 0,1", 2, "decimal point"),
        ("[train]\nsteps = 1\n[train]\n", 3, "only once"),
        ("source,target\na,b", 1, "key = value"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_remedy(tmp_path, text, line, words):
    write(tmp_path / "input.toml", text)
    message = refusal("input.toml")
    assert f"input.toml:{line}: " in message
    assert words in message


@pytest.mark.parametrize(
    ("key", "word", "value"),
    [
        ("data.source", "007", "007"),
        ("data.source", 'q="{q}" # {c}\n', 'q="{q}" # {c}\n'),
        ("data.source", '"quoted"', "quoted"),
        ("run.seed", "9223372036854775807", 2**63 - 1),
        ("train.steps", "1_000", 1000),
        ("train.epochs", ".5", 0.5),
        ("run.time_limit", "1d 1.5h", "25h30m"),
        ("checkpoint.every", "7", 7),
        ("checkpoint.every", "0.25s", "0.25s"),
        ("checkpoint.keep", "all", "all"),
        ("run.devices", "[0, 2]", [0, 2]),
        ("run.devices", "1", [1]),
        ("optimizer.betas", "0.8,0.9", [0.8, 0.9]),
        ("eval.metrics", '["loss", "bleu"]', ["loss", "bleu"]),
        ("eval.metrics", "[loss, bleu]", ["loss", "bleu"]),
        ("predict.keep", "[2024,id]", ["2024", "id"]),
        ("data.train", "/a,b.csv", ["/a,b.csv"]),
        ("data.train", "[/a.csv,/b.csv]", ["/a.csv", "/b.csv"]),
        ("data.validation", "[]", []),
    ],
)
def test_an_override_is_read_by_the_type_of_its_setting(key, word, value):
    assert load(f"{key}={word}")[key] == value


@pytest.mark.parametrize("word", ["train.steps=ten", "train.step=1", "train.steps=1\nx=2", "=1"])
def test_a_bad_override_is_refused(word):
    assert "command line: " in refusal(word)


def test_later_layers_win_and_replace_rival_settings(tmp_path):
    write(
        tmp_path / "bases" / "base.toml",
        '[model]\npreset = "t5-small"\nheads = 2\n[train]\nepochs = 2\nbatch_size = 4\n'
        '[data]\ntrain = "a.csv"',
    )
    write(tmp_path / "job.toml", 'extends = "bases/base.toml"\n[train]\nsteps = 5')
    extended = load("job.toml")
    assert (extended["train.steps"], extended["train.batch_size"]) == (5, 4)
    assert extended["model.heads"] == 2
    assert extended["data.train"] == [f"{tmp_path}/bases/a.csv"]
    assert extended["run.output"] == f"{tmp_path}/runs/job"
    assert "train.epochs" not in extended

    overridden = load("job.toml", "train.epochs=0.5", "model.from=owner/name")
    assert (overridden["train.epochs"], overridden["model.from"]) == (0.5, "owner/name")
    assert not {"train.steps", "model.preset", "model.heads"} & set(overridden)


def test_a_cycle_through_other_files_is_refused(tmp_path):
    write(tmp_path / "a.toml", 'extends = "sub/b.toml"')
    write(tmp_path / "sub" / "b.toml", '\nextends = "../a.toml"')
    assert "sub/b.toml:2: it extends sub/../a.toml, which leads back" in refusal("a.toml")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("owner/name", "owner/name"),
        ("bytes", "bytes"),
        ("local", "{root}/inputs/local"),
        ("./absent", "{root}/inputs/absent"),
        ("../absent", "{root}/inputs/../absent"),
        ("~/model", "/home/user/model"),
    ],
)
def test_a_model_is_a_path_when_it_exists_or_looks_like_one(tmp_path, written, meant):
    write(tmp_path / "inputs" / "job.toml", f'[model]\ntokenizer = "{written}"')
    for name in ("local", "bytes"):
        (tmp_path / "inputs" / name).mkdir()
    settings = load("inputs/job.toml", env={"HOME": "/home/user"})
    assert settings["model.tokenizer"] == meant.format(root=tmp_path)


def test_paths_start_at_their_file_or_else_at_the_working_directory(tmp_path):
    path = write(tmp_path / "inputs" / "job.toml", 'data.train = "a.csv"')
    settings = load(path, "data.validation=b.csv")
    assert settings["data.train"] == [f"{tmp_path}/inputs/a.csv"]
    assert settings["data.validation"] == [f"{tmp_path}/b.csv"]
    assert settings["run.output"] == f"{tmp_path}/runs/job"


def test_the_folder_of_an_input_is_not_a_glob(tmp_path):
    meant = write(tmp_path / "try[12]*" / "part-1.csv", "")
    write(tmp_path / "try1" / "part-1.csv", "")
    write(meant.parent / "job.toml", '[data]\ntrain = "part-*.csv"')
    (pattern,) = load(meant.parent / "job.toml")["data.train"]
    in_python = pattern.replace("\\[", "[[]").replace("\\*", "[*]")
    assert glob.glob(in_python) == [str(meant)]


SAMPLE = '# Caf\u00e9\n[data]\nsource = """\u00fcber \u20ac:\n{text}"""\n[train]\nsteps = 3\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    settings = load(write(tmp_path / "a.toml", SAMPLE.replace("\n", line_end).encode(encoding)))
    assert (settings["data.source"], settings["train.steps"]) == ("\u00fcber \u20ac:\n{text}", 3)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16-be", 1)])
def test_no_encoding_is_guessed(tmp_path, encoding, line):
    message = refusal(write(tmp_path / "a.toml", f"\n{SAMPLE}".encode(encoding)))
    assert f"a.toml:{line}: this line is not UTF-8" in message and "save it as UTF-8" in message


def test_a_binary_or_huge_file_is_refused(tmp_path):
    assert "not UTF-8 text" in refusal(write(tmp_path / "a.toml", b"\x89HDF\r\n\x1a\n\0\0"))
    assert "limit" in refusal(write(tmp_path / "b.toml", "#" * 2**21))


def test_settings_toml_gives_the_same_settings_from_another_folder(tmp_path):
    generator = random.Random(1)
    (tmp_path / "elsewhere").mkdir()
    for _ in range(10):
        text = "".join(generator.choices("a\"'\\\n\t\x01\x7f#=[]\u00e9\u6771 ", k=12))
        first = show(
            f"data.source=x{text}",
            f"optimizer.learning_rate={generator.random() * 10 ** -generator.randrange(12)}",
            f"run.time_limit={generator.uniform(0.01, 100):f}m",
            "data.train=[a[1].csv,b*.csv]",
            "model.from=./weights",
        ).stdout
        assert tomlkit.parse(first)["data"]["source"] == f"x{text}"
        assert show(write(tmp_path / "settings.toml", first), cwd="elsewhere").stdout == first


def test_derived_defaults_follow_an_override_of_settings_toml(tmp_path):
    stored = write(tmp_path / "settings.toml", show().stdout)
    text = show(stored, "optimizer.name=adafactor", "run.output=/new", "train.steps=1").stdout
    for line in ("learning_rate = 0.001", "clip_norm = 0.0", 'output = "/new/predictions.jsonl"'):
        assert f"\n# {line}  #" in text


def test_a_later_model_drops_the_tokenizer_of_a_preset(tmp_path):
    base = write(tmp_path / "base.toml", '[model]\npreset = "t5-small"\ntokenizer = "bytes"')
    assert "# tokenizer is not set" in show(base, "model.from=a/b").stdout
    assert 'tokenizer = "c/d"' in show(base, "model.tokenizer=c/d", "model.from=a/b").stdout


def test_a_damaged_file_is_read_or_refused_without_a_crash(tmp_path):
    generator = random.Random(2)
    whole = show().stdout.encode()
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(2):
            damaged[generator.randrange(len(damaged))] = generator.choice(b"[]{}=.,\"'\\\n\xe90-")
        path = write(tmp_path / "damaged.toml", bytes(damaged))
        with launch.start(path, program=launch.driver("settings_show"), text=False) as job:
            _, message = job.communicate(timeout=60)
        assert job.returncode == 0 or (job.returncode == 2 and b"damaged.toml:" in message), message
