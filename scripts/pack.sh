#!/bin/bash
# Packs t5mpi, its libraries, Open MPI's runtime and the GPU report for a host that has none of them.
#   scripts/pack.sh [--with-cuda] [ARCHIVE [PROGRAM]]   by default t5mpi-pack.tar.gz and ./t5mpi
# --with-cuda adds cuBLAS and NCCL. docs/guide/gpu-report.md says how to use the archive.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")

refuse() {
    echo "$1" >&2
    exit 2
}

with_cuda=false
[[ ${1:-} != --with-cuda ]] || { with_cuda=true && shift; }
[[ $# -le 2 && ${1:-} != -* && ${2:-} != -* ]] ||
    refuse "usage: scripts/pack.sh [--with-cuda] [ARCHIVE [PROGRAM]]"
archive=${1:-t5mpi-pack.tar.gz}
program=${2:-$root/t5mpi}
[[ -f $program && -x $program ]] ||
    refuse "There is no program $program. Run scripts/setup.sh, or name one."
[[ -w $(dirname "$archive") && ! -d $archive ]] ||
    refuse "$archive cannot be written. Name a file in a folder of yours."
orterun=$(command -v orterun) || true
[[ $orterun && $(ldd "$program") == *libopen-rte* ]] ||
    refuse "Only Open MPI 4 can be packed. Build t5mpi with it, and put its mpirun on PATH."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pack=$work/t5mpi-pack
mkdir -p "$pack"/{bin,libexec,lib/{openmpi,pmix,runtime},share,scripts/benchmarks,inputs}

mpi_path() { ompi_info --path "$1" --parsable | cut -d: -f3-; }
libraries_of() { ldd "$@" | awk '$2 == "=>" { print $3 == "not" ? "missing:" $1 : $3 }' | sort -u; }

copy_programs() {
    cp -L "$program" "$pack/libexec/t5mpi"
    cp -L "$orterun" "$pack/libexec/mpirun"
    cp "$root/packaging/pack-launcher.sh" "$pack/bin/t5mpi"
    ln -s t5mpi "$pack/bin/mpirun"
}

# The program loads this module from its RUNPATH, and in the pack from LD_LIBRARY_PATH.
find_arrow_shim() {
    local folder
    readelf --dynamic "$program" | sed -n 's/.*PATH).*\[\(.*\)\]$/\1/p' | tr : '\n' |
        while read -r folder; do
            folder=${folder/#\$ORIGIN/$(dirname "$(realpath "$program")")}
            [[ ! -f $folder/libt5mpi-arrow.so ]] || echo "$folder/libt5mpi-arrow.so"
        done
}

copy_arrow_shim() {
    mapfile -t -n 1 arrow_shim < <(find_arrow_shim)
    ((${#arrow_shim[@]})) || return 0
    cp -L "${arrow_shim[0]}" "$pack/lib"
    find "${arrow_shim[0]%/*}" -name '*.txt' -exec cp -L -t "$pack/lib" {} + # Arrow's licence.
}

copy_mpi_plugins() {
    local plugin libpmix
    for plugin in "$(mpi_path pkglibdir)"/mca_*.so; do
        # One host needs no fabric, and a scheduler's plugins would look for the job's other hosts.
        [[ ${plugin##*/} =~ ucx|uct|ofi|psm|openib|usnic|hcoll|slurm|gridengine|flux|lsf|_tm ]] ||
            cp -L "$plugin" "$pack/lib/openmpi"
    done
    libpmix=$(libraries_of "$pack"/lib/openmpi/* | grep /libpmix) || true
    [[ ! $libpmix ]] || find "$(dirname "$(realpath "$libpmix")")/pmix" -name '*.so' \
        ! -name '*slurm*' -exec cp -L -t "$pack/lib/pmix" {} +
    cp -rL "$(mpi_path pkgdatadir)" "$pack/share/openmpi"
}

copy_libraries() {
    local library
    shopt -s nullglob
    while read -r library; do
        case ${library##*/} in
        missing:*) refuse "${library#*:} is not found here. Pack where t5mpi and mpirun run." ;;
        libcuda.so* | libnvidia-*) ;; # The driver's own.
        libcublas* | libnccl*) ! $with_cuda || cp -L "$library" "$pack/lib" ;;
        lib[cm].so* | libdl.so* | librt.so* | libpthread.so* | libresolv.so* | libutil.so* | \
            libstdc++.so* | libgcc_s.so*) cp -L "$library" "$pack/lib/runtime" ;;
        *) cp -L "$library" "$pack/lib" ;;
        esac
    done < <(libraries_of "$program" "$orterun" "${arrow_shim[@]}" "$pack"/lib/{openmpi,pmix}/*)
    library=$(ldd "$program" | awk '$1 ~ /^\/.*\/ld-/ { print $1 }')
    cp -L "$library" "$pack/lib/runtime/ld.so"
    # glibc's stubs, which the driver's libraries name, must be of the same release as libc.
    for library in "$(dirname "$(realpath "$library")")"/lib{dl,rt,pthread,util}.so.?; do
        cp -L "$library" "$pack/lib/runtime"
    done
}

copy_report() {
    cp -r "$root"/scripts/gpu-report{,.sh} "$pack/scripts"
    cp "$root"/scripts/benchmarks/{torch_step,shapes}.py "$pack/scripts/benchmarks"
    cp "$root"/inputs/{offline.toml,bookings-*.csv} "$pack/inputs"
    cp "$root"/{input.toml,LICENSE} "$pack"
    cp "$root/docs/guide/gpu-report.md" "$pack/README.md"
    git -C "$root" describe --always --dirty >"$pack/COMMIT" 2>/dev/null || rm "$pack/COMMIT"
}

copy_programs
copy_arrow_shim
copy_mpi_plugins
copy_libraries
copy_report
# Every host has gzip, and not all have xz or zstd.
tar -C "$work" --owner=0 --group=0 -cf - t5mpi-pack | gzip -2 >"$work/archive"
mv "$work/archive" "$archive"
echo "Wrote $archive ($(du -m --apparent-size "$archive" | cut -f1) MiB)."
