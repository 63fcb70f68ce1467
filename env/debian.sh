# shellcheck shell=bash
# Builds with plain CMake and the system's compiler and libraries, against PyPI's PyTorch.
# Sourced after conda.sh, with `root` set to the checkout.
# shellcheck disable=SC2154

wheel_python=$cache/envs/bundle-host/bin/python3

# ensure_debian_packages LIST...: installs the named lists of env/packages. Needs root.
ensure_debian_packages() {
  local packages
  mapfile -t packages < <(package_specs "$@")
  dpkg --status "${packages[@]}" &>/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
}

install_wheels() {
  local stamp=$cache/envs/bundle-host/.riata-specs
  [[ $(cat "$stamp" 2>/dev/null) == "$*" ]] && return
  echo "riata: installing PyTorch into $cache/envs/bundle-host" >&2
  python3 -m venv "$cache/envs/bundle-host" &&
    "$wheel_python" -m pip install --quiet --no-cache-dir --no-compile "$@" && echo "$*" >"$stamp"
}

configure_and_build() {
  # Reaching the sources through a link gives every checkout the same paths in ccache.
  ln -sfn "$root" "$build/source"
  if [[ ! -e $build/build.ninja ]]; then
    cmake -S "$build/source" -B "$build" -G Ninja "${cmake_flags[@]}" -DRIATA_WITH_ARROW=OFF \
      -DTorch_DIR="$("$wheel_python" -c 'import torch; print(torch.utils.cmake_prefix_path)')/Torch" \
      -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache -DCMAKE_COMPILE_WARNING_AS_ERROR=ON || return
  fi
  cmake --build "$build" --target "${@:-all}" --parallel "$(build_jobs)"
}

# build_against_wheel NAME [TARGET...]: configures with the array `cmake_flags`, builds, and prints
# the build folder.
build_against_wheel() {
  local build specs
  build=$cache/builds/$1-$(cksum <<<"$root" | cut -d' ' -f1)
  mapfile -t specs < <(package_specs bundle-host cudnn)
  with_lock "$cache/envs/bundle-host.lock" install_wheels "${specs[@]}" >&2 ||
    die "could not install PyTorch"
  use_ccache "$build"
  echo "riata: building in $build" >&2
  build_with_log "$build" configure_and_build "${@:2}"
  echo "$build"
}
