#!/bin/bash
# Installs what t5mpi needs, builds it, and leaves ./t5mpi in the checkout.
#   scripts/setup.sh           packages, then a release build
#   scripts/setup.sh --tests   only packages, with those of the tests and the linters
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

arrow_version=27.0.0
missing=()

# need PACKAGE PROBE...: whatever passes the probe will do, so a cluster's own modules count.
need() { "${@:2}" &>/dev/null || missing+=("$1"); }
program() { command -v "$1"; }
library() { pkg-config --exists "$1"; }
header() { echo "#include <$1>" | "${CXX:-c++}" -x c++ -E -; }
tidy_finds() { clang-tidy --checks='-*,misc-unused-alias-decls' /dev/null -- -x c -include "$1"; }
parallel_hdf5() { program h5pcc || program h5pcc.openmpi || [[ -d ${HDF5_ROOT:-} ]]; }
onednn() { header oneapi/dnnl/dnnl.h || [[ -d ${DNNLROOT:-} ]]; }

look_for_build_needs() {
    need gcc program "${CC:-cc}"
    need g++ program "${CXX:-c++}"
    need cmake program cmake
    need ninja-build program ninja
    need pkg-config program pkg-config
    need openmpi-bin program mpirun
    need libopenmpi-dev mpicc -x c -include mpi.h -E /dev/null
    need libhdf5-openmpi-dev parallel_hdf5
    need libdnnl-dev onednn
    need libcurl4-openssl-dev library libcurl
    need libjansson-dev library jansson
    need libpcre2-dev library libpcre2-8
    need libsentencepiece-dev library sentencepiece
    need libtomlplusplus-dev library tomlplusplus
    need libutf8proc-dev library libutf8proc
    need libxxhash-dev library libxxhash
    need libzstd-dev library libzstd
    need nettle-dev library nettle
    need rapidjson-dev header rapidjson/reader.h
    need zlib1g-dev library zlib
    need ca-certificates test -d /etc/pki -o -e /etc/ssl/certs/ca-certificates.crt
}

look_for_test_needs() {
    need libcmocka-dev library cmocka
    need git program git
    need clang-format program clang-format
    need clang-tidy program clang-tidy
    need libomp-dev tidy_finds omp.h
    need shellcheck program shellcheck
    program micromamba >/dev/null || need python3-venv python3 -c "import ensurepip"
    if ((EUID == 0)); then # Only root can start the tests' private Slurm.
        need slurmctld program slurmctld
        need slurmd program slurmd
        need slurm-client program sbatch
        need munge program munged
        need iproute2 program ip # And the test hosts.
        need bindfs program bindfs
    fi
}

give_up() {
    echo "t5mpi needs these, by their names in Debian: ${missing[*]}" >&2
    echo "$1" >&2
    exit 1
}

install_missing() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    ((${#missing[@]})) || return 0
    program apt-get >/dev/null || give_up "Install them or load their modules, then run this again."
    if ((EUID != 0)); then
        { program sudo >/dev/null && { sudo -n true 2>/dev/null || sudo -v; }; } ||
            give_up "Load their modules, or ask an administrator to install them with apt-get."
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing ${missing[*]}"
    "${apt[@]}" -q update || echo "Going on with the package lists that are here." >&2
    "${apt[@]}" -q install -y --no-install-recommends "${missing[@]}" ||
        give_up "apt-get could not install them; see above."
}

# Debian and Ubuntu have no package of Apache Arrow, but Apache's wheel holds its C++ libraries and
# headers. cmake/arrow.cmake looks in the same folder.
fetch_arrow() (
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/t5mpi/arrow-$arrow_version work
    pkg-config --atleast-version=22 parquet || [[ -d $folder ]] && return
    missing=()
    need python3-pip python3 -m pip --version
    install_missing
    echo "Fetching Apache Arrow $arrow_version"
    mkdir -p "${folder%/*}" && work=$(mktemp -d "$folder.XXXXXX") || return
    # shellcheck disable=SC2064 # The variable is gone by then.
    trap "rm -rf ${work@Q}" EXIT
    # No Python code of the wheel is used, so the local Python's release does not matter.
    python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
        --dest "$work" "pyarrow==$arrow_version" && python3 -m zipfile -e "$work"/*.whl "$work" &&
        mkdir -p "$work/kept/lib" && mv "$work/pyarrow/include" "$work/kept" &&
        mv "$work"/pyarrow/lib{arrow,parquet}.so.* "$work"/*.dist-info/licenses/* "$work/kept/lib" &&
        { mv -T "$work/kept" "$folder" || [[ -d $folder ]]; } # Another checkout may be at it too.
)

build() {
    cmake --preset release
    cmake --build --preset release --target t5mpi
    # Renamed into place, so that a running job keeps the program that it started with.
    cp build/release/t5mpi build/release/t5mpi.new
    mv -f build/release/t5mpi.new t5mpi
    echo "Built $PWD/t5mpi"
}

look_for_build_needs
case $* in
"")
    install_missing
    fetch_arrow || echo "Going on without Apache Arrow: this build will not read Parquet." >&2
    build
    ;;
--tests)
    look_for_test_needs
    install_missing
    fetch_arrow
    ;;
*)
    echo "usage: scripts/setup.sh [--tests]" >&2
    exit 2
    ;;
esac
