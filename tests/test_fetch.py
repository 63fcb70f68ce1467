"""riata-fetch, against the real hub client and against a stand-in for it with made-up models."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import ROOT, run
from support.launch import program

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
    "org/adapter": {
        "adapter_config.json": '{"base_model_name_or_path": "org/old"}',
        "adapter_model.safetensors": "",
    },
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


def test_a_snapshot_that_another_program_left_is_completed(hub):
    folder, files = fetch("org/old", env=hub)
    (folder / "config.json").unlink()
    (folder / "config.json").write_text("{}")
    next(folder.parents[1].glob("*.files")).unlink()
    assert "couldn't confirm" in run("riata-fetch", "org/old", env=hub | OFFLINE).stderr
    assert fetch("org/old", env=hub) == (folder, files)
    assert (folder / "config.json").is_symlink()
    assert not run("riata-fetch", "org/old", env=hub | OFFLINE).stderr


def test_an_old_hf_is_refused_and_a_login_node_spared(empty_cache, tmp_path):
    hf = program(tmp_path, "hf", 'echo "version: $V"; echo "$HF_HUB_DISABLE_XET $*" >&2; exit 1')
    env = empty_cache | {"RIATA_HF": hf, "HF_HUB_DISABLE_XET": None}
    assert "older than 1.0" in run("riata-fetch", "a/b", env=env | {"V": "0.36.0"}, expect=2).stderr
    said = run("riata-fetch", "a/b", env=env | {"V": "1.10.1"}, expect=2).stderr
    assert "1 download a/b" in said
    assert "--max-workers=2" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["org/typo"], "on a login node"),
        (["org/empty"], "neither safetensors nor PyTorch weights"),
        (["/no/folder"], "neither a folder nor a hub name"),
        (["--weights"], "no option --weights"),
        (["org/old", "--include", "a"], "add --dataset"),
        ([], "name a model"),
    ],
)
def test_refusals(hub, words, message):
    assert message in run("riata-fetch", *words, env=hub, expect=2).stderr


@pytest.mark.parametrize(("job", "weights"), [("preprocess", False), ("finetune", True)])
def test_a_job_fetches_what_it_needs(hub, tmp_path, job, weights):
    # The made-up files fail the first step, which comes after the download.
    flags = ["--model", "org/sharded", "--train-file", ROOT / "README.md"]
    run(ROOT / f"jobs/{job}.sh", *flags, env=hub, cwd=tmp_path, expect=2)
    files = fetch("--tokenizer-only", "org/sharded", env=hub | OFFLINE)[1]
    assert (SHARDS[0] in files) == weights


COMMIT = "a" * 40
SERVED = {"1.0/train.txt": b"old\n", "2.0/train.txt": b"new\n", "config.json": b"{}"}
CONVERTED = ["default/train", "default/test", "de/train", "de/test", "big/partial-train"]
SERVED |= {f"{part}/0000.parquet": part.encode() for part in CONVERTED}


class HubServer(BaseHTTPRequestHandler):
    """Enough of the hub's protocol for its real client. Every repository has the same files."""

    def do_GET(self):
        path = self.path.split("?")[0]
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if "/private/" in path:
            status, body = 404, ""
            headers["X-Error-Code"] = "RevisionNotFound"
        elif "/tree/" in path:
            entries = [{"path": name, "size": len(body)} for name, body in SERVED.items()]
            body = json.dumps([entry | {"type": "file", "oid": COMMIT} for entry in entries])
        elif path.startswith("/api/"):
            files = [{"rfilename": name} for name in SERVED]
            body = json.dumps({"id": "org/name", "sha": COMMIT, "siblings": files})
        elif "/gated/" in path:
            status, body = 401, ""
            headers["X-Error-Code"] = "GatedRepo"
        else:
            body = SERVED[path.split(COMMIT + "/")[1]].decode()
            headers["ETag"] = hashlib.sha1(body.encode()).hexdigest()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def local_hub(empty_cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubServer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        quiet = {"HF_HUB_DISABLE_UPDATE_CHECK": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
        yield empty_cache | quiet | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


def test_a_datasets_files_are_downloaded_and_restored(local_hub):
    words = ("--dataset", "org/news", "--include", "2.0/*")
    folder, names = fetch(*words, env=local_hub)
    assert names == {"2.0"}
    (folder / "2.0/train.txt").resolve().unlink()
    assert fetch(*words, env=local_hub)[0] == folder
    assert (folder / "2.0/train.txt").read_text() == "new\n"
    refusal = run("riata-fetch", *words[:3], "3.0/*", env=local_hub, expect=2).stderr
    assert "no file of org/news matches 3.0/*" in refusal


def test_a_config_and_a_split_give_the_folder_of_their_files(local_hub):
    news = ("--dataset", "org/news")
    folder, _ = fetch(*news, "--config=de", "--split", "test", env=local_hub)
    assert [path.read_text() for path in folder.parents[1].glob("*/*/*")] == ["de/test"]
    assert folder.parents[3].joinpath("refs/refs/convert/parquet").exists()
    assert fetch(*news, "--config", "de", env=local_hub) == (folder.parent, {"train", "test"})
    assert fetch(*news, "--split", "train", env=local_hub)[0].parent.name == "default"
    for words, message in [
        ((*news, "--config", "big"), "only the start"),
        ((*news, "--config", "big", "--split", "train"), "no whole copy"),
        ((*news, "--split", "../de"), "takes a name"),
        (("--dataset", "org/private", "--split", "train"), "no copy of org/private"),
    ]:
        assert message in run("riata-fetch", *words, env=local_hub, expect=2).stderr


def test_a_gated_models_refusal_is_explained(local_hub):
    refusal = run("riata-fetch", "org/gated", env=local_hub, expect=2).stderr
    assert "org/gated is gated" in refusal
    assert "auth login" in refusal


def test_an_adapter_brings_its_base(hub):
    adapter = Path(run("riata-fetch", "org/adapter", env=hub).stdout.strip())
    assert (adapter / "adapter_model.safetensors").exists()
    assert (adapter.parents[2] / "models--org--old/snapshots/abc/pytorch_model.bin").exists()
