#!/bin/bash
# Runs all that a host with GPUs can show, and writes one report in Markdown.
#   scripts/gpu-report.sh [REPORT]   by default gpu-report.md
# T5MPI_BUILD names a finished build to use instead of making one. PYTHON names an interpreter that
# has PyTorch for CUDA and transformers; by default python3.
set -uo pipefail
if [[ $# -gt 1 || ${1:-} == -* ]]; then
    echo "usage: scripts/gpu-report.sh [REPORT]" >&2
    exit 2
fi
report=$(realpath -m "${1:-gpu-report.md}")
build=$(realpath -m "${T5MPI_BUILD:-$(dirname "$0")/../build/release}")
t5mpi=$build/t5mpi
python=${PYTHON:-python3}
cd "$(dirname "$0")/.." || exit
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1

count_gpus() {
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
    else
        nvidia-smi -L | grep -c '^GPU'
    fi
}

# note TITLE RESULT: adds a row to the summary.
note() {
    echo "$1: $2" >&2
    echo "| $1 | $2 |" >>"$work/summary"
}

# capture TITLE COMMAND...: runs the command, and adds it and its output to the report.
capture() {
    echo "==== $1" >&2
    timeout --foreground --kill-after=30 1h "${@:2}" </dev/null &>"$work/output"
    local status=$?
    {
        printf '\n## %s\n\n    $ %s\n' "$1" "${*:2}"
        sed 's/^/    /' "$work/output"
    } >>"$work/details"
    return "$status"
}

fail() {
    note "$1" FAILED
    failures=$((failures + 1))
}

check() { if capture "$@"; then note "$1" passed; else fail "$1"; fi; }

# measure TITLE COMMAND...: for a command whose last line is a JSON object with its speed.
measure() {
    if capture "$@"; then
        note "$1" "$(grep -Eo '"(rows_per_s|peak_gib)": [0-9.e+]+' "$work/output" | xargs)"
    elif grep -Eq 'out of (device )?memory|does not fit' "$work/output"; then
        note "$1" "does not fit"
    else
        fail "$1"
    fi
}

run_sanitizers() {
    if ! command -v compute-sanitizer >/dev/null; then
        note compute-sanitizer "skipped: it is not on PATH"
        return
    fi
    for tool in memcheck racecheck synccheck; do
        check "compute-sanitizer $tool" compute-sanitizer --tool "$tool" --error-exitcode 1 \
            --report-api-errors no "$t5mpi" selftest run.device=cuda
    done
}

run_main_job() {
    check "The main job" mpirun -np "$gpus" "$t5mpi" input.toml run.device=cuda \
        run.output="$work/main"
    check "Its first steps on a 4x2 grid" mpirun -np 8 "$t5mpi" input.toml run.device=cuda \
        run.output="$work/grid" run.share_devices=true grid.model=2 train.steps=5
}

# bench MODEL BATCH PRECISION
bench() {
    measure "$1, batch $2: t5mpi" "$t5mpi" bench run.device=cuda run.precision="$3" \
        model.preset="$1" model.dropout=0.1 train.batch_size="$2" train.steps=20 \
        data.max_source_tokens=512 data.max_target_tokens=114
}

run_benchmarks() {
    local precision=bf16
    nvidia-smi --query-gpu=compute_cap --format=csv,noheader | grep -q '^7\.' && precision=fp32
    bench t5-v1_1-base 64 $precision
    bench t5-v1_1-large 32 $precision
    bench t5-v1_1-xl 16 $precision
    if "$python" -c 'import torch, transformers; assert torch.cuda.is_available()' 2>/dev/null; then
        check "Those steps beside PyTorch" "$python" scripts/benchmarks/compare.py \
            --program "$t5mpi" --device cuda --only step
    else
        note PyTorch "skipped: $python lacks transformers, or PyTorch for CUDA"
    fi
}

if ! nvidia-smi -L &>/dev/null || ! gpus=$(count_gpus); then
    echo "No GPU is visible here. Run this on a GPU node, inside an allocation." >&2
    exit 2
fi
: >"$report" || exit 2
[[ -v T5MPI_BUILD ]] || scripts/setup.sh || exit
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
failures=0

capture "The GPUs" nvidia-smi
capture "Their links" nvidia-smi topo -m
check "The build" "$t5mpi" --version
check "Self-test on all $gpus GPUs" mpirun -np "$gpus" "$t5mpi" selftest run.device=cuda
check "Tests for one GPU" ctest --test-dir "$build" --verbose --no-tests=error -L one-gpu
if ((gpus >= 2)); then
    check "Tests for two GPUs" ctest --test-dir "$build" --verbose --no-tests=error -L two-gpus
else
    note "Tests for two GPUs" "skipped: there is one"
fi
run_sanitizers
run_main_job
run_benchmarks

{
    printf '# t5mpi on %s\n\n' "$(hostname)"
    printf '%s, commit %s.\n\n' "$(date -u +%F)" "$(git describe --always --dirty 2>/dev/null)"
    printf '| step | result |\n|---|---|\n'
    cat "$work/summary" "$work/details"
} >"$report" || exit
echo "Wrote $report; $failures steps failed." >&2
((failures == 0))
