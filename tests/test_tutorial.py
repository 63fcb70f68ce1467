"""The tutorial's own commands, on the test cluster.

A tiny model stands in for the hub's, unless RIATA_REAL_TUTORIAL=1.
"""

import json
import os
import re
import shutil

import pytest
from support import ROOT, riata
from support.faults import wait_until
from support.preprocessing import write
from support.sites import LMOD
from test_jobs import CLEAN_SHELL, load_with_tokenizer
from test_queue import SITE, cluster_of
from test_recipes import CHAT_TEMPLATE

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IS_REAL = os.environ.get("RIATA_REAL_TUTORIAL") == "1"


def cache_model(source, cache):
    repository = cache / f"models--{MODEL.replace('/', '--')}"
    snapshot = shutil.copytree(source, repository / "snapshots" / ("0" * 40))
    write(snapshot / "chat_template.jinja", CHAT_TEMPLATE)
    write(repository / "refs/main", snapshot.name)


@pytest.mark.parametrize("kind", ["installation", "checkout"])
def test_the_tutorial_ends_in_a_tuned_model(request, family, tmp_path, kind):
    text = (ROOT / "docs/tutorial.md").read_text()
    install, login, *blocks = re.findall(r"```sh\n(.*?)```", text, re.S)
    assert install == "env/install --site lonestar6\n"
    node = "cores = 2\nmemory_gb = 16\nmax_hours = 2"
    site = write(tmp_path / "site.toml", SITE.replace("cores = 1", node))
    env = {"SCRATCH": tmp_path, "WORK": tmp_path, "RIATA_SITE": site, "HF_HUB_OFFLINE": 1}
    if IS_REAL:
        riata("fetch", MODEL)
    else:
        env["HF_HUB_CACHE"] = tmp_path / "hub"
        cache_model(family("llama3").model, env["HF_HUB_CACHE"])
    if kind == "installation":
        (tmp_path / "riata").mkdir()
        (tmp_path / "riata/install").symlink_to(request.getfixturevalue("installation"))
        login, env = f"source {LMOD}\n{login}", env | CLEAN_SHELL
    else:
        login = ""

    folder, said = tmp_path / "tutorial", []
    folder.mkdir()
    with cluster_of(1) as cluster:
        for block in blocks:
            said.append(cluster.run("bash", "-ec", login + block, env=env, cwd=folder).stdout)
            wait_until(lambda: not cluster.run("squeue", "-h").stdout, pause=0.3, timeout=300)
        assert "finished" in cluster.run("riata-status", folder / "run").stdout
    losses = [
        json.loads((folder / run / "eval.json").read_text())["loss"] for run in ("run", "faster")
    ]
    load_with_tokenizer(folder / "run/model")
    if IS_REAL:
        assert re.fullmatch(r"Howdy! That makes \d+, partner\.\n", said[-2])
    else:
        assert losses[1] < losses[0]
