"""A base in NF4 holds bitsandbytes' codes, and LoRA trains over it as over those weights."""

import shutil

import pytest
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from support import reference, riata, sample_lines
from support.families import edit_config, make_family
from support.gathering import read_weights
from support.runs import TEN_STEPS, Workload, assert_same_training, column, uneven_lines
from test_families import replace_tensors
from test_lora import load_adapter, peft_adapter

SIZES = {"hidden_size": 64, "intermediate_size": 128}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nf4")
    model = make_family(folder / "source", "qwen2", **SIZES)
    return Workload.make(model, folder, uneven_lines(), sample_lines(11, seed=2))


def quantised(source, folder, nested=False):
    """The folder as bitsandbytes stores it, and a plain one of the weights that this stands for."""
    stored, plain = read_weights(source), read_weights(source)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        codes, state = quantize_4bit(plain[name], quant_type="nf4", compress_statistics=nested)
        stored |= {f"{name}.{key}": value.clone() for key, value in state.as_dict(True).items()}
        stored[name], plain[name] = codes, dequantize_4bit(codes, state)
    for name, tensors in {"stored": stored, "plain": plain}.items():
        replace_tensors(shutil.copytree(source, folder / name), tensors)
    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    settings["bnb_4bit_use_double_quant"] = nested
    edit_config(folder / "stored", quantization_config=settings)
    return folder / "stored", folder / "plain"


@pytest.mark.parametrize(
    ("source", "layout"),
    [
        ("full", {"ranks": 1}),
        ("full", {"ranks": 3, "zero": 3, "collectives": "delayed", "recompute": "all"}),
        ("full", {"ranks": 2, "pipeline_stages": 2}),
        ("stored", {"ranks": 2, "zero": 3, "offload": "all"}),
        ("nested", {"ranks": 2, "zero": 3}),
    ],
)
def test_ten_steps_match_peft_over_bitsandbytes_weights(llama, tmp_path, device, source, layout):
    stored, plain = quantised(llama.model, tmp_path, nested=source == "nested")
    rounded = Workload(**vars(llama) | {"model": plain})
    start = peft_adapter(rounded, tmp_path / "start", r=4, target_modules="all-linear")
    options = {"model": llama.model, "base_precision": "nf4"} if source == "full" else {}
    options = {"model": stored, "device": device, "precision": "fp32"} | options | layout
    llama.train(
        tmp_path, adapter=tmp_path / "start", micro_batch_tokens=120, **options, **TEN_STEPS
    )
    riata("gather", run_dir=tmp_path)
    adapted = load_adapter(rounded, tmp_path / "model")
    assert_same_training(tmp_path, rounded.reference(TEN_STEPS, start), adapted)
    riata("eval", run_dir=tmp_path, model=options["model"], dataset=llama.dataset, device="cpu")
    held_out = reference.held_out_loss(adapted, llama.eval_examples)
    assert column(tmp_path, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


def test_nf4_is_only_for_a_frozen_base(llama, tmp_path):
    assert "--lora-r" in llama.train(tmp_path, base_precision="nf4", expect=2).stderr
