#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Usage: sbatch train.sbatch PROGRAM [ARGUMENT...]
srun --mpi=pmix --kill-on-bad-exit=0 "$@"
code=$?

# 75 means "saved, with more to do". After scancel this shell is gone before it gets here.
if [ "$code" -eq 75 ]; then
    # One task of an array has the array's own id, which would requeue them all.
    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
fi
exit "$code"
