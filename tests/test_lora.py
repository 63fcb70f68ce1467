"""LoRA trains as PEFT trains it, and what it writes loads in PEFT."""

import json
import re
import shutil
from dataclasses import fields

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file
from support import ROOT, reference, riata
from support.families import RELATIVES
from support.gathering import read_weights
from support.runs import TEN_STEPS, assert_same_training, column


@pytest.fixture(scope="module")
def family_or_gpt2(family, workload):
    return lambda name: workload if name == "gpt2" else family(name)


def peft_adapter(workload, folder, **settings):
    """Saves an adapter whose B isn't zero, so that every gradient matters from the first step."""
    torch.manual_seed(1)
    model = get_peft_model(workload.load(), LoraConfig(init_lora_weights=False, **settings))
    for name, weight in model.named_parameters():
        if "modules_to_save" in name:
            weight.data += 0.01 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def load_adapter(workload, folder):
    """Fails unless the folder holds exactly the tensors that PEFT expects of its config."""
    model = PeftModel.from_pretrained(workload.load(), folder)
    stored = load_file(folder / "adapter_model.safetensors")
    torch.testing.assert_close(get_peft_model_state_dict(model), stored, rtol=0, atol=0)
    return model


@pytest.mark.parametrize(
    ("name", "targets", "zero", "ranks"),
    [
        ("llama3", "all-linear", 3, 3),
        ("llama3", ["k_proj", "up_proj"], 0, 1),
        ("qwen2", None, 0, 3),
        ("gpt2", "all-linear", 1, 2),
        ("flan-t5", "all-linear", 3, 3),
        ("roberta", "all-linear", 2, 2),
        ("bert", None, 3, 1),
        *[(name, r".*(language_model|^model\.layers).*_proj\w*", 3, 1) for name in RELATIVES],
    ],
)
def test_ten_steps_match(family_or_gpt2, tmp_path, device, name, targets, zero, ranks):
    workload = family_or_gpt2(name)
    start = peft_adapter(workload, tmp_path / "start", r=4, lora_alpha=6, target_modules=targets)
    layout = {"zero": zero, "ranks": ranks, "micro_batch_tokens": 120, "collectives": "delayed"}
    options = {"adapter": tmp_path / "start", "device": device, "precision": "fp32"}
    workload.train(tmp_path, **options, **layout, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, start), adapted)

    riata("gather", run_dir=tmp_path, merge=True, output=tmp_path / "merged")
    for model in (adapted, workload.load(tmp_path / "merged")):
        held_out = reference.held_out_loss(model, workload.eval_examples)
        assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "targets"),
    [("gpt2", None), ("llama2", None), ("t5", None), ("roberta", None), ("llama2", "all-linear")],
)
def test_a_new_adapter_starts_as_pefts_does(family_or_gpt2, tmp_path, name, targets):
    workload = family_or_gpt2(name)
    workload.train(tmp_path, lora_r=8, lora_targets=targets, max_steps=0, ranks=2, zero=3)
    riata("gather", run_dir=tmp_path)
    ours = get_peft_model_state_dict(load_adapter(workload, tmp_path / "model"))
    theirs = get_peft_model_state_dict(
        get_peft_model(workload.load(), LoraConfig(target_modules=targets))
    )
    assert ours.keys() == theirs.keys()
    for key, tensor in theirs.items():
        assert ours[key].abs().max().item() == pytest.approx(tensor.abs().max().item(), rel=0.05)
        assert ours[key].std().item() == pytest.approx(tensor.std().item(), rel=0.2)
    config = json.loads((tmp_path / "model" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(workload.model)
    assert (config["r"], config["lora_alpha"], config["lora_dropout"]) == (8, 8, 0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama2", {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
        ("llama3", {"modules_to_save": ["embed_tokens"]}),
        ("gpt2", {"modules_to_save": ["lm_head", "ln_f"]}),
        ("llama2", {"trainable_token_indices": {"embed_tokens": [9, 0, 2], "lm_head": [2, 300]}}),
        ("gemma2", {"trainable_token_indices": [300, 0, 2]}),
    ],
)
def test_what_is_trained_beside_lora_matches(family_or_gpt2, tmp_path, device, name, settings):
    workload = family_or_gpt2(name)
    start = peft_adapter(workload, tmp_path / "start", r=4, **settings)
    layout = {"zero": 3, "ranks": 3, "micro_batch_tokens": 120, "collectives": "delayed"}
    workload.train(
        tmp_path, adapter=tmp_path / "start", device=device, precision="fp32", **layout, **TEN_STEPS
    )
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, start), adapted)
    riata("gather", run_dir=tmp_path, merge=True, output=tmp_path / "merged")
    held_out = reference.held_out_loss(workload.load(tmp_path / "merged"), workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"1\.mlp\..*_proj": 6},
    "alpha_pattern": {"^model.layers.0.self_attn.k_proj": 20, "down_proj": 3},
}
VARIANTS = {
    "rslora": ("llama3", {"use_rslora": True}),
    "dora": ("qwen2", {"use_dora": True}),
    "dora-gpt2": ("gpt2", {"use_dora": True, "fan_in_fan_out": True}),
    "all": ("llama2", PATTERNS | {"use_dora": True, "use_rslora": True}),
    "patterns": ("llama2", PATTERNS),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_of_lora_match(family_or_gpt2, tmp_path, device, variant):
    name, settings = VARIANTS[variant]
    settings = settings | {"r": 4, "lora_alpha": 3, "target_modules": "all-linear"}
    workload = family_or_gpt2(name)
    start = peft_adapter(workload, tmp_path / "start", **settings)
    layout = {"zero": 3, "ranks": 2, "micro_batch_tokens": 120, "precision": "fp32"}
    workload.train(tmp_path, adapter=tmp_path / "start", device=device, **layout, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert_same_training(tmp_path, workload.reference(TEN_STEPS, start), adapted)
    riata("gather", run_dir=tmp_path, merge=True, output=tmp_path / "merged")
    for model in (adapted, workload.load(tmp_path / "merged")):
        held_out = reference.held_out_loss(model, workload.eval_examples)
        assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


def test_a_new_adapter_of_every_variant_starts_at_the_base_and_loads_in_peft(family, tmp_path):
    workload = family("llama2")
    patterns = {"lora_rank_pattern": ["q_proj=2"], "lora_alpha_pattern": ["1.mlp.up_proj=20"]}
    options = {"use_dora": True, "use_rslora": True, "lora_targets": "all-linear"} | patterns
    workload.train(tmp_path, lora_r=4, lora_dropout=0.1, zero=3, ranks=3, **options, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    assert adapted.peft_config["default"].rank_pattern == {"q_proj": 2}
    losses = [
        reference.held_out_loss(model, workload.eval_examples)
        for model in (workload.load(), adapted)
    ]
    assert column(tmp_path, "eval_loss") == pytest.approx(losses, rel=1e-5)


def test_frozen_weights_are_not_saved_and_a_run_resumes_without_them(family, tmp_path):
    workload = family("llama2")
    lora = {"lora_r": 4, "lora_dropout": 0.2, "lora_targets": "q_proj, down_proj"}
    options = TEN_STEPS | lora | {"lr_scheduler": "constant", "precision": "bf16"}
    workload.train(tmp_path / "whole", ranks=2, zero=3, **options)
    workload.train(tmp_path / "parts", ranks=2, zero=3, **options | {"max_steps": 4})
    workload.train(tmp_path / "parts", ranks=2, zero=3, **options)
    assert column(tmp_path / "parts", "loss") == column(tmp_path / "whole", "loss")
    workload.train(tmp_path / "plain", ranks=2, zero=3, **options | {"lora_dropout": 0})
    assert column(tmp_path / "plain", "loss") != column(tmp_path / "whole", "loss")
    for shard in (tmp_path / "whole" / "checkpoints").glob("*/*.safetensors"):
        assert all(".lora_" in name for name in load_file(shard))


def test_mistakes_are_refused_by_name(family, tmp_path):
    workload = family("llama2")
    peft_adapter(workload, tmp_path / "plain", r=4)
    peft_adapter(family("t5"), tmp_path / "other")
    for options, message in [
        ({"lora_targets": "query"}, "query names no linear layer"),
        ({"lora_modules_to_save": "wte"}, "wte isn't in this model"),
        ({"lora_modules_to_save": "k_proj"}, "save both modules, or neither"),
        ({"lora_r": 4, "from_scratch": True}, "leave out --from-scratch"),
        ({"lora_r": 4, "lora_rank_pattern": "query=2"}, "query"),
        ({"adapter": tmp_path / "plain", "lora_r": 8}, "r is 4, and --lora-r differs"),
        ({"adapter": tmp_path / "other"}, "names no linear layer"),
    ]:
        assert message in workload.train(tmp_path, expect=2, **options).output


@pytest.fixture(scope="module")
def adapter(workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    peft_adapter(workload, folder, r=2)
    return folder


def edited(adapter, folder, **changes):
    path = shutil.copytree(adapter, folder) / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def test_every_key_of_pefts_config_is_known():
    table = (ROOT / "src/store/lora_config.cpp").read_text()
    assert [field.name for field in fields(LoraConfig) if f'"{field.name}"' not in table] == []


@pytest.mark.parametrize(
    "change",
    [
        {"init_lora_weights": "pissa_niter_4"},
        {"init_lora_weights": "olora"},
        {"alora_invocation_tokens": [1]},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"use_tomorrows_method": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_all_uses_of_an_adapter_refuse_the_same_key(workload, adapter, tmp_path, change):
    folder = edited(adapter, tmp_path / "adapter", **change)
    common = {"model": workload.model, "run_dir": tmp_path / "run", "expect": 2}
    for result in (
        riata("train", adapter=folder, dataset=workload.dataset, **common),
        riata("eval", adapter=folder, dataset=workload.dataset, **common),
        riata("gather", checkpoint=folder, merge=True, **common),
    ):
        assert f"adapter_config.json: {next(iter(change))} is" in result.stderr


def test_an_adapter_folder_serves_as_a_model(workload, adapter, tmp_path):
    folder = edited(adapter, tmp_path / "adapter", use_tomorrows_method=False)
    workload.train(tmp_path / "named", adapter=folder, max_steps=2)
    workload.train(tmp_path / "alone", model=folder, max_steps=2)
    assert column(tmp_path / "alone", "loss") == column(tmp_path / "named", "loss")


def test_what_rounding_takes_of_a_merge_is_said(workload, tmp_path):
    model = get_peft_model(workload.load().bfloat16().float(), LoraConfig(r=2))
    workload.load().bfloat16().save_pretrained(tmp_path / "base")
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=1e-4)
    model.save_pretrained(tmp_path / "adapter")
    options = {"checkpoint": tmp_path / "adapter", "model": tmp_path / "base", "merge": True}
    said = re.search(r"loses (\d+)%", riata("gather", output=tmp_path / "a", **options).stderr)
    assert not riata("gather", output=tmp_path / "b", dtype="fp32", **options).stderr
    base, rounded, exact = (
        torch.cat([t.flatten().float() for _, t in sorted(read_weights(tmp_path / name).items())])
        for name in ("base", "a", "b")
    )
    assert int(said[1]) == round(100 * float((rounded - exact).norm() / (exact - base).norm())) > 5
