#!/bin/bash
# Runs tests under ThreadSanitizer, by default those of saves and of tokenizing in the background.
#   scripts/thread-sanitizer.sh [PYTEST_ARGUMENT ...]
set -euo pipefail
cd "$(dirname "$0")/.."
cmake --preset threads --log-level=WARNING
cmake --build --preset threads

# The sanitizer cannot see how MPI and OpenMP synchronize. So it ignores what other libraries touch,
# and the ranks compute on one thread.
reports=$PWD/build/threads/report
rm -f "$reports".*
export TSAN_OPTIONS="ignore_noninstrumented_modules=1 log_path=$reports" OMP_THREAD_LIMIT=1
[[ $# -gt 0 ]] || set -- tests/checkpoint/test_saving.py tests/infer/test_streaming.py
status=0
T5MPI_BUILD=$PWD/build/threads "$(scripts/oracles.sh)/python" -m pytest "$@" || status=1
if compgen -G "$reports.*" >/dev/null; then
    cat "$reports".*
    status=1
fi
exit "$status"
