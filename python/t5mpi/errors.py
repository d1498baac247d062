"""The program's exit statuses, as exceptions that carry its message."""

import re
import signal

from t5mpi.log import Log


class Error(RuntimeError):
    """The program failed, or could not be started."""


class BadInput(Error, ValueError):
    """The data, a setting or the model was refused."""


class Stopped(Error):
    """A time limit, a STOP file or a signal ended the job. A training has saved its work."""


def error_of(status: int, log: Log) -> Error:
    """`status` is as subprocess gives it. A launcher reports signal n as 128 + n."""
    if log.message:
        return {2: BadInput, 75: Stopped}.get(status, Error)(log.message)
    number = -status if status < 0 else status - 128
    cause = f"ended with exit status {status}"
    if number in set(signal.Signals):
        cause = f"was ended by {signal.Signals(number).name}"
    if number == signal.SIGKILL:
        cause += ", as happens when memory runs out"
    last_lines = re.sub(r"(?m)^-*\n", "", log.tail).splitlines()[-20:]
    return Error("\n".join([f"t5mpi {cause}. Its log ends:", *last_lines]))
