"""riata-preprocess on running text: examples, blocks, the held-out split, reruns and kills."""

import fcntl
import os
import random
import shutil
import signal
import subprocess
import time
from itertools import chain

import h5py
import pytest
from support import environment, make_tokenizer, riata, sample_lines
from support.preprocessing import (
    library_tokenizer,
    make_dataset,
    read_attribute,
    read_split,
    refusal,
    save_tokenizer,
    write,
)
from support.tokenization import make_llama2_tokenizer, make_llama3_tokenizer

EOS = 0


@pytest.fixture(scope="module")
def encode(tiny_gpt2):
    tokenizer = library_tokenizer(tiny_gpt2)
    return lambda text: tokenizer.encode(text).ids


def flat(examples):
    return list(chain.from_iterable(examples))


def test_each_line_is_an_example_that_ends_with_eos(tmp_path, tiny_gpt2, encode):
    lines = ["  indented and trailing ", *sample_lines(30, seed=2), "no newline at the end"]
    path = write(tmp_path / "a.txt", "\n\n \t\n".join(lines))
    made = make_dataset(tmp_path, model=tiny_gpt2, train_file=path, ranks=3)
    expected = [[*encode(line), EOS] for line in lines]
    assert (made.task, made.train.tokens, made.eval.tokens) == ("causal", expected, [])
    lengths = sorted(map(len, expected))
    assert f"32 examples, {sum(lengths):,} tokens" in made.output
    assert f"min {lengths[0]}, p50 {lengths[15]}, p90 {lengths[28]}," in made.output
    assert "[[  indented and trailing <|endoftext|>]]" in made.output


def test_long_examples_are_split_and_none_is_a_lone_token(tmp_path, tiny_gpt2, text_file, encode):
    whole = [[*encode(line), EOS] for line in text_file.read_text().splitlines()]
    assert any(len(ids) % 7 == 1 for ids in whole)
    made = make_dataset(tmp_path, model=tiny_gpt2, train_file=text_file, max_length=7)
    assert flat(made.train.tokens) == flat(whole)
    assert len(made.train.tokens) == sum(-(-len(ids) // 7) for ids in whole)
    assert all(2 <= len(ids) <= 7 for ids in made.train.tokens)
    assert f"{sum(len(ids) > 7 for ids in whole)} split" in made.output


@pytest.mark.parametrize("kind", ["gpt2", "llama2", "llama3"])
def test_concatenated_files_have_the_ids_of_their_whole_text(tmp_path, tiny_gpt2, kind):
    generator = random.Random(4)
    ends = ["\n", "\n\n", " \n ", "\n\n\n  ", "\t"]
    text = "".join(line + generator.choice(ends) for line in sample_lines(5200, seed=3))
    assert len(text) > 2 * 256 * 1024  # so that it is read in three passages
    folder, eos = tiny_gpt2, "<|endoftext|>"
    if kind != "gpt2":
        make, eos = (
            (make_llama2_tokenizer, "</s>") if kind == "llama2" else (make_llama3_tokenizer, eos)
        )
        folder = save_tokenizer(tmp_path / kind, make([text[:20000]]), eos_token=eos)
    files = [
        write(tmp_path / "a.txt", text.replace("\n", "\r\n")),
        write(tmp_path / "b.txt", "Last"),
    ]
    made = make_dataset(
        tmp_path, model=folder, train_file=files, concatenate=True, max_length=100, ranks=3
    )
    tokenizer = library_tokenizer(folder)
    expected = [
        [*tokenizer.encode(part).ids, tokenizer.token_to_id(eos)] for part in (text, "Last")
    ]
    assert flat(made.train.tokens) == flat(expected)
    assert {len(block) for block in made.train.tokens[:-2]} == {100}


def test_the_last_block_is_kept_and_is_no_lone_token(tmp_path, tiny_gpt2, encode):
    records = [{"text": line} for line in sample_lines(3, seed=5)]
    stream = flat([*encode(record["text"]), EOS] for record in records)
    options = {"train_file": write(tmp_path / "a.jsonl", records), "max_length": len(stream) - 1}
    made = make_dataset(tmp_path, model=tiny_gpt2, concatenate=True, ranks=2, **options)
    assert made.train.tokens == [stream[:-2], stream[-2:]]


@pytest.mark.parametrize("shape", ["lines", "blocks", "answers"])
def test_the_arrays_are_the_same_on_any_number_of_ranks(tmp_path, tiny_gpt2, shape):
    lines = sample_lines(211, seed=6)
    records = [{"prompt": line, "completion": f" {i} é"} for i, line in enumerate(lines)]
    text = [write(tmp_path / "a.txt", "\n".join(lines)), write(tmp_path / "b.txt", "x")]
    options = {
        "lines": {"train_file": text, "max_length": 40},
        "blocks": {"train_file": text, "max_length": 40, "concatenate": True},
        "answers": {"train_file": write(tmp_path / "a.jsonl", records)},
    }[shape]
    one, *others = [
        make_dataset(tmp_path, model=tiny_gpt2, eval_fraction=0.2, ranks=ranks, **options)
        for ranks in (1, 2, 3, 5)
    ]
    assert one.eval.tokens
    for other in others:
        assert (other.train, other.eval, other.fingerprint) == (
            one.train,
            one.eval,
            one.fingerprint,
        )


def test_more_ranks_than_records(tmp_path, tiny_gpt2, encode):
    made = make_dataset(tmp_path, model=tiny_gpt2, train_file=write(tmp_path / "a", "hi"), ranks=5)
    assert made.train.tokens == [[*encode("hi"), EOS]]


def test_the_held_out_split_follows_the_seed(tmp_path, tiny_gpt2, encode):
    lines = [f"line {i}" for i in range(103)]
    options = {"model": tiny_gpt2, "train_file": write(tmp_path / "a.txt", "\n".join(lines))}
    everything = [[*encode(line), EOS] for line in lines]
    first, second = [make_dataset(tmp_path, eval_fraction=0.1, seed=s, **options) for s in (1, 2)]
    assert first.eval != second.eval and first.fingerprint != second.fingerprint
    for made in (first, second):
        assert len(made.eval.tokens) == 10
        assert made.eval.tokens == [ids for ids in everything if ids in made.eval.tokens]
        assert made.train.tokens == [ids for ids in everything if ids not in made.eval.tokens]
    assert len(make_dataset(tmp_path, eval_fraction=1e-6, **options).eval.tokens) == 1
    held_out = write(tmp_path / "b.txt", lines[7])
    made = make_dataset(tmp_path, eval_file=held_out, ranks=2, **options)
    assert (made.train.tokens, made.eval.tokens) == (everything, [everything[7]])


def test_a_rerun_does_nothing_unless_something_changed(tmp_path, tiny_gpt2, encode):
    text, dataset = write(tmp_path / "a.txt", "one\ntwo\n"), tmp_path / "run/data.h5"

    def remakes(**changes):
        before = dataset.stat().st_ino if dataset.exists() else None
        options = {"model": tiny_gpt2, "train_file": text, "run_dir": dataset.parent} | changes
        output = riata("preprocess", **options).output
        assert ("up to date" in output) == (dataset.stat().st_ino == before)
        return "up to date" not in output

    assert remakes()
    assert not remakes(ranks=2, seed=7, max_length=320, learning_rate=0.1)
    assert not remakes(train_file=shutil.copy(text, tmp_path / "moved.txt"), ranks=3)
    status = text.stat()
    text.write_text("one\ntoo\n")
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert remakes()
    assert read_split(dataset).tokens[1] == [*encode("too"), EOS]
    assert remakes(max_length=9)
    make_tokenizer(tmp_path / "other", vocab_size=300)
    assert remakes(max_length=9, tokenizer=tmp_path / "other")


def test_data_under_checkpoints_changes_only_with_overwrite(tmp_path, tiny_gpt2, text_file):
    options = {"model": tiny_gpt2, "train_file": text_file, "run_dir": tmp_path}
    riata("preprocess", **options)
    (tmp_path / "checkpoints/step-1").mkdir(parents=True)
    before = (tmp_path / "data.h5").read_bytes()
    message = riata("preprocess", max_length=9, ranks=2, expect=2, **options).stderr
    assert message.count("max_length was 320 and is now 9") == 1 and "--overwrite" in message
    assert (tmp_path / "data.h5").read_bytes() == before
    riata("preprocess", max_length=9, overwrite=True, **options)
    assert read_attribute(tmp_path / "data.h5", "longest_example") == 9


def test_a_dataset_is_read_without_locks(tmp_path, tiny_gpt2, text_file):
    dataset = tmp_path / "shared.h5"
    riata("preprocess", model=tiny_gpt2, train_file=text_file, dataset=dataset, run_dir=tmp_path)
    with dataset.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "as it is" in riata("preprocess", dataset=dataset).output
    assert (
        "max_length was 320" in riata("preprocess", dataset=dataset, max_length=9, expect=2).stderr
    )


@pytest.mark.parametrize("damage", ["cut short", "unmarked", "newer"])
def test_an_unusable_dataset_is_refused(tmp_path, tiny_gpt2, text_file, damage):
    options = {"model": tiny_gpt2, "train_file": text_file, "run_dir": tmp_path}
    riata("preprocess", **options)
    dataset = tmp_path / "data.h5"
    whole = read_split(dataset)
    if damage == "cut short":
        os.truncate(dataset, dataset.stat().st_size - 100)
    else:
        with h5py.File(dataset, "r+") as file:
            if damage == "newer":
                file.attrs["format_version"] = 4
            else:
                del file.attrs["complete"]
    cause = "format version 4" if damage == "newer" else "half-written"
    assert cause in riata("preprocess", dataset=dataset, expect=2).stderr
    assert "--overwrite" in riata("preprocess", dataset=dataset, expect=2, **options).stderr
    riata("preprocess", overwrite=damage == "newer", **options)
    assert read_split(dataset) == whole


def test_a_killed_job_leaves_no_dataset(tmp_path, tiny_gpt2):
    text = write(tmp_path / "a.txt", ("\n".join(sample_lines(1000)) + "\n") * 150)
    run_dir = tmp_path / "run"
    command = ["riata-preprocess", "--model", tiny_gpt2, "--train-file", text, "--run-dir", run_dir]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(run_dir.glob("data.h5*")):
            time.sleep(0.001)
        process.send_signal(signal.SIGKILL)
    (left,) = run_dir.glob("data.h5*")
    if left.name == "data.h5":
        pytest.skip("the job finished before it could be killed")
    assert "half-written" in riata("preprocess", dataset=left, expect=2).stderr
    os.utime(left, (0, 0))
    assert "150,000 examples" in riata("preprocess", *command[1:]).output
    assert [path.name for path in run_dir.iterdir()] == ["data.h5"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"train_file": None}, "--train-file is needed"),
        ({"train_file": "no/such-*.txt"}, "no file matches no/such-*.txt"),
        ({"max_length": 321}, "the model has 320 positions"),
        ({"eval_file": "a", "eval_fraction": 0.1}, "keep one"),
        ({"task": "sft", "concatenate": True}, "--concatenate suits"),
        ({"task": "sft"}, "line 1: the task sft needs an answer"),
        ({"source_template": "{text"}, "--source-template has a stray brace at byte 1"),
    ],
)
def test_options_that_cannot_work_are_named(tmp_path, tiny_gpt2, text_file, options, cause):
    assert cause in refusal(tmp_path, **({"model": tiny_gpt2, "train_file": text_file} | options))
