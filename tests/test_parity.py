"""Every layout makes the same run as transformers with torch.optim.AdamW."""

import pytest
from support import make_tiny_gpt2, reference, sample_lines
from support.runs import TEN_STEPS, Workload, assert_same_training, column, gathered_model

FP32 = {"precision": "fp32"}


@pytest.fixture(scope="module")
def expected(workload):
    return workload.reference(TEN_STEPS)


def test_the_workload_would_show_the_known_faults(workload, expected):
    lengths = [len(example["input_ids"]) for example in workload.train_examples]
    assert min(lengths) < 8
    assert max(lengths) > 256
    assert min(expected.grad_norms) > TEN_STEPS["max_grad_norm"], "every step must clip"
    assert expected.distance(workload.reference(TEN_STEPS | {"weight_decay": 0}).end) > 1e-2


# Small micro-batches of uneven size, global clipping over a tied matrix, and decay that spares
# norms and biases inside a flat shard all have to be right for this to pass.
@pytest.mark.parametrize("collectives", ["auto", "delayed"])
@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("zero", [0, 1, 2, 3])
def test_ten_steps_match(workload, expected, tmp_path, device, zero, ranks, collectives):
    layout = {"zero": zero, "ranks": ranks, "collectives": collectives, "micro_batch_tokens": 40}
    workload.train(tmp_path, device=device, eval_steps=4, **layout, **FP32, **TEN_STEPS)
    model = gathered_model(tmp_path)
    assert_same_training(tmp_path, expected, model)
    held_out = reference.held_out_loss(model, workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize("tokens", [1, 150, 10_000])
def test_every_split_of_a_batch_gives_the_same_update(workload, expected, tmp_path, device, tokens):
    workload.train(tmp_path, device=device, ranks=2, micro_batch_tokens=tokens, **FP32, **TEN_STEPS)
    assert_same_training(tmp_path, expected)


@pytest.mark.parametrize("shape", ["cosine", "constant"])
def test_schedules_match(workload, tmp_path, shape):
    options = TEN_STEPS | {"lr_scheduler": shape, "warmup_steps": 3, "max_grad_norm": 100}
    workload.train(tmp_path, **options | {"warmup_steps": None, "warmup_ratio": 0.25})
    assert_same_training(tmp_path, workload.reference(options))


@pytest.mark.parametrize("zero", [0, 3])
def test_a_run_finishes_with_fewer_examples_than_ranks(tiny_gpt2, tmp_path, device, zero):
    two = Workload.make(tiny_gpt2, tmp_path, sample_lines(2), sample_lines(1, seed=3))
    options = TEN_STEPS | {"max_steps": 4}
    two.train(tmp_path, device=device, ranks=3, zero=zero, collectives="delayed", **FP32, **options)
    assert_same_training(tmp_path, two.reference(options))


def test_28_ranks_give_the_losses_of_one(workload, tmp_path):
    """The second step is an epoch's last, and has fewer examples than there are ranks."""
    options = TEN_STEPS | {"batch_size": 32, "max_steps": 3, "warmup_steps": 0}
    workload.train(tmp_path / "one", **options)
    workload.train(tmp_path / "many", ranks=28, zero=3, **options)
    for key in ("loss", "grad_norm", "eval_loss"):
        assert column(tmp_path / "many", key) == pytest.approx(
            column(tmp_path / "one", key), rel=1e-5
        )


def test_a_config_far_from_the_default_matches(tmp_path, device):
    model = make_tiny_gpt2(
        tmp_path / "source",
        n_inner=52,
        n_embd=36,
        n_head=3,
        activation_function="gelu",
        scale_attn_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
        layer_norm_epsilon=1e-2,
    )
    untied = Workload.make(model, tmp_path, sample_lines(23))
    untied.train(tmp_path, device=device, ranks=2, zero=3, **FP32, **TEN_STEPS)
    assert_same_training(tmp_path, untied.reference(TEN_STEPS))
