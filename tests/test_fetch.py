"""riata-fetch, against the real hub client and against a stand-in for it with made-up models."""

import json
import sys
from pathlib import Path

import pytest
from support import ROOT, run

# Serves the files of hub.json, which lies beside it, as `hf download` would.
STAND_IN = f"""#!{sys.executable} -IS
import argparse, fnmatch, json, pathlib, sys
parser = argparse.ArgumentParser()
for name in ("command", "name", "--cache-dir"):
    parser.add_argument(name)
for name in ("--include", "--exclude"):
    parser.add_argument(name, action="append")
args, _ = parser.parse_known_args()
files = json.loads(pathlib.Path(sys.argv[0]).with_name("hub.json").read_text())[args.name]
repository = pathlib.Path(args.cache_dir, "models--" + args.name.replace("/", "--"))
for folder in ("refs", "blobs", "snapshots/abc"):
    (repository / folder).mkdir(parents=True, exist_ok=True)
(repository / "refs/main").write_text("abc")
for name, content in files.items():
    matches = lambda patterns: any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
    if matches(args.include) and not matches(args.exclude):
        (repository / "blobs" / name).write_text(content)
        (repository / "snapshots/abc" / name).unlink(missing_ok=True)
        (repository / "snapshots/abc" / name).symlink_to("../../blobs/" + name)
print(repository / "snapshots/abc")
"""

SMALL = {"config.json": "{}", "tokenizer.json": "{}"}
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = {"model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))})}
OTHERS = ["consolidated.safetensors", "tf_model.h5", "onnx/config.json", "pytorch_model.bin"]
HUB = {
    "org/sharded": SMALL | INDEX | dict.fromkeys(SHARDS + OTHERS, ""),
    "org/old": SMALL | dict.fromkeys(OTHERS, ""),
    "org/empty": SMALL,
}

OFFLINE = {"RIATA_HF": "false"}


@pytest.fixture
def empty_cache(tmp_path):
    places = {"RIATA_CACHE": tmp_path / "a cache", "XDG_CACHE_HOME": tmp_path}
    return places | {"HF_HOME": None, "HF_HUB_CACHE": None}


@pytest.fixture
def hub(tmp_path, empty_cache):
    (tmp_path / "hub.json").write_text(json.dumps(HUB))
    (tmp_path / "hf").write_text(STAND_IN)
    (tmp_path / "hf").chmod(0o755)
    return empty_cache | {"RIATA_HF": tmp_path / "hf"}


def fetch(*words, env):
    folder = Path(run("riata-fetch", *words, env=env).stdout.rstrip("\n"))
    return folder, {file.name for file in folder.iterdir() if file.exists()}


def test_a_real_tokenizer_is_downloaded_once(empty_cache):
    words = ("--tokenizer-only", "openai-community/gpt2")
    folder, files = fetch(*words, env=empty_cache)
    assert folder.is_relative_to(empty_cache["RIATA_CACHE"])
    assert {"config.json", "tokenizer.json"} <= files
    assert {Path(name).suffix for name in files} == {".json", ".txt"}
    assert fetch(*words, env=empty_cache | OFFLINE) == (folder, files)


@pytest.mark.parametrize(
    ("name", "weights"), [("org/sharded", {*SHARDS, *INDEX}), ("org/old", {"pytorch_model.bin"})]
)
def test_one_weight_format_joins_the_tokenizer(hub, name, weights):
    assert not fetch("--tokenizer-only", name, env=hub)[1] & {*SHARDS, *OTHERS}
    assert fetch(name, env=hub)[1] == {*SMALL, *weights}
    assert fetch(name, env=hub | OFFLINE)[1] == {*SMALL, *weights}


@pytest.mark.parametrize("place", ["snapshots/abc", "blobs"])
def test_a_lost_shard_is_downloaded_again(hub, place):
    folder, files = fetch("org/sharded", env=hub)
    (folder.parents[1] / place / SHARDS[1]).unlink()
    assert fetch("org/sharded", env=hub) == (folder, files)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["org/typo"], "on a login node"),
        (["org/empty"], "neither safetensors nor PyTorch weights"),
        (["/no/folder"], "neither a folder nor a hub name"),
        (["--weights"], "no option --weights"),
        ([], "name a model"),
    ],
)
def test_refusals(hub, words, message):
    assert message in run("riata-fetch", *words, env=hub, expect=2).stderr


@pytest.mark.parametrize(("job", "weights"), [("preprocess", False), ("finetune", True)])
def test_a_job_fetches_what_it_needs(hub, tmp_path, job, weights):
    # The made-up files fail the first step, which comes after the download.
    flags = ["--model", "org/sharded", "--train-file", "missing.txt"]
    run(ROOT / f"jobs/{job}.sh", *flags, env=hub, cwd=tmp_path, expect=2)
    files = fetch("--tokenizer-only", "org/sharded", env=hub | OFFLINE)[1]
    assert (SHARDS[0] in files) == weights
