"""What riata-train does with a run folder, a source model and bad input."""

import dataclasses
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import ROOT, make_tiny_gpt2, make_tokenizer, read_metrics, reference, riata, run
from support.families import edit_config
from support.runs import Workload, column, gathered_model

SHORT = {"batch_size": 7, "max_steps": 4, "learning_rate": 1e-3}


def gathered_tensors(run_dir):
    riata("gather", run_dir=run_dir)
    return load_file(run_dir / "model" / "model.safetensors")


def assert_equal_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        assert actual[name].equal(tensor), name


def test_metrics_and_progress(workload, tmp_path):
    result = workload.train(tmp_path, batch_size=20, epochs=1.5, eval_steps=2, ranks=2)
    steps = read_metrics(tmp_path)
    assert [record["step"] for record in steps] == [1, 2, 3, 4, 5]
    assert steps[2]["epoch"] == 1
    every_token = sum(len(example["input_ids"]) for example in workload.train_examples)
    assert sum(record["tokens"] for record in steps[:3]) == every_token
    assert all(record["seconds"] > 0 and record["peak_memory_bytes"] > 0 for record in steps)
    assert [record["step"] for record in read_metrics(tmp_path, "eval_loss")] == [0, 2, 4, 5]
    (last,) = [line for line in result.stdout.splitlines() if line.startswith("step 5/5")]
    assert all(word in last for word in ("loss", "tokens/s", "left"))


def test_a_rerun_does_nothing_and_another_run_is_refused(workload, tmp_path):
    workload.train(tmp_path, **SHORT)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert "nothing to do" in workload.train(tmp_path, ranks=2, zero=3, **SHORT).stdout
    assert "nothing to do" in riata("train", tmp_path / "recipe.toml", cwd="/").stdout
    for change, message in [
        ({"learning_rate": 2e-3}, "learning_rate was 0.001 and is now 0.002"),
        ({"batch_size": 8}, "batch_size was 7 and is now 8"),
        ({"max_steps": 3}, "the number of steps was 4 and is now 3"),
    ]:
        refused = workload.train(tmp_path, ranks=2, expect=2, **SHORT | change)
        assert refused.output.count(message) == 1
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before

    workload.train(tmp_path, overwrite=True, **SHORT | {"max_steps": 2})
    assert column(tmp_path, "step") == [0, 1, 2, 2]
    assert [folder.name for folder in (tmp_path / "checkpoints").iterdir()] == ["step-2"]


def test_a_per_device_batch_is_converted_once(workload, tmp_path):
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}
    assert "of 12 examples" in workload.train(tmp_path, ranks=2, max_steps=1, **options).stdout
    longer = workload.train(tmp_path, ranks=3, max_steps=2, **options)
    assert "of 12 examples" in longer.stdout
    assert "grows from 1 to 2 steps" in longer.stderr


def test_dropout_does_not_depend_on_the_layout(workload, tmp_path):
    workload.train(tmp_path / "a", dropout=0.2, **SHORT)
    workload.train(tmp_path / "b", dropout=0.2, ranks=3, zero=3, micro_batch_tokens=30, **SHORT)
    norms = column(tmp_path / "a", "grad_norm")
    assert column(tmp_path / "b", "grad_norm") == pytest.approx(norms, rel=1e-5)
    assert norms != pytest.approx(workload.reference(SHORT).grad_norms, rel=1e-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_load_and_gather_return_every_tensor_bit_for_bit(workload, tmp_path, dtype):
    """The source is like the hub's GPT-2, with no prefix and stored masks, and stores its head."""
    source = shutil.copytree(workload.model, tmp_path / "source")
    stored = load_file(source / "model.safetensors")
    tensors = {
        name.removeprefix("transformer."): value.to(dtype, copy=True)
        for name, value in stored.items()
    }
    tensors["lm_head.weight"] = tensors["wte.weight"].clone()
    tensors["h.0.attn.bias"] = torch.ones(1, 1, 320, 320, dtype=torch.bool).tril()
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    workload.train(tmp_path, model=source, ranks=3, zero=3, precision="fp16", max_steps=0)
    assert_equal_tensors(gathered_tensors(tmp_path), tensors)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (tmp_path / "model" / name).read_bytes() == (source / name).read_bytes()


def test_new_weights_are_drawn_as_transformers_draws_them_on_any_ranks(workload, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    source = shutil.copytree(workload.model, tmp_path / "source")
    (source / "model.safetensors").unlink()
    assert "--from-scratch" in workload.train(tmp_path, model=source, expect=2).output
    for ranks in (1, 3):
        workload.train(
            tmp_path / str(ranks), model=source, from_scratch=True, ranks=ranks, max_steps=0
        )
    tensors = gathered_tensors(tmp_path / "1")
    assert_equal_tensors(gathered_tensors(tmp_path / "3"), tensors)
    torch.manual_seed(0)
    fresh = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(source))
    for name, expected in reference.weights_of(fresh).items():
        # GPT-2 divides these by the root of twice its layers; transformers 5.9 loses that step.
        deviation = 0.02 / 2 if name.endswith("c_proj.weight") else expected.std().item()
        assert tensors[name].std().item() == pytest.approx(deviation, rel=0.1), name
        assert tensors[name].mean().item() == pytest.approx(expected.mean().item(), abs=2e-3), name


def test_the_model_learns_to_stop(tiny_gpt2, tmp_path):
    """The closing EOS is a label, even though GPT-2's users also pad with it."""
    lines = ["The horse waits.", "A rider follows the herd."] * 4
    short = Workload.make(tiny_gpt2, tmp_path, lines)
    short.train(tmp_path, batch_size=8, max_steps=40, learning_rate=1e-2)
    *text, eos = short.train_examples[0]["input_ids"]
    assert gathered_model(tmp_path)(torch.tensor([text])).logits[0, -1].argmax() == eos


def test_a_dataset_from_another_tokenizer_is_refused(workload, tmp_path):
    other = shutil.copytree(workload.model, tmp_path / "other")
    make_tokenizer(other, seed=9)
    result = workload.train(tmp_path / "run", model=other, ranks=2, expect=2)
    assert result.output.count("was made with another tokenizer") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("size", [300, 350])
def test_another_tokenizer_resizes_the_embeddings(workload, text_file, tmp_path, size):
    tokenizer = make_tokenizer(tmp_path / "other", vocab_size=size, seed=9)
    options = {"model": workload.model, "tokenizer": tmp_path / "other", "run_dir": tmp_path}
    riata("preprocess", train_file=text_file, **options)
    assert "isn't the model's own" in riata("train", max_steps=0, device="cpu", **options).stderr
    table = gathered_model(tmp_path).transformer.wte.weight
    assert len(table) == len(tokenizer)
    old = reference.load_model(workload.model).transformer.wte.weight
    kept = min(len(old), len(table))
    assert table[:kept].equal(old[:kept])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, 'model_type is "mamba"'),
        ({"add_cross_attention": True}, "add_cross_attention is true"),
        ({"n_head": 5}, "doesn't divide"),
        ({"n_layer": "2"}, "must be a whole number"),
        ({"n_layer": 3}, "has no tensor transformer.h.2.ln_1.weight"),
        ({"n_embd": 64}, "has shape"),
    ],
)
def test_a_config_that_cannot_work_is_refused_once(workload, tmp_path, changes, message):
    source = shutil.copytree(workload.model, tmp_path / "source")
    edit_config(source, **changes)
    result = workload.train(tmp_path, model=source, ranks=2, expect=2)
    assert result.output.count(message) == 1


def test_examples_longer_than_the_model_are_refused(workload, tmp_path):
    short = make_tiny_gpt2(tmp_path / "short", n_positions=64)
    assert "--max-length 64" in workload.train(tmp_path, model=short, expect=2).output


def test_the_options_page_is_current():
    assert (ROOT / "docs" / "options.md").read_text() == run("riata-options", "--reference").stdout


def test_the_table_of_trainers_arguments_is_current():
    from transformers import TrainingArguments

    names = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    table = run("riata-options", "--trainer-reference", *names).stdout
    assert table in (ROOT / "docs/migrating.md").read_text(), table


def test_utilisation_is_logged_and_follows_the_arithmetic(workload, tmp_path):
    result = workload.train(tmp_path, ranks=2, batch_size=7, max_steps=8, logging_steps=1)
    steps = read_metrics(tmp_path)
    printed = re.findall(r"^step .* MFU ([\d.]+)%$", result.stdout, re.M)
    assert printed == [f"{100 * step['mfu']:.1f}" for step in steps]

    def flops(step):
        chosen = reference.examples_of(step["step"], len(workload.train_examples), 7)
        rows = [len(workload.train_examples[i]["input_ids"]) - 1 for i in chosen]
        return sum(6 * n * (2 * 12 * 32 * 32 + 331 * 32) + 6 * 2 * 32 * n * n for n in rows)

    peaks = [flops(step) / step["seconds"] / step["mfu"] for step in steps]
    assert peaks == pytest.approx([peaks[0]] * 8, rel=1e-9)
    assert 1e9 < peaks[0] < 1e13
