#!/bin/bash
# riata-fetch: downloads models and datasets into the cache where the steps look for them.
set -euo pipefail

# shellcheck source=jobs/lib/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"

usage="Usage: riata-fetch [--tokenizer-only] NAME...
       riata-fetch --dataset NAME... [--include PATTERN]...
       riata-fetch --dataset NAME... [--config NAME] [--split NAME]

Downloads Hugging Face models, such as openai-community/gpt2, and prints their folders. It takes
one weight format, and doesn't use the network for a model that is already here.

  --tokenizer-only  leave out the weights: enough to preprocess, or to train from scratch
  --dataset         the names are those of datasets, whose files --train-file reads as they are
  --include PATTERN only these files of a dataset, such as '3.0.0/*'
  --config NAME     only this configuration of a dataset, as Parquet; by default 'default'
  --split NAME      only this split of it; prints the folder of just those files"

hf=("${RIATA_HF:-hf}")
# Through its Python, since the script's first line names the place where it was installed.
if [[ -z ${RIATA_HF:-} && -x $root/libraries/bin/hf ]]; then
  hf=("$root/libraries/bin/python" -s "$root/libraries/bin/hf")
fi

has_weights() {
  local file shard
  for file in "$1"/{model.safetensors,pytorch_model.bin,adapter_model.safetensors,adapter_model.bin}; do
    [[ -e $file ]] && return
    [[ -e $file.index.json ]] || continue
    while read -r shard; do
      [[ -e $1/$shard ]] || continue 2
    done < <(grep -oE '[^"]+-of-[0-9]+\.(safetensors|bin)' "$file.index.json" | sort -u)
    return
  done
  return 1
}

is_adapter() { [[ -e $1/adapter_config.json && ! -e $1/config.json ]]; }

# A snapshot holds links, which dangle once a scratch purge has taken the files.
is_complete() {
  [[ -n $1 && -z $(find "$1/" -maxdepth 1 -xtype l) ]] || return 1
  if is_adapter "$1"; then
    has_weights "$1"
  else
    [[ -e $1/tokenizer.json ]] && { ! $weights || { [[ -e $1/config.json ]] && has_weights "$1"; }; }
  fi
}

# Only the hub knows whether a snapshot lacks an optional file, such as a chat template. So one counts
# as whole once it has been fetched, for as long as those files stay.
list_of() { echo "${1%/snapshots/*}/riata-${1##*/}.files"; }

is_confirmed() {
  local file
  [[ $1 == */snapshots/* && -w ${1%/*} ]] || return 0
  [[ -e $(list_of "$1") ]] || return 1
  while IFS= read -r file; do [[ -e $1/$file ]] || return 1; done <"$(list_of "$1")"
}

require_hf() {
  if ! type -P "${hf[0]}" >/dev/null; then
    refuse "downloading $1 needs the command hf; install it with: pip install huggingface_hub"
  elif [[ $("${hf[@]}" version 2>/dev/null) =~ [^0-9.]0\.[0-9]+\.[0-9] ]]; then
    # It would heed only the last --include.
    refuse "hf is older than 1.0; upgrade it with: pip install --upgrade huggingface_hub"
  fi
}

# download NAME FLAG...: prints the snapshot's folder.
download() {
  local name=$1 page=$1 complaint limits=()
  if $dataset; then page=datasets/$name; fi
  # A login node limits a user's threads and memory, and Xet takes its share from the core count.
  if [[ -z ${SLURM_JOB_ID:-} ]]; then
    limits=(--max-workers=2)
    export HF_HUB_DISABLE_XET=${HF_HUB_DISABLE_XET:-1} OPENBLAS_NUM_THREADS=1
  fi
  { complaint=$("${hf[@]}" download "$@" "${limits[@]}" --quiet --cache-dir "$cache" 2>&1 >&3) &&
    return; } 3>&1
  echo "$complaint" >&2
  if [[ $complaint =~ GatedRepoError|gated\ repo|requires\ approval ]]; then
    refuse "$name is gated: its owner must let you in. Accept the terms at" \
      "https://huggingface.co/$page and wait for approval. Then give that account's token with" \
      "'$(quote "${hf[@]}") auth login' or in HF_TOKEN, and try again"
  fi
  if [[ $complaint =~ Revision\ ?[Nn]ot\ ?[Ff]ound ]]; then
    refuse "the hub has no copy of $name by config and split; name its files with --include"
  fi
  refuse "$name is not a folder, and could not be downloaded. Check the name; a private one needs" \
    "a token in HF_TOKEN. If this machine has no internet, run riata-fetch on a login node"
}

# download_model NAME FLAG...: prints the snapshot's folder.
download_model() {
  local folder patterns=(--include={'*.json','*.txt','*.model','*.jinja'})
  require_hf "$1"
  if $weights; then patterns+=(--include={'model.safetensors','model-*.safetensors'}); fi
  # Subfolders hold other formats.
  folder=$(download "$@" "${patterns[@]}" --exclude='*/*') || return
  if [[ -e $folder/chat_template.jinja ]]; then
    folder=$(download "$@" --include={chat_template.jinja,'additional_chat_templates/*'}) || return
  fi
  if is_adapter "$folder"; then
    folder=$(download "$@" --include='adapter_model.*' --exclude='*/*') || return
  fi
  if $weights && ! has_weights "$folder"; then
    folder=$(download "$@" --include='pytorch_model*.bin' --exclude='*/*') || return
    has_weights "$folder" || refuse "$1 has neither safetensors nor PyTorch weights"
  fi
  find "$folder" -xtype f ! -name '*.safetensors' ! -name '*.bin' -printf '%P\n' >"$(list_of "$folder")"
  echo "$folder"
}

fetch_model() {
  local name=$1 folder cache pinned=()
  # As --model, an adapter would give its base.
  read_options gather --tokenizer "$name"
  folder=${option[tokenizer_folder]} cache=${option[hub_cache]}
  # A newer revision would change the model under the runs that use it.
  if [[ $folder == */snapshots/* && -w ${folder%/*} ]]; then
    pinned=(--revision="${folder##*/}") cache=${folder%/*/snapshots/*}
  fi
  if ! is_complete "$folder"; then
    echo "riata: downloading $name into $cache" >&2
    folder=$(download_model "$name" "${pinned[@]}")
  elif ! is_confirmed "$folder" && ! (weights=false download_model "$name" "${pinned[@]}") &>/dev/null; then
    echo "riata: warning: the hub couldn't confirm that $folder has all of $name's files" >&2
  fi
  if is_adapter "$folder" && (($# == 1)); then
    read_options gather --model "$folder"
    (fetch_model "${option[model]}" as-base) >/dev/null
  fi
  echo "$folder"
}

# Only the hub knows which files a dataset has, so it is always asked.
fetch_dataset() {
  local name=$1 folder pattern lost part=${config:-default}${split:+/$split} revision=main
  local hint="its page on the hub lists the files"
  read_options gather
  local cache=${option[hub_cache]}
  require_hf "$name"
  if [[ -n $config$split ]]; then
    # The hub keeps a copy of each public dataset as CONFIG/SPLIT/*.parquet, whatever its own files
    # are. Where it has converted only the start, the split is called partial-SPLIT.
    revision=refs/convert/parquet included=("$part/*")
    hint="its page on the hub lists the configs and splits. A very large or a private dataset has"
    hint+=" no whole copy by split; name its own files with --include"
  fi
  echo "riata: downloading $name into ${option[hub_cache]}" >&2
  folder=$(download "$name" --repo-type=dataset --revision="$revision" "${included[@]/#/--include=}")
  if [[ $revision != main && -z $split && -n $(compgen -G "$folder/$part/partial-*") ]]; then
    refuse "the hub has converted only the start of $name; name its own files with --include"
  fi
  for pattern in "${included[@]:-*}"; do
    # As in the hub's patterns, a * here also matches slashes.
    if [[ $pattern == */ ]]; then pattern+="*"; fi
    [[ -n $(cd "$folder" 2>/dev/null && find . -path "./$pattern" -xtype f -print -quit) ]] ||
      refuse "no file of $name matches $pattern; $hint"
    lost=$(cd "$folder" && find . -path "./$pattern" -xtype l -print -quit)
    [[ -z $lost ]] || refuse "a purge has taken ${lost#./} of $name, and the hub can't be" \
      "reached; run riata-fetch on a login node"
  done
  if [[ $revision == main ]]; then echo "$folder"; else echo "$folder/$part"; fi
}

weights=true dataset=false config="" split="" names=() included=()
while (($#)); do
  case $1 in
    --tokenizer-only) weights=false ;;
    --dataset) dataset=true ;;
    --include=*) included+=("${1#*=}") ;;
    --include)
      included+=("$(value_of "$@")")
      shift
      ;;
    --config=* | --split=*) set -- "$1" "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --config | --split)
      word=$(value_of "$@")
      [[ $word =~ ^[[:alnum:]_][^/*?[]*$ ]] || refuse "$1 takes a name from the dataset's page"
      declare "${1#--}=$word"
      shift
      ;;
    -h | --help) echo "$usage" && exit ;;
    -*) refuse "there is no option $1; --help lists all" ;;
    *) names+=("$1") ;;
  esac
  shift
done
((${#names[@]})) || refuse "name a model, as in: riata-fetch openai-community/gpt2"
if ! $dataset && ((${#included[@]})); then refuse "--include is for datasets; add --dataset"; fi
if [[ -n $config$split ]] && { ! $dataset || ((${#included[@]})); }; then
  refuse "--config and --split go with --dataset, and without --include"
fi
if $dataset && ! $weights; then refuse "a dataset has no tokenizer; leave out --tokenizer-only"; fi
for name in "${names[@]}"; do
  if [[ ! $name =~ ^([[:alnum:]_][[:alnum:]_.-]*/)?[[:alnum:]_][[:alnum:]_.-]*$ || -f $name ]]; then
    refuse "$name is neither a folder nor a hub name such as openai-community/gpt2"
  fi
  if $dataset; then fetch_dataset "$name"; else fetch_model "$name"; fi
done
