# shellcheck shell=bash
# For riata-submit: a partition's limits, the options that ask for its nodes, and sbatch itself.
# shellcheck disable=SC2154 # `site` is set in site.sh, and `common` and `dry_run` in submit.sh.

# to_minutes TIME: reads any of sbatch's forms, and rounds seconds up as it does.
to_minutes() {
  local n='([0-9]{1,6})' days=0 hours=0 minutes seconds total
  if [[ $1 =~ ^$n-$n(:$n(:$n)?)?$ ]]; then
    days=${BASH_REMATCH[1]} hours=${BASH_REMATCH[2]} minutes=${BASH_REMATCH[4]} seconds=${BASH_REMATCH[6]}
  elif [[ $1 =~ ^$n:$n:$n$ ]]; then
    hours=${BASH_REMATCH[1]} minutes=${BASH_REMATCH[2]} seconds=${BASH_REMATCH[3]}
  elif [[ $1 =~ ^$n(:$n)?$ ]]; then
    minutes=${BASH_REMATCH[1]} seconds=${BASH_REMATCH[3]}
  fi
  total=$(((10#$days * 24 + 10#$hours) * 60 + 10#${minutes:-0} + (10#${seconds:-0} + 59) / 60))
  ((total > 0)) || refuse "'$1' is not a time limit; write it as 90, 12:00:00 or 2-00:00:00"
  echo "$total"
}

clock() { printf '%d:%02d:00\n' $(($1 / 60)) $(($1 % 60)); }

# Prints nothing if the site's file doesn't say.
minutes_allowed() {
  awk -v hours="${site[$1.max_hours]:-}" 'BEGIN { if (hours > 0) print int(hours * 60) }'
}

# check_time PARTITION MINUTES FIX
check_time() {
  local limit
  limit=$(minutes_allowed "$1")
  (($2 <= ${limit:-$2})) ||
    refuse "a job in $1 may run for $(clock "$limit"), not $(clock "$2"); use a shorter $3"
}

# check_nodes PARTITION NODES
check_nodes() {
  local least most
  least=$(site_count "$1.min_nodes")
  most=$(site_count "$1.max_nodes")
  (($2 >= ${least:-1})) || refuse "a job in $1 needs at least $least nodes, not $2; raise --nodes"
  (($2 <= ${most:-$2})) || refuse "a job in $1 may have at most $most nodes, not $2; lower --nodes"
}

# check_room PARTITION JOBS
check_room() {
  local limit queued=0
  limit=$(site_count "$1.max_submitted_jobs")
  [[ -n $limit ]] || return 0
  if ! $dry_run; then queued=$(squeue --noheader --user="$(id -un)" --partition="$1" | wc -l); fi
  ((queued + $2 <= limit)) || refuse "$1 takes $limit jobs from you at a time; you have $queued" \
    "there, and this would add $2. Use a shorter --chain or another partition, or wait"
}

# ask_for ARRAY PARTITION NODES GPUS MINUTES: fills the array with sbatch's options.
ask_for() {
  local flags=() cores tasks=$(($4 > 0 ? $4 : 1))
  cores=$(site_count "$2.cores")
  if [[ -n ${site[$2.select]:-} ]]; then
    read -ra flags <<<"${site[$2.select]}"
  elif [[ -n $2 ]]; then
    flags=(--partition="$2")
  fi
  flags+=(--nodes="$3" --ntasks-per-node="$tasks" --time="$(clock "$5")")
  # A site that hands out whole nodes may reject any request for a part of one.
  if [[ ${site[request_gpus]:-} != false ]]; then
    if (($4 > 0)); then flags+=(--gpus-per-node="$4"); fi
    if ((${cores:-0} >= tasks)); then
      flags+=(--cpus-per-task=$((cores / tasks)))
    else
      flags+=(--cpus-per-task=4)
    fi
  fi
  mapfile -t "$1" < <(printf '%s\n' "${flags[@]}" "${common[@]}")
}

# try_request FLAG...: asks Slurm, which knows the limits and projects as they are today.
try_request() {
  local answer
  answer=$(sbatch --test-only "$@" "$root/jobs/finetune.sh" 2>&1) && return
  echo "$answer" >&2
  refuse "Slurm would not run a job with $(quote "$@"); nothing was submitted"
}

# submit NAME WORD...: runs sbatch, or prints the command, and sets `id`.
submitted=()
submit() {
  local answer
  if $dry_run; then
    id=JOB$((${#submitted[@]} + 1))
    echo "$(quote sbatch "${@:2}")  # $id"
  else
    # TACC's sbatch prints a banner before the number.
    if ! answer=$(sbatch --parsable "${@:2}") || [[ ! ${answer##*$'\n'} =~ ^([0-9]+)(\;.*)?$ ]]; then
      [[ -z $answer ]] || echo "$answer" >&2
      refuse "sbatch refused the $1 job, so nothing stays in the queue"
    fi
    id=${BASH_REMATCH[1]}
    echo "job $id: $1"
  fi
  submitted+=("$id")
}

# Half a chain would spend the allocation and leave no model. Later jobs go first, since the end
# of an earlier one would start them.
withdraw() {
  local i
  if $dry_run; then return; fi
  for ((i = ${#submitted[@]} - 1; i >= 0; i--)); do scancel "${submitted[i]}" || true; done
}
