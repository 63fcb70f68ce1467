# shellcheck shell=bash
# Creates conda-forge environments in Riata's cache. Sourced by the scripts of env/ and .ci/.

micromamba_version=2.9.0-0

if [[ -n ${RIATA_CACHE:-} ]]; then
  cache=$RIATA_CACHE
elif [[ -n ${SCRATCH:-} ]]; then
  cache=$SCRATCH/riata
else
  cache=${XDG_CACHE_HOME:-$HOME/.cache}/riata
fi
mkdir -p "$cache/envs"
cache=$(realpath "$cache")

case $(uname -m) in
  aarch64) platform=linux-aarch64 ;;
  *) platform=linux-64 ;;
esac

# A login node limits a user's threads and memory, and these tools would take a thread for each core.
if [[ -z ${SLURM_JOB_ID:-} ]] && (($(nproc --all) > 16)); then
  for name in MAMBA_{DOWNLOAD,EXTRACT}_THREADS CONDA_{FETCH,DEFAULT}_THREADS; do
    export "$name=${!name:-2}"
  done
fi

die() {
  echo "riata: error: $*" >&2
  exit 1
}

# with_lock FILE CMD...: jobs that start together take turns. Some cluster file systems have
# no locks, and there the command runs without one.
with_lock() {
  local lock=$1 status=0 fd
  shift
  exec {fd}>"$lock"
  flock "$fd" 2>/dev/null || true
  "$@" {fd}>&- || status=$?
  exec {fd}>&-
  return "$status"
}

# Prints the package manager to use, downloading micromamba if there is none.
package_manager() {
  local own=$cache/bin/micromamba name
  for name in micromamba mamba conda "$own"; do
    type -P "$name" && return
  done
  local releases=${RIATA_MICROMAMBA_RELEASES:-https://github.com/mamba-org/micromamba-releases/releases/download}
  echo "riata: installing micromamba $micromamba_version into $cache/bin" >&2
  mkdir -p "$cache/bin"
  if ! curl -fsSL -o "$own.partial" "$releases/$micromamba_version/micromamba-$platform"; then
    die "could not download micromamba; put micromamba, mamba or conda on PATH"
  fi
  chmod +x "$own.partial" && mv "$own.partial" "$own" && echo "$own"
}

# Prints the specs in the named files of env/packages.
package_specs() {
  local name
  for name; do
    grep -v '^#' "$(dirname "${BASH_SOURCE[0]}")/packages/$name.txt"
  done
}

# A scratch purge takes the files that haven't been read lately, and so spares the stamp. Looking
# for all the others would take minutes there, so an environment keeps a list of one in 200.
note_sample() {
  (cd "$1" && find . -name __pycache__ -prune -o -type f -print) | awk 'NR % 200 == 0' \
    >"$1/.riata-sample"
}

is_purged() {
  local file files=0 lost=0
  [[ -e $1/.riata-sample ]] || return 1
  while IFS= read -r file; do
    files=$((files + 1))
    [[ -e $1/$file ]] && continue
    [[ $file == */site-packages/* ]] || return 0
    lost=$((lost + 1))
  done <"$1/.riata-sample"
  # A package that pip has upgraded accounts for a few.
  ((lost * 20 > files))
}

install_packages() {
  local prefix=$1 verb=create manager
  shift
  if [[ -e $prefix/.riata-specs ]] && is_purged "$prefix"; then
    echo "riata: files of $prefix are gone, as after a scratch purge" >&2
    rm -rf "$prefix/.riata-specs" "$cache/packages"
  fi
  [[ $(cat "$prefix/.riata-specs" 2>/dev/null) == "$*" ]] && return
  manager=$(package_manager) || return
  # The stamp is written last, so a folder without one is an interrupted install.
  if [[ -e $prefix/.riata-specs ]]; then verb=install; else rm -rf "$prefix"; fi
  echo "riata: installing packages into $prefix" >&2
  # With --quiet, micromamba would not say why it failed.
  if ! CONDA_PKGS_DIRS=$cache/packages MAMBA_ROOT_PREFIX=$cache/mamba "$manager" "$verb" --yes \
    --prefix "$prefix" --override-channels -c conda-forge "$@" >"$prefix.log" 2>&1; then
    tail -n 40 "$prefix.log" >&2
    return 1
  fi
  note_sample "$prefix"
  echo "$*" >"$prefix/.riata-specs"
}

# ensure_environment PREFIX SPEC...: does nothing if PREFIX already holds these specs.
ensure_environment() {
  with_lock "$1.lock" install_packages "$@" || die "could not create the environment $1"
}

install_pypi_packages() {
  local prefix=$1
  shift
  [[ $(cat "$prefix/.riata-pypi-specs" 2>/dev/null) == "$*" ]] && return
  echo "riata: installing packages from PyPI into $prefix" >&2
  # Without dependencies, so that pip never replaces a conda package. DeepSpeed's set-up script
  # would otherwise look for a GPU's compiler.
  DS_ACCELERATOR=cpu "$prefix/bin/python" -s -m pip install --quiet --no-deps --no-build-isolation \
    --no-cache-dir --root-user-action=ignore "$@" >&2 || return
  echo "$*" >"$prefix/.riata-pypi-specs"
}

# ensure_pypi_packages PREFIX SPEC...: adds pinned PyPI packages to an environment.
ensure_pypi_packages() {
  with_lock "$1.lock" install_pypi_packages "$@" || die "could not add PyPI packages to $1"
}

build_jobs() { echo "${RIATA_BUILD_JOBS:-$(($(nproc) < 8 ? $(nproc) : 8))}"; }

# build_with_log FOLDER CMD...: runs a build in its turn, and shows the log only if it fails.
build_with_log() {
  local folder=$1
  mkdir -p "$folder"
  with_lock "$folder.lock" logged_build "$@" && return
  grep -v '^\[[0-9]*/[0-9]*\]' "$folder/build.log" | tail -n 100 >&2
  die "the build failed; the whole log is $folder/build.log"
}

logged_build() {
  # Ninja makes again whatever else a scratch purge takes, but these two hold the configuration.
  if [[ -e $1/build.ninja && ! (-e $1/CMakeCache.txt && -e $1/CMakeFiles/rules.ninja) ]]; then
    find "$1" -mindepth 1 -delete
  fi
  "${@:2}" >"$1/build.log" 2>&1
}

# use_ccache BUILD_FOLDER
use_ccache() {
  export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$1
}
