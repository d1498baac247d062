"""Times a further `Model.predict` of one text, beside the decoding alone. Needs the package."""

import statistics
import sys
import time

import t5mpi

TEXT = "translate English to German: The house is small, but its garden is large."
ROUNDS, REPEATS = 7, 10


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "google-t5/t5-small"

    def seconds(model: t5mpi.Model, copies: int) -> float:
        started = time.perf_counter()
        model.predict([TEXT] * copies)
        return time.perf_counter() - started

    # With one slot, each further copy in a call costs its decoding and nothing else.
    serial = t5mpi.Model(name, settings={"decode.batch_size": 1}, quiet=True)
    usual = t5mpi.Model(name, quiet=True)
    first = seconds(usual, 1)
    seconds(serial, 1)
    calls, decodings = [], []
    for _ in range(ROUNDS):
        decodings.append((seconds(serial, 1 + REPEATS) - seconds(serial, 1)) / REPEATS)
        calls.append(seconds(usual, 1))
    call, decoding = statistics.median(calls), statistics.median(decodings)
    print(f"first call {first:.3f} s, further call {call:.4f} s, decoding alone {decoding:.4f} s")
    print(f"ratio {call / decoding:.2f}")


if __name__ == "__main__":
    main()
