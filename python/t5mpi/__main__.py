"""The `t5mpi` command of a pip installation, which becomes the program itself."""

import os
import signal
import sys

from t5mpi import program
from t5mpi.errors import Error


def main() -> None:
    try:
        program.check(program.BUNDLED)
    except Error as error:
        sys.exit(f"t5mpi: {error}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program.BUNDLED, [sys.argv[0], *sys.argv[1:]])


if __name__ == "__main__":
    main()
