#!/bin/bash
# Runs every linter on the files that git knows, and fails if any of them complains.
#   scripts/lint.sh [BUILD_DIR]   a build configured with the tests; by default build/test
set -uo pipefail
build=$(realpath -m "${1:-$(dirname "$0")/../build/test}")
cd "$(dirname "$0")/.." || exit
oracles=$(scripts/oracles.sh) || exit
failed=()

# lint NAME COMMAND... -- PATHSPEC...: runs the command on the matching files, if there are any.
lint() {
    local name=$1 command=()
    while shift && [[ $1 != -- ]]; do command+=("$1"); done
    echo "== $name"
    git ls-files -z "$@" | xargs -0 --no-run-if-empty "${command[@]}" || failed+=("$name")
}

# Only what this build compiles as plain C or C++ can be analysed.
tidy() {
    grep -qF "/$2\"" "$1/compile_commands.json" || return 0
    clang-tidy --quiet -p "$1" --extra-arg=-w --extra-arg=-Qunused-arguments "$2" 2>&1 |
        sed '/warnings* generated\.$/d'
    return "${PIPESTATUS[0]}"
}
export -f tidy

[[ -e $build/compile_commands.json ]] || cmake --preset test -B "$build" >/dev/null || exit
lint clang-format clang-format --dry-run --Werror -- '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh'
lint shellcheck shellcheck --external-sources -- '*.sh' '*.slurm' .ci/run
lint "ruff check" "$oracles/ruff" check --quiet -- '*.py'
lint "ruff format" "$oracles/ruff" format --check --quiet -- '*.py'
lint mypy "$oracles/mypy" -- '*.py' ':!tests'
# shellcheck disable=SC2016 # The inner shell expands it.
lint clang-tidy --max-args=1 --max-procs="$(nproc)" bash -c 'tidy "$@"' tidy "$build" -- '*.c' '*.cpp'

if ((${#failed[@]})); then
    echo "These linters failed: ${failed[*]}" >&2
    exit 1
fi
