#!/bin/bash
# Writes the vectors of predict.input to predict.output, and goes on where it was after a requeue.
#   sbatch --nodes=1 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=4 --mem=32G --time=4:00:00 \
#       jobs/embed.slurm [INPUT [key=value ...]]
#SBATCH --job-name=t5mpi-embed --requeue --open-mode=append

# sbatch runs a copy of this file, so look for the shared part beside the original, or the program.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n '/^ *Command=/{s///;s/\.slurm .*//;p;q}')
program_folder=$(dirname "${T5MPI:-.}")
# shellcheck source=jobs/t5mpi-job.sh
PATH=${original%/*}:jobs:$program_folder:$program_folder/jobs:$PATH source t5mpi-job.sh || exit 2
run_job embed "$@"
