# shellcheck shell=bash
# Starts one step of a job on the right number of ranks, with the launcher that suits the MPI.
# shellcheck disable=SC2154 # `site` and `own_mpi` are set in site.sh.

in_slurm() { [[ -n ${SLURM_JOB_ID:-} ]]; }

count_gpus() {
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c '^[^-]' || true
  else
    nvidia-smi -L 2>/dev/null | grep -c ^GPU || true
  fi
}

# Sets `nodes`, and `cpus` to the CPUs that the job has on its smallest node.
survey_nodes() {
  if in_slurm; then
    nodes=$SLURM_JOB_NUM_NODES
    # The list reads like 128(x3),64.
    cpus=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d'(' -f1 | sort -n | sed -n 1p)
  else
    nodes=$(tr , '\n' <<<"${RIATA_HOSTS:-localhost}" | grep -c .)
    cpus=$(nproc)
  fi
}

# Prints the number of ranks for a kind of step; see `launch`.
count_ranks() {
  local kind=$1 gpus
  if [[ $kind == disk ]]; then
    echo "$nodes"
  elif [[ -n ${RIATA_RANKS:-} ]]; then
    echo "$RIATA_RANKS"
  elif in_slurm && [[ $kind == text ]]; then
    # Beyond this, starting the ranks and sharing the disk cost more than they bring.
    echo $((nodes * (cpus < 32 ? cpus : 32)))
  elif [[ -n ${SLURM_NTASKS:-} ]]; then
    echo "$SLURM_NTASKS"
  elif in_slurm && [[ -n ${SLURM_NTASKS_PER_NODE:-} ]]; then
    echo $((nodes * SLURM_NTASKS_PER_NODE))
  elif gpus=$(count_gpus) && ((gpus > 0)); then
    echo $((nodes * gpus))
  elif in_slurm; then
    echo "$nodes"
  else
    echo $((nodes * 2))
  fi
}

# Sets `launcher`, and `open_mpi` to whether mpirun is Open MPI's rather than the MPICH family's.
choose_launcher() {
  mpirun=$(type -P "${RIATA_MPIRUN:-mpirun}") || true
  open_mpi=false
  if [[ -n $mpirun && $("$mpirun" --version 2>&1) =~ Open\ ?(MPI|RTE) ]]; then open_mpi=true; fi
  # srun starts Open MPI only through PMIx. A site without mpirun has made srun start its MPI.
  pmix=false
  if in_slurm && $open_mpi && [[ $(srun --mpi=list 2>&1) == *pmix_v* ]]; then pmix=true; fi
  if [[ -n ${RIATA_LAUNCHER:-} ]]; then
    launcher=$RIATA_LAUNCHER
  elif in_slurm && ! $own_mpi && [[ -n ${site[launcher]:-} ]]; then
    launcher=${site[launcher]}
  elif in_slurm && { $pmix || [[ -z $mpirun ]]; }; then
    launcher=srun
  else
    launcher=mpirun
  fi
  if [[ $(type -t "start_with_$launcher") != function ]]; then
    refuse "${RIATA_LAUNCHER:+RIATA_LAUNCHER is }'$launcher'; the launchers are srun, mpirun and ibrun"
  elif [[ $launcher != mpirun ]] && ! in_slurm; then
    refuse "RIATA_LAUNCHER is $launcher, but this is not a Slurm job; unset it, or submit with sbatch"
  elif [[ $launcher == ibrun ]] && ! type -P ibrun >/dev/null; then
    refuse "ibrun was not found; only TACC has it, so name another site, or set RIATA_LAUNCHER"
  elif [[ $launcher == mpirun && -z $mpirun ]]; then
    refuse "${RIATA_MPIRUN:-mpirun} was not found; load the MPI that Riata was built with"
  fi
}

# The job's own task layout would contradict a step's, also one that mpirun starts its daemons in.
forget_job_layout() {
  unset SLURM_{NTASKS_PER_NODE,NTASKS_PER_GPU,NTASKS_PER_TRES,GPUS_PER_TASK,TRES_PER_TASK,GPU_BIND}
}

# Narrows this job to one share of its node, as $RIATA_SHARE (such as 0/3) says.
take_share() {
  local gpus devices each count=${RIATA_SHARE#*/}
  gpus=$(count_gpus)
  each=$((gpus / count))
  cpus=$((cpus > count ? cpus / count : 1))
  RIATA_RANKS=$((each > 0 ? each : ${RIATA_RANKS:-1}))
  export SLURM_OVERLAP=1 SLURM_CPU_BIND=none
  ((each > 0)) || return 0
  IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 $((gpus - 1)))}"
  devices=("${devices[@]:${RIATA_SHARE%/*}*each:each}")
  # srun would set the variable anew.
  wrapper=(env CUDA_VISIBLE_DEVICES="$(IFS=, && echo "${devices[*]}")")
}

# start_with_LAUNCHER CMD...: becomes the launcher of `ranks` ranks of a `kind`, at most `per_node` a
# node, of `threads` CPUs.

start_with_srun() {
  local flags=(--kill-on-bad-exit --nodes=$((ranks < nodes ? ranks : nodes)) --ntasks="$ranks")
  flags+=(--cpus-per-task="$threads")
  if $pmix; then flags+=(--mpi="${SLURM_MPI_TYPE:-pmix}"); fi
  if ((ranks == per_node * nodes)); then flags+=(--ntasks-per-node="$per_node"); fi
  if ((per_node > cpus)); then
    flags+=(--overcommit)
    # -N2 -n4 may be given three CPUs and one. Ranks that followed them would have to share GPUs.
    if [[ $SLURM_JOB_CPUS_PER_NODE == *,* ]]; then flags+=(--distribution=cyclic); fi
  fi
  if [[ -n ${survivors:-} ]]; then flags+=(--nodelist="$survivors"); fi
  # Where GPUs go with tasks, a step of other tasks would ask for more than the job has.
  if [[ $kind != model && -n ${SLURM_GPUS_PER_TASK:-}${SLURM_NTASKS_PER_GPU:-} ]]; then
    flags+=(--gres=none)
    unset SLURM_GPUS{,_PER_NODE,_PER_SOCKET}
  fi
  forget_job_layout
  exec srun "${flags[@]}" "$@"
}

start_with_mpirun() {
  local flags=(-n "$ranks") hosts=${RIATA_HOSTS:-} name
  if in_slurm; then hosts=; fi
  if $open_mpi; then
    flags+=(--map-by "ppr:$per_node:node" --oversubscribe --bind-to none)
    if [[ -n $hosts ]]; then flags+=(--host "$hosts"); fi
    # Ranks that are started through ssh get only the variables that are named.
    for name in $(compgen -e | grep -E '^(HF_|NCCL_|OMP_|RIATA_|SCRATCH$|LD_LIBRARY_PATH$)'); do
      flags+=(-x "$name")
    done
  else
    flags+=(-ppn "$per_node")
    if [[ -n $hosts ]]; then flags+=(-hosts "$hosts"); fi
  fi
  forget_job_layout
  # Containers often have no other user than root.
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 exec "$mpirun" "${flags[@]}" "$@"
}

start_with_ibrun() {
  # ibrun splits the executable's path at spaces, so there it is looked up on PATH.
  if [[ $1 == *[[:space:]]* ]]; then set -- env "${1##*/}" "${@:2}"; fi
  # However the MPI would bind a rank, its threads need more than one core.
  IBRUN_QUIET=1 IBRUN_TASKS_PER_NODE=$per_node MV2_ENABLE_AFFINITY=0 MVP_ENABLE_AFFINITY=0 \
    exec ibrun -np "$ranks" taskset "$(taskset -p $$ | awk '{print $NF}')" "$@"
}

prepare_launches() {
  if [[ ! ${RIATA_RANKS:-1} =~ ^[1-9][0-9]{0,5}$ ]]; then
    refuse "RIATA_RANKS is '$RIATA_RANKS'; set it to the number of ranks, such as 2"
  fi
  if ! in_slurm && [[ -z ${RIATA_HOSTS:-} ]]; then
    # One machine needs only shared memory. Setting up networks costs each step a second or more.
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1} OMPI_MCA_btl=${OMPI_MCA_btl:-^ofi,openib,tcp,uct}
    export UCX_MEM_EVENTS=${UCX_MEM_EVENTS:-no}
  fi
  survey_nodes
  wrapper=()
  if [[ -n ${RIATA_SHARE:-} ]]; then take_share; fi
  choose_launcher
  # TACC sets this to 1 for everyone.
  if [[ ${site[launcher]:-} == ibrun && ${OMP_NUM_THREADS:-} == 1 ]]; then unset OMP_NUM_THREADS; fi
}

# pack_awkward_arguments ARG...: launchers fail on a very long command, split one at a lone colon,
# and may take a value's dashes for their own. Such arguments reach the steps in the file `packed`.
packed=""
pack_awkward_arguments() {
  local word all="$*" is_awkward=false previous=""
  for word; do
    if [[ $word == : ]] || { [[ $word == -* ]] && takes_text "$previous"; }; then is_awkward=true; fi
    previous=$word
  done
  $is_awkward || ((${#all} > 16384)) || return 0
  # Rank 0 reads it, and runs on this machine unless hosts are named.
  packed=$(mktemp -p "${RIATA_HOSTS:+$PWD}" riata-arguments.XXXXXX)
  printf '%s\0' "$@" >"$packed"
}

# launch KIND EXECUTABLE ARG...: runs a step and returns its exit code. KIND is what a rank needs:
# `text` a CPU, `model` a GPU or a share of a node, and `disk` a node's own disk.
launch() (start_step "$@")

# The same, but this shell becomes the launcher, so that signals to it reach the ranks.
start_step() {
  local kind=$1 ranks per_node threads executable
  ranks=$(count_ranks "$1")
  per_node=$(((ranks + nodes - 1) / nodes))
  threads=$((cpus > per_node ? cpus / per_node : 1))
  if in_slurm && [[ $kind == model && ! -v RIATA_RANKS ]] && ((${SLURM_CPUS_PER_TASK:-threads} < threads)); then
    threads=$SLURM_CPUS_PER_TASK
  fi
  executable=$(type -P "$2") || refuse "$2 was not found; this build of Riata doesn't include it"
  if [[ -n $packed ]]; then set -- "$1" "$2" --arguments-from "$packed"; fi
  OMP_NUM_THREADS=${OMP_NUM_THREADS:-$threads} \
    "start_with_$launcher" "${wrapper[@]}" "$executable" "${@:3}" </dev/null
}
