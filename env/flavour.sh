# shellcheck shell=bash
# Chooses among the environments cpu, cuda12 and cuda13. Sourced after conda.sh.
# shellcheck disable=SC2154

# Prints the NVIDIA driver's major version, or nothing if this machine shows no GPU.
driver_version() {
  local versions
  versions=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
  if [[ $versions =~ ^[0-9]+ ]]; then echo "${BASH_REMATCH[0]}"; fi
}

is_installed() { [[ -e $cache/envs/$1/.riata-specs ]]; }

# choose_cuda DRIVER: an installed environment that the driver can run comes before a newer one,
# so that a job doesn't spend its allocation replacing what was built on the login node.
choose_cuda() {
  local driver=$1
  if [[ -n $driver ]] && ((driver < 525)); then
    echo "riata: error: the NVIDIA driver is version $driver, and CUDA 12 needs 525;" \
      "to train on the CPU, set RIATA_CUDA=0" >&2
    exit 2
  elif [[ -n $driver ]] && ((driver < 580)); then
    echo cuda12
  elif is_installed cuda13 || { [[ -n $driver ]] && ! is_installed cuda12; }; then
    echo cuda13
  else
    echo cuda12
  fi
}

choose_flavour() {
  local driver
  case ${RIATA_CUDA:-} in
    0) echo cpu ;;
    12 | 13) echo "cuda$RIATA_CUDA" ;;
    1) choose_cuda "$(driver_version)" ;;
    "")
      driver=$(driver_version)
      if [[ -n $driver ]]; then choose_cuda "$driver"; else echo cpu; fi
      ;;
    *)
      echo "riata: error: RIATA_CUDA is '$RIATA_CUDA'; use 12, 13, 1 (either) or 0 (no CUDA)" >&2
      exit 2
      ;;
  esac
}

pypi_specs() {
  package_specs pypi
  if [[ $1 != cpu ]]; then package_specs cudnn; fi
  if [[ $1 == cuda13 ]]; then package_specs cuda13-pypi; fi
}

# A flavour's own lists win over the common ones: it may need another version of a package, or take
# it from PyPI so that conda's PyTorch doesn't come along.
conda_specs() {
  local own
  own=$({ package_specs "$1" && pypi_specs "$1"; } | sed 's/=.*/=/; s/^/^/')
  package_specs build | grep -v -e "$own"
  package_specs "$1"
  package_specs test | grep -v -e "$own"
}

# install_specs FLAVOUR MPI: the same without what only the tests need, and without MPI and HDF5
# unless MPI is `conda`.
install_specs() {
  local unwanted='ccache|gmock|gtest|pytorch'
  if [[ $2 != conda ]]; then unwanted+='|hdf5|openmpi'; fi
  package_specs build "$1" | grep -vE "^($unwanted)="
}

# ensure_compilers PREFIX FLAVOUR SPEC...: an environment with a compiler, which it makes CMake's.
ensure_compilers() {
  if [[ $2 != cpu ]]; then
    # conda would refuse CUDA packages on a login node, which has no driver.
    export CONDA_OVERRIDE_CUDA=${2#cuda}.9
  fi
  ensure_environment "$1" "gxx_$platform=14.4" "${@:3}"
  CC=$1/bin/$(uname -m)-conda-linux-gnu-gcc
  CXX=$1/bin/$(uname -m)-conda-linux-gnu-g++
  export CC CXX
  if [[ $2 != cpu ]]; then export CUDACXX=$1/bin/nvcc CUDAHOSTCXX=$CXX; fi
}
