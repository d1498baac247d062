"""The program on this machine, in a session of its own: an interrupt does not reach it, and all its
processes can be found."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from t5mpi import program
from t5mpi.errors import error_of
from t5mpi.log import COLUMNS, Log, is_watched

REPEAT_SECONDS = 5  # A further interrupt this soon is a slip of the finger.
LEAVING_SECONDS = 3  # For mpirun to tidy up.


def open_log_pipe() -> tuple[int, int]:
    """The program draws its progress bar only on a terminal."""
    if not is_watched():
        return os.pipe()
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    if sys.version_info >= (3, 11):
        termios.tcsetwinsize(theirs, (24, COLUMNS))
    return ours, theirs


class Process:
    def __init__(self, words: list[str], ranks: int, quiet: bool, **variables: str) -> None:
        command = program.command(words, ranks)
        self.log = Log(quiet)
        self.output = bytearray()
        self._owner = os.getpid()
        self._unsent = memoryview(b"")
        self._stderr, their_stderr = open_log_pipe()
        their_stdin, self._stdin = os.pipe()
        self._stdout, their_stdout = os.pipe()
        self._open = [self._stderr, self._stdout]
        os.set_blocking(self._stdin, False)
        try:
            self._child = subprocess.Popen(
                command,
                stdin=their_stdin,
                stdout=their_stdout,
                stderr=their_stderr,
                env=program.environment() | variables,
                start_new_session=True,
            )
        finally:
            for descriptor in (their_stdin, their_stdout, their_stderr):
                os.close(descriptor)

    def is_usable(self) -> bool:
        """False once it has ended, and in a forked copy of Python."""
        return os.getpid() == self._owner and self._child.poll() is None

    def send(self, data: bytes) -> None:
        self._unsent = memoryview(data)

    def exchange(self) -> bool:
        """Moves what is ready through the pipes, or waits a moment. False after the end."""
        has_ended = self._child.poll() is not None
        poll = select.poll()
        for descriptor in self._open:
            poll.register(descriptor, select.POLLIN)
        if self._unsent:
            poll.register(self._stdin, select.POLLOUT)
        events = poll.poll(0 if has_ended else 100 if self._open else 2)
        for descriptor, _ in events:
            if descriptor == self._stdin:
                self._write()
            else:
                self._read(descriptor)
        return bool(events) or not has_ended

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]
        except BrokenPipeError:  # Its log says why.
            self._unsent = memoryview(b"")

    def _read(self, descriptor: int) -> None:
        data = b""
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            data = os.read(descriptor, 1 << 16)
        if not data:
            self._open.remove(descriptor)
        elif descriptor == self._stdout:
            self.output += data
        else:
            self.log.add(data)

    def wait(self) -> int:
        while self.exchange():
            pass
        return self._child.returncode

    def close(self) -> None:
        """Ends every process of the session. Each of mpirun's ranks is in a group of its own."""
        if os.getpid() != self._owner:
            return
        try:
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(LEAVING_SECONDS)
        finally:
            for name in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError):
                    if os.getsid(int(name)) == self._child.pid:
                        os.kill(int(name), signal.SIGKILL)
            self._child.wait()
            for descriptor in (self._stdin, self._stdout, self._stderr):
                os.close(descriptor)


@contextlib.contextmanager
def stop_request() -> Iterator[Path]:
    """A file whose appearance makes the program save and stop. A shell makes it if Python dies."""
    with tempfile.TemporaryDirectory(prefix="t5mpi-") as folder:
        request = Path(folder, "stop")
        guard = ["/bin/sh", "-c", 'read -r _ || : >"$1"', "t5mpi", str(request)]
        with subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True) as shell:
            try:
                yield request
            finally:
                shell.kill()


def await_stop(process: Process) -> None:
    print("\nSaving. A later interrupt ends the job unsaved.", file=sys.stderr, flush=True)
    asked_at = time.monotonic()
    while True:
        try:
            process.wait()
            return
        except KeyboardInterrupt:
            if time.monotonic() > asked_at + REPEAT_SECONDS:
                raise


def run(words: list[str], ranks: int, quiet: bool) -> str:
    """Runs a command to its end, and returns its stdout."""
    with stop_request() as request:
        process = Process(words, ranks, quiet, T5MPI_STOP_REQUEST=str(request))
        try:
            status = process.wait()
        except KeyboardInterrupt:
            if words[0] != "train":  # The others have nothing to save.
                raise
            request.touch()
            await_stop(process)
            raise KeyboardInterrupt(process.log.message or "t5mpi has ended.") from None
        finally:
            process.close()
    if status != 0:
        raise error_of(status, process.log)
    return process.output.decode()
