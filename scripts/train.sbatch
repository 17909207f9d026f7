#!/bin/bash
# Trains on several nodes under SLURM, with one task for each GPU. Activate the environment first.
#
#   sbatch scripts/train.sbatch experiment=ptb_small
#   sbatch --nodes=8 --ntasks-per-node=8 --gpus-per-node=8 scripts/train.sbatch task=lm data.train=corpus/
#
# A job that is requeued continues by itself. To continue one that has ended, give its run_dir.

#SBATCH --job-name=nlp-lstm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
# Not --gpus-per-task: each task must see all the GPUs of its node.
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# Save and stop two minutes before the time is up.
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"

# Later settings win, so a run_dir among the arguments replaces this one.
srun --kill-on-bad-exit=1 --cpus-per-task="$OMP_NUM_THREADS" \
    nlp-lstm-train "run_dir=runs/slurm_$SLURM_JOB_ID" resume=true "$@"
