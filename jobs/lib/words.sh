# shellcheck shell=bash
# Errors, flags and quoting, for every script. Nothing here needs Riata to have been built.

# refuse MESSAGE: ends with the exit code for bad input.
refuse() {
  echo "riata: error: $*" >&2
  exit 2
}

# value_of FLAG [WORD...]: prints the word that follows a flag.
value_of() {
  [[ -n ${2:-} && $2 != --* ]] || refuse "$1 needs a value"
  echo "$2"
}

# quote WORD...: prints the words as a user would type them.
quote() {
  local word quoted=()
  for word; do
    if [[ ! $word =~ ^[[:alnum:]_@%+=:,./-]+$ ]]; then word="'${word//\'/\'\\\'\'}'"; fi
    quoted+=("$word")
  done
  echo "${quoted[*]}"
}
