"""What pip installs. The other tests of the package use the program that is already built."""

import json
import os
import shutil
import sys

import launch
import pytest
from launch import shell

EXAMPLE = """
import json, pandas, t5mpi

def read(name):
    rows = pandas.read_csv(name)
    return pandas.DataFrame({"source_text": "book: " + rows.request, "target_text": rows.booking})

train_df, eval_df = read("train.csv")[:160], read("validation.csv")[:16]
model = t5mpi.Model("google-t5/t5-small")
model = model.train(train_df, eval_df, output="runs/a", ranks=2, settings={"train.epochs": 1})
texts = ["book: a table for two", *eval_df.source_text]
eval_df.to_parquet("rows.parquet")
assert model.predict("rows.parquet") == model.predict(texts)[1:]
print(json.dumps([texts, model.predict(texts)]))
"""


def test_a_build_names_all_the_packages_that_it_lacks(tmp_path):
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON"
    line = f'! cmake -G Ninja -S "$ROOT" {hidden} 2>&1'
    printed = shell(line, tmp_path, ROOT=launch.ROOT, PKG_CONFIG_LIBDIR="", PKG_CONFIG_PATH="")
    (advice,) = [line.split() for line in printed.splitlines() if "apt-get install" in line]
    assert {"libopenmpi-dev", "libhdf5-openmpi-dev", "libjansson-dev"} <= set(advice)
    installed_by_setup = (launch.ROOT / "scripts" / "setup.sh").read_text().split()
    assert set(advice[3:]) <= set(installed_by_setup)


def test_the_command_runs_the_program_that_the_package_holds(tmp_path):
    shutil.copytree(launch.ROOT / "python" / "t5mpi", tmp_path / "t5mpi")
    line = """cmake --install "$BUILD" --component program --prefix t5mpi/prefix >&2
        "$PYTHON" -m t5mpi --version && ls t5mpi/prefix/bin"""
    printed = shell(line, tmp_path, BUILD=launch.BUILD, PYTHON=sys.executable)
    assert printed.startswith("t5mpi 0.") and printed.endswith("t5mpi\nt5mpi-job.sh\n")


@pytest.mark.skipif(not os.environ.get("T5MPI_PIP"), reason="a long form: set T5MPI_PIP=1")
@pytest.mark.parametrize(
    "install",
    [
        'pip install "git+file://$ROOT"',
        'pip wheel --no-deps "git+file://$ROOT" && pip install *.whl',
    ],
    ids=["git", "wheel"],
)
def test_the_example_gives_the_texts_of_transformers(install, tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    def run(line, **variables):
        return shell(f"set -e; . venv/bin/activate; {line}", tmp_path, timeout=7200, **variables)

    shell('"$PYTHON" -m venv venv', tmp_path, PYTHON=sys.executable)
    run(f"{install} pandas pyarrow; t5mpi new .", ROOT=launch.ROOT)
    texts, predicted = json.loads(run('python -c "$CODE"', CODE=EXAMPLE))
    printed = run('t5mpi generate runs/a/model <<<"$TEXTS"', TEXTS="\n".join(texts))

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "runs/a/model")
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "runs/a/model")
    ids = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
    assert (
        predicted == printed.splitlines() == tokenizer.batch_decode(ids, skip_special_tokens=True)
    )
    assert len(set(predicted)) > len(texts) / 2
