"""Checkpoints of DeepSpeed's expert and pipeline engines, for foreign.py.

Beside each NAME/ it leaves NAME.pt: the fp32 weights that the ranks held as they saved.
"""

import itertools
import re

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from deepspeed.utils import safe_get_full_fp32_param

WIDTH, VOCABULARY, EXPERTS = 12, 37, 4


def start(model, groups, stage, bf16):
    config = {"train_micro_batch_size_per_gpu": 6, "gradient_accumulation_steps": 1}
    config |= {"bf16": {"enabled": bf16}, "zero_optimization": {"stage": stage}}
    config["zero_optimization"] |= {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def save(engine, folder, named):
    engine.save_checkpoint(folder)
    own = {}
    for name, parameter in named:
        master = safe_get_full_fp32_param(parameter)
        own[name] = (parameter if master is None else master).detach().clone()
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, own)
    if dist.get_rank() == 0:
        torch.save({name: each[name] for each in everyones for name in each}, f"{folder}.pt")


def experts(_, folder, stage, bf16=False):
    torch.manual_seed(dist.get_rank())
    layers = [MoE(WIDTH, torch.nn.Linear(WIDTH, WIDTH), EXPERTS, ep_size=2) for _ in range(2)]
    model = torch.nn.ModuleDict({"first": torch.nn.Linear(5, WIDTH)})
    model["layers"] = torch.nn.ModuleList(layers)
    model.forward = lambda x: layers[1](layers[0](model["first"](x))[0])[0].square().mean()
    for parameter in model.parameters():
        parameter.data.normal_()
    groups = {"params": list(model.parameters()), "name": "all"}
    engine = start(model, split_params_into_different_moe_groups_for_optimizer(groups), stage, bf16)
    engine.backward(engine(torch.randn(30, 5, dtype=model["first"].weight.dtype)))
    engine.step()

    def by_global_number(match):
        return f"deepspeed_experts.{dist.get_rank() % 2 * EXPERTS // 2 + int(match[1])}"

    named = model.named_parameters()
    pattern = r"deepspeed_experts\.(\d+)"
    save(engine, folder, [(re.sub(pattern, by_global_number, n), p) for n, p in named])


def pipeline(_, folder, stage, bf16=False):
    torch.manual_seed(0)
    table = ("table", torch.nn.Embedding, VOCABULARY, WIDTH)
    layers = [
        TiedLayerSpec(*table),
        LayerSpec(torch.nn.Linear, WIDTH, WIDTH),
        torch.tanh,
        LayerSpec(torch.nn.Linear, WIDTH, WIDTH),
        LayerSpec(torch.nn.LayerNorm, WIDTH),
        TiedLayerSpec(*table, forward_fn=lambda layer, x: x @ layer.weight.T),
    ]
    loss = torch.nn.CrossEntropyLoss()
    model = PipelineModule(layers, num_stages=2, loss_fn=loss, partition_method="uniform")
    engine = start(model, model.parameters(), stage, bf16)
    tokens = torch.arange(6) + model._grid.data_parallel_id
    engine.train_batch(itertools.repeat((tokens, tokens * 3)))
    named = [(n.replace("tied_modules.table", "0"), p) for n, p in model.named_parameters()]
    save(engine, folder, named)
