#!/usr/bin/env bash
# Reports which lines of src/backend/cuda and src/grid/nccl.c have run under the emulator since they
# were last compiled, and fails if that is under 95%. Run it after the tests.
#
#     tests/emulator/coverage.sh BUILD_DIR
set -euo pipefail

if [[ $# -ne 1 || ! -d $1/tests/emulator ]]; then
    echo "usage: $0 BUILD_DIR, a build with T5MPI_TESTS=ON" >&2
    exit 2
fi

find "$1/tests/emulator" -name '*.gcno' -print0 |
    xargs -0 -r "${GCOV:-gcov}" --json-format --stdout 2>/dev/null |
    python3 "$(dirname "$0")/sum_coverage.py"
