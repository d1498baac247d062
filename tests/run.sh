#!/bin/bash
# Installs what is missing, builds, and runs every test and linter.
#   tests/run.sh [STAGE ...]   only some of: unit python coverage lint sanitize
set -euo pipefail
cd "$(dirname "$0")/.."
export OMP_WAIT_POLICY=passive # Many ranks and threads share few cores.
# The oldest card, and the two whose spills are checked. CUDAARCHS= gives all, in twice the time.
export CUDAARCHS=${CUDAARCHS-"75-real;80-real;90"}
[[ $CUDAARCHS ]] || unset CUDAARCHS

all_stages=(unit python coverage lint sanitize)

build() { cmake --preset "$1" --log-level=WARNING && cmake --build --preset "$1"; }

# A file's tests stay with one worker, so that they share its fixtures. The third worker uses the
# time in which the others wait for Slurm and MPI.
run_pytest() { T5MPI_BUILD=$PWD/build/$1 "$oracles/python" -m pytest -n 3 --dist loadfile "${@:2}"; }

run_stage() {
    case $1 in
    unit) ctest --preset test --parallel 2 ;;
    python) run_pytest test --durations=10 ;;
    coverage) PATH=$oracles:$PATH tests/emulator/coverage.sh build/test ;;
    lint) scripts/lint.sh build/test ;;
    sanitize)
        build sanitize && ctest --preset sanitize --parallel 2 && run_pytest sanitize -m sanitize
        ;;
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

summary=("set-up and build: ${SECONDS}s")
status=0
for stage in "${@:-${all_stages[@]}}"; do
    echo "==== $stage"
    start=$SECONDS outcome=passed
    run_stage "$stage" || outcome=FAILED status=1
    summary+=("$stage: $outcome in $((SECONDS - start))s")
done
printf '%s\n' "${summary[@]}"
exit "$status"
