#!/bin/bash
# Computes eval.metrics on data.validation. The scores are a JSON line in the log.
#   sbatch --nodes=1 --ntasks-per-node=1 --gpus-per-node=1 --cpus-per-task=4 --mem=8G --time=4:00:00 \
#       jobs/evaluate.slurm [INPUT [key=value ...]]
#SBATCH --job-name=t5mpi-evaluate --requeue --open-mode=append

# sbatch runs a copy of this file, so look for the shared part beside the original, or the program.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n '/^ *Command=/{s///;s/\.slurm .*//;p;q}')
program_folder=$(dirname "${T5MPI:-.}")
# shellcheck source=jobs/t5mpi-job.sh
PATH=${original%/*}:jobs:$program_folder:$program_folder/jobs:$PATH source t5mpi-job.sh || exit 2
run_job eval "$@"
