# shellcheck shell=bash
# Reads a site's file, and loads its modules.
# shellcheck disable=SC2034,SC2154 # `root` is set in common.sh, and launch.sh reads `own_mpi`.

# read_site NAME|FILE: fills the array `site`, in which a partition's keys are PARTITION.KEY.
declare -A site
read_site() {
  local line table="" number=0 known
  local heading='^\s*\[\s*partitions\.["'"'"']?([[:alnum:]_.+-]+)["'"'"']?\s*\]\s*(#.*)?$'
  local setting='^\s*(\w+)\s*=\s*("([^"\]*)"|'"'([^']*)'"'|(true|false|[0-9][0-9_.eE+-]*))\s*(#.*)?$'
  site_file=$1
  if [[ $1 != */* && ${1,,} != *.toml ]]; then site_file=$root/jobs/sites/${1,,}.toml; fi
  if [[ ! -f $site_file ]]; then
    known=$(basename -s .toml "$root"/jobs/sites/*.toml | paste -sd' ')
    refuse "there is no site $1; give the path of a site file, or one of: $known"
  fi
  while IFS= read -r line || [[ -n $line ]]; do
    line=${line#$'\xef\xbb\xbf'}
    number=$((number + 1))
    if [[ $line =~ $heading ]]; then
      table=${BASH_REMATCH[1]}.
    elif [[ $line =~ $setting ]]; then
      site[$table${BASH_REMATCH[1],,}]=${BASH_REMATCH[3]}${BASH_REMATCH[4]}${BASH_REMATCH[5]//_/}
    elif [[ ! $line =~ ^[[:space:]]*(#.*)?$ ]]; then
      refuse "$site_file, line $number: write [partitions.NAME], key = \"text\" or key = 12"
    fi
  done <"$site_file"
}

# load_modules "NAME..."
load_modules() {
  local names code=0
  read -ra names <<<"$1"
  ((${#names[@]})) || return 0
  # The module systems' own scripts read variables that aren't set.
  set +u
  if [[ $(type -t module) != function && -r $MODULESHOME/init/bash ]]; then
    # shellcheck source=/dev/null
    source "$MODULESHOME/init/bash"
  fi
  module load "${names[@]}" || code=$?
  set -u
  ((code == 0)) || refuse "could not load the modules $1; find those of the site's MPI and" \
    "parallel HDF5 with 'module spider', and name them in RIATA_MODULES"
}

# Whether Riata was built against conda's MPI, which a site's launcher can't start.
has_own_mpi() {
  local mpirun
  mpirun=$(type -P "${RIATA_MPIRUN:-mpirun}") && [[ -d ${mpirun%/*}/../conda-meta ]]
}

# enter_site NAME|FILE: sets up this shell for the site. With an empty name it only loads the
# modules that Riata was built with.
enter_site() {
  if [[ -n $1 ]]; then read_site "$1"; fi
  # Such as NCCL's plugin for the network, which Riata isn't built against.
  if [[ ! -v RIATA_MODULES ]]; then load_modules "${site[runtime_modules]:-}"; fi
  own_mpi=false
  if has_own_mpi; then
    own_mpi=true
  else
    load_modules "${RIATA_MODULES-${built_modules:-${site[modules]:-}}}"
  fi
}
