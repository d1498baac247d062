"""Writes Python's values as the program's key=value words. Only the program knows the keys."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from t5mpi.errors import BadInput
from t5mpi.tables import is_table

Settings = Mapping[str, Any]


def flattened(settings: Settings | None) -> dict[str, Any]:
    """Makes {"train": {"epochs": 1}} into {"train.epochs": 1}."""
    flat = {}
    for key, value in (settings or {}).items():
        if "." not in key and isinstance(value, Mapping):
            flat.update({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            flat[key] = value
    return flat


def toml(value: Any, key: str) -> str:
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, Mapping):
        pairs = (f"{toml(name, key)} = {toml(inner, key)}" for name, inner in value.items())
        return "{" + ", ".join(pairs) + "}"
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        return toml(value.tolist(), key)
    if isinstance(value, Iterable) and not isinstance(value, bytes) and not is_table(value):
        return "[" + ", ".join(toml(item, key) for item in value) + "]"
    raise BadInput(f"{key} cannot be {value!r:.100}. For its default, leave it out.")


def overrides(settings: Settings) -> list[str]:
    for key in settings:
        if not all(part.isidentifier() for part in key.split(".")) or "." not in key:
            raise BadInput(f"{key!r} is no setting. A key has its table, as in 'train.epochs'.")
    return [f"{key}={toml(value, key)}" for key, value in settings.items()]
