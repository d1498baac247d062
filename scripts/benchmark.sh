#!/bin/bash
# Runs the peers and ./t5mpi in turn, and prints the tables of docs/reference/performance.md.
#   scripts/benchmark.sh --help
# PYTHON names the interpreter to use and to install them into; by default that of the tests.
set -euo pipefail
scripts=$(dirname "$0")
python=${PYTHON:-$("$scripts/oracles.sh")/python}
"$python" -m pip install --quiet --requirement "$scripts/benchmarks/requirements.txt" >&2
exec "$python" "$scripts/benchmarks/compare.py" "$@"
