#!/bin/bash
# Fails unless each fused attention kernel of a revision has the same machine code in the working tree.
#   scripts/compare-kernels.sh REVISION   needs nvcc and no GPU; takes a few minutes
# Kernels are matched by their code, so names may differ, and the working tree may have more.
set -euo pipefail
if [[ $# -ne 1 || $1 == -* ]]; then
    echo "Usage: scripts/compare-kernels.sh REVISION" >&2
    exit 2
fi
cd "$(dirname "$0")/.."
work=build/kernels
rm -rf "$work" && mkdir -p "$work/revision"
git archive "$1" src include | tar -x -C "$work/revision"

# digests TREE: prints "ARCHITECTURE:DIGEST NAME" for each fused kernel.
digests() {
    local arch file name offset size cubin=$work/kernels.cubin
    for arch in sm_80 sm_90; do
        for file in forward queries_backward keys_backward; do
            nvcc -cubin -arch="$arch" -std=c++17 -O3 -DNDEBUG -D_GNU_SOURCE -I"$1/src" -I"$1/include" \
                -o "$cubin" "$1/src/backend/cuda/attention_$file.cu"
            readelf --section-headers --wide "$cubin" 2>/dev/null | sed -n 's/^.*\] \.text\.//p' |
                while read -r name _ _ offset size _; do
                    dd if="$cubin" iflag=skip_bytes,count_bytes skip=$((16#$offset)) count=$((16#$size)) \
                        status=none | sha256sum | sed "s/^/$arch:/; s/ .*/ $name/"
                done
        done
    done
}

digests "$work/revision" | sort >"$work/revision.txt"
digests . | sort >"$work/tree.txt"
join -v 1 "$work/revision.txt" "$work/tree.txt" | sed 's/:[^ ]*//' | c++filt | tee "$work/changed.txt"
echo "$(wc -l <"$work/changed.txt") of the $(wc -l <"$work/revision.txt") kernels of $1 have changed." \
    "The working tree has $(wc -l <"$work/tree.txt")."
[[ -s $work/revision.txt && ! -s $work/changed.txt ]]
