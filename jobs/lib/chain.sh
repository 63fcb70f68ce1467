# shellcheck shell=bash
# A job among others: its lines in the run's jobs.tsv, the rest of its chain, and packed runs.
# shellcheck disable=SC2154 # `option` and `site` are set in common.sh and site.sh, the rest in riata.sh.

# note EVENT CELL...
note() {
  local IFS=$'\t'
  printf '%(%s)T\t%s\t%s\n' -1 "$SLURM_JOB_ID" "$*" >>"${option[run_dir]}/jobs.tsv" || true
}

note_start() {
  local rate
  in_slurm && mkdir -p -- "${option[run_dir]}" || return 0
  rate=$(awk -v rate="${site[${SLURM_JOB_PARTITION:-}.service_units]:-}" -v nodes="$nodes" \
    'BEGIN { if (rate != "") print rate * nodes }')
  note started "${link:-$job}" 1 "$rate" "${site[minimum_charge_minutes]:-}" \
    "$(readlink "/proc/$$/fd/1")"
  has_started=true
}

# A step that Slurm has killed looks like one that failed.
slurm_is_ending_job() {
  local state
  state=$(squeue -h -t all -j "$SLURM_JOB_ID" -o %T 2>/dev/null) && [[ $state != RUNNING ]]
}

# note_end CODE: after a real failure, the jobs that wait for this one could only fail too.
note_end() {
  local code=$1
  in_slurm || return 0
  if ((code != 0 && code != run_again)) && [[ -n $link || -v has_started ]] && slurm_is_ending_job; then
    code=$run_again
  fi
  if [[ -v has_started ]]; then note ended "$code"; fi
  if [[ -n $link && -z ${RIATA_SHARE:-} ]] && ((code != 0 && code != run_again)); then
    echo "riata: cancelling the jobs of this chain that are still waiting" >&2
    scancel --state=PENDING --user="$(id -un)" --name="$SLURM_JOB_NAME" || true
  fi
}

# Runs that end together take turns, so that the last page has them all.
# shellcheck disable=SC2094 # The folder is opened only to lock it.
compare_runs() {
  { flock 9 2>/dev/null || true; riata-report "$compare" </dev/null; } 9<"$compare" ||
    echo "riata: warning: no comparison was written" >&2
}

# run_packed ARG...: starts this script for each run, whose flags follow a --packed-run, on its share
# of the node. Returns 75 if any has more to do, and else the worst code.
run_packed() {
  local common=() own log pids=() pid code worst=0
  while [[ $1 != --packed-run ]]; do common+=("$1") && shift; done
  trap 'kill -USR1 "${pids[@]}" 2>/dev/null || true; stop_requested=true' USR1 TERM
  while (($#)) && ! $stop_requested; do
    own=()
    while shift && (($#)) && [[ $1 != --packed-run ]]; do own+=("$1"); done
    log=${own[0]#--run-dir=}/job-$SLURM_JOB_ID.out
    mkdir -p -- "${log%/*}"
    echo "a run has its log in $log"
    RIATA_SHARE=${#pids[@]}/$shares bash "$0" finetune --site "$site_name" --link "$link" \
      --compare "$compare" "${common[@]}" "${own[@]}" &>>"$log" &
    pids+=($!)
  done
  if (($#)); then worst=$run_again; fi
  for pid in "${pids[@]}"; do
    wait_for "$pid"
    if ((code > 128)) && $stop_requested; then code=$run_again; fi
    if ((worst != run_again && (code == run_again || code > worst))); then worst=$code; fi
  done
  return "$worst"
}
