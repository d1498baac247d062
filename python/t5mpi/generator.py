"""`t5mpi generate`, which keeps a model loaded from one call to the next."""

import json
import threading
import weakref
from collections.abc import Callable
from typing import Any

from t5mpi.errors import error_of
from t5mpi.process import Process


class Generator:
    _all: "weakref.WeakSet[Generator]" = weakref.WeakSet()

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: Process | None = None
        self._launch: tuple[list[str], int] | None = None
        self._end: Callable[[], object] = lambda: None
        self._all.add(self)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy, as for another process, loads the model for itself."""
        return Generator, ()

    def ask(self, request: object, words: list[str], ranks: int, quiet: bool) -> list[Any]:
        """The records that answer one request. Other words or ranks load the model again."""
        with self._lock:
            process = self._process
            if not (process and process.is_usable() and self._launch == (words, ranks)):
                self.close()
                process = self._process = Process(words, ranks, quiet)
                self._launch = words, ranks
                self._end = weakref.finalize(self, process.close)
            try:
                return answer(process, request)
            except BaseException:  # What is left of this answer must not pass for the next.
                self.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._process = None
            self._end()

    @classmethod
    def close_all(cls) -> None:
        for generator in list(cls._all):
            generator.close()


def answer(process: Process, request: object) -> list[Any]:
    """An empty line ends it."""
    process.log.restart()
    process.send(json.dumps(request).encode() + b"\n")
    while bytes(process.output[-2:]) not in (b"\n", b"\n\n"):
        if not process.exchange():
            raise error_of(process.wait(), process.log)
    records = [json.loads(line) for line in process.output.splitlines() if line]
    process.output.clear()
    return records
