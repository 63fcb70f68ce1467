#!/bin/bash
#SBATCH --job-name=riata-check
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#SBATCH --time=0:10:00
#
# Checks an allocation in under a minute: its ranks, GPUs, driver, allreduce bandwidth and disks.
# Usage: [sbatch -N NODES] jobs/check.sh [RECIPE.toml] [--flag value ...]

# Slurm runs a copy of this script, so the shared body may not lie beside it.
submitted=$0
[[ $SLURM_JOB_ID ]] && submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for jobs in "$(dirname "$(realpath "$0")")" "$(dirname "${submitted%%.sh *}")" \
  "$RIATA_ROOT/jobs" "$SLURM_SUBMIT_DIR/jobs"; do
  [[ -r $jobs/lib/riata.sh ]] && exec bash "$jobs/lib/riata.sh" check "$@"
done
echo "riata: error: Riata was not found; load its module, or set RIATA_ROOT to its folder" >&2
exit 2
