#!/bin/bash
# riata-fetch: downloads models into the cache where the steps look for them.
set -euo pipefail

# shellcheck source=jobs/lib/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"

usage="Usage: riata-fetch [--tokenizer-only] NAME...

Downloads Hugging Face models, such as openai-community/gpt2, and prints their folders. It takes
one weight format, and doesn't use the network for a model that is already here.

  --tokenizer-only  leave out the weights: enough to preprocess, or to train from scratch"

has_weights() {
  local file shard
  for file in "$1/model.safetensors" "$1/pytorch_model.bin"; do
    [[ -e $file ]] && return
    [[ -e $file.index.json ]] || continue
    while read -r shard; do
      [[ -e $1/$shard ]] || continue 2
    done < <(grep -oE '[^"]+-of-[0-9]+\.(safetensors|bin)' "$file.index.json" | sort -u)
    return
  done
  return 1
}

# A snapshot holds links, which dangle once a scratch purge has taken the files.
is_complete() {
  [[ -n $1 && -e $1/tokenizer.json && -z $(find "$1/" -maxdepth 1 -xtype l) ]] &&
    { ! $weights || { [[ -e $1/config.json ]] && has_weights "$1"; }; }
}

# download NAME PATTERN...: prints the snapshot's folder. Subfolders hold other formats.
download() {
  local name=$1 pattern flags=(--quiet --cache-dir "${option[hub_cache]}" --exclude '*/*')
  for pattern in "${@:2}"; do flags+=(--include "$pattern"); done
  "${RIATA_HF:-hf}" download "$name" "${flags[@]}" || refuse \
    "$name is not a folder, and could not be downloaded. Check the name. For a gated model," \
    "accept its terms on its page and run 'hf auth login'. If this machine has no internet," \
    "run 'riata-fetch $name' on a login node"
}

fetch() {
  local name=$1 folder patterns=('*.json' '*.txt' '*.model' '*.jinja')
  if [[ ! $name =~ ^([[:alnum:]_][[:alnum:]_.-]*/)?[[:alnum:]_][[:alnum:]_.-]*$ || -f $name ]]; then
    refuse "$name is neither a folder nor a hub name such as openai-community/gpt2"
  fi
  read_options gather --model "$name"
  folder=${option[model_folder]}
  if ! is_complete "$folder"; then
    if ! type -P "${RIATA_HF:-hf}" >/dev/null; then
      refuse "downloading $name needs the command hf; install it with: pip install huggingface_hub"
    fi
    echo "riata: downloading $name into ${option[hub_cache]}" >&2
    if $weights; then patterns+=('model.safetensors' 'model-*.safetensors'); fi
    folder=$(download "$name" "${patterns[@]}")
    if $weights && ! has_weights "$folder"; then
      folder=$(download "$name" 'pytorch_model*.bin')
      has_weights "$folder" || refuse "$name has neither safetensors nor PyTorch weights"
    fi
  fi
  echo "$folder"
}

weights=true
names=()
for argument; do
  case $argument in
    --tokenizer-only) weights=false ;;
    -h | --help) echo "$usage" && exit ;;
    -*) refuse "there is no option $argument; --help lists all" ;;
    *) names+=("$argument") ;;
  esac
done
((${#names[@]})) || refuse "name a model, as in: riata-fetch openai-community/gpt2"
for name in "${names[@]}"; do fetch "$name"; done
