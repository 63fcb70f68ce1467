"""The task follows from all of the input, and what would be misread is refused by name."""

import gzip
import json
import math
import shutil

import pytest
from support import ROOT, run, sample_lines
from support.preprocessing import (
    jsonl,
    library_tokenizer,
    make_dataset,
    read_split,
    refusal,
    save_tokenizer,
    write,
)

PAIRS = [{"prompt": f"Say {i}: ", "completion": f"{i}."} for i in range(5)]
CHATS = [[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": c}] for c in "AB"]
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:{% endif %}"


@pytest.fixture(scope="module")
def model(tiny_gpt2, tmp_path_factory):
    folder = shutil.copytree(tiny_gpt2, tmp_path_factory.mktemp("chat") / "model")
    write(folder / "chat_template.jinja", TEMPLATE)
    return folder


@pytest.fixture
def read(model, tmp_path):
    """The dataset of one file."""

    def of_file(name, content, **options):
        file = write(tmp_path / name, content)
        return make_dataset(tmp_path, train_file=file, **{"model": model} | options)

    return of_file


BY_COLUMNS = {key: [pair[key] for pair in PAIRS] for key in PAIRS[0]}
AS_PANDAS = {key: dict(enumerate(cells)) for key, cells in BY_COLUMNS.items()}
REFUSED = {
    "mixed.jsonl": ([{"text": "A title"}, *PAIRS], "line 2: this record has an answer"),
    "kto.jsonl": ([pair | {"label": False} for pair in PAIRS], "line 1: the record's label"),
    "kto.csv": ("prompt,completion,label\na,b,TRUE\n", "line 2: the record's label"),
    "dpo.jsonl": ([{"prompt": "a", "chosen": "b", "rejected": "c"}], "a chosen and a rejected"),
    "lists.json": (json.dumps(BY_COLUMNS), "a list for each column"),
    "pandas.json": (json.dumps(AS_PANDAS, indent=1), "a list for each column"),
    "quote.tsv": ('id\ttext\n1\t"Come in\n2\tand\n3\t12"\n', "line 2: a quote that starts"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_another_kind_of_input_is_refused_and_never_skipped(model, tmp_path, name):
    content, message = REFUSED[name]
    file = write(tmp_path / name, content)
    assert message in refusal(tmp_path, model=model, train_file=file, skip_bad_records=True)


def test_what_only_looks_like_those_is_read(read):
    assert len(read("a.jsonl", [{"text": "A title"}, *PAIRS], task="causal").train.tokens) == 6
    assert len(read("b.jsonl", [{"text": ["One.", "Two."]}] * 2).train.tokens) == 2
    assert len(read("c.tsv", 'id\ttext\n1\t"def f():\n\treturn 1"\n').train.tokens) == 1
    assert "have a label" in read("d.jsonl", [{"text": "Fine.", "label": 1}]).output
    templates = {"source_template": "{prompt}", "target_template": "{completion}"}
    assert read("e.jsonl", REFUSED["kto.jsonl"][0], **templates).task == "sft"


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_files_does_not_decide_the_task(model, text_file, tmp_path, order):
    files = [text_file, write(tmp_path / "pairs.jsonl", PAIRS)][::order]
    assert "--task causal" in refusal(tmp_path, model=model, train_file=files)


def test_a_classifier_is_refused_plain_text(model, workload, text_file, tmp_path):
    folder = shutil.copytree(model, tmp_path / "classifier")
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = ["GPT2ForSequenceClassification"]
    write(folder / "config.json", json.dumps(config))
    assert 'has no "label"' in refusal(tmp_path, model=folder, train_file=text_file)
    assert "classifier's head" in workload.train(tmp_path / "run", model=folder, expect=2).stderr


def test_other_spellings_of_the_same_records(read):
    clean, text = read("clean.jsonl", PAIRS).fingerprint, jsonl(PAIRS)
    scores = [math.nan, math.inf, -math.inf, "NaN", 1]
    for name, content in {
        "packed.gz": gzip.compress(text.encode()),
        "marked": "\ufeff" + text.replace('{"', '{ "'),
        "array.dat": json.dumps(PAIRS, indent=2),
        "nan.jsonl": [pair | {"x": x} for pair, x in zip(PAIRS, scores, strict=True)],
        "gap.jsonl": [*PAIRS, {"prompt": "NaN", "completion": math.nan}],
    }.items():
        assert read(name, content).fingerprint == clean, name
    null, empty = (read("a.jsonl", [{"prompt": p, "completion": "So."}]) for p in (None, ""))
    assert null.fingerprint == empty.fingerprint
    cells = read("b.jsonl", [{"talk": json.dumps(chat)} for chat in CHATS], text_field="talk")
    assert cells.fingerprint == read("c.jsonl", [{"messages": c} for c in CHATS]).fingerprint


def test_masks_and_packing_as_trl_saves_them(read):
    ids, mask = [5, 6, 7, 8, 9, 10, 11], [0, 1, 1, 0, 0, 1, 1]
    padded = {"input_ids": [0, *ids], "attention_mask": [0] + [1] * 7}
    for record in (
        {"input_ids": ids, "completion_mask": mask, "seq_lengths": [3, 4]},
        {"input_ids": ids, "assistant_masks": mask, "position_ids": [0, 1, 2, 0, 1, 2, 3]},
        padded | {"completion_mask": [1, *mask], "position_ids": [1, 0, 1, 2, 0, 1, 2, 3]},
    ):
        made = read("a.jsonl", [record]).train
        assert (made.tokens, made.is_target) == ([ids[:3], ids[3:]], [mask[:3], mask[3:]])
    plain = read("b.jsonl", [{"input_ids": ids, "seq_lengths": [2, 5]}])
    assert (plain.task, plain.train.tokens) == ("causal", [ids[:2], ids[2:]])


def test_lengths_that_do_not_add_up(model, tmp_path):
    file = write(tmp_path / "a.jsonl", [{"input_ids": [1, 2, 3], "seq_lengths": [2]}])
    assert "line 1: seq_lengths must add up" in refusal(tmp_path, model=model, train_file=file)


@pytest.mark.parametrize("options", [{}, {"concatenate": True}, {"task": "mlm"}])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_bos_and_eos_stand_once(model, read, tmp_path, options, name):
    from tokenizers.processors import TemplateProcessing

    tokenizer = library_tokenizer(model)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = TemplateProcessing("<s> $A </s>", special_tokens=ends)
    folder = save_tokenizer(tmp_path / "tokenizer", tokenizer, eos_token="</s>")
    plain, spelt = (
        read(name, [{"text": text}] if "json" in name else text, model=folder, **options)
        for text in ("The text.", "<s>The text.</s>")
    )
    assert spelt.train.tokens == plain.train.tokens


def test_unknown_tokens_are_counted(read, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "</s>": 1, "a": 2}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    folder = save_tokenizer(tmp_path / "t", tokenizer, eos_token="</s>", unk_token="[UNK]")
    assert "2 of 5 tokens are the unknown" in read("a.txt", "a b a c\n", model=folder).output


def counts(made):
    return len(made.train.tokens), len(made.eval.tokens)


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "validation.txt", "test.txt"),
        ("data/train-00000-of-00001.txt", "data/my_dev.txt", "data/Eval2.txt"),
        ("training/test.txt", "val/a.txt", "testing/a.txt"),
    ],
)
def test_a_folder_of_splits(model, tmp_path, names):
    folder = tmp_path / "set"
    for name, count in zip(names, (7, 3, 2), strict=True):
        write(folder / name, "\n".join(sample_lines(count, seed=count)))
    made = make_dataset(tmp_path, model=model, train_file=folder, ranks=2)
    assert counts(made) == (7, 3) and f"and not {folder / names[2]}" in made.output
    on_test = make_dataset(tmp_path, model=model, train_file=folder, eval_file=folder / names[2])
    assert counts(on_test) == (7, 2)


def test_a_held_out_file_is_not_trained_on_under_any_name(model, tmp_path):
    write(tmp_path / "text/a.txt", "One.\nTwo.\nThree.\n")
    held_out = write(tmp_path / "elsewhere/b.txt", "Four.\nTwo.\nTwo.\n")
    write(tmp_path / "elsewhere/c.txt", "Five.\n")
    (tmp_path / "text/linked").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/back").symlink_to("../text")
    made = make_dataset(
        tmp_path, model=model, train_file=tmp_path / "text", eval_file=held_out, ranks=3
    )
    assert counts(made) == (4, 3)
    assert "linked/b.txt is held out" in made.output
    assert "2 held-out examples are also in the training data" in made.output


def test_a_pattern_beside_a_recipe_in_a_folder_with_brackets(model, tmp_path):
    write(tmp_path / "try [2]/a.txt", "One.\nTwo.\n")
    recipe = write(tmp_path / "try [2]/r.toml", "train_file = '*.txt'\nrun_dir = 'run'")
    run(ROOT / "jobs/preprocess.sh", recipe, "--model", model)
    assert len(read_split(tmp_path / "try [2]/run/data.h5").tokens) == 2


@pytest.mark.parametrize(("files", "source"), [(3000, "{text}"), (1, ":"), (1, "--- {text}")])
def test_awkward_arguments_pass_through_the_launcher(model, tmp_path, files, source):
    names = [write(tmp_path / f"shards/{'x' * 40}-{i}.txt", "A line.") for i in range(files)]
    flags = ("--source-template", source, "--target-template", "-{text}", "--model", model)
    run(ROOT / "jobs/preprocess.sh", *flags, "--run-dir", tmp_path, "--train-file", *names)
    examples = read_split(tmp_path / "data.h5").tokens
    text = source.format(text="A line.") + "-A line."
    assert library_tokenizer(model).decode_batch(examples) == [text] * files


def test_a_field_that_is_not_read_takes_no_memory(model, tmp_path):
    def preprocess(field):
        file = write(tmp_path / "a.jsonl", f'{{"text": "A", "{field}": [{"[]," * 10**7}[]]}}')
        script = 'ulimit -v 2000000; exec riata-preprocess "$@"'
        flags = ("--model", model, "--train-file", file, "--run-dir", tmp_path / field)
        return run("bash", "-c", script, "-", *flags, expect=None)

    assert preprocess("spans").code == 0
    assert "a.jsonl, line 1: the fields that are read hold over" in preprocess("tools").stderr


def test_a_dataset_dict_is_a_folder_of_splits(model, tmp_path):
    from datasets import Dataset, DatasetDict

    splits = {"train": PAIRS[:3], "validation": PAIRS[3:], "unsupervised": PAIRS}
    saved = DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()})
    saved.save_to_disk(tmp_path / "saved")
    assert counts(make_dataset(tmp_path, model=model, train_file=tmp_path / "saved")) == (3, 2)
