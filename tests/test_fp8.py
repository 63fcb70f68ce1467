"""--precision fp8. A CPU rounds the factors as a GPU does, and multiplies them in bf16."""

import json
import statistics

import pytest
import torch
from support import make_tiny_gpt2, riata
from support.real import write_prose
from support.runs import TEN_STEPS, column


@pytest.fixture
def train(device, workload):
    if device == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no FP8")

    def in_fp8(run_dir, **options):
        options = TEN_STEPS | {"device": device, "precision": "fp8"} | options
        return workload.train(run_dir, **options)

    return in_fp8


def test_it_follows_bf16_over_200_steps_of_real_text(train, tiny_gpt2, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    config = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 176}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 331}
    (model / "config.json").write_text(json.dumps(config))
    data = {"model": model, "tokenizer": tiny_gpt2, "dataset": tmp_path / "data.h5"}
    riata("preprocess", run_dir=tmp_path, max_length=128, **write_prose(tmp_path, 32), **data)
    options = data | {"from_scratch": True, "batch_size": 4, "max_steps": 200}
    options |= {"learning_rate": 1e-3, "warmup_steps": 20}
    losses = {}
    for precision in ("bf16", "fp8"):
        train(tmp_path / precision, **options, precision=precision)
        steps = column(tmp_path / precision, "loss")
        losses[precision] = [statistics.mean(steps[i : i + 10]) for i in range(0, 200, 10)]
        losses[precision] += column(tmp_path / precision, "eval_loss")
    assert losses["bf16"][-1] < 0.6 * losses["bf16"][-2]
    assert losses["fp8"] == pytest.approx(losses["bf16"], rel=0.01)
    assert losses["fp8"][0] != losses["bf16"][0]
    # Evaluation is in bf16, as the exported model will run.
    assert losses["fp8"][-2] == pytest.approx(losses["bf16"][-2], rel=1e-6)


@pytest.mark.parametrize("method", [{}, {"lora_r": 4, "lora_targets": "all-linear"}])
def test_the_layout_changes_far_less_than_the_rounding_does(train, tmp_path, method):
    layouts = {
        "bf16": {"precision": "bf16"},
        "whole": {},
        "cut": {"ranks": 3, "zero": 3, "micro_batch_tokens": 40, "recompute": "all"},
    }
    for name, layout in layouts.items():
        train(tmp_path / name, max_steps=1, **layout, **method)
    (bf16,), (whole,), (cut,) = (column(tmp_path / name, "grad_norm") for name in layouts)
    assert whole == pytest.approx(bf16, rel=0.05)
    assert abs(cut - whole) < abs(bf16 - whole) / 4


def test_auto_never_chooses_it_even_for_a_run_that_carries_on(train, tmp_path):
    options = {"lr_scheduler": "constant"}
    assert "--precision fp8" in train(tmp_path, max_steps=2, **options).output
    assert "--precision bf16" in train(tmp_path, max_steps=3, precision="auto", **options).output


def test_layers_that_it_cannot_take_are_counted_or_refused(train, tmp_path):
    options = {"max_steps": 1, "model": make_tiny_gpt2(tmp_path / "some", n_inner=40)}
    assert "4 of the blocks' 8 matmuls stay in bf16" in train(tmp_path / "a", **options).output
    options["model"] = make_tiny_gpt2(tmp_path / "none", n_embd=24)
    assert "this model has none" in train(tmp_path / "b", expect=2, **options).output
