# shellcheck shell=bash
# The body of every job script: riata.sh JOB [ARG...]. Each step gets all the arguments and skips
# work that is already done. The first step that fails ends the job with its exit code.
set -euo pipefail

# shellcheck source=jobs/lib/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=jobs/lib/launch.sh
source "$root/jobs/lib/launch.sh"
# shellcheck source=jobs/lib/faults.sh
source "$root/jobs/lib/faults.sh"

# fetch OPTION [FLAG]: downloads the model that an option names, unless it is here already.
fetch() {
  local name=${option[$1]:-}
  [[ -z $name || -d $name ]] && return
  # What the cache has may be enough, and otherwise the step will say what is missing.
  riata-fetch "${@:2}" "$name" >/dev/null || [[ -n ${option[$1_folder]} ]] || exit 2
}

text_to_tokens() {
  if [[ -v option[vocab_size] ]]; then launch text riata-tokenizer "$@"; fi
  launch text riata-preprocess "$@"
}

job_tokenizer() {
  launch text riata-tokenizer "$@"
}

job_preprocess() {
  fetch model --tokenizer-only
  fetch tokenizer --tokenizer-only
  text_to_tokens "$@"
}

job_gather() {
  fetch model
  launch disk riata-gather "$@"
}

job_evaluate() {
  # A run from scratch needs only the config, and its own weights are in the run folder.
  if [[ ${option[from_scratch]} != true ]]; then fetch model; fi
  fetch tokenizer --tokenizer-only
  if [[ -v option[train_file] || -v option[eval_file] ]]; then text_to_tokens "$@"; fi
  launch model riata-eval "$@"
}

job_finetune() {
  if [[ ! -v option[train_file] && ! -v option[dataset] && ! -e ${option[run_dir]}/data.h5 ]]; then
    refuse "there is nothing to train on; give --train-file, or a preprocessed --dataset"
  fi
  if [[ ${option[from_scratch]} == true ]]; then fetch model --tokenizer-only; else fetch model; fi
  fetch tokenizer --tokenizer-only
  # Without text to read, the tokens are those of an earlier job.
  if [[ -v option[train_file] ]]; then text_to_tokens "$@"; fi
  train "$@"
  launch disk riata-gather "$@"
  # Training records a held-out loss exactly when there are held-out examples.
  if grep -qs '"eval_loss"' "${option[run_dir]}/metrics.jsonl"; then
    launch model riata-eval "$@"
  fi
}

job=$1
shift
# The demo trains on the manual, which changes from one release to the next.
if [[ $job == finetune && $# == 0 ]]; then set -- "$root/jobs/recipes/demo.toml" --overwrite; fi
for argument; do
  case $argument in -h | --help | --version) exec riata-options --job "$job" "$argument" ;; esac
done
read_options "$job" "$@"
prepare_launches
"job_$job" "$@"
