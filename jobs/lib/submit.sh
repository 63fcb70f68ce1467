#!/bin/bash
# riata-submit: checks a fine-tune on a login node, and submits it as a chain of jobs.
set -euo pipefail
shopt -s inherit_errexit

# shellcheck source=jobs/lib/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"
# shellcheck source=jobs/lib/site.sh
source "$root/jobs/lib/site.sh"
# shellcheck source=jobs/lib/inputs.sh
source "$root/jobs/lib/inputs.sh"
# shellcheck source=jobs/lib/queue.sh
source "$root/jobs/lib/queue.sh"

usage="Usage: riata-submit [RECIPE.toml] [--flag value ...] --site SITE --nodes N

Checks the plan and the queue's limits, and downloads the model. Then it submits preprocessing,
training, gathering and evaluation as jobs that wait for each other. Beside the options of
jobs/finetune.sh, it takes:

  --site SITE           a name in jobs/sites, or a site file; by default the installation's
  -N, --nodes N         nodes for training and evaluation; by default 1
  -p, --partition NAME  their partition; by default the site's usual one
  -t, --time TIME       the limit of each of those jobs; by default from the plan
  -A, --account NAME    the project to charge
  --chain K             training jobs, each resuming from the last; by default as the plan needs
  --gpus N              GPUs a node, where the site's file doesn't say
  --gpu-memory SIZE     of each of those, for the plan
  --cpu-partition NAME  for preprocessing and gathering; by default the site's
  --cpu-time TIME       the limit of those two jobs; by default 2:00:00
  --sbatch=OPTION       one more option for every job, as in --sbatch=--mail-type=END
  --check               submit jobs/check.sh to those nodes instead
  --dry-run             print the commands; download no weights and submit nothing"

# Each job lists all those before it, and Slurm's queue is shared.
readonly most_links=100

# Puts this script's own flags in `given` and `common`, and leaves the job's in `arguments`.
declare -A given
read_arguments() {
  local -A long=([-N]=--nodes [-p]=--partition [-t]=--time [-A]=--account)
  local flag value
  common=()
  while (($#)); do
    if [[ $1 == -[NptA]* ]]; then
      value=${1:2}
      set -- "${long[${1:0:2}]}${value:+=$value}" "${@:2}"
    fi
    flag=${1%%=*}
    flag=${flag//_/-}
    flag=${flag,,}
    case $flag in
      -h | --help) echo "$usage" && exit ;;
      --version) exec riata-options --job finetune --version ;;
      --dry-run | --check)
        [[ $1 != *=* ]] || refuse "$flag takes no value"
        given[${flag#--}]=true
        ;;
      --sbatch)
        [[ $1 == *=-* ]] || refuse "join an option to --sbatch with =, as in --sbatch=--mem=64G"
        common+=("${1#*=}")
        ;;
      --site | --nodes | --partition | --time | --account | --chain | --gpus | --gpu-memory | \
        --cpu-partition | --cpu-time)
        if [[ $1 == *=* ]]; then set -- "$flag" "${1#*=}" "${@:2}"; fi
        given[${flag#--}]=$(value_of "$@")
        shift
        ;;
      *)
        pass_on "$1" $#
        if takes_text "$1" && (($# > 1)); then shift && pass_on "$1" $#; fi
        ;;
    esac
    shift
  done
}

# Shows the plan. Where it can tell, it sets `planned_jobs` and `planned_minutes`, the limit of each.
plan() {
  local flags=(--nodes "$nodes") answer
  planned_jobs="" planned_minutes=""
  if [[ -n ${given[gpu-memory]:-} ]]; then
    flags+=(--gpus "$gpus" --gpu-memory "${given[gpu-memory]}")
  elif [[ -n ${site[$partition.gpu_memory_gib]:-} ]]; then
    flags+=(--site "$site_file" --partition "$partition" --gpus "$gpus")
  else
    if ((gpus > 0)); then echo "riata: without --gpu-memory, nothing shows that the run fits" >&2; fi
    return
  fi
  answer=$(riata-plan "${arguments[@]}" "${flags[@]}") || {
    local code=$?
    [[ -z $answer ]] || echo "$answer"
    exit "$code"
  }
  # Its last line is the command for a single job.
  echo "${answer%$'\n'*}"
  answer=$(riata-plan "${arguments[@]}" "${flags[@]}" --json 2>/dev/null)
  if [[ $answer =~ \"jobs\":\ *([0-9]+) ]]; then planned_jobs=${BASH_REMATCH[1]}; fi
  if [[ $answer =~ \"time_limit_minutes\":\ *([0-9]+) ]]; then planned_minutes=${BASH_REMATCH[1]}; fi
}

# Sets `minutes` and `links`, from the flags or else from the plan.
divide_time() {
  local needed=$((${planned_jobs:-1} * ${planned_minutes:-0}))
  minutes=${planned_minutes:-$(minutes_allowed "$partition")}
  if [[ -v given[time] ]]; then minutes=$(to_minutes "${given[time]}"); fi
  if [[ -z $minutes ]]; then
    refuse "nothing tells how long the run will take; give each job's limit, as in -t 12:00:00"
  fi
  links=${given[chain]:-$((needed > minutes ? (needed + minutes - 1) / minutes : 1))}
  if ((links > most_links)); then
    refuse "that takes $links jobs of $(clock "$minutes"); use more nodes, or a --chain of at most" \
      "$most_links, and later the same command again"
  elif ((needed > links * minutes)); then
    echo "riata: warning: the plan allows for $(clock "$needed"), and the chain has" \
      "$(clock $((links * minutes))); if it stops early, the same command resumes" >&2
  fi
}

# submit_link PART DEPENDENCY FLAG...: sets `id`.
submit_link() {
  submit "$1" "${@:3}" --job-name="$chain_name" ${2:+--dependency="$2" --kill-on-invalid-dep=yes} \
    "$root/jobs/finetune.sh" --site "$site_name" --link "$1" "${arguments[@]}"
}

# A training job that stops early fails, with code 75, and that starts the next. One that Slurm
# cancels counts as failed too, so each waits for all before it, and for the preprocessing.
submit_chain() {
  local ready="" failed="" finished="" link
  if [[ $parts == *preprocess* ]]; then
    submit_link preprocess "" "${cpu_flags[@]}"
    ready=afterok:$id
  fi
  for ((link = 1; link <= links; link++)); do
    submit_link train "$ready${failed:+${ready:+,}afternotok$failed}" "${gpu_flags[@]}"
    failed+=:$id
    finished+=${finished:+?}afterok:$id
  done
  ready=${finished:-$ready}
  if [[ $parts == *gather* ]]; then
    submit_link gather "$ready" "${cpu_flags[@]}"
    ready=afterok:$id
  fi
  if ((evaluations)); then submit_link evaluate "$ready" "${gpu_flags[@]}"; fi
}

submit_finetune() {
  check_training_data
  run_dir=$(realpath -m -- "${option[run_dir]}")
  chain_name=$(basename -- "$run_dir")
  chain_name=riata-${chain_name//[^[:alnum:]_.-]/_}-$(cksum <<<"$run_dir" | cut -d' ' -f1)
  cpu_partition=${given[cpu-partition]:-${site[cpu_partition]:-}}
  cpu_minutes=$(to_minutes "${given[cpu-time]:-2:00:00}")
  check_time "$cpu_partition" "$cpu_minutes" --cpu-time

  # Here, where there is a network, a failed download is the end.
  fetch_may_fail=false
  fetch_tokenizers
  parts=$(riata-plan "${arguments[@]}" --outputs)
  if [[ -z $parts ]]; then
    echo "The run in $run_dir has finished and is up to date, so nothing was submitted."
    return
  fi
  evaluations=0
  if [[ $parts == *evaluate* ]]; then evaluations=1; fi
  plan
  divide_time
  if [[ $parts != *train* ]]; then links=0; fi
  check_time "$partition" "$minutes" "-t, and --chain for more jobs"
  check_room "$partition" $((links + evaluations))
  ask_for cpu_flags "$cpu_partition" 1 0 "$cpu_minutes"
  ask_for gpu_flags "$partition" "$nodes" "$gpus" "$minutes"
  if $dry_run; then
    submit_chain
    return
  fi

  if [[ -n $(squeue --noheader --user="$(id -un)" --name="$chain_name") ]]; then
    refuse "jobs for $run_dir are in the queue already; wait, or run: scancel --name $chain_name"
  fi
  try_request "${cpu_flags[@]}"
  try_request "${gpu_flags[@]}"
  fetch_weights
  submit_chain
  echo "The logs will be $chain_name-JOB.out in this folder, and the results in $run_dir."
  echo "To cancel all of it: scancel --name $chain_name"
}

submit_check() {
  minutes=$(to_minutes "${given[time]:-10}")
  check_time "$partition" "$minutes" -t
  check_room "$partition" 1
  ask_for gpu_flags "$partition" "$nodes" "$gpus" "$minutes"
  submit check "${gpu_flags[@]}" "$root/jobs/check.sh" --site "$site_name" "${arguments[@]}"
}

read_arguments "$@"
job=finetune
if [[ -v given[check] ]]; then job=check; fi
read_options "$job" "${arguments[@]}"
# A recipe may say where it is meant to run.
for name in site partition nodes gpus gpu-memory; do
  : "${given[$name]:=${option[${name/-/_}]:-}}"
done
for name in nodes chain gpus; do
  if [[ ! ${given[$name]:-1} =~ ^[1-9][0-9]{0,3}$ && $name${given[$name]} != gpus0 ]]; then
    refuse "--$name is '${given[$name]}'; give a number from 1 to 9999"
  fi
done

site_name=${given[site]:-${RIATA_SITE:-${built_site:-}}}
[[ -n $site_name ]] || refuse "say where this is, as in --site lonestar6, or --site slurm for any"
enter_site "$site_name"
check_libraries
dry_run=${given[dry-run]:-false} nodes=${given[nodes]:-1} cpu_flags=() gpu_flags=()
partition=${given[partition]:-${site[default_partition]:-}}
for name in "${partitions[@]}"; do
  if [[ ${name,,} == "${partition,,}" ]]; then partition=$name; fi
done
gpus=${given[gpus]:-$(site_count "$partition.gpus")}
if [[ -z $gpus ]]; then
  refuse "$site_file doesn't describe ${partition:-the default partition}; give its GPUs a node" \
    "with --gpus${partitions[*]:+, or choose one of: ${partitions[*]}}"
fi
if [[ -v given[account] ]]; then common+=(--account="${given[account]}"); fi
check_nodes "$partition" "$nodes"
if ! $dry_run && ! type -P sbatch >/dev/null; then
  refuse "sbatch was not found; run this on a login node, or use jobs/finetune.sh without Slurm"
fi

trap withdraw EXIT
"submit_$job"
trap - EXIT
