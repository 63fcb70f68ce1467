"""Damage to data.h5 shows, and a full disk ends a step with one message."""

import h5py
import pytest
from support import riata, run, sample_lines, slurm
from support.gathering import flip_byte
from support.launch import flags_of
from support.preprocessing import read_split, write

ARRAYS = ["train/tokens", "train/is_target", "train/offsets", "train/checksums", "eval/references"]


@pytest.mark.parametrize("array", [*ARRAYS, "an attribute"])
def test_a_flipped_bit_is_refused_and_mended(tiny_gpt2, tmp_path, array):
    records = [{"prompt": line, "completion": " Yes."} for line in sample_lines(20)]
    folder = {"model": tiny_gpt2, "run_dir": tmp_path}
    data = {"train_file": write(tmp_path / "a.jsonl", records), "eval_fraction": 0.2}
    riata("preprocess", **folder, **data)
    path = tmp_path / "data.h5"
    expected = read_split(path), read_split(path, "eval")
    with h5py.File(path) as file:
        place = file[array].id.get_offset() + 8 if array in ARRAYS else None
    flip_byte(path, place or path.read_bytes().index(b'"max_length": "320') + 16)

    reader = "eval" if "eval" in array else "train"
    message = riata(reader, max_new_tokens=1, expect=2, **folder).stderr
    assert "data.h5 is half-written, damaged" in message
    assert "so it is made again" in riata("preprocess", ranks=2, **folder, **data).stderr
    assert (read_split(path), read_split(path, "eval")) == expected


@pytest.mark.parametrize("task", ["causal", "mlm"])
def test_a_block_that_lies_on_several_ranks_has_one_checksum(family, tmp_path, task):
    records = [{"text": line} for line in sample_lines(9, max_words=9)]
    options = {"model": family("bert" if task == "mlm" else "llama3").model, "max_length": 50}
    options |= {"train_file": write(tmp_path / "a.jsonl", records), "concatenate": True}
    options |= {"run_dir": tmp_path, "eval_fraction": 0.3}
    riata("preprocess", ranks=7, **options)
    assert "is up to date" in riata("preprocess", **options).stdout


@pytest.fixture(scope="module")
def trained(workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    workload.train(folder, max_steps=1)
    write(folder / "text.txt", "\n".join(sample_lines(12000)))
    return folder


@pytest.mark.parametrize(
    ("step", "room"),
    [
        ("preprocess", "64k"),
        ("preprocess", "1m"),
        ("tokenizer", "8k"),
        ("train", "8k"),
        ("train", "64k"),
        ("gather", "64k"),
        ("eval", "8k"),
    ],
)
def test_a_full_disk_ends_every_rank_with_one_message(workload, trained, tmp_path, step, room):
    if reason := slurm.unavailable_reason():
        pytest.skip(reason)
    options = {"model": workload.model, "run_dir": tmp_path} | {
        "preprocess": {"train_file": trained / "text.txt"},
        "tokenizer": {"train_file": trained / "text.txt", "vocab_size": 300},
        "train": {"dataset": workload.dataset, "max_steps": 2},
        "gather": {"checkpoint": trained, "max_shard_size": "50kB"},
        "eval": {"dataset": workload.dataset},
    }[step]
    script = f'mount -t tmpfs -o size={room} tmpfs "$0" && mpirun -n 3 riata-{step} "$@"'
    script += '; code=$?; cd "$0"; ls -d data.h5* model* eval.json 2>/dev/null; exit $code'
    words = ("unshare", "--mount", "sh", "-c", script, tmp_path, *flags_of(options))
    result = run(*words, expect=1, timeout=60)
    (message,) = [line for line in result.stderr.splitlines() if "riata: error" in line]
    assert "space" in message
    assert not result.stdout.splitlines()[-1:] or " " in result.stdout.splitlines()[-1]
