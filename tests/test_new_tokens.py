"""From a base model to a chat model: borrowed templates, new tokens, and where answers end."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from support import reference, riata
from support.families import make_family
from support.generating import read_scores
from support.preprocessing import read_split, refusal, write
from support.runs import column
from transformers import AutoTokenizer, GenerationConfig

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKERS = ["<|im_start|>", "<|im_end|>"]
CHAT = [{"role": "user", "content": "Who goes?"}, {"role": "assistant", "content": "A friend."}]
LEARNING = {"max_steps": 60, "learning_rate": 0.02, "batch_size": 1}


@pytest.fixture(scope="module")
def lender(family, tmp_path_factory):
    tokenizer = AutoTokenizer.from_pretrained(family("llama2").model, chat_template=CHATML)
    tokenizer.add_tokens([*MARKERS, "<|unused|>"], special_tokens=True)
    folder = tmp_path_factory.mktemp("lender")
    tokenizer.save_pretrained(folder)
    return folder


def tune(scratch, **options):
    """Runs the steps of a job on one chat, and returns what they said."""
    chats = write(scratch / "chats.jsonl", [{"messages": CHAT}])
    options = {"train_file": chats, "eval_file": chats, "run_dir": scratch / "run"} | options
    recipe = "".join(
        f"{key} = {json.dumps(value, default=str)}\n" for key, value in options.items()
    )
    write(scratch / "recipe.toml", recipe + 'device = "cpu"\n')
    steps = ("preprocess", "train", "gather", "eval")
    return "".join(
        riata(step, scratch / "recipe.toml", ranks=2 if step == "train" else None).output
        for step in steps
    )


def answer(model, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        CHAT[:1], add_generation_prompt=True, return_tensors="pt"
    )
    settings = GenerationConfig.from_pretrained(folder, max_new_tokens=30)
    ids = model.generate(input_ids=inputs.input_ids, generation_config=settings)
    return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama2", {}),
        ("llama2", {"lora_targets": "all-linear", "zero": 3}),
        ("llama3", {"lora_targets": "all-linear"}),
        ("llama3", {"lora_targets": "all-linear", "lora_modules_to_save": "embed_tokens"}),
        ("llama3", {"lora_targets": "all-linear", "lora_modules_to_save": "lm_head"}),
        ("gemma3-vision", {"lora_targets": "all-linear"}),
        ("gemma4", {}),
        ("gemma4", {"lora_targets": "all-linear"}),
    ],
)
def test_a_borrowed_template_teaches_the_model_to_stop(lender, tmp_path, name, options):
    # Larger weights give a frozen output layer the range to tell tokens apart.
    source = make_family(tmp_path / "source", name, initializer_range=0.2)
    export = tmp_path / "run/model"
    said = tune(tmp_path, model=source, chat_template=lender, **LEARNING, **options)
    assert "grow from 337 to 339 rows" in said and "won't" not in said
    expected = AutoTokenizer.from_pretrained(export).apply_chat_template(CHAT).input_ids
    assert read_split(tmp_path / "run/data.h5").tokens == [expected]
    labels = read_split(tmp_path / "run/data.h5").is_target[0]
    example = {
        "input_ids": expected,
        "labels": [i if flag else -100 for i, flag in zip(expected, labels, strict=True)],
    }
    models = []
    if options:
        base = reference.load_model(source)
        base.resize_token_embeddings(339)
        models.append(PeftModel.from_pretrained(base, export))
        riata("gather", run_dir=tmp_path / "run", merge=True, output=tmp_path / "merged")
    models.append(reference.load_model(tmp_path / "merged" if options else export))
    for model in models:
        assert answer(model, export) == "A friend.<|im_end|>"
        loss = reference.held_out_loss(model, [example])
        assert read_scores(tmp_path / "run")["loss"] == pytest.approx(loss, abs=1e-5)
        assert column(tmp_path / "run", "eval_loss")[-1] == pytest.approx(loss, abs=1e-5)
    assert (
        riata("generate", run_dir=tmp_path / "run", chat=True, prompt="Who goes?").stdout
        == "A friend.\n"
    )


def test_new_rows_start_at_the_mean(family, tmp_path):
    workload, template = family("llama2"), write(tmp_path / "chatml.jinja", "\ufeff" + CHATML)
    tokens = {"add_tokens": ["<|im_start|>", "a, b"], "eos_token": "<|im_end|>"}
    tune(tmp_path, model=workload.model, chat_template=template, max_steps=0, zero=3, **tokens)
    export = tmp_path / "run/model"
    tokenizer = AutoTokenizer.from_pretrained(export)
    assert (tokenizer.chat_template, tokenizer.eos_token_id) == (CHATML, 339)
    assert tokenizer.convert_ids_to_tokens([337, 338]) == tokens["add_tokens"]
    assert GenerationConfig.from_pretrained(export).eos_token_id == [2, 339]
    before, after = (reference.weights_of(workload.load(folder)) for folder in (None, export))
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        torch.testing.assert_close(
            after[name], torch.cat([before[name], before[name].mean(0).expand(3, -1)])
        )
    again = riata(
        "preprocess", tmp_path / "recipe.toml", add_tokens="<|im_start|>", expect=2
    ).stderr
    assert "add_tokens was" in again


def test_a_padded_table_stays_and_lora_trains_its_untrained_rows(lender, tmp_path):
    source = make_family(tmp_path / "source", "llama2", vocab_size=352, eos_token_id=[2, 3])
    model = reference.load_model(source)
    with torch.no_grad():
        model.lm_head.weight *= 20
        model.lm_head.weight[337:] = model.lm_head.weight[337] + 0.01 * torch.randn(15, 32)
        model.model.embed_tokens.weight[337] = 0
    model.save_pretrained(source)
    shutil.copytree(lender, source, dirs_exist_ok=True)
    said = tune(tmp_path, model=source, lora_targets="all-linear", **LEARNING)
    assert "untrained tokens are trained: <|im_start|>, <|im_end|>" in said
    export = tmp_path / "run/model"
    config = json.loads((export / "adapter_config.json").read_text())
    assert config["trainable_token_indices"] == {"embed_tokens": [337], "lm_head": [338]}
    assert GenerationConfig.from_pretrained(export).eos_token_id == [2, 3, 338]
    assert answer(PeftModel.from_pretrained(model, export), export) == "A friend.<|im_end|>"


def test_tokens_that_only_the_config_lists_are_added(family, tmp_path):
    source = shutil.copytree(family("llama2").model, tmp_path / "source")
    config = json.loads((source / "tokenizer_config.json").read_text())
    config["added_tokens_decoder"] = {
        "338": {"content": "<b>"},
        "337": {"content": "<a>", "lstrip": True},
    }
    config["extra_special_tokens"] = ["<c>"]
    write(source / "tokenizer_config.json", json.dumps(config))
    text = "One <a> two <b><c>"
    riata("preprocess", model=source, train_file=write(tmp_path / "a.txt", text), run_dir=tmp_path)
    assert read_split(tmp_path / "data.h5").tokens == [
        [*AutoTokenizer.from_pretrained(source)(text).input_ids, 2]
    ]


def test_mistakes_are_refused_by_name(family, tmp_path):
    model = family("llama2").model
    chats = write(tmp_path / "chats.jsonl", [{"messages": CHAT}])
    for options, cause in [
        ({}, "give --chat-template"),
        ({"chat_template": model}, "has no chat template to lend"),
        ({"chat_template": tmp_path / "absent.jinja"}, "absent.jinja doesn't exist"),
        ({"chat_template": model / "tokenizer_config.json"}, "is not a chat template"),
        ({"chat_template": chats}, "is not a chat template"),
        ({"chat_template": CHATML}, "save the template as a file"),
        ({"eos_token": "<|im_edn|>"}, "check its spelling"),
        ({"add_tokens": "<a>,<b>"}, "looks like several tokens"),
    ]:
        assert cause in refusal(tmp_path, model=model, train_file=chats, **options)
