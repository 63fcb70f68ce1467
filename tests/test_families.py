"""Llama, T5 and the encoders train as transformers trains them."""

import functools
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import reference, riata
from support.families import FAMILIES, LLAMA3_ROPE, edit_config, make_family
from support.runs import (
    TEN_STEPS,
    assert_same_training,
    column,
    gathered_model,
)

# Every layout for one model of each kind, and the hardest for their variations.
CASES = [
    *[
        (name, zero, ranks)
        for name in ("llama3", "flan-t5", "roberta")
        for zero, ranks in ((0, 1), (0, 3), (3, 1))
    ],
    *[(name, 3, 3) for name in FAMILIES if name != "t5"],
    ("smooth-t5", 1, 2),
    ("bert", 2, 2),
]


@pytest.fixture(scope="module")
def expected(family):
    return functools.cache(lambda name: family(name).reference(TEN_STEPS))


def stored_tensors(folder):
    return {
        name: value.clone()
        for path in folder.glob("*.safetensors")
        for name, value in load_file(path).items()
    }


def replace_tensors(folder, tensors):
    for path in folder.glob("model*"):
        path.unlink()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def first_held_out_loss(workload, run_dir, **options):
    workload.train(run_dir, max_steps=0, **options)
    return column(run_dir, "eval_loss")[0]


@pytest.mark.parametrize(("name", "zero", "ranks"), CASES)
def test_ten_steps_match(family, expected, tmp_path, device, name, zero, ranks):
    workload = family(name)
    layout = {"zero": zero, "ranks": ranks, "micro_batch_tokens": 120, "collectives": "delayed"}
    workload.train(tmp_path, device=device, precision="fp32", **layout, **TEN_STEPS)
    model = gathered_model(tmp_path, workload.kind)
    assert_same_training(tmp_path, expected(name), model)
    held_out = [
        reference.held_out_loss(m, workload.eval_examples) for m in (workload.load(), model)
    ]
    assert column(tmp_path, "eval_loss") == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize("name", ["llama3", "flan-t5", "roberta"])
def test_bf16_stays_close(family, expected, tmp_path, device, name):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no bf16")
    family(name).train(tmp_path, device=device, precision="bf16", **TEN_STEPS)
    assert column(tmp_path, "loss") == pytest.approx(expected(name).losses, rel=5e-3)
    assert column(tmp_path, "grad_norm") == pytest.approx(expected(name).grad_norms, rel=5e-2)


def test_t5_refuses_fp16(family, tmp_path):
    result = family("t5").train(tmp_path, precision="fp16", ranks=2, expect=2)
    assert result.output.count("overflow in fp16; use --precision bf16 or fp32") == 1


def test_a_llama_config_from_transformers_4_means_the_same(family, tmp_path):
    workload = family("llama3")
    old = shutil.copytree(workload.model, tmp_path / "old")
    scaling = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
    edit_config(old, remove=["rope_parameters"], rope_scaling=scaling, rope_theta=5000.0)
    held_out = reference.held_out_loss(workload.load(), workload.eval_examples)
    assert first_held_out_loss(workload, tmp_path, model=old) == pytest.approx(held_out, rel=1e-6)


@pytest.mark.parametrize("name", ["smooth-t5", "flan-t5"])
def test_a_t5_folder_from_transformers_4_keeps_its_kind_of_head(family, expected, tmp_path, name):
    workload = family(name)
    old = shutil.copytree(workload.model, tmp_path / "old")
    edit_config(old, remove=["scale_decoder_outputs"], tie_word_embeddings=name != "flan-t5")
    workload.train(tmp_path, model=old, **TEN_STEPS)
    model = gathered_model(tmp_path, workload.kind)
    assert_same_training(tmp_path, expected(name), model)
    assert model.lm_head.weight.equal(model.shared.weight) == (name != "flan-t5")
    held_out = reference.held_out_loss(model, workload.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize("name", ["llama2", "flan-t5", "bert"])
def test_load_and_gather_return_every_tensor_bit_for_bit(family, tmp_path, name):
    source = shutil.copytree(family(name).model, tmp_path / "source")
    tensors = {key: value.bfloat16() for key, value in stored_tensors(source).items()}
    if name == "bert":  # as on the hub
        for old, new in (
            ("LayerNorm.weight", "LayerNorm.gamma"),
            ("LayerNorm.bias", "LayerNorm.beta"),
        ):
            tensors = {key.replace(old, new): value for key, value in tensors.items()}
        tensors["bert.pooler.dense.bias"] = torch.randn(32)
    replace_tensors(source, tensors)
    family(name).train(tmp_path, model=source, ranks=3, zero=3, max_steps=0)
    riata("gather", run_dir=tmp_path)
    torch.testing.assert_close(stored_tensors(tmp_path / "model"), tensors, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["llama2", "t5", "roberta", "flaubert"])
def test_new_weights_are_drawn_as_transformers_draws_them(family, tmp_path, name):
    import transformers

    workload = family(name)
    workload.train(tmp_path, from_scratch=True, max_steps=0)
    ours = reference.weights_of(gathered_model(tmp_path, workload.kind))
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(workload.model)
    fresh = getattr(transformers, workload.kind).from_config(config)
    for key, theirs in reference.weights_of(fresh).items():
        # Five standard errors of the difference between two samples.
        spread = 5 * (2 / theirs.numel()) ** 0.5 * theirs.std().item()
        assert ours[key].std().item() == pytest.approx(theirs.std().item(), abs=spread), key
        assert ours[key].mean().item() == pytest.approx(theirs.mean().item(), abs=spread), key
        assert ours[key].eq(0).equal(theirs.eq(0)), key


def test_masks_change_each_epoch_in_the_usual_shares(family):
    """The parity tests tie Riata's masks to these."""
    workload = family("roberta")
    ids = [token for example in workload.train_examples for token in example["input_ids"]] * 10
    first, second = (reference.masked(ids, 0, epoch, workload.tokenizer) for epoch in (1, 2))
    assert first["labels"] != second["labels"]
    chosen = [
        pair for pair in zip(first["input_ids"], first["labels"], strict=True) if pair[1] >= 0
    ]
    ordinary = [token for token in ids if token not in workload.tokenizer.all_special_ids]
    assert len(chosen) / len(ordinary) == pytest.approx(0.15, abs=0.01)
    masks = sum(token == workload.tokenizer.mask_token_id for token, _ in chosen)
    assert masks / len(chosen) == pytest.approx(0.8, abs=0.03)
    assert sum(token == label for token, label in chosen) / len(chosen) == pytest.approx(
        0.1, abs=0.02
    )


def test_flaubert_takes_a_tokenizer_from_elsewhere(family, text_file, tmp_path):
    source = make_family(
        tmp_path / "source", "flaubert", vocab_size=300, pad_index=2, pad_token_id=2
    )
    for path in source.glob("tokenizer*"):
        path.unlink()
    tokenizer = family("flaubert").model
    options = {"model": source, "tokenizer": tokenizer, "run_dir": tmp_path}
    riata("preprocess", train_file=text_file, **options)
    assert "isn't the model's own" in riata("train", max_steps=2, device="cpu", **options).stderr
    model = gathered_model(tmp_path, family("flaubert").kind)
    assert model.pred_layer.proj.bias.numel() == len(family("flaubert").tokenizer)
    assert model.config.pad_index == 1


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama2", {"rope_parameters": {"rope_type": "yarn"}}, 'rope_type is "yarn"'),
        ("llama2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama2", {"quantization_config": {"bits": 4}}, "quantization_config is"),
        ("mistral", {"sliding_window": 64}, "--max-length 64"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type is"),
        ("flaubert", {"layerdrop": 0.2}, "layerdrop is 0.2"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(family, tmp_path, name, changes, message):
    source = shutil.copytree(family(name).model, tmp_path / "source")
    edit_config(source, **changes)
    assert message in family(name).train(tmp_path, model=source, expect=2).output
