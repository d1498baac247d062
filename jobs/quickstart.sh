#!/bin/bash
# Installs what is missing, builds, fine-tunes input.toml, and shows predictions before and after.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh

input=input.toml
echo; echo "==== Checking $input, and fetching its model"
if ! ./t5mpi check $input; then
    # If the same data and settings pass with fresh weights, only the download failed.
    ./t5mpi check inputs/offline.toml 2>/dev/null || exit 2
    input=inputs/offline.toml
    echo "There is no network to fetch t5-small, so $input trains a tiny byte-level model instead."
fi
output=runs/$(basename $input .toml)

# A rank for each GPU. On the CPU, one rank with every core is fastest.
ranks=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
if [[ -v CUDA_VISIBLE_DEVICES || $ranks == 0 || $(./t5mpi --version) == *"not built"* ]]; then ranks=1; fi
launch=(mpirun --bind-to none --oversubscribe -np "$ranks")
if ((EUID == 0)); then launch+=(--allow-run-as-root); fi
# Open MPI 4 insists on finding ssh, even for one machine.
if ! command -v ssh >/dev/null; then export OMPI_MCA_plm=isolated; fi

echo; echo "==== Fine-tuning: ${launch[*]} ./t5mpi $input"
"${launch[@]}" ./t5mpi $input

echo; echo "==== Predictions for rows that it was not trained on"
head -n 5 inputs/bookings-validation.csv >"$output/examples.csv"
for weights in initial best; do
    ./t5mpi predict $input --weights $weights "predict.input=$output/examples.csv" \
        "predict.output=$output/$weights.tsv" 2>"$output/predict.log" ||
        { cat "$output/predict.log" >&2; exit 1; }
done
# Each file has the columns row, request and prediction, and more.
awk -F '\t' 'NR == FNR { before[FNR] = $3; next }
    FNR > 1 { printf "\nrequest: %s\n before: %s\n  after: %s\n", $2, before[FNR], $3 }' \
    "$output/initial.tsv" "$output/best.tsv"
echo; echo "The model is in $output/model, and the curves are in $output/report.html."
