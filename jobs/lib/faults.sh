# shellcheck shell=bash
# Runs training through signals, time limits and lost nodes, and scoring through signals.
# shellcheck disable=SC2154 # `option` is set in common.sh, and the rest in launch.sh.

readonly run_again=75

# Slurm's --signal=B:USR1 and `scancel -b` signal only this shell, which would die of it.
stop_requested=false
trap 'stop_requested=true' USR1

# ibrun and Intel's mpirun would die of a signal, and not pass it on. So the signal goes to rank 0,
# which runs on this node and names its process in the run folder's lock.
signal_first_rank() {
  local owner pattern="^(job ${SLURM_JOB_ID:-} \()?process ([0-9]+) on ${HOSTNAME%%.*}([.)]|$)"
  while kill -0 "$launcher_pid" 2>/dev/null; do
    owner=$(sed -n 2p -- "${option[run_dir]}/lock" 2>/dev/null) || true
    if [[ $owner =~ $pattern ]]; then kill -USR1 "${BASH_REMATCH[2]}" 2>/dev/null && return 0; fi
    sleep 1 || true
  done
}

pass_signal_on() {
  stop_requested=true
  if [[ $launcher == ibrun || $launcher$open_mpi${RIATA_HOSTS:-} == mpirunfalse ]]; then
    signal_first_rank
  else
    # srun and Open MPI's mpirun pass SIGUSR1 on to the ranks, but kill them on SIGTERM.
    kill -USR1 "$launcher_pid" 2>/dev/null || true
  fi
}

# wait_for PID: sets `code`. A signal cuts `wait` short, so only one that begins after the process's
# end can be trusted.
wait_for() {
  while kill -0 "$1" 2>/dev/null; do wait "$1" || true; done
  code=0
  wait "$1" || code=$?
}

# run_stoppable EXECUTABLE ARG...: sets `code` to the step's exit code.
run_stoppable() {
  local launcher_pid
  # A trap doesn't run while a command is in the foreground.
  start_step model "$@" &
  launcher_pid=$!
  trap pass_signal_on USR1 TERM
  trap 'kill -TERM "$launcher_pid" 2>/dev/null; wait; exit 130' INT
  wait_for "$launcher_pid"
  trap 'stop_requested=true' USR1
  trap - TERM INT
  # A signal that comes while the ranks start kills them, and so does mpirun when Slurm signals it.
  if ((code != 0 && code != 2)) && $stop_requested; then code=$run_again; fi
}

score() {
  local code
  run_stoppable riata-eval "$@"
  return "$code"
}

# train_once ARG...: sets `code` likewise.
train_once() {
  local note=${option[run_dir]}/unfinished earlier
  earlier=$(stat -c '%i %y' -- "$note" 2>/dev/null) || true
  run_stoppable riata-train "$@"
  # srun kills the slower ranks when the first exits with 75, and then reports their code.
  if ((code != 2)) && grep -qs ^stopped -- "$note" && [[ $(stat -c '%i %y' -- "$note") != "$earlier" ]]; then
    code=$run_again
  elif ((code == 0)) && [[ -e $note ]]; then
    code=1 # mpirun exits with 0 when it loses a node.
    if $stop_requested; then code=$run_again; fi
  fi
}

# Succeeds, with the nodes that are left in `survivors`, if the job has lost some.
find_survivors() {
  local patience pause count
  in_slurm && ((nodes > 1)) || return 1
  # Slurm takes up to SlurmdTimeout to give a node up, and SLURM_JOB_NODELIST never changes.
  patience=$(scontrol show config | sed -n 's/^SlurmdTimeout *= *\([0-9]*\).*/\1/p')
  pause=$((${patience:-300} / 5 + 1))
  patience=$((SECONDS + 2 * ${patience:-300} + 60))
  while ((SECONDS < patience)) && ! $stop_requested; do
    read -r count survivors < <(squeue -h -j "$SLURM_JOB_ID" -o '%D %N') || count=$nodes
    if ((count < nodes)); then return 0; fi
    # If every node answers, the failure had another cause, and the job shouldn't idle.
    (forget_job_layout && SLURM_OVERLAP=1 exec timeout -k 2 10 srun --mpi=none \
      -N "$nodes" -n "$nodes" -c 1 true) </dev/null &>/dev/null && return 1
    sleep "$pause" &
    wait $! || true
  done
  return 1
}

# Makes later steps start on the survivors, with as many ranks on each as before.
shrink_to_survivors() {
  local left name
  left=$(scontrol show hostnames "$survivors" | wc -l)
  for name in RIATA_RANKS SLURM_NTASKS SLURM_NPROCS; do
    if [[ -n ${!name:-} ]]; then export "$name=$((left * ((${!name} + nodes - 1) / nodes)))"; fi
  done
  nodes=$left
  # The lost step may still hold its CPUs. mpirun finds its hosts through the rest.
  export SLURM_OVERLAP=1 SLURM_JOB_NODELIST=$survivors SLURM_NODELIST=$survivors
  export SLURM_JOB_NUM_NODES=$nodes SLURM_NNODES=$nodes
  export SLURM_JOB_CPUS_PER_NODE="$cpus(x$nodes)" SLURM_TASKS_PER_NODE="$cpus(x$nodes)"
}

# train ARG...: returns the exit code of the last attempt.
train() {
  local code restarts=0
  while ! $stop_requested; do
    train_once "$@"
    case $code in 0 | 2 | "$run_again") return "$code" ;; esac
    if ((restarts++ == option[max_restarts])) || ! find_survivors; then return "$code"; fi
    echo "riata: warning: the job has lost a node; resuming with $survivors" \
      "(restart $restarts of ${option[max_restarts]})" >&2
    shrink_to_survivors
  done
  echo "stopped before training, since a signal came; the same command resumes"
  return "$run_again"
}
