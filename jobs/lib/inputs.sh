# shellcheck shell=bash
# Checks and downloads what a job will read, so that a mistake shows before any long step.
# shellcheck disable=SC2154 # `option` is set in common.sh.

check_files() {
  local key name
  for key in train_file eval_file; do
    while IFS= read -r name; do
      # The shell would have to evaluate braces, so those are left to the step.
      [[ -z $name || -e $name || $name == *"{"* ]] || compgen -G "$name" >/dev/null ||
        refuse "no file matches $name; check the path"
    done <<<"${option[$key]:-}"
  done
}

check_training_data() {
  local dataset=${option[dataset]:-${option[run_dir]}/data.h5}
  if [[ -v option[train_file] || -e $dataset ]]; then
    check_files
  elif [[ -v option[dataset] ]]; then
    refuse "the dataset $dataset doesn't exist; check the path, or give --train-file to make it"
  else
    refuse "there is nothing to train on; give --train-file, or a preprocessed --dataset"
  fi
}

# fetch OPTION [FLAG]: downloads the model that an option names, unless it is here already.
fetch() {
  local name=${option[$1]:-}
  [[ -z $name || -d $name || ($1 == chat_template && (-f $name || $name == *.jinja)) ]] && return
  riata-fetch "${@:2}" "$name" >/dev/null && return
  # What the cache has may be enough, and otherwise the step will say what is missing.
  [[ -n ${option[$1_folder]:-} ]] || exit 2
}

fetch_tokenizers() {
  fetch model --tokenizer-only
  fetch tokenizer --tokenizer-only
  fetch adapter --tokenizer-only
  fetch chat_template --tokenizer-only
}

# A run from scratch needs only the config.
fetch_weights() { if [[ ${option[from_scratch]} != true ]]; then fetch model; fi; }
