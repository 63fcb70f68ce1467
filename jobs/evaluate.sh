#!/bin/bash
#SBATCH --job-name=riata-evaluate
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#
# Scores a run's model, or an untuned --model, on the held-out examples.
# Usage: [sbatch -N NODES] jobs/evaluate.sh [RECIPE.toml] [--flag value ...]

# Slurm runs a copy of this script, so the shared body may not lie beside it.
submitted=$0
[[ $SLURM_JOB_ID ]] && submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for jobs in "$(dirname "$(realpath "$0")")" "$(dirname "${submitted%%.sh *}")" \
  "$RIATA_ROOT/jobs" "$SLURM_SUBMIT_DIR/jobs"; do
  [[ -r $jobs/lib/riata.sh ]] && exec bash "$jobs/lib/riata.sh" evaluate "$@"
done
echo "riata: error: Riata was not found; load its module, or set RIATA_ROOT to its folder" >&2
exit 2
