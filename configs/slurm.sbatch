#!/usr/bin/env bash
# Trains until the run is finished, over as many time limits and preemptions as that takes.
# Usage: sbatch [--nodes N ...] configs/slurm.sbatch CONFIG [section.key=value ...]
# The program is $SHALE, or else the shale on PATH.
#SBATCH --job-name=shale
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# The warning must leave time for one step, one evaluation and one save.
#SBATCH --signal=B:USR1@300
set -euo pipefail

said=$(mktemp)
trap 'rm -f "$said"' EXIT
exec {log}> >(tee "$said")
copier=$!

# In the background, since bash runs no trap while a command is in the foreground.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" "${SHALE:-shale}" train "$@" >&"$log" &
trainer=$!
exec {log}>&-
trap 'signalled=true; kill -USR1 "$trainer" || true' USR1

# A signal ends the wait, but not yet the trainer.
signalled=true
while $signalled; do
  signalled=false
  wait "$trainer" && status=0 || status=$?
done
trap '' USR1
wait "$copier"

((status == 75)) || exit "$status"
if grep -q '^Stopped by the STOP file' "$said"; then exit 75; fi
# scancel also ends in a checkpoint, and a requeue would undo the cancellation.
if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit 75
