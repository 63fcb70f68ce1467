"""--deepspeed, against DeepSpeed's own schedulers. tests/unit/options covers the other keys."""

import json

import pytest
import torch
from support import riata
from support.runs import column

STEPS = 12
PEAK = 2e-3


def deepspeeds_rates(kind, params):
    """In the order of DeepSpeed's engine: the optimiser steps, and then the scheduler."""
    from deepspeed.runtime import lr_schedules

    optimizer = torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))], lr=PEAK)
    scheduler = getattr(lr_schedules, kind)(optimizer, **params)
    rates = []
    for _ in range(STEPS):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return rates


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("WarmupLR", {}),
        ("WarmupLR", {"warmup_num_steps": 5, "warmup_min_lr": 1e-4}),
        ("WarmupLR", {"warmup_num_steps": 1, "warmup_type": "linear"}),
        (
            "WarmupDecayLR",
            {
                "warmup_num_steps": 3,
                "total_num_steps": 8,
                "warmup_min_lr": 1e-4,
                "warmup_max_lr": PEAK,
            },
        ),
        ("WarmupCosineLR", {"warmup_num_steps": 4, "total_num_steps": STEPS}),
        (
            "WarmupCosineLR",
            {
                "warmup_num_steps": 3,
                "total_num_steps": 9,
                "warmup_min_ratio": 0.2,
                "cos_min_ratio": 0.1,
                "warmup_type": "linear",
            },
        ),
    ],
)
def test_rates_are_deepspeeds(workload, tmp_path, kind, params):
    config = tmp_path / "ds.json"
    optimizer = {"type": "AdamW", "params": {"lr": PEAK}}
    config.write_text(
        json.dumps({"optimizer": optimizer, "scheduler": {"type": kind, "params": params}})
    )
    workload.train(tmp_path, deepspeed=config, batch_size=1, max_steps=STEPS)
    assert column(tmp_path, "learning_rate") == pytest.approx(
        deepspeeds_rates(kind, params), rel=1e-12
    )


def test_auto_follows_the_flags_and_the_resolved_recipe_repeats_the_run(workload, tmp_path):
    config = tmp_path / "ds.json"
    params = dict.fromkeys(
        ["warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"], "auto"
    )
    settings = {
        "scheduler": {"type": "WarmupDecayLR", "params": params},
        "zero_optimization": {"stage": 3, "sub_group_size": 1e9, "reduce_bucket_size": "auto"},
        "train_batch_size": 3,
    }
    config.write_text(json.dumps(settings))
    first, second = tmp_path / "first", tmp_path / "second"
    flags = {"learning_rate": PEAK, "warmup_ratio": 0.25, "max_steps": STEPS}
    result = workload.train(first, deepspeed=config, ranks=2, **flags)
    assert result.output.count("zero_optimization.sub_group_size") == 1
    expected = {"warmup_max_lr": PEAK, "warmup_num_steps": 3, "total_num_steps": STEPS}
    rates = deepspeeds_rates("WarmupDecayLR", expected)
    assert column(first, "learning_rate") == pytest.approx(rates, rel=1e-12)

    refused = workload.train(second, deepspeed=config, zero=2, ranks=2, expect=2)
    assert refused.output.count(f"--zero and {config}: zero_optimization.stage disagree") == 1

    config.unlink()
    riata("train", first / "recipe.toml", run_dir=second)
    assert column(second, "learning_rate") == column(first, "learning_rate")
    assert column(second, "loss") == pytest.approx(column(first, "loss"), rel=1e-5)
