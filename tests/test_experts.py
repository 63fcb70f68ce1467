"""Mixtures of experts train as transformers trains them, however the ranks divide them."""

import functools
import json
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from support import reference, riata
from support.families import MIXTURES, edit_config
from support.faults import Training, saved_steps, wait_until
from support.gathering import read_weights
from support.runs import TEN_STEPS, assert_same_training, column
from test_families import first_held_out_loss, quantised, replace_tensors, stored_tensors
from test_lora import load_adapter, peft_adapter

SMALL = {"micro_batch_tokens": 120, "collectives": "delayed", "precision": "fp32"}
LAYOUTS = {
    "one": {"ranks": 1},
    "three": {"ranks": 3, "expert_parallel": 3, "zero": 0},
    "four": {"ranks": 4, "expert_parallel": 2, "zero": 3},
    "recomputed": {"ranks": 2, "expert_parallel": 2, "zero": 2, "recompute": "all"},
    "offloaded": {"ranks": 4, "expert_parallel": 2, "zero": 1, "offload": "all"},
    "copies": {"ranks": 4, "expert_parallel": 2, "zero": 3, "shard_within": 2},
    "whole": {"ranks": 2, "expert_parallel": 1, "zero": 3, "micro_batch_tokens": 4096},
}


@pytest.fixture(scope="module")
def expected(family):
    @functools.cache
    def training(name, balancing=0):
        model = family(name).load()
        model.config.output_router_logits = balancing > 0
        model.router_aux_loss_coef = balancing
        return family(name).reference(TEN_STEPS, model)

    return training


@pytest.mark.parametrize(
    ("name", "layout", "balancing"),
    [
        *[(name, layout, 0) for name in MIXTURES for layout in ("one", "three")],
        *[(name, "four", 0.3) for name in MIXTURES],
        *[("qwen3-moe", layout, 0.3) for layout in LAYOUTS if layout != "four"],
        ("gpt-oss", "four", 0),
        ("qwen3-next", "four", 0.3),
    ],
)
def test_ten_steps_match(family, expected, tmp_path, device, name, layout, balancing):
    options = SMALL | LAYOUTS[layout] | {"router_aux_loss_coef": balancing or None}
    family(name).train(tmp_path, device=device, **options, **TEN_STEPS)
    assert_same_training(tmp_path, expected(name, balancing))


def test_the_config_turns_balancing_on_and_the_imbalance_is_reported(family, expected, tmp_path):
    workload = family("mixtral")
    source = shutil.copytree(workload.model, tmp_path / "source")
    edit_config(source, output_router_logits=True, router_aux_loss_coef=0.3)
    workload.train(tmp_path, model=source, **LAYOUTS["three"], **TEN_STEPS)
    assert column(tmp_path, "loss") == pytest.approx(expected("mixtral", 0.3).losses, rel=1e-5)

    first = reference.examples_of(1, len(workload.train_examples), TEN_STEPS["batch_size"])
    batch = reference.collate([workload.train_examples[i] for i in first])
    output = workload.load(source)(**batch)
    assert column(tmp_path, "aux_loss")[0] == pytest.approx(output.aux_loss.item(), rel=1e-5)
    real = batch["attention_mask"].flatten().bool()
    counts = [each[real].topk(2).indices.flatten().bincount() for each in output.router_logits]
    imbalance = [6 * each.max().item() / each.sum().item() for each in counts]
    assert column(tmp_path, "expert_imbalance")[0] == pytest.approx(imbalance, abs=1e-3)
    riata("report", run_dir=tmp_path)
    assert "<title>expert layer 1</title>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("layout", ["one", "three", "four"])
def test_one_expert_gets_every_token_of_fewer_examples_than_ranks(family, tmp_path, layout):
    workload = family("gpt-oss")
    source = shutil.copytree(workload.model, tmp_path / "source")
    edit_config(source, num_experts_per_tok=1, output_router_logits=True)
    tensors = stored_tensors(source)
    for name in [name for name in tensors if name.endswith("router.bias")]:
        tensors[name][4] = 6
    replace_tensors(source, tensors)
    options = TEN_STEPS | {"batch_size": 2, "max_steps": 4, "weight_decay": 0}
    workload.train(tmp_path, model=source, **SMALL, **LAYOUTS[layout], **options)
    assert_same_training(tmp_path, workload.reference(options, workload.load(source)))
    assert column(tmp_path, "expert_imbalance") == [[6, 6]] * 4
    name = "model.layers.0.mlp.experts.down_proj"
    moved = stored_tensors(tmp_path / "model")[name].ne(tensors[name]).flatten(1).any(1)
    assert moved.tolist() == [i == 4 for i in range(6)]


def test_a_killed_run_resumes_under_other_layouts(family, tmp_path):
    workload = family("qwen2-moe")
    options = TEN_STEPS | {"max_steps": 40, "router_aux_loss_coef": 0.1, "learning_rate": 1e-3}
    workload.train(tmp_path / "unbroken", **options)
    options |= {"model": workload.model, "dataset": workload.dataset, "device": "cpu"}
    options |= {"run_dir": tmp_path / "run", "save_steps": 1}
    steps = [0]
    for layout in ("three", "four", "whole"):
        with Training(**LAYOUTS[layout], **options) as job:
            saved = functools.partial(saved_steps, tmp_path / "run/checkpoints")
            wait_until(lambda saved=saved: max(saved(), default=0) > steps[-1])
            job.signal(signal.SIGKILL, rank=1)
            job.wait()
        steps.append(max(saved()))
    assert steps[-1] < 40
    assert f"resuming from step {steps[-1]}" in riata("train", **options).output
    for run in ("run", "unbroken"):
        riata("gather", run_dir=tmp_path / run)
    losses = column(tmp_path / "unbroken", "loss")
    assert column(tmp_path / "run", "loss") == pytest.approx(losses, rel=1e-5)
    weights = [read_weights(tmp_path / run / "model") for run in ("run", "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["mixtral", "olmoe"])
def test_stacked_weights_train_and_come_back_stacked(family, expected, tmp_path, name):
    workload = family(name)
    source = shutil.copytree(workload.model, tmp_path / "source")
    assert any(".experts.5." in key for key in stored_tensors(source))
    replace_tensors(source, reference.weights_of(workload.load()))
    workload.train(tmp_path, model=source, **LAYOUTS["four"], **TEN_STEPS)
    assert_same_training(tmp_path, expected(name))
    assert stored_tensors(tmp_path / "model").keys() == expected(name).end.keys()


def assert_loads_as(workload, folder, stored, plain, quantization):
    source = shutil.copytree(workload.model, folder / "source")
    replace_tensors(source, stored)
    edit_config(source, quantization_config=quantization)
    workload.train(folder, model=source, max_steps=0, **LAYOUTS["four"])
    riata("gather", run_dir=folder)
    torch.testing.assert_close(stored_tensors(folder / "model"), plain, rtol=0, atol=0)
    assert "quantization_config" not in (folder / "model/config.json").read_text()


def test_mxfp4_weights_are_dequantised(family, tmp_path):
    from support.families import make_family
    from support.runs import Workload
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = make_family(tmp_path / "wide", "gpt-oss", intermediate_size=96, hidden_size=64)
    plain = stored_tensors(model)
    stored = dict(plain)
    for name in [name for name in plain if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(118, 124, blocks.shape[:-1], dtype=torch.uint8)
        stored |= {name + "_blocks": blocks, name + "_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    workload = Workload(**vars(family("gpt-oss")) | {"model": model})
    assert_loads_as(workload, tmp_path, stored, plain, {"quant_method": "mxfp4"})


def test_stacks_in_fp8_are_dequantised(family, tmp_path):
    plain = reference.weights_of(family("qwen3-moe").load())
    stored = dict(plain)
    for name in [name for name in plain if ".experts." in name]:
        stacks = map(torch.stack, zip(*(quantised(w, (8, 8)) for w in plain[name]), strict=True))
        stored[name], stored[name + "_scale_inv"], plain[name] = stacks
    config = {"quant_method": "fp8", "weight_block_size": [8, 8]}
    assert_loads_as(family("qwen3-moe"), tmp_path, stored, plain, config)


BOTH = ["gate_up_proj", "down_proj"]


@pytest.mark.parametrize(
    ("name", "modules", "parameters", "layout"),
    [
        ("mixtral", ["q_proj"], BOTH, "four"),
        ("qwen3-moe", [], ["mlp.experts.gate_up_proj"], "three"),
        ("gpt-oss", ["v_proj"], BOTH, "recomputed"),
        ("gemma4-moe", r".*language_model.*q_proj", ["gate_up_proj", "down_proj"], "one"),
        ("olmoe", [], ["layers.1.mlp.experts.down_proj"], "three"),
    ],
)
def test_lora_on_experts_matches(family, tmp_path, device, name, modules, parameters, layout):
    workload = family(name)
    settings = {"target_modules": modules, "target_parameters": parameters}
    start = peft_adapter(workload, tmp_path / "start", r=4, lora_alpha=6, **settings)
    options = SMALL | LAYOUTS[layout] | {"adapter": tmp_path / "start", "device": device}
    workload.train(tmp_path, **options, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, start), adapted)
    riata("gather", run_dir=tmp_path, merge=True, output=tmp_path / "merged")
    held_out = reference.held_out_loss(workload.load(tmp_path / "merged"), workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


def test_a_new_adapter_on_everything_loads_in_peft(family, tmp_path):
    workload = family("qwen2-moe")
    options = {"lora_targets": "all-linear", "target_parameters": "gate_up_proj,down_proj"}
    workload.train(tmp_path, **options, **LAYOUTS["three"], **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    held_out = reference.held_out_loss(adapted, workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


def test_an_adapter_of_an_earlier_peft_means_what_it_did(family, tmp_path):
    """Before 0.19, A lay along the stack's rows. Here that stack is square."""
    workload, folder = family("qwen3-moe"), tmp_path / "old"
    settings = {"target_modules": [], "target_parameters": ["gate_up_proj"]}
    peft_adapter(workload, folder, r=2, lora_alpha=6, **settings)
    config = json.loads((folder / "adapter_config.json").read_text()) | {"peft_version": "0.18.1"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors, model = load_file(folder / "adapter_model.safetensors"), workload.load()
    for name, weight in model.named_parameters():
        if name.endswith("gate_up_proj"):
            stem = "base_model.model." + name.removesuffix("gate_up_proj")
            a, b = (tensors[f"{stem}lora_{letter}.weight"] for letter in "AB")
            weight.data += 3 * torch.einsum("ore,eri->eio", b.view(-1, 2, 6), a.view(6, 2, -1))
    held_out = reference.held_out_loss(model, workload.eval_examples)
    assert first_held_out_loss(workload, tmp_path, adapter=folder) == pytest.approx(
        held_out, rel=1e-6
    )
    riata("gather", run_dir=tmp_path, merge=True)
    merged = reference.weights_of(workload.load(tmp_path / "model"))
    torch.testing.assert_close(merged, reference.weights_of(model))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mixtral", {"expert_parallel": 4}, "it must divide a layer's 6 experts"),
        ("mixtral", {"expert_parallel": 2}, "it must divide the 1 ranks"),
        ("llama2", {"expert_parallel": 2}, "this model has no experts"),
        ("llama2", {"router_aux_loss_coef": 0.1}, "this model has none"),
        ("mixtral", {"lora_targets": "w1"}, "--lora-target-parameters gate_up_proj down_proj"),
        ("mixtral", {"target_parameters": "w1"}, "names no stack of experts"),
        ("mixtral", {"target_parameters": "down_proj", "lora_dropout": 0.1}, "no --lora-dropout"),
        ("mixtral", {"modules_to_save": "experts"}, "experts can't be modules to save"),
    ],
)
def test_what_cannot_work_is_refused(family, tmp_path, name, options, message):
    assert message in family(name).train(tmp_path, expect=2, **options).stderr
