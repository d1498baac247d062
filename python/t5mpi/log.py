"""Shows a job's log as it comes, and finds the program's last word in it."""

import codecs
import re
import sys
import time

ERASE_LINE = "\r\033[K"  # With which the program redraws its progress bar.
COLUMNS = 100
BAR_DELAY = 0.5  # Seconds. A short call shows no bar.
KEPT_CHARACTERS = 16384
# The message ends where a launcher or a job script speaks.
MESSAGE = re.compile(r"(?ms)^t5mpi: (.*?)(?=^-{20}|^={20}|^srun: |^t5mpi job |^t5mpi: |\Z)")
EMPTY_PLACE = re.compile(r"^.*/t5mpi/empty\.toml: ")  # No file of the user's.


def is_watched() -> bool:
    """Whether a progress bar suits, and not plain lines."""
    return "ipykernel" in sys.modules or sys.stderr.isatty()


class Log:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.tail = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._line = ""  # What has come since the last line end or erasure.
        self._bar_width = 0  # On the screen.
        self._has_ended = False
        self.restart()

    def restart(self) -> None:
        """For a further call to a program that is running."""
        self._started_at = time.monotonic()

    @property
    def message(self) -> str | None:
        found = MESSAGE.findall(self.tail)
        return EMPTY_PLACE.sub("", found[-1].strip()) if found else None

    def add(self, data: bytes) -> None:
        for part in re.split(f"(\n|{re.escape(ERASE_LINE)})", self._decoder.decode(data)):
            if part == ERASE_LINE:
                if self._bar_width:  # A notebook knows only the carriage return.
                    sys.stderr.write(f"\r{' ' * self._bar_width}\r")
                self._line, self._bar_width = "", 0
            elif part == "\n":
                self._take_line(self._line + part)
                self._line, self._bar_width = "", 0
            else:
                self._line += part
                self._draw_bar()
        sys.stderr.flush()

    def _draw_bar(self) -> None:
        is_due = not self.quiet and time.monotonic() > self._started_at + BAR_DELAY
        if is_due and re.match(r"\[[-#]+\] ", self._line):
            sys.stderr.write(self._line[self._bar_width :])
            self._bar_width = len(self._line)

    def _take_line(self, line: str) -> None:
        """The message becomes an exception, and mpirun's remarks after it would only alarm. So
        neither is shown, up to Slurm's next attempt."""
        self.tail = (self.tail + line)[-KEPT_CHARACTERS:]
        if line.startswith(("t5mpi: ", "t5mpi job ")):
            self._has_ended = line.startswith("t5mpi: ")
        if not self._has_ended and (not self.quiet or line.startswith("warning: ")):
            sys.stderr.write(line[self._bar_width :])
