# shellcheck shell=bash
# What the jobs and riata-fetch share: options, and the tools of this installation.

root=$(dirname "$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")")
# shellcheck source=jobs/lib/words.sh
source "$root/jobs/lib/words.sh"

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

# pass_on WORD LEFT: adds a word to `arguments`, for a script that takes its own flags out of them;
# LEFT is the count of words still to read. A recipe that follows such a flag goes first, or it
# would join the list of a flag like --train-file.
arguments=() expected_left=0
pass_on() {
  if [[ $1 != -* && $2 != "$expected_left" ]]; then
    arguments=("$1" "${arguments[@]}")
  else
    arguments+=("$1")
  fi
  expected_left=$(($2 - 1))
}

# takes_text WORD: whether it is a flag whose value may be any text, such as -p or --help.
takes_text() { [[ ${1,,} =~ ^--[a-z_-]*(template|text.field|text.column|prompt|state.key)$ ]]; }

# The loader would say only which file it lacks, once for each rank.
check_libraries() {
  local missing
  [[ -x $root/bin/riata-train ]] || return 0
  missing=$(ldd "$root"/bin/riata-{preprocess,train} 2>/dev/null | awk '/not found$/ {print $1}' |
    sort -u | paste -sd' ') || true
  [[ -z $missing ]] || refuse "the installation in $root can't find $missing. Load the modules" \
    "that it was built with or, if a scratch purge has taken its files, install it again"
}

if [[ -x $root/bin/riata-options ]]; then
  PATH=$root/bin:$PATH
  # shellcheck source=/dev/null
  source "$root/jobs/lib/built-with.sh"
elif [[ -e $root/share/modulefiles ]]; then
  refuse "files of the installation in $root are gone, as after a scratch purge; install it again"
elif ! type -P riata-options >/dev/null || [[ -n ${RIATA_ROOT:-} && ! $RIATA_ROOT -ef $root ]]; then
  # A checkout, whose executables aren't on PATH yet.
  if [[ -n ${RIATA_BUILD_DIR:-} && ${RIATA_ROOT:-} -ef $root ]]; then
    refuse "riata-options has not been built; unset RIATA_BUILD_TARGETS, or add it there"
  fi
  exec "$root/env/run" bash "$0" "$@"
fi
