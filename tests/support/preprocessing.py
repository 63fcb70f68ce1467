"""Runs riata-preprocess, and reads what it wrote with h5py."""

import json
from dataclasses import dataclass
from itertools import pairwise

import pytest

from .launch import riata


@dataclass
class Split:
    tokens: list  # a list of ids for each example
    is_target: list | None
    references: list | None


def read_split(path, name="train"):
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        group = file[name]

        def cut(values, offsets):
            if values not in group:
                return None
            items, ends = group[values][:].tolist(), group[offsets][:].tolist()
            assert ends[0] == 0 and ends[-1] == len(items)
            return [items[begin:end] for begin, end in pairwise(ends)]

        references = cut("references", "reference_offsets")
        return Split(
            cut("tokens", "offsets"),
            cut("is_target", "offsets"),
            references and [bytes(text).decode() for text in references],
        )


def read_attribute(path, name):
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        value = file.attrs[name]
    return value.decode() if isinstance(value, bytes) else value


@dataclass
class Made:
    train: Split
    eval: Split
    task: str
    fingerprint: str
    output: str


def _preprocess(expect, **options):
    result = riata("preprocess", expect=None, **options)
    if "needs Apache Arrow" in result.stderr:
        pytest.skip("Riata was built without Apache Arrow")
    assert result.code == expect, result.output
    return result


def make_dataset(scratch, **options):
    """Preprocesses into a new run folder under `scratch`."""
    run_dir = scratch / f"run-{len(list(scratch.glob('run-*')))}"
    output = _preprocess(0, run_dir=run_dir, **options).output
    path = run_dir / "data.h5"
    assert list(run_dir.iterdir()) == [path]
    attributes = [read_attribute(path, name) for name in ("task", "fingerprint")]
    return Made(read_split(path), read_split(path, "eval"), *attributes, output)


def refusal(scratch, **options):
    """The one error of a run that must be refused and leave nothing behind."""
    run_dir = scratch / "refused"
    result = _preprocess(2, run_dir=run_dir, **options)
    assert not list(run_dir.glob("*"))
    (message,) = [line for line in result.stderr.splitlines() if "riata: error:" in line]
    return message


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write(path, content):
    """Writes bytes, text as it is, or a list of records as JSONL."""
    content = jsonl(content) if isinstance(content, list) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def library_tokenizer(folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def save_tokenizer(folder, tokenizer, model_type=None, **config):
    """Saves a `tokenizers` tokenizer with `config` as its tokenizer_config.json."""
    write(folder / "tokenizer_config.json", json.dumps(config))
    if model_type:
        write(folder / "config.json", json.dumps({"model_type": model_type}))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def labelled_runs(tokenizer, tokens, flags):
    """The text of each run of targets."""
    runs = []
    for i, (token, flag) in enumerate(zip(tokens, flags, strict=True)):
        if flag and (i == 0 or not flags[i - 1]):
            runs.append([])
        if flag:
            runs[-1].append(token)
    return [tokenizer.decode(run, skip_special_tokens=False) for run in runs]
