#!/bin/bash
#SBATCH --job-name=riata-finetune
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#SBATCH --partition=rtx
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --time=2:00:00
#
# Fine-tunes on Frontera's RTX nodes, with a rank for each of their four GPUs. They have no bf16.
# Usage: sbatch [-N NODES] [-t TIME] [-A PROJECT] frontera.sh [RECIPE.toml] [--flag value ...]

# Slurm runs a copy of this script, so the shared body may not lie beside it.
submitted=$0
[[ $SLURM_JOB_ID ]] && submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for jobs in "$(dirname "$(realpath "$0")")/.." "$(dirname "${submitted%%.sh *}")/.." \
  "$RIATA_ROOT/jobs" "$SLURM_SUBMIT_DIR/jobs"; do
  [[ -r $jobs/lib/riata.sh ]] && exec bash "$jobs/lib/riata.sh" finetune --site frontera "$@"
done
echo "riata: error: Riata was not found; load its module, or set RIATA_ROOT to its folder" >&2
exit 2
