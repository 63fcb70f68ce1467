#!/bin/bash
#SBATCH --job-name=riata-finetune
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-gpu=8
#SBATCH --mem-per-gpu=32G
#SBATCH --time=2:00:00
#
# Fine-tunes on any Slurm cluster, with a rank for each GPU. Ask for more with --gpus-per-node.
# Usage: sbatch [-N NODES] [-t TIME] [-A PROJECT] slurm.sh [RECIPE.toml] [--flag value ...]

# Slurm runs a copy of this script, so the shared body may not lie beside it.
submitted=$0
[[ $SLURM_JOB_ID ]] && submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for jobs in "$(dirname "$(realpath "$0")")/.." "$(dirname "${submitted%%.sh *}")/.." \
  "$RIATA_ROOT/jobs" "$SLURM_SUBMIT_DIR/jobs"; do
  [[ -r $jobs/lib/riata.sh ]] && exec bash "$jobs/lib/riata.sh" finetune --site slurm "$@"
done
echo "riata: error: Riata was not found; load its module, or set RIATA_ROOT to its folder" >&2
exit 2
