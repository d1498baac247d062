#!/bin/bash
# Makes the Python environment of the tests and the linters, once, and prints its bin folder.
set -euo pipefail
requirements=$(realpath "$(dirname "$0")/../tests/requirements.txt")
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

mkdir -p "$(dirname "$oracles")"
{
    flock 9 || true # Another checkout may be at it too.
    "$oracles/bin/python" -m pip --version &>/dev/null || create
    if ! cmp -s "$requirements" "$oracles/installed.txt"; then
        "$oracles/bin/python" -m pip install --quiet --requirement "$requirements"
        cp "$requirements" "$oracles/installed.txt"
    fi
} >&2 9>"$oracles.lock"
echo "$oracles/bin"
