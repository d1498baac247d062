#!/bin/bash
# Checks the nodes' back end and collectives against the reference, before a long job relies on them.
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=4 --mem=32G --time=0:15:00 \
#       jobs/selftest.slurm [key=value ...]
#SBATCH --job-name=t5mpi-selftest --requeue --open-mode=append --time=15

# sbatch runs a copy of this file, so look for the shared part beside the original, or the program.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n '/^ *Command=/{s///;s/\.slurm .*//;p;q}')
program_folder=$(dirname "${T5MPI:-.}")
# shellcheck source=jobs/t5mpi-job.sh
PATH=${original%/*}:jobs:$program_folder:$program_folder/jobs:$PATH source t5mpi-job.sh || exit 2
run_job selftest "$@"
