"""Llama, T5 and the encoders train as transformers trains them."""

import dataclasses
import functools
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import ROOT, reference, riata
from support.families import (
    FAMILIES,
    GEMMA3_ROPE,
    LLAMA3_ROPE,
    LONGROPE,
    RELATIVES,
    YARN,
    edit_config,
    make_family,
)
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


@pytest.mark.parametrize("name", ["llama3", "qwen3", "gemma2", "qwen3.5", "flan-t5", "roberta"])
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


@pytest.mark.parametrize(
    ("name", "remove", "changes"),
    [
        (
            "gemma3",
            ["rope_parameters", "layer_types"],
            {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window_pattern": 2}
            | {
                "rope_theta": 9000.0,
                "rope_local_base_freq": GEMMA3_ROPE["sliding_attention"]["rope_theta"],
            },
        ),
        ("gemma2", ["layer_types", "tie_word_embeddings", "hidden_activation"], {}),
        ("qwen3", ["layer_types"], {}),
        (
            "qwen3",
            [],
            {
                "rope_parameters": YARN
                | {"truncate": False, "beta_fast": 4.0, "attention_factor": 1.4}
            },
        ),
        (
            "qwen2",
            [],
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 80.0}},
        ),
        ("smollm3", ["layer_types", "no_rope_layers", "rope_parameters"], {}),
        ("ministral", [], {"model_type": "mistral"}),
        ("gemma4", ["rope_parameters", "tie_word_embeddings", "hidden_activation"], {}),
        ("qwen3-next", ["layer_types", "rope_parameters"], {"full_attention_interval": 2}),
        ("qwen3-next", [], {"partial_rotary_factor": 0.5}),
    ],
)
def test_other_spellings_of_a_config_mean_what_they_do_to_transformers(
    family, tmp_path, name, remove, changes
):
    workload = family(name)
    source = shutil.copytree(workload.model, tmp_path / "source")
    edit_config(source, remove, **changes)
    held_out = reference.held_out_loss(workload.load(source), workload.eval_examples)
    assert first_held_out_loss(workload, tmp_path, model=source) == pytest.approx(
        held_out, rel=1e-6
    )


def test_olmo3s_rope_scaling_is_for_its_full_layers_alone(family, tmp_path):
    """As in transformers 4, which wrote that key. Version 5.9 scales the sliding layers too."""
    workload = family("olmo3")
    source = shutil.copytree(workload.model, tmp_path / "source")
    edit_config(source, ["rope_parameters"], rope_scaling=YARN, rope_theta=YARN["rope_theta"])
    model = workload.load()
    config = model.config.from_dict(
        model.config.to_dict() | {"rope_parameters": {"rope_theta": YARN["rope_theta"]}}
    )
    unscaled = type(model.model.rotary_emb)(config)

    def use_unscaled(_, inputs, named):
        return inputs, named | {"position_embeddings": unscaled(inputs[0], named["position_ids"])}

    model.model.layers[0].register_forward_pre_hook(use_unscaled, with_kwargs=True)
    held_out = reference.held_out_loss(model, workload.eval_examples)
    assert first_held_out_loss(workload, tmp_path, model=source) == pytest.approx(
        held_out, rel=1e-6
    )


def test_longrope_goes_by_each_examples_own_length(quiz_of, tmp_path):
    quiz = quiz_of("phi3")
    source = shutil.copytree(quiz.model, tmp_path / "source")
    prompts = [quiz.tokenizer(record["q"]).input_ids for record in quiz.records]
    short = sorted(map(len, prompts))[6] + 3
    edit_config(source, original_max_position_embeddings=short)
    quiz.evaluate(tmp_path, model=source, min_new_tokens=8, max_new_tokens=8, eval_batch_size=5)
    model = quiz.load(source)
    for prompt, line in zip(
        prompts, (tmp_path / "predictions.jsonl").read_text().splitlines(), strict=True
    ):
        ids = list(prompt)
        for _ in range(8):
            logits = model(torch.tensor([ids])).logits[0, -1]
            logits[model.generation_config.eos_token_id] = -torch.inf
            ids.append(logits.argmax().item())
        assert json.loads(line)["tokens"] == ids[len(prompt) :]


def test_every_key_of_the_decoders_configs_is_read_or_harmless():
    from transformers import CONFIG_MAPPING, PreTrainedConfig

    source = "".join(path.read_text() for path in (ROOT / "src/model").rglob("*.cpp"))
    harmless = {field.name for field in dataclasses.fields(PreTrainedConfig)}
    harmless |= {"use_cache", "pretraining_tp", "embd_pdrop"}  # which transformers never applies
    for name in ("llama2", "qwen2", *RELATIVES):
        config = CONFIG_MAPPING[FAMILIES[name][1]]().get_text_config()
        keys = {field.name for field in dataclasses.fields(config)} - harmless
        assert [key for key in keys if f'"{key}"' not in source] == [], name


def test_a_key_of_another_family_is_named(family, tmp_path):
    source = shutil.copytree(family("llama2").model, tmp_path / "source")
    edit_config(source, final_logit_softcapping=3.0, rope_interleaved=False)
    said = family("llama2").train(tmp_path, model=source, max_steps=0).stderr
    assert "config.json sets final_logit_softcapping, which means nothing" in said


def quantised(weight, block):
    """Its FP8 values, a scale for each block, and what those two stand for."""
    rows, columns = (size or whole for size, whole in zip(block, weight.shape, strict=True))
    scales = (
        torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0] / 448
    )
    spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[
        : len(weight), : weight.shape[1]
    ]
    values = (weight / spread).to(torch.float8_e4m3fn)
    return values, scales, values.float() * spread


@pytest.mark.parametrize(
    ("config", "suffix", "block"),
    [
        ({"quant_method": "fp8", "weight_block_size": [24, 16]}, "_scale_inv", (24, 16)),
        ({"quant_method": "fp8", "weight_block_size": None}, "_scale_inv", (None, None)),
        ({"quant_method": "compressed-tensors", "format": "float-quantized"}, "_scale", (1, None)),
    ],
    ids=["blocks", "tensors", "rows"],
)
def test_fp8_weights_are_dequantised(family, tmp_path, config, suffix, block):
    workload = family("qwen3")
    source = shutil.copytree(workload.model, tmp_path / "source")
    plain = stored_tensors(source)
    stored = dict(plain)
    for name in [name for name in plain if "_proj" in name]:
        stored[name], scales, plain[name] = quantised(plain[name], block)
        stored[name + suffix] = scales.reshape(()) if block == (None, None) else scales
        stored[name.replace("weight", "input_scale")] = torch.ones(1)
    replace_tensors(source, stored)
    edit_config(source, quantization_config=config)
    for run, options in (("whole", {}), ("lora", {"lora_r": 2})):
        said = workload.train(
            tmp_path / run, model=source, ranks=3, zero=3, max_steps=0, **options
        ).output
        assert "14 matrices are stored in FP8" in said and "unused" not in said
        riata("gather", run_dir=tmp_path / run, merge=bool(options))
        model = tmp_path / run / "model"
        torch.testing.assert_close(stored_tensors(model), plain, rtol=0, atol=0)
        assert "quantization_config" not in (model / "config.json").read_text()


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


@pytest.mark.parametrize("name", ["llama2", "flan-t5", "bert", "phi3", "gemma3-vision"])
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


@pytest.mark.parametrize(
    "name", ["llama2", "gemma3", "gemma4", "qwen3.5-moe", "t5", "roberta", "flaubert"]
)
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
        (
            "llama2",
            {"rope_parameters": {"rope_type": "spiral"}},
            'rope_type is "spiral"',
        ),
        ("llama2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama2", {"quantization_config": {"bits": 4}}, "quantization_config is"),
        ("llama2", {"is_causal": False}, "is_causal is false"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "layer_types is"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ("gemma3", {"attn_logit_softcapping": 5.0}, "attn_logit_softcapping is 5.0"),
        ("phi3", {"rope_parameters": LONGROPE | {"long_factor": [1]}}, "long_factor is [1]"),
        ("gemma4", {"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
        ("gemma4", {"num_kv_shared_layers": 4}, "num_kv_shared_layers is 4"),
        ("qwen3-next", {"linear_conv_kernel_dim": 5}, "linear_conv_kernel_dim is 5"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type is"),
        ("flaubert", {"layerdrop": 0.2}, "layerdrop is 0.2"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(family, tmp_path, name, changes, message):
    source = shutil.copytree(family(name).model, tmp_path / "source")
    edit_config(source, **changes)
    assert message in family(name).train(tmp_path, model=source, expect=2).output
