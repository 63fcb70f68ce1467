"""The recipes for clusters run as they are, with a tiny model and their data in $DATA."""

import json
import math
import shutil
import sys

import pyarrow
import pyarrow.parquet
import pytest
from support import ROOT, read_metrics, riata, run, sample_lines
from support.families import edit_config, make_family
from support.preprocessing import write
from support.runs import summary_of

RECIPES = ROOT / "jobs" / "recipes"
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "text.txt").write_text("\n".join(sample_lines(250)))
    lines = sample_lines(41, max_words=12)
    chats = [
        [{"role": "user", "content": line}, {"role": "assistant", "content": summary_of(line)}]
        for line in lines
    ]
    (folder / "chats.jsonl").write_text("\n".join(json.dumps({"messages": c}) for c in chats))
    (folder / "3.0.0").mkdir()
    for split, articles in {"train": lines[3:], "test": lines[:3]}.items():
        table = pyarrow.table({"article": articles, "highlights": list(map(summary_of, articles))})
        pyarrow.parquet.write_table(table, folder / "3.0.0" / f"{split}-00000-of-00001.parquet")
    papers = [
        {"title": line, "source": [line, f"So {line}"], "target": [summary_of(line) + " again"]}
        for line in lines
    ]
    for split in ("dev", "test"):
        write(folder / f"scitldr_a_{split}.jsonl", papers)
    run(sys.executable, ROOT / "benchmarks/derived.py", folder, folder)
    return folder


def finetune(recipe, model, data, run_dir):
    """Returns the scores, having checked that training lowered the held-out loss."""
    arguments = (RECIPES / f"{recipe}.toml", "--model", model, "--run-dir", run_dir)
    run(ROOT / "jobs" / "finetune.sh", *arguments, env={"DATA": data, "RIATA_RANKS": 1})
    first, *_, last = (line["eval_loss"] for line in read_metrics(run_dir, "eval_loss"))
    assert math.isfinite(first) and last < first
    return json.loads((run_dir / "eval.json").read_text())


def test_gpt2_medium(tiny_gpt2, data, tmp_path):
    assert finetune("gpt2-medium", tiny_gpt2, data, tmp_path)["perplexity"] > 1


def test_llama_with_lora(family, data, tmp_path):
    model = shutil.copytree(family("llama3").model, tmp_path / "llama")
    (model / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    assert "rougeL" in finetune("llama-3.1-8b-lora", model, data, tmp_path)
    assert json.loads((tmp_path / "model" / "adapter_config.json").read_text())["r"] == 16


@pytest.mark.parametrize(
    ("recipe", "score"),
    [
        ("preferences", "accuracy"),
        ("ratings", "margin"),
        ("reward", "accuracy"),
        ("classifier", "f1"),
        ("mixture", "chats_loss"),
        ("llama-3.1-70b-qlora", "rougeL"),
    ],
)
def test_the_recipe_of_each_task(data, tmp_path, recipe, score):
    name = "roberta" if recipe == "classifier" else "llama3"
    model = make_family(tmp_path / "source", name, hidden_size=64, intermediate_size=64)
    (model / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    assert math.isfinite(finetune(recipe, model, data, tmp_path)[score])


def test_flan_t5_xxl(family, data, tmp_path):
    assert "rougeLsum" in finetune("flan-t5-xxl", family("flan-t5").model, data, tmp_path)
    assert len((tmp_path / "predictions.jsonl").read_text().splitlines()) == 3


def test_a_tokenizer_and_a_masked_model_from_raw_text(data, tmp_path):
    from transformers import pipeline

    model = shutil.copytree(RECIPES / "small-roberta", tmp_path / "tiny")
    sizes = {"hidden_size": 24, "intermediate_size": 48, "num_attention_heads": 2}
    edit_config(model, num_hidden_layers=1, max_position_embeddings=66, **sizes)
    finetune("masked-from-scratch", model, data, tmp_path)
    assert (
        len(pipeline("fill-mask", str(tmp_path / "model"), device="cpu")("The <mask> waits.")) == 5
    )


def test_a_flag_replaces_a_path_whose_variable_is_unset(text_file, tmp_path):
    recipe = RECIPES / "masked-from-scratch.toml"
    options = {"site": "lonestar6", "run_dir": tmp_path, "env": {"DATA": None, "RIATA_ROOT": ROOT}}
    assert "$DATA is not set" in riata("plan", recipe, expect=2, **options).stderr
    assert "sbatch" in riata("plan", recipe, train_file=text_file, **options).stdout
