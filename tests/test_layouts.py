"""Recompute, offload and sharding within a group make the same run as the plain layout."""

import functools
import random

import pytest
from support import riata
from support.families import FAMILIES, RELATIVES
from support.launch import flags_of
from support.runs import TEN_STEPS, assert_same_training, column, gathered_model

# Delayed transfers and poisoned memory turn a missing wait into NaN. Every step has three or more
# micro-batches on some rank.
STRICT = {"micro_batch_tokens": 40, "collectives": "delayed", "precision": "fp32"}
ALONE = [
    {"recompute": "all", "ranks": 2},
    {"offload": "optimizer", "ranks": 2},
    {"offload": "all", "ranks": 2},
    {"shard_within": 2, "ranks": 4},
]
TOGETHER = {"recompute": 1, "offload": "all", "shard_within": 2, "ranks": 4, "zero": 3}
ONE_OF_EACH_KIND = ["gpt2", "llama3", "flan-t5", "roberta"]
CASES = [
    # Over the four kinds, each option meets each stage.
    *[
        (name, layout | {"zero": (i + j) % 4})
        for i, name in enumerate(ONE_OF_EACH_KIND)
        for j, layout in enumerate(ALONE)
    ],
    *[
        (name, TOGETHER)
        for name in ("gpt2", *FAMILIES)
        if name not in ("t5", "camembert", *RELATIVES)
    ],
    ("gemma3", TOGETHER),
    ("gpt2", {"offload": "optimizer", "shard_within": 2, "ranks": 4, "zero": 1}),
    ("gpt2", {"offload": "all", "ranks": 1, "zero": 3}),
    ("flan-t5", {"prefetch": 3, "ranks": 2, "zero": 3}),
    # Further than the model is long.
    ("gpt2", {"prefetch": 20, "offload": "all", "ranks": 2, "zero": 3}),
]


def named(value):
    if isinstance(value, dict):
        return "-".join(f"{key}={item}" for key, item in value.items())
    return value


@pytest.fixture(scope="module")
def workload_of(workload, family):
    return lambda name: workload if name == "gpt2" else family(name)


@pytest.fixture(scope="module")
def expected(workload_of):
    return functools.cache(lambda name: workload_of(name).reference(TEN_STEPS))


@pytest.mark.parametrize(("name", "layout"), CASES, ids=named)
def test_ten_steps_match_transformers(workload_of, expected, tmp_path, device, name, layout):
    workload = workload_of(name)
    result = workload.train(tmp_path, device=device, eval_steps=4, **layout, **STRICT, **TEN_STEPS)
    assert_same_training(tmp_path, expected(name), gathered_model(tmp_path, workload.kind))
    for option in ("offload", "shard_within", "prefetch"):
        if option in layout:
            assert f"--{option.replace('_', '-')} {layout[option]}" in result.output


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_recompute_and_offload_keep_every_bit_with_dropout(workload_of, tmp_path, name):
    chance = random.Random(name)
    options = TEN_STEPS | STRICT | {"dropout": 0.2, "ranks": 2, "zero": chance.randrange(4)}
    options["precision"] = chance.choice(["fp32", "bf16"])
    if chance.random() < 0.5:
        options |= {"lora_r": 2, "lora_dropout": 0.1}
    train = functools.partial(workload_of(name).train, **options)
    train(tmp_path / "plain", recompute="none")
    result = train(tmp_path / "lean", recompute=True, offload=chance.choice(["optimizer", "all"]))
    assert "--recompute none" not in result.output
    for key in ("loss", "grad_norm", "eval_loss"):
        assert column(tmp_path / "lean", key) == column(tmp_path / "plain", key)


def test_a_run_carries_on_in_other_layouts(workload, tmp_path):
    options = TEN_STEPS | STRICT | {"lr_scheduler": "constant"}
    workload.train(tmp_path, **options | TOGETHER | {"max_steps": 3})
    workload.train(tmp_path, **options | {"max_steps": 6}, ranks=3, zero=0, offload="optimizer")
    workload.train(tmp_path, **options, ranks=4, zero=2, shard_within=2)
    assert_same_training(tmp_path, workload.reference(options))


@pytest.mark.parametrize("distribution", ["block", "cyclic"])
def test_a_node_shares_one_copy(cluster, workload, expected, tmp_path, distribution):
    flags = flags_of(TEN_STEPS | STRICT | {"model": workload.model, "dataset": workload.dataset})
    result = cluster.run(
        *("srun", "--mpi=pmix", "-K", "-N2", "--ntasks-per-node=2", "-m", distribution),
        *("riata-train", "--run-dir", tmp_path, "--zero", 3, "--shard-within", "node", *flags),
    )
    assert "--shard-within 2" in result.output
    assert_same_training(tmp_path, expected("gpt2"))


def test_groups_must_divide_the_ranks(workload, tmp_path):
    result = workload.train(tmp_path, ranks=3, shard_within=2, expect=2)
    assert result.output.count("groups of 2, which don't divide the 3 ranks") == 1


@pytest.mark.parametrize("name", ["llama3", "flan-t5"])
def test_offloaded_weights_generate_the_same_text(family, device, name):
    options = {"model": family(name).model, "prompt": "the quick fox", "device": device}
    options |= {"num_beams": 3, "max_new_tokens": 12}
    plain = riata("generate", **options).stdout
    assert plain.strip()
    assert riata("generate", offload="all", **options).stdout == plain
