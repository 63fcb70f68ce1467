#!/bin/bash
#SBATCH --job-name=riata-finetune
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append
#
# Fine-tunes a model: text and a Hugging Face model go in, and one Hugging Face folder comes out.
# Usage: [sbatch -N NODES] jobs/finetune.sh [RECIPE.toml] [--flag value ...]
# With no arguments it runs a small offline demo.

# Slurm runs a copy of this script, so the shared body may not lie beside it.
submitted=$0
[[ $SLURM_JOB_ID ]] && submitted=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p')
for jobs in "$(dirname "$(realpath "$0")")" "$(dirname "${submitted%%.sh *}")" \
  "$RIATA_ROOT/jobs" "$SLURM_SUBMIT_DIR/jobs"; do
  [[ -r $jobs/lib/riata.sh ]] && exec bash "$jobs/lib/riata.sh" finetune "$@"
done
echo "riata: error: Riata was not found; load its module, or set RIATA_ROOT to its folder" >&2
exit 2
