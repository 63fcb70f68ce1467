"""bf16 and fp16: master weights, loss scaling, and what happens to numbers that aren't finite."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import read_metrics, reference
from support.runs import column, gathered_model

# Most of these updates are far below the gap between two neighbouring 16-bit weights.
SMALL_STEPS = {"batch_size": 7, "max_steps": 10, "learning_rate": 1e-5, "lr_scheduler": "constant"}
# Of the length of the fp32 update.
CLOSE = 0.1


@pytest.fixture(scope="module")
def in_fp32(workload):
    return workload.reference(SMALL_STEPS)


def require_type(device, precision):
    if device == "cuda" and precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no bf16")


@pytest.mark.parametrize(("zero", "ranks"), [(0, 2), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_small_updates_survive(workload, in_fp32, tmp_path, device, precision, zero, ranks):
    require_type(device, precision)
    layout = {"zero": zero, "ranks": ranks, "micro_batch_tokens": 60, "collectives": "delayed"}
    workload.train(tmp_path, device=device, precision=precision, **layout, **SMALL_STEPS)
    assert column(tmp_path, "loss") == pytest.approx(in_fp32.losses, rel=2e-3)
    assert column(tmp_path, "grad_norm") == pytest.approx(in_fp32.grad_norms, rel=2e-2)
    assert 0 < in_fp32.distance(reference.weights_of(gathered_model(tmp_path))) < CLOSE


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_without_master_weights_they_would_not(workload, in_fp32, dtype):
    def round_weights(model):
        for weight in model.parameters():
            weight.data = weight.data.to(dtype).float()

    # It starts from rounded weights, so only its update is compared.
    model = reference.load_model(workload.model)
    round_weights(model)
    rounded = workload.reference(SMALL_STEPS, model, round_weights)
    moved = {
        name: in_fp32.start[name] + rounded.end[name] - rounded.start[name] for name in rounded.end
    }
    assert in_fp32.distance(moved) > 4 * CLOSE


@pytest.mark.parametrize("wire", ["fp16", "bf16"])
def test_compressed_gradients_stay_close(workload, in_fp32, tmp_path, device, wire):
    options = {"gradient_compression": wire, "precision": "fp32", "ranks": 3, "zero": 2}
    workload.train(tmp_path, device=device, **options, **SMALL_STEPS)
    assert column(tmp_path, "grad_norm") == pytest.approx(in_fp32.grad_norms, rel=1e-2)
    assert 1e-5 < in_fp32.distance(reference.weights_of(gathered_model(tmp_path))) < CLOSE


def test_an_overflow_skips_the_step_on_all_ranks_and_says_so(workload, tmp_path, device):
    options = {"precision": "fp16", "initial_loss_scale": 2**26, "ranks": 3, "zero": 3}
    result = workload.train(tmp_path, device=device, **options, **SMALL_STEPS | {"max_steps": 14})
    steps = read_metrics(tmp_path)
    skipped = [record for record in steps if record.get("skipped")]
    assert 0 < len(skipped) < len(steps)
    assert all(record["grad_norm"] is None for record in skipped)
    assert result.output.count("is skipped") == len(skipped)
    assert steps[1]["loss_scale"] == steps[0]["loss_scale"] / 2
    assert all(weight.isfinite().all() for weight in gathered_model(tmp_path).parameters())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_run_of_skips_stops_the_run(workload, tmp_path, device, precision):
    broken = shutil.copytree(workload.model, tmp_path / "broken")
    weights = load_file(broken / "model.safetensors")
    weights["transformer.h.1.mlp.c_fc.bias"][3] = float("nan")
    save_file(weights, broken / "model.safetensors")
    options = {"model": broken, "precision": precision, "ranks": 2, "max_steps": 100}
    result = workload.train(tmp_path, device=device, expect=1, **options)
    assert result.output.count("10 steps in a row") == 1
    assert not (tmp_path / "checkpoints").exists()


def test_state_that_is_not_finite_is_never_saved(workload, tmp_path, device):
    options = {"learning_rate": 1e39, "warmup_steps": 1, "max_steps": 3, "save_steps": 1}
    result = workload.train(tmp_path, device=device, ranks=2, expect=1, **options)
    assert result.output.count("no longer finite at step 2") == 1
    assert [folder.name for folder in (tmp_path / "checkpoints").iterdir()] == ["step-1"]
