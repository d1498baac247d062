#!/bin/bash
# bin/t5mpi and bin/mpirun of the archive that scripts/pack.sh makes. The pack's libraries and Open
# MPI settings apply only from here on, since PyTorch and the host's own programs must not get them.
pack=$(dirname "$(dirname "$(realpath "$0")")")
program=$pack/libexec/t5mpi
[[ ${0##*/} != mpirun ]] || program=$pack/libexec/mpirun
[[ ${LD_LIBRARY_PATH-}: != "$pack/lib":* ]] || exec "$program" "$@" # A rank of the pack's mpirun.
libraries=$pack/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
loader=()

# start COMMAND...: the libraries reach no child of a program that runs on the pack's loader.
start() {
    ((${#loader[@]})) && exec "${loader[@]}" --library-path "$pack/lib/runtime:$libraries" "$@"
    LD_LIBRARY_PATH=$libraries exec "$@"
}

list_libraries() { (LD_TRACE_LOADED_OBJECTS=1 start "$pack/libexec/t5mpi" 2>&1); }
first_missing() { list_libraries | sed -n 's/^\s*\(\S*\) => not found$/\1/p' | head -1; }

# The toolkit comes first, and then the wheels that PyTorch installs.
nvidia_folders() {
    local folder
    for folder in "${NCCL_ROOT-}" "${NCCL_HOME-}" "${CUDA_HOME-}" /usr/local/cuda{,-*}; do
        [[ ! $folder ]] || printf '%s\n' "$folder"/lib{64,}
    done
    "${PYTHON:-python3}" -c 'import sys; print(*filter(None, sys.path), sep="\n")' 2>/dev/null |
        while read -r folder; do printf '%s\n' "$folder"/nvidia/*/lib; done
}

add_folder_of() {
    local folder
    while read -r folder; do
        [[ -f $folder/$1 && :$libraries: != *:"$folder":* ]] && libraries+=:$folder && return
    done < <(nvidia_folders)
    return 1
}

# The host's C and C++ runtimes serve unless they are older than the pack's.
if list_libraries | grep -Eq 'version .* not found|lib(stdc\+\+|gcc_s)\S* => not found'; then
    loader=("$pack/lib/runtime/ld.so")
fi
while missing=$(first_missing) && [[ $missing ]]; do
    add_folder_of "$missing" && continue
    echo "t5mpi needs $missing, which is not in the loader's folders, a CUDA toolkit or the" \
        "wheels of ${PYTHON:-python3}." >&2
    echo "Add its folder to LD_LIBRARY_PATH, set PYTHON to an interpreter that has PyTorch for" \
        "that CUDA, or pack again with --with-cuda." >&2
    exit 2
done

export OPAL_PKGDATADIR=$pack/share/openmpi OPAL_SYSCONFDIR=$pack/share/openmpi
export OMPI_MCA_mca_base_component_path=$pack/lib/openmpi
export PMIX_PKGLIBDIR=$pack/lib/pmix PMIX_MCA_gds=hash HWLOC_PLUGINS_PATH=$pack/lib/hwloc
export HOME=${HOME:-/} # PMIx crashes for a user who has neither this nor an entry in /etc/passwd.
# One host, which may have no ssh and no interface but loopback.
export OMPI_MCA_plm=isolated OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
start "$program" "$@"
