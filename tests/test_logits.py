"""Every family gives the logits of transformers, and with an adapter those of PEFT."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support import run
from support.families import FAMILIES, SEQ2SEQ


def assert_same_logits(workload, model, folder, device, *flags):
    """The prompts go through Riata end to end in one batch, and through the reference singly."""
    examples = workload.train_examples[-5:]
    prompts = [example["input_ids"] for example in examples]
    (folder / "prompts.json").write_text(json.dumps(prompts))
    flags = ("--model", workload.model, "--device", device, "--precision", "fp32", *flags)
    actual = json.loads(run("logits_probe", folder / "prompts.json", *flags).stdout)
    inputs = {}
    if workload.kind == SEQ2SEQ:
        inputs["decoder_input_ids"] = torch.tensor([[model.config.decoder_start_token_id]])
    model.set_experts_implementation("eager")  # The grouped kernel has no fp64.
    model.double()  # so that the reference adds no rounding of its own
    with torch.no_grad():
        expected = [model(input_ids=torch.tensor([ids]), **inputs).logits[0, -1] for ids in prompts]
    torch.testing.assert_close(
        torch.tensor(actual), torch.stack(expected).float(), rtol=1e-5, atol=1e-5
    )


@pytest.mark.parametrize("name", ["gpt2", *FAMILIES])
def test_logits_match(family, workload, tmp_path, device, name):
    chosen = workload if name == "gpt2" else family(name)
    assert_same_logits(chosen, chosen.load(), tmp_path, device)


@pytest.mark.parametrize("name", ["llama3", "flan-t5", "roberta", "flaubert"])
def test_logits_with_an_adapter_match(family, tmp_path, device, name):
    torch.manual_seed(1)
    config = LoraConfig(
        target_modules="all-linear", init_lora_weights=False, use_rslora=True, lora_alpha=2
    )
    model = get_peft_model(family(name).load(), config).eval()
    model.save_pretrained(tmp_path)
    assert_same_logits(family(name), model, tmp_path, device, "--adapter", tmp_path)
