#!/bin/bash
# Makes the Python environment of the tests and the linters, once, and prints its bin folder.
set -euo pipefail
tests=$(realpath "$(dirname "$0")/../tests")
oracles=${XDG_CACHE_HOME:-$HOME/.cache}/t5mpi/oracles

# conda-forge's CPU build of PyTorch is a small part of the size of PyPI's, which brings CUDA along.
create() {
    rm -rf "$oracles"
    if command -v micromamba >/dev/null; then
        micromamba create -y -q -p "$oracles" -c conda-forge python=3.11 pytorch-cpu pip
    else
        python3 -m venv "$oracles"
    fi
}

# install LIST [OPTION ...]: does nothing if that list is the one installed last.
install() {
    if cmp -s "$tests/$1" "$oracles/$1"; then return; fi
    "$oracles/bin/python" -m pip install --quiet --requirement "$tests/$1" "${@:2}"
    cp "$tests/$1" "$oracles/$1"
}

mkdir -p "$(dirname "$oracles")"
{
    flock 9 || true # Another checkout may be at it too.
    "$oracles/bin/python" -m pip --version &>/dev/null || create
    install requirements.txt
    install requirements-transformers4.txt --no-deps --upgrade --target "$oracles/transformers4"
} >&2 9>"$oracles.lock"
echo "$oracles/bin"
