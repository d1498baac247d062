#!/bin/bash
# Installs what is missing, builds, and runs every test and linter.
#   tests/run.sh [STAGE ...]   only some of: unit python coverage sanitize lint
set -euo pipefail
cd "$(dirname "$0")/.."
export OMP_WAIT_POLICY=passive # Many ranks and threads share few cores.
# The oldest card and a new one. CUDAARCHS= gives all, in three times the time.
export CUDAARCHS=${CUDAARCHS-"75-real;90"}
[[ $CUDAARCHS ]] || unset CUDAARCHS

all_stages=(unit python coverage sanitize lint)
stages=("${@:-${all_stages[@]}}")

build() { cmake --preset "$1" --log-level=WARNING && cmake --build --preset "$1"; }

# reviewed REPORT COMMAND...: runs tests that write this JUnit report. Then prints the seconds of
# each file, and fails on any skip that is not in tests/allowed_skips.txt.
reviewed() {
    local status=0
    rm -f "$1"
    "${@:2}" || status=1
    "$oracles/python" tests/support/review_results.py "$1" && return "$status"
}

run_ctest() {
    local report=$PWD/build/$1/ctest.xml
    reviewed "$report" ctest --preset "$1" --parallel 2 --output-junit "$report"
}

# A file's tests stay with one worker, so that they share its fixtures. conftest.py orders the files.
run_pytest() {
    local report=$PWD/build/$1/pytest.xml
    T5MPI_BUILD=$PWD/build/$1 reviewed "$report" "$oracles/python" -m pytest \
        --dist loadfile --no-loadscope-reorder --junitxml="$report" "${@:2}"
}

# start_behind STAGE NICENESS COMMAND...: starts the part of a stage that only computes. It uses the
# time in which earlier stages wait, and its low priority keeps it from delaying their timeouts.
declare -A behind
start_behind() {
    [[ " ${stages[*]} " == *" $1 "* ]] || return 0
    set -m # In a process group of its own, so that all of it can be stopped.
    (renice -n "$2" -p "$BASHPID" >/dev/null && "${@:3}") </dev/null &>"build/$1.log" &
    set +m
    behind[$1]=$!
}

finish_behind() {
    local status=0
    wait "${behind[$1]}" || status=1
    unset "behind[$1]"
    cat "build/$1.log"
    return "$status"
}
trap 'kill -- "${behind[@]/#/-}" 2>/dev/null || true' EXIT

run_stage() {
    case $1 in
    unit) run_ctest test ;;
    python) run_pytest test -n 4 --durations=30 ;; # Two more workers than cores: many tests wait.
    coverage) PATH=$oracles:$PATH tests/emulator/coverage.sh build/test ;;
    sanitize)
        finish_behind sanitize && run_ctest sanitize && run_pytest sanitize -n 3 -m sanitize --sample
        ;;
    lint) finish_behind lint ;;
    esac
}

for stage in "$@"; do
    if [[ " ${all_stages[*]} " != *" $stage "* ]]; then
        echo "usage: tests/run.sh [STAGE ...], where the stages are: ${all_stages[*]}" >&2
        exit 2
    fi
done

scripts/setup.sh --tests
scripts/oracles.sh >/dev/null & # It mostly waits for downloads.
build test                      # The only build here that runs nvcc.
oracles=$(scripts/oracles.sh)
start_behind sanitize 15 build sanitize
start_behind lint 19 scripts/lint.sh build/test

summary=("set-up and build: ${SECONDS}s")
status=0
for stage in "${stages[@]}"; do
    echo "==== $stage"
    start=$SECONDS outcome=passed
    run_stage "$stage" || outcome=FAILED status=1
    summary+=("$stage: $outcome in $((SECONDS - start))s")
done
printf '%s\n' "${summary[@]}" "in all: ${SECONDS}s, and the CPU's user and system time:"
times
exit "$status"
