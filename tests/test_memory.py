"""What `auto` chooses, and what happens when memory is short. benchmarks/memory.py checks the
plan's figures against real peaks."""

import json
import os
import re
import shutil

import pytest
from support import make_tiny_gpt2, make_tokenizer, read_metrics, riata, run, sample_lines
from support.launch import flags_of
from support.runs import column

MIB = 2**20
# 13 million parameters make 200 MiB of state, and a block of 256 tokens 75 MiB of activations.
CONFIG = {"model_type": "gpt2", "n_embd": 256, "n_layer": 16, "n_head": 4, "n_positions": 256}
GREEDY = """
#include <string.h>
char held[500 << 20];
__attribute__((constructor)) void hold(void) { memset(held, 1, sizeof held); }
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    tokenizer = make_tokenizer(folder / "model")
    (folder / "model/config.json").write_text(json.dumps(CONFIG | {"vocab_size": len(tokenizer)}))
    (folder / "text.txt").write_text("\n".join(sample_lines(300)))
    options = {"model": folder / "model", "dataset": folder / "data.h5"}
    riata("preprocess", run_dir=folder, train_file=folder / "text.txt", concatenate=True, **options)
    return options | {"from_scratch": True, "batch_size": 4, "max_steps": 1, "device": "cpu"}


def chosen(result):
    """The layout's flags, from the log."""
    return dict(re.findall(r"--(\S+) (\S+)", re.search(r"^layout: (.*)", result.stdout, re.M)[1]))


def test_with_room_to_spare_nothing_is_given_up(job, tmp_path):
    layout = chosen(riata("train", run_dir=tmp_path, ranks=2, **job | {"max_steps": 0}))
    assert (layout["zero"], layout["recompute"]) == ("1", "none")
    assert int(layout["micro-batch-tokens"]) >= 512


def test_a_run_stays_inside_its_limit_through_saving_and_resuming(job, tmp_path):
    options = job | {"ranks": 2, "lr_scheduler": "constant", "save_steps": 1}
    tight = options | {"run_dir": tmp_path / "tight", "memory_limit": "340MiB"}
    first = riata("train", **tight | {"max_steps": 2})
    assert chosen(first)["zero"] == "3"
    assert chosen(first)["recompute"] != "none"
    assert "checkpoints are written directly" in first.output
    assert chosen(riata("train", **tight | {"max_steps": 3})) == chosen(first)
    peaks = column(tmp_path / "tight", "peak_memory_bytes")
    assert len(peaks) == 3
    assert max(peaks) <= 340 * MIB
    assert re.search(r"^the peak so far is [\d.]+ MiB a rank, and the plan was", first.stdout, re.M)

    riata("train", run_dir=tmp_path / "roomy", **options | {"max_steps": 3})
    assert read_metrics(tmp_path / "roomy")[-1]["peak_memory_bytes"] > 340 * MIB
    roomy = column(tmp_path / "roomy", "loss")
    assert column(tmp_path / "tight", "loss") == pytest.approx(roomy, rel=1e-5)


def test_a_peak_far_from_the_plan_draws_a_warning(job, tmp_path):
    # The plan knows nothing of a library that the site preloads.
    (tmp_path / "greedy.c").write_text(GREEDY)
    library = tmp_path / "greedy.so"
    run(os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, tmp_path / "greedy.c")
    options = job | {"run_dir": tmp_path / "run", "batch_size": 1, "env": {"LD_PRELOAD": library}}
    assert "give a lower --memory-limit" in riata("train", **options).stderr


def test_a_layout_that_cannot_fit_is_refused_with_one_that_can(job, tmp_path):
    options = job | {"run_dir": tmp_path, "ranks": 2, "memory_limit": "400MiB"}
    result = riata("train", zero=0, expect=2, **options)
    assert result.output.count("the run doesn't fit") == 1
    assert not (tmp_path / "metrics.jsonl").exists()
    riata(
        "train",
        *re.search(r"try (--zero [23] .*), which needs", result.output)[1].split(),
        **options,
    )


def test_the_memory_that_slurm_grants_is_the_limit(job, tmp_path):
    options = job | {"run_dir": tmp_path, "ranks": 2, "env": {"SLURM_MEM_PER_NODE": 400}}
    result = riata("train", expect=2, **options)
    assert "a rank has 200" in result.output
    assert "more ranks" in result.output


def test_running_out_shows_the_plan_and_the_next_layout(job, tmp_path):
    flags = flags_of(job | {"run_dir": tmp_path, "batch_size": 16, "micro_batch_tokens": 4096})
    # The plan can't know of this limit on the process's data.
    result = run("bash", "-c", 'ulimit -d 600000; exec riata-train "$@"', "-", *flags, expect=1)
    assert re.search(
        r"out of memory for .* The plan for --zero 0 .* activations 1\.", result.output
    )
    assert re.search(r"Next, try --zero 0 .*--micro-batch-tokens 2048", result.output)


def train_under(limit, options):
    script = f'ulimit -c 0 {limit}; exec riata-train "$@"'
    return run("bash", "-c", script, "-", *flags_of(options), expect=None)


def test_running_out_while_loading_gives_the_plans_advice(job, tmp_path):
    """Weights in 16 bits are read through fp32, and so small a table leaves no room for that."""
    model = tmp_path / "model"
    shutil.copytree(job["model"], model)
    wide = {"n_layer": 1, "n_embd": 2048, "vocab_size": 331}
    (model / "config.json").write_text(json.dumps(CONFIG | wide))
    options = job | {"model": model, "run_dir": tmp_path / "run", "from_scratch": None}
    make_tiny_gpt2(model, **wide, n_positions=256)
    options |= {"lora_r": 1, "precision": "bf16", "batch_size": 1}
    result = train_under("-d 560000", options)
    assert result.code == 1 and not (tmp_path / "run/run.json").exists()
    assert re.search(r"out of memory for 19\d\.\d MiB more\. The plan for --zero 0", result.output)


def test_a_higher_limit_on_addresses_never_does_harm(workload, tmp_path):
    options = {"model": workload.model, "dataset": workload.dataset, "max_steps": 1}
    codes = [
        train_under(f"-v {limit}000", options | {"run_dir": tmp_path / str(limit)}).code
        for limit in range(1500, 4400, 190)
    ]
    assert set(codes[codes.index(0) :]) == {0}
