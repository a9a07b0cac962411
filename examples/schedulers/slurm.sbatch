#!/bin/sh
# usage: sbatch slurm.sbatch PROGRAM [ARGUMENTS...]
# hvdrun starts one rank for each task. For GPUs add --gpus-per-node, not --gpus-per-task: each node's ranks are one task
# to Slurm. Two minutes before the time is up, the ranks get SIGUSR1, and should save a checkpoint. A program that
# makes commits needs only --checkpoint-dir DIR before its name, and then also goes on after a requeue.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=60
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

exec hvdrun "$@"
