"""The example notebook runs on t5-small, in a real kernel."""

import ast

import launch
import nbformat
import package
from corpora import T5_SMALL, published_vocabulary
from huggingface_hub import ModelCard
from nbclient import NotebookClient

# simpleT5 takes an import, a model, from_pretrained and train; then load_model; then predict.
SIMPLE_T5_LINES = {"train": 4, "load": 1, "predict": 1}


def test_the_example_trains_loads_and_predicts(monkeypatch, tmp_path):
    published_vocabulary()  # Or it skips.
    package.use(monkeypatch, tmp_path)
    notebook = nbformat.read(launch.ROOT / "examples" / "fine-tune.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600).execute()

    cells = {tag: cell for cell in notebook.cells for tag in cell.metadata.get("tags", [])}
    for name, most in SIMPLE_T5_LINES.items():
        assert len([line for line in cells[name].source.splitlines() if line]) <= most
    shown = "".join(output.get("text", "") for output in cells["train"].outputs)
    assert "#-" in shown and "step 22/22" in shown and "\033" not in shown
    assert ast.literal_eval(cells["predict"].outputs[-1].data["text/plain"]) == [
        "Bergen; Friday; 2"
    ]
    assert ModelCard.load("runs/bookings/model/README.md").data.base_model == T5_SMALL
    assert "t5mpi" not in package.processes_in(tmp_path).values()
