#!/bin/bash
# Trains, and requeues itself after a preemption and before each time limit until it is done.
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=4 --mem=32G --time=4:00:00 \
#       jobs/finetune.slurm [INPUT [key=value ...]]
#SBATCH --job-name=t5mpi-finetune --requeue --open-mode=append

# In a copy of your own, add #SBATCH lines above, and here any `module load` that t5mpi needs.

# sbatch runs a copy of this file, so look for the shared part beside the original, or the program.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n '/^ *Command=/{s///;s/\.slurm .*//;p;q}')
program_folder=$(dirname "${T5MPI:-.}")
# shellcheck source=jobs/t5mpi-job.sh
PATH=${original%/*}:jobs:$program_folder:$program_folder/jobs:$PATH source t5mpi-job.sh || exit 2
run_job train "$@"
