"""The one class that users need."""

from __future__ import annotations

import contextlib
import json
import operator
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from t5mpi import process, program, tables
from t5mpi import slurm as slurm_jobs
from t5mpi.errors import BadInput, Error
from t5mpi.generator import Generator
from t5mpi.settings import Settings, flattened, overrides
from t5mpi.tables import Rows, Stage

if TYPE_CHECKING:
    from numpy.typing import NDArray

Slurm = str | Sequence[str] | None  # sbatch's options.

# An empty value restores the default. A run's own values for these describe the run's own files.
NOT_FOR_RECORDS = dict.fromkeys(("predict.keep", "predict.column", "predict.unique"), "")
NOT_FOR_OTHER_ROWS = dict.fromkeys(("data.mixture", "eval.max_rows"), "")
NOT_FOR_BARE_ROWS = dict.fromkeys(
    ("data.truncate", "data.records", "eval.keep", "eval.breakdown"), ""
)


class Model:
    """A model, by anything that the setting model.from takes: a hub name, a folder or a run.

    `settings` are those of an input file, as in {"train.epochs": 1}. They and `ranks` hold for
    every call, and a call's own prevail. A call that is given `slurm`, a list of sbatch's options,
    runs as a job. `quiet` shows only warnings.
    """

    def __init__(
        self,
        name: str | os.PathLike[str] | None = None,
        *,
        ranks: int = 1,
        settings: Settings | None = None,
        quiet: bool = False,
    ) -> None:
        path = os.path.expanduser(name) if name is not None else None
        self.name = os.path.abspath(path) if path and os.path.exists(path) else path
        self.ranks = ranks
        self.settings = flattened(settings)
        self.quiet = quiet
        self._generator = Generator()

    def __repr__(self) -> str:
        return f"t5mpi.Model({self.name!r})"

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Unloads the model that `predict` keeps. The next call loads it again."""
        self._generator.close()

    def train(
        self,
        train: Rows | None = None,
        validation: Rows | None = None,
        *,
        output: str | os.PathLike[str],
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> Model:
        """Trains in the folder `output`, and returns the trained model. An interrupt saves, and
        the same call goes on from there."""
        folder = Path(os.path.realpath(os.path.expanduser(output)))
        chosen = self.settings | flattened(settings)
        given = {"data.train": train, "data.validation": validation}
        given = {key: rows for key, rows in given.items() if rows is not None}
        given |= {key: rows for key, rows in chosen.items() if tables.is_table(rows)}
        # As in `model = model.train(...)`, run for a second time.
        goes_on = self._is_run() and Path(str(self.name)).resolve() == folder
        start = {"model.from": self.name} if self.name and not goes_on else {}
        Generator.close_all()  # Another Model may hold this run's earlier weights, and memory.
        stage = Stage(folder / "data")
        try:
            for key, rows in given.items():
                chosen[key] = stage.files(tables.normalized(rows), key.partition(".")[2])
            words = ["train", str(folder if goes_on else program.EMPTY_INPUT)]
            words += overrides(start | chosen | {"run.output": folder})
            self._run(words, ranks, slurm, folder)
        except Error:
            stage.undo(unless_in=[*folder.glob("settings.toml"), *folder.glob("*/settings.toml")])
            raise
        # The run has recorded the others.
        kept = {k: v for k, v in chosen.items() if k.startswith("run.") and k != "run.output"}
        return Model(folder, ranks=self.ranks, settings=kept, quiet=self.quiet)

    def predict(
        self,
        rows: Rows,
        *,
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> list[str]:
        """An output for each text, which is the model's whole input, or for each row of a table,
        which is read through data.source. The model stays loaded for the next call."""
        records = self.predict_records(rows, ranks=ranks, settings=settings, slurm=slurm)
        return [record["prediction"] for record in records]

    def predict_records(
        self,
        rows: Rows,
        *,
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> list[dict[str, Any]]:
        """The same as whole records, with log-probabilities and any further candidates."""
        rows = tables.normalized(rows, takes_text=True)
        if tables.is_bare(rows):
            rows = [row[tables.BARE_COLUMNS[0]] for row in tables.objects(rows)]
        if slurm is not None:
            with self._write("predict", rows, ".jsonl", ranks, settings, slurm) as path:
                return read_records(path)
        words = ["generate", self._name(), "--json-input"]
        words += overrides(self.settings | flattened(settings))
        with contextlib.ExitStack() as stack:
            if not tables.holds_only(rows, str):
                folder = stack.enter_context(scratch_folder(slurm))
                rows = {"files": Stage(folder).files(rows, "rows")}
            return self._generator.ask(rows, words, self._ranks(ranks), self.quiet)

    def evaluate(
        self,
        rows: Rows | None = None,
        *,
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> dict[str, Any]:
        """The loss and eval.metrics, on these rows or else on the run's validation rows. A mixture
        gives them by task, and a sweep by cell."""
        rows = None if rows is None else tables.normalized(rows)
        with scratch_folder(slurm) as folder:
            chosen = flattened(settings)
            if rows is not None:
                own = {"data.validation": Stage(folder).files(rows, "rows")}
                chosen = NOT_FOR_OTHER_ROWS | chosen | own
            words = self._words("eval", rows, folder, chosen)
            printed = self._run(words, ranks, slurm, folder)
        return read_scores(printed)

    def score(
        self,
        rows: Rows,
        *,
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> list[float]:
        """The log-probability of each row's target."""
        with self._write(
            "score", tables.normalized(rows), ".jsonl", ranks, settings, slurm
        ) as path:
            return [record["log_probability"] for record in read_records(path)]

    def embed(
        self,
        rows: Rows,
        *,
        ranks: int | None = None,
        settings: Settings | None = None,
        slurm: Slurm = None,
    ) -> NDArray[Any]:
        """A matrix with a vector for each text or row. With no pooling, an array of matrices."""
        import numpy

        rows = tables.normalized(rows, takes_text=True)
        with self._write("embed", rows, ".npy", ranks, settings, slurm) as path:
            vectors: NDArray[Any] = numpy.load(path)
            if not (offsets := path.with_suffix(".offsets.npy")).exists():
                return vectors
            return numpy.fromiter(numpy.split(vectors, numpy.load(offsets)[1:-1]), dtype=object)

    def _name(self) -> str:
        if not self.name:
            raise BadInput("this model has no name, and so no weights yet. Use what train returns.")
        folder = Path(self.name)
        is_model = self._is_run() or (folder / "config.json").exists()
        if not is_model and (runs := sorted(folder.glob("*/settings.toml"))):
            raise BadInput(
                f"{folder} is a folder of runs, as a sweep is. Choose one, as in "
                f"t5mpi.Model({str(runs[0].parent)!r})."
            )
        return self.name

    def _is_run(self) -> bool:
        folder = Path(self.name or "")
        is_export = (folder / "config.json").exists()
        return bool(self.name) and (folder / "settings.toml").exists() and not is_export

    def _run_folder(self) -> Path | None:
        """The run that has these weights. Its model/ has them once it has finished."""
        folder = Path(self._name())
        if self._is_run():
            return folder
        state = folder.parent / "status.json"
        is_runs_own = folder.name == "model" and state.with_name("settings.toml").exists()
        if is_runs_own and state.exists() and json.loads(state.read_bytes())["state"] == "finished":
            return folder.parent
        return None

    def _ranks(self, ranks: int | None) -> int:
        count = operator.index(self.ranks if ranks is None else ranks)
        if count < 1:
            raise BadInput(f"ranks is {count}, and must be 1 or more.")
        return count

    def _words(self, command: str, rows: Any, scratch: Path, settings: Settings) -> list[str]:
        """A run brings its own settings, but for a grid that may not suit these ranks."""
        usual: dict[str, Any] = {"grid.model": "auto"}
        if not (run := self._run_folder()):
            usual = {"model.from": self._name(), "run.output": scratch}
            usual["decode.from_model"] = command in ("predict", "eval")
        chosen = usual | self.settings | NOT_FOR_RECORDS
        if tables.is_bare(rows):
            chosen |= NOT_FOR_BARE_ROWS
            chosen |= zip(("data.source", "data.target"), tables.BARE_COLUMNS, strict=True)
        return [command, str(run or program.EMPTY_INPUT), *overrides(chosen | dict(settings))]

    def _run(self, words: list[str], ranks: int | None, slurm: Slurm, folder: Path) -> str:
        self.close()  # The job needs the memory.
        count = self._ranks(ranks)
        if slurm is None:
            return process.run(words, count, self.quiet)
        options = shlex.split(slurm) if isinstance(slurm, str) else list(slurm)
        tasks = [f"--ntasks={count}"] if count > 1 else []
        return slurm_jobs.run(words, [*tasks, *options], self.quiet, folder)

    @contextlib.contextmanager
    def _write(
        self,
        command: str,
        rows: Any,
        extension: str,
        ranks: int | None,
        settings: Settings | None,
        slurm: Slurm,
    ) -> Iterator[Path]:
        """Runs a command that writes predict.output, and lends that file."""
        with scratch_folder(slurm) as folder:
            path = folder / f"output{extension}"
            own = {"predict.input": Stage(folder).files(rows, "rows"), "predict.output": path}
            words = self._words(command, rows, folder, flattened(settings) | own)
            self._run(words, ranks, slurm, folder)
            yield path


@contextlib.contextmanager
def scratch_folder(slurm: Slurm) -> Iterator[Path]:
    """Slurm's nodes share the working directory, but not /tmp."""
    parent = None if slurm is None else os.getcwd()
    with tempfile.TemporaryDirectory(prefix="t5mpi-", dir=parent) as folder:
        yield Path(folder)


def read_records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_scores(printed: str) -> dict[str, Any]:
    """`printed` may be a Slurm job's whole log."""
    found: dict[str, Any] = {}
    for line in printed.split("\n"):
        if line.startswith(('{"event": "eval"', '{"cell": ')):
            scores, place = json.loads(line), found
            for name in (scores[key] for key in ("cell", "task") if key in scores):
                place = place.setdefault(name, {})
            place.update(scores)
    if not found:
        raise Error("t5mpi has finished, but its output holds no scores.")
    return found
