# shellcheck shell=bash
# What the jobs and riata-fetch share: errors, options, and the tools of this installation.

# refuse MESSAGE: ends with the exit code for bad input.
refuse() {
  echo "riata: error: $*" >&2
  exit 2
}

# read_options JOB ARG...: checks the arguments as the steps will, and fills the array `option`.
declare -A option
read_options() {
  local setting
  # A variable can't hold NULs and a pipe has no exit code, so the code is the last setting.
  while IFS= read -r -d '' setting; do
    option[${setting%%=*}]=${setting#*=}
  done < <(riata-options --job "$@" && printf 'exit_code=0\0' || printf 'exit_code=%d\0' $?)
  ((option[exit_code] == 0)) || exit "${option[exit_code]}"
}

root=$(dirname "$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")")
if [[ -x $root/bin/riata-options ]]; then
  PATH=$root/bin:$PATH
  # shellcheck source=/dev/null
  source "$root/jobs/lib/built-with.sh"
elif ! type -P riata-options >/dev/null || [[ -n ${RIATA_ROOT:-} && ! $RIATA_ROOT -ef $root ]]; then
  # A checkout, whose executables aren't on PATH yet.
  if [[ -n ${RIATA_BUILD_DIR:-} && ${RIATA_ROOT:-} -ef $root ]]; then
    refuse "riata-options has not been built; unset RIATA_BUILD_TARGETS, or add it there"
  fi
  exec "$root/env/run" bash "$0" "$@"
fi
