"""What the gated DeltaNet families and Gemma 4 have that others lack."""

import shutil

import pytest
import torch
from support import reference, riata
from support.families import make_family
from support.preprocessing import write
from support.runs import TEN_STEPS, Workload, assert_same_training, column
from test_families import first_held_out_loss, replace_tensors, stored_tensors
from test_lora import load_adapter

SAVINGS = {"recompute": "all", "keep_attention": True, "offload_activations": True}


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3-next"])
def test_packed_examples_around_the_chunks_size_match(family, tmp_path, device, name):
    torch.manual_seed(3)
    # An example's last token is only a label, so the rows are one fewer.
    lengths = [64, 65, 66, 2, 3, 5, 128, 129, 130, 194, 63]
    records = [{"input_ids": torch.randint(5, 337, (length,)).tolist()} for length in lengths]
    examples = [record | {"labels": record["input_ids"]} for record in records]
    model = family(name).model
    riata(
        "preprocess", model=model, train_file=write(tmp_path / "a.jsonl", records), run_dir=tmp_path
    )
    changes = {"dataset": tmp_path / "data.h5", "train_examples": examples}
    workload = Workload(**vars(family(name)) | changes)
    options = TEN_STEPS | {"batch_size": 6}
    workload.train(tmp_path, device=device, precision="fp32", micro_batch_tokens=4096, **options)
    assert_same_training(tmp_path, workload.reference(options))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("qwen3.5", {"ranks": 2, "pipeline_stages": 2, "mlp_tile_tokens": 19} | SAVINGS),
        ("qwen3.5-moe", {"ranks": 3, "expert_parallel": 3, "zero": 1}),
        ("gemma4", {"ranks": 2, "context_parallel": 2, "zero": 0} | SAVINGS),
        ("gemma4", {"ranks": 1, "recompute": 2, "offload": "all"}),
        ("gemma4-moe", {"ranks": 4, "pipeline_stages": 2, "expert_parallel": 2}),
    ],
)
def test_other_layouts_match(family, tmp_path, device, name, layout):
    options = {"micro_batch_tokens": 120, "collectives": "delayed", "precision": "fp32"}
    family(name).train(tmp_path, device=device, **options, **layout, **TEN_STEPS)
    assert_same_training(tmp_path, family(name).reference(TEN_STEPS))
    before, after = (stored_tensors(x) for x in (family(name).model, tmp_path / "model"))
    assert all(after[key].equal(before[key]) for key in before if key.endswith("layer_scalar"))


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("qwen3.5", "context_parallel", "--context-parallel is 2, but a gated DeltaNet"),
        ("gemma4", "pipeline_stages", "--pipeline-stages is 2, but this model's per-layer"),
    ],
)
def test_a_split_that_would_cut_a_state_is_refused(family, tmp_path, name, option, message):
    assert message in family(name).train(tmp_path, ranks=2, expect=2, **{option: 2}).output


def test_a_draft_head_and_a_towers_names_pass_through(family, tmp_path):
    """The experts are stacked and the draft head's are not."""
    workload = family("qwen3.5-moe")
    source = shutil.copytree(workload.model, tmp_path / "source")
    tensors = {
        key.replace("model.", "model.language_model."): value
        for key, value in reference.weights_of(workload.load()).items()
    }
    tensors["mtp.layers.0.mlp.experts.0.up_proj.weight"] = torch.randn(16, 32)
    replace_tensors(source, tensors)
    held_out = reference.held_out_loss(workload.load(), workload.eval_examples)
    said = workload.train(tmp_path, model=source, max_steps=0).output
    assert "mtp, isn't trained" in said and "unused" not in said
    assert column(tmp_path, "eval_loss")[0] == pytest.approx(held_out, rel=1e-6)
    riata("gather", run_dir=tmp_path)
    torch.testing.assert_close(stored_tensors(tmp_path / "model"), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3.5-moe", {"full_attention_interval": 9}),
        ("qwen3-next", {"num_experts": 0, "attention_bias": True}),
        ("gemma4", {"vocab_size_per_layer_input": 400, "attention_bias": True}),
    ],
)
def test_rarer_settings_mean_what_they_do_to_transformers(family, tmp_path, name, changes):
    source = make_family(tmp_path / "source", name, **changes)
    model, examples = reference.load_model(source), family(name).eval_examples
    model.config.use_cache = False  # which it can't make without attention
    assert first_held_out_loss(family(name), tmp_path, model=source) == pytest.approx(
        reference.held_out_loss(model, examples), rel=1e-6
    )


def test_the_default_adapter_reaches_every_block(family, tmp_path):
    workload = family("qwen3.5")
    workload.train(tmp_path, lora_r=2, **TEN_STEPS)
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(workload, tmp_path / "model")
    names = [key for key, _ in adapted.named_parameters() if "lora_B" in key]
    assert {key.split("layers.")[1][0] for key in names} == set("012")
    held_out = reference.held_out_loss(adapted, workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)
