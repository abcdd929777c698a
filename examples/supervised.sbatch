#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Usage: sbatch supervised.sbatch FOLDER PROGRAM [ARGUMENT...]
# exec makes trainhooks the batch process, which is the one that B: signals.
exec trainhooks run --dir "$1" -- srun --mpi=pmix "${@:2}"
