#!/usr/bin/env bash
# Runs an nvcc command, and keeps its version and the registers and spills that ptxas reports in
# OBJECT.ptxas. Other messages are passed on.
#
#     tests/support/keep_ptxas_report.sh nvcc ... -o OBJECT
set -euo pipefail

previous=
for word in "$@"; do
    if [[ $previous == -o ]]; then report=$word.ptxas; fi
    previous=$word
done

status=0
"$@" -Xptxas=-v 2>"$report" || status=$?
grep -v -E '^ptxas info|bytes stack frame' "$report" >&2 || true
"$1" --version >>"$report"
exit "$status"
