# shellcheck shell=bash
# The body of every job script: riata.sh JOB [ARG...]. Each step gets all the arguments and skips
# work that is already done. The first step that fails ends the job with its exit code.
set -euo pipefail

# shellcheck source=jobs/lib/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=jobs/lib/site.sh
source "$root/jobs/lib/site.sh"
# shellcheck source=jobs/lib/inputs.sh
source "$root/jobs/lib/inputs.sh"
# shellcheck source=jobs/lib/launch.sh
source "$root/jobs/lib/launch.sh"
# shellcheck source=jobs/lib/faults.sh
source "$root/jobs/lib/faults.sh"
# shellcheck source=jobs/lib/chain.sh
source "$root/jobs/lib/chain.sh"

# The parts of a fine-tune. In a chain, each is a job of its own.

part_preprocess() {
  if [[ -v option[vocab_size] ]]; then launch text riata-tokenizer "$@"; fi
  launch text riata-preprocess "$@"
}

part_train() {
  report_on=("$@")
  train "$@"
}

part_gather() {
  if [[ -e ${option[run_dir]}/unfinished ]]; then
    refuse "the run in ${option[run_dir]} hasn't finished, so it isn't gathered; submit it again"
  fi
  launch disk riata-gather "$@"
  remind_of_purge
}

part_evaluate() {
  report_on=("$@")
  if [[ -v option[eval_file] ]] || grep -qs '"held_out": [1-9]' "${option[run_dir]}/run.json" ||
    grep -qs '"eval_loss"' "${option[run_dir]}/metrics.jsonl"; then
    score "$@"
  fi
}

part_tune() {
  part_train "$@"
  part_gather "$@"
  part_evaluate "$@"
}

job_tokenizer() {
  launch text riata-tokenizer "$@"
}

job_preprocess() {
  check_files
  fetch_tokenizers
  part_preprocess "$@"
}

job_gather() {
  fetch model
  launch disk riata-gather "$@"
  if [[ ${option[list]} != true && ${option[verify]} != true ]]; then remind_of_purge; fi
}

job_evaluate() {
  check_files
  fetch_weights
  fetch_tokenizers
  # riata-eval reads a new test set itself, and leaves the dataset of a run as it is.
  if [[ -v option[train_file] && ! (-v option[eval_file] && -e ${option[run_dir]}/recipe.toml) ]]; then
    part_preprocess "$@"
  fi
  score "$@"
}

job_finetune() {
  check_training_data
  fetch_tokenizers
  check_fit "$@"
  fetch_weights
  # What a later step would refuse is refused before an earlier one changes anything.
  if [[ -e ${option[run_dir]} || -e ${option[output]:-} ]]; then riata-plan "$@" --outputs >/dev/null; fi
  begin_run
  # Without text to read, the tokens are those of an earlier job.
  if [[ -v option[train_file] ]]; then part_preprocess "$@"; fi
  part_tune "$@"
}

job_check() {
  echo "launcher: $launcher"
  if (($(count_gpus) > 0)); then
    echo "the GPUs of $HOSTNAME:"
    nvidia-smi --query-gpu=index,name,memory.total,driver_version --format=csv,noheader || true
  fi
  launch model riata-check "$@"
}

# Ends the job if the run can't fit into this allocation's GPUs.
check_fit() {
  local mebibytes gpus ranks plan code=0
  gpus=$(count_gpus)
  [[ ${option[device]} != cpu ]] && ((gpus > 0)) || return 0
  mebibytes=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits 2>/dev/null |
    sort -n | sed -n 1p) || true
  [[ $mebibytes =~ ^[0-9]+$ ]] || return 0
  ranks=$(count_ranks model)
  plan=$(riata-plan "$@" --nodes "$nodes" --gpus $(((ranks + nodes - 1) / nodes)) \
    --gpu-memory "${mebibytes}MiB") || code=$?
  if ((code == 2)); then
    [[ -z $plan ]] || echo "$plan"
    exit 2
  fi
}

begin_run() {
  note_start
  # On Lustre, all of a file would otherwise lie on one server. Small files still do.
  if [[ -v has_started ]] && type -P lfs >/dev/null; then
    lfs setstripe -E 1G -c 1 -E -1 -c 8 "$(realpath -- "${option[run_dir]}")" &>/dev/null || true
  fi
}

remind_of_purge() {
  local model when=${site[purge_days]:+ after ${site[purge_days]} days without use}
  model=$(realpath -m -- "${option[output]:-${option[run_dir]}/model}")
  if [[ -n ${SCRATCH:-} && $model == "$(realpath -m -- "$SCRATCH")"/* ]]; then
    reminder="The model is on scratch, which may be purged$when. Copy it to a lasting place:"
    reminder+=$'\n'"  cp -r $(quote "$model" "${WORK:-${HOME:-.}}/$(basename -- "${model%/model}")")"
  fi
}

# However the job ends, a run that has begun gets its report, and a chain that can't finish is cut.
finish() {
  local code=$?
  # Input that was refused has left the run folder as it was.
  if [[ -v report_on && $code != 2 && -e ${option[run_dir]}/metrics.jsonl ]]; then
    riata-report "${report_on[@]}" </dev/null || echo "riata: warning: no report was written" >&2
    if [[ -n $compare ]]; then compare_runs; fi
  fi
  note_end "$code"
  if [[ -n $packed ]]; then rm -f -- "$packed"; fi
  if [[ -n ${reminder:-} ]]; then echo "$reminder"; fi
}

job=$1
shift
site_name=${RIATA_SITE:-${built_site:-}} link="" compare="" shares=""
while (($#)); do
  case $1 in
    -h | --help | --version) exec riata-options --job "$job" "$1" ;;
    --site=* | --link=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --site)
      site_name=$(value_of "$@")
      shift
      ;;
    --link | --compare | --shares)
      word=$(value_of "$@")
      declare "${1#--}=$word"
      shift
      ;;
    *)
      pass_on "$1" $#
      if takes_text "$1" && (($# > 1)); then shift && pass_on "$1" $#; fi
      ;;
  esac
  shift
done
if [[ -n $link$compare$shares && ($job != finetune || $(type -t "part_$link") != function) ]]; then
  refuse "--link, --compare and --shares are for riata-submit's jobs; leave them out"
fi
trap finish EXIT
# The demo trains on the manual, which changes from one release to the next.
if [[ $job == finetune && ${#arguments[@]} == 0 ]]; then
  arguments=("$root/jobs/recipes/demo.toml" --overwrite)
fi
set -- "${arguments[@]}"
if [[ -n $shares ]]; then
  run_packed "$@"
  exit
fi

enter_site "$site_name"
check_libraries
read_options "$job" "$@"
if [[ $job =~ finetune|preprocess|gather|check && ! -v option[local_dir] && -n ${site[local_dir]:-} ]] && in_slurm; then
  set -- "$@" --local-dir "${site[local_dir]}"
fi
if [[ $job == check && ${site[fabric]:-} == true ]]; then set -- "$@" --require-fabric; fi
prepare_launches
pack_awkward_arguments "$@"
if [[ -z $link ]]; then
  "job_$job" "$@"
else
  begin_run
  # A chain can wait in the queue for longer than scratch keeps a download.
  fetch_tokenizers
  if [[ $link != preprocess ]]; then fetch_weights; fi
  "part_$link" "$@"
fi
