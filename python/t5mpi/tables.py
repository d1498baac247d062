"""Turns Python's tables into files, which the program then reads as it reads any other."""

import datetime
import decimal
import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from t5mpi.errors import BadInput

# A path or paths, a DataFrame, a datasets object, a dict of columns, or dicts, pairs or texts.
Rows = str | os.PathLike[str] | Iterable[Any]

BARE_COLUMNS = ("source_text", "target_text")  # Of texts and pairs, which name none.


def is_data_frame(rows: object) -> bool:
    return hasattr(rows, "iloc") and hasattr(rows, "columns")


def is_dataset(rows: object) -> bool:
    return hasattr(rows, "features") and hasattr(rows, "to_parquet") and not is_data_frame(rows)


def is_table(rows: object) -> bool:
    return is_data_frame(rows) or is_dataset(rows)


def normalized(rows: Any, takes_text: bool = False) -> Any:
    """A table, a dict of columns, or a list. With `takes_text`, a lone str is a text unless it
    names a file."""
    if isinstance(rows, str) and takes_text:
        is_file = re.fullmatch(r"\S+\.[a-z]{2,7}", rows) or ("." in rows and os.path.isfile(rows))
        return [Path(rows) if is_file else rows]
    if isinstance(rows, str | os.PathLike):
        return [Path(rows)]
    if isinstance(rows, Mapping) and any(map(is_table, rows.values())):
        raise BadInput(f"these are the splits {list(rows)}. Give one, as in data['train'].")
    return rows if is_table(rows) or isinstance(rows, Mapping) else list(rows)


def holds_only(rows: Any, kind: Any) -> bool:
    return isinstance(rows, list) and all(isinstance(row, kind) for row in rows)


def is_bare(rows: Any) -> bool:
    return holds_only(rows, str | tuple | list)


def plain(value: Any) -> Any:
    """What JSON has for a value that it does not know. The program refuses a null that it reads."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind == "f" and value.shape == ():
        return float(str(value))  # A float32 of 3.8 stays 3.8.
    if kind:
        return value.tolist()
    is_text = isinstance(value, datetime.date | datetime.time | decimal.Decimal | uuid.UUID | Path)
    return str(value) if is_text and value == value else None  # NaT is a date, unequal to itself.


def rows_of_columns(columns: list[tuple[Any, Any]]) -> Iterator[dict[str, Any]]:
    names = [str(name) for name, _ in columns]
    if len(set(names)) < len(names):
        raise BadInput(f"two of the columns {names} have one name. Rename or drop one.")
    for name, values in columns:
        if isinstance(values, str) or len(values) != len(columns[0][1]):
            raise BadInput(f"the column {name!r} must be a list, as long as the others.")
    for row in zip(*(values for _, values in columns), strict=True):
        yield dict(zip(names, row, strict=True))


def objects(rows: Any) -> Iterator[Mapping[str, Any]]:
    if is_data_frame(rows):
        yield from rows_of_columns([(name, column.array) for name, column in rows.items()])
    elif isinstance(rows, Mapping):
        yield from rows_of_columns(list(rows.items()))
    else:
        for number, row in enumerate(rows):
            if isinstance(row, Mapping):
                yield dict(row)
            elif isinstance(row, str):
                yield {BARE_COLUMNS[0]: row}
            elif isinstance(row, tuple | list) and len(row) == len(BARE_COLUMNS):
                yield dict(zip(BARE_COLUMNS, row, strict=True))
            else:
                raise BadInput(f"row {number} is {row!r:.100}, and no text, pair or dict.")


def write(rows: Any, path: Path) -> str:
    """Returns the extension. Parquet keeps the names of a dataset's class labels."""
    if is_dataset(rows):
        rows.to_parquet(str(path))
        return ".parquet"
    encoder = json.JSONEncoder(default=plain)
    with path.open("w") as file:
        file.writelines(encoder.encode(row) + "\n" for row in objects(rows))
    return ".jsonl"


class Stage:
    """A folder for such files. They are named by their contents, so none replaces another."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._new_files: list[Path] = []
        self._new_folders = [each for each in (folder, *folder.parents) if not each.exists()]

    def files(self, rows: Any, name: str) -> list[str]:
        """Of normalized rows."""
        if holds_only(rows, os.PathLike) and rows:
            return [os.path.abspath(os.path.expanduser(path)) for path in rows]
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            partial = Path(scratch, name)
            extension = write(rows, partial)
            digest = hashlib.sha256()
            with partial.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            path = self.folder / f"{name}-{digest.hexdigest()[:12]}{extension}"
            if not path.exists():
                self._new_files.append(partial.rename(path))
        return [str(path)]

    def undo(self, unless_in: Iterable[Path]) -> None:
        """Removes what it has made, but for files that are named in those."""
        needed = b"".join(path.read_bytes() for path in unless_in)
        for path in self._new_files:
            if path.name.encode() not in needed:
                path.unlink(missing_ok=True)
        for folder in self._new_folders:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
