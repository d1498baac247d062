#!/bin/bash
# Builds the libFuzzer targets of tests/fuzz with clang, and runs each in turn under the sanitizers.
#   scripts/fuzz.sh SECONDS [TARGET ...]
# The targets: table tfrecord trec settings safetensors torch npy t5x ocdbt config tokenizer
# Inputs worth keeping, and any that fail, stay in $FUZZ_BUILD, by default build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${FUZZ_BUILD:-build/fuzz}
seconds=${1:?usage: scripts/fuzz.sh SECONDS [TARGET ...]}
shift
(($#)) || set -- table tfrecord trec settings safetensors torch npy t5x ocdbt config tokenizer
oracles=$(scripts/oracles.sh)

CC=clang CXX=clang++ cmake --preset sanitize -B "$build" -DT5MPI_FUZZ=ON --log-level=WARNING
for target in "$@"; do
    echo "==== $target"
    cmake --build "$build" --target "fuzz_$target"
    "$oracles/python" tests/fuzz/seeds.py "$target" "$build/corpus/$target"
    "$build/tests/fuzz/fuzz_$target" -max_total_time="$seconds" -timeout=30 -print_final_stats=1 \
        -artifact_prefix="$build/$target-" "$build/corpus/$target"
done
