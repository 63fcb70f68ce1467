"""Pipelines, split contexts and the savings for long examples change nothing but rounding."""

import functools
import re

import pytest
import torch
from support import reference, riata
from support.families import make_family
from support.faults import outcome
from support.gathering import read_weights
from support.runs import TEN_STEPS, Workload, assert_same_training, column, gathered_model
from test_lora import load_adapter, peft_adapter

SMALL = {"micro_batch_tokens": 70, "collectives": "delayed", "precision": "fp32"}
SAVINGS = {"mlp_tile_tokens": 19, "keep_attention": True, "offload_activations": True}
MESHES = {
    "2 stages": {"ranks": 2, "pipeline_stages": 2, "pipeline_chunks": 1},
    "3 stages": {"ranks": 3, "pipeline_stages": 3, "recompute": 3},
    "3 stages, 1 micro-batch": {"ranks": 3, "pipeline_stages": 3, "micro_batch_tokens": 4096},
    "interleaved": {"ranks": 2, "pipeline_stages": 2, "pipeline_chunks": 3, "collectives": "ring"},
    "2 replicas": {"ranks": 4, "pipeline_stages": 2, "zero": 0},
    "2 shards": {"ranks": 4, "pipeline_stages": 2, "zero": 1, "offload": "optimizer"},
    "2 shards at stage 3": {"ranks": 4, "pipeline_stages": 2, "zero": 3, "pipeline_chunks": 2},
    "context 2": {"ranks": 2, "context_parallel": 2, "zero": 0},
    "context 3": {"ranks": 3, "context_parallel": 3, "zero": 1},
    "context 4": {"ranks": 4, "context_parallel": 4, "zero": 3},
    "context 2 of 4": {"ranks": 4, "context_parallel": 2, "zero": 2, "recompute": "all"} | SAVINGS,
    "3 axes": {"ranks": 8, "pipeline_stages": 2, "context_parallel": 2, "zero": 1},
    "savings": {"ranks": 1, "recompute": "all"} | SAVINGS,
}


@pytest.fixture(scope="module")
def deep(family, tmp_path_factory):
    """Five blocks with a window, tied embeddings and one key-value head, and how it trains."""
    changes = {"num_hidden_layers": 5, "num_key_value_heads": 1, "tie_word_embeddings": True}
    model = make_family(tmp_path_factory.mktemp("deep"), "qwen3", **changes)
    workload = Workload(**vars(family("qwen3")) | {"model": model})
    return workload, workload.reference(TEN_STEPS)


@pytest.mark.parametrize("mesh", MESHES)
def test_ten_steps_match(deep, tmp_path, device, mesh):
    workload, expected = deep
    workload.train(tmp_path, device=device, **SMALL | MESHES[mesh], **TEN_STEPS)
    model = gathered_model(tmp_path)
    assert_same_training(tmp_path, expected, model)
    held_out = reference.held_out_loss(model, workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "mesh"),
    [
        ("gpt-oss", {"ranks": 6, "pipeline_stages": 2, "context_parallel": 3}),
        ("qwen2-moe", {"ranks": 4, "pipeline_stages": 2, "pipeline_chunks": 2} | SAVINGS),
    ],
)
def test_experts_with_a_balancing_loss_match(family, tmp_path, name, mesh):
    workload, model = family(name), family(name).load()
    model.config.output_router_logits, model.router_aux_loss_coef = True, 0.3
    options = {"expert_parallel": mesh["ranks"] // 2, "router_aux_loss_coef": 0.3}
    workload.train(tmp_path, **SMALL, **mesh, **options, **TEN_STEPS)
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, model))


def test_examples_may_be_shorter_than_the_context_has_parts(family, tmp_path):
    workload = Workload.make(family("mixtral").model, tmp_path, ["a", "b c", "d"] * 2)
    options = TEN_STEPS | {"batch_size": 1, "max_steps": 6}
    workload.train(tmp_path, ranks=4, context_parallel=4, router_aux_loss_coef=1, **options)
    model = workload.load()
    model.config.output_router_logits, model.router_aux_loss_coef = True, 1
    assert_same_training(tmp_path, workload.reference(options, model))


def test_lora_matches_though_a_stage_trains_nothing(deep, tmp_path):
    workload, _ = deep
    settings = {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [2]}
    start = peft_adapter(workload, tmp_path / "start", r=4, **settings)
    options = SMALL | MESHES["3 stages"] | {"recompute": "none", "adapter": tmp_path / "start"}
    workload.train(tmp_path, **options, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, start), adapted)


@pytest.fixture(scope="module")
def with_dropout(workload, tmp_path_factory):
    @functools.cache
    def train(mesh):
        folder = tmp_path_factory.mktemp("dropout")
        workload.train(folder, dropout=0.2, **SMALL | MESHES.get(mesh, {}), **TEN_STEPS)
        riata("gather", run_dir=folder)
        return column(folder, "loss") + column(folder, "grad_norm"), read_weights(folder / "model")

    return train


@pytest.mark.parametrize("mesh", ["3 stages", "context 2 of 4", "3 axes"])
def test_dropout_is_that_of_one_rank(with_dropout, mesh):
    (figures, weights), (expected, expected_weights) = with_dropout(mesh), with_dropout(None)
    assert figures == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(weights, expected_weights, rtol=0, atol=2e-5)


def test_a_resumed_run_keeps_its_mesh_and_its_bits(deep, tmp_path):
    workload, _ = deep
    options = TEN_STEPS | {"ranks": 4, "lr_scheduler": "constant"}
    mesh = {"pipeline_stages": 2, "context_parallel": 2, "micro_batch_tokens": 70}
    workload.train(tmp_path / "whole", **options, **mesh)
    workload.train(tmp_path / "parts", **options | {"max_steps": 4}, **mesh)
    said = workload.train(tmp_path / "parts", **options, show_program=True).output
    assert "--context-parallel 2 --pipeline-stages 2" in said
    assert re.search(r"send +block \d's input, micro-batch 0, to stage 1", said)
    assert outcome(tmp_path / "parts")[0] == outcome(tmp_path / "whole")[0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t5", {"ranks": 2, "pipeline_stages": 2}, "only for decoder models"),
        ("bert", {"ranks": 2, "context_parallel": 2}, "only for decoder models"),
        ("llama2", {"pipeline_stages": 2}, "it must divide the 1 ranks"),
        ("llama2", {"ranks": 2, "pipeline_stages": 2, "pipeline_chunks": 3}, "don't make 6 chunks"),
        ("llama2", {"pipeline_chunks": 2}, "there is only one pipeline stage"),
        ("llama2", {"ranks": 2, "pipeline_stages": 2, "cp_size": 2}, "ranks of a pipeline stage"),
        ("llama2", {"ranks": 5, "context_parallel": 5}, "the model has only 4 heads"),
    ],
)
def test_what_cannot_work_is_refused(family, tmp_path, name, options, message):
    assert message in family(name).train(tmp_path, expect=2, **options).stderr
