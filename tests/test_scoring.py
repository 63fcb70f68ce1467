"""Scoring stands alone: any model, any test set, and no training file."""

import json
import shutil
import signal
import subprocess

import pytest
import torch
from peft import PeftModel
from support import ROOT, environment, riata, run, sample_lines
from support.faults import wait_until
from support.generating import configure, read_scores
from support.launch import flags_of
from support.preprocessing import write
from transformers import AutoModelForCausalLM, AutoTokenizer

ONE_RANK = {"RIATA_RANKS": 1}
RECIPE = """
train_file = "train.jsonl"
run_dir = "run"
text_field = "body"
eval_fraction = 0.2
max_steps = 3
learning_rate = 1e-2
"""


def lines_of(seed, count=7):
    return sample_lines(count, seed, max_words=9)


def save(path, lines):
    return write(path, [{"body": line} for line in lines])


def loss_of(model, folder, lines):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = [torch.tensor([[*tokenizer(line).input_ids, tokenizer.eos_token_id]]) for line in lines]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
    return pytest.approx(total / sum(ids.numel() - 1 for ids in rows), rel=1e-5)


@pytest.fixture(params=["", "lora_r = 2"], ids=["full", "lora"])
def tuned(request, tiny_gpt2, tmp_path):
    """The model of a finished run in tmp_path/run, as transformers loads it."""
    save(tmp_path / "train.jsonl", lines_of(0, 20))
    write(tmp_path / "recipe.toml", f"{RECIPE}model = '{tiny_gpt2}'\n{request.param}")
    run(ROOT / "jobs/finetune.sh", tmp_path / "recipe.toml", env=ONE_RANK)
    if not request.param:
        return AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
    base = AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    return PeftModel.from_pretrained(base, tmp_path / "run/model")


def test_a_finished_run_is_scored_on_new_test_sets(tuned, tiny_gpt2, tmp_path):
    run_dir = tmp_path / "run"
    held_out, dataset = read_scores(run_dir), (run_dir / "data.h5").read_bytes()
    news, tales = (save(tmp_path / f"{n}.jsonl", lines_of(n)) for n in ("news", "tales"))
    run(ROOT / "jobs/evaluate.sh", tmp_path / "recipe.toml", "--eval-file", news, env=ONE_RANK)
    (tmp_path / "train.jsonl").unlink()
    assert "gathered at step 3" in riata("eval", run_dir=run_dir, eval_file=tales, ranks=2).stdout
    assert read_scores(run_dir)["loss"] == loss_of(tuned, tiny_gpt2, lines_of("tales"))
    of_news = json.loads((run_dir / "eval-news.json").read_text())
    assert of_news["loss"] == loss_of(tuned, tiny_gpt2, lines_of("news"))
    assert (run_dir / "data.h5").read_bytes() == dataset

    assert "nothing to do" in riata("eval", run_dir=run_dir).stdout
    assert read_scores(run_dir) == held_out
    names = {path.name for path in run_dir.glob("[et][ve]*")} - {"tensorboard"}
    assert names == {"eval.json", "eval-news.json", "eval-tales.json"}
    riata("report", run_dir=run_dir)
    assert "<td>held-out<td>news<td>tales" in (run_dir / "report.html").read_text()

    alone = {"model": run_dir / "model", "eval_file": news, "text_field": "body"}
    riata("eval", run_dir=tmp_path / "alone", **alone)
    assert read_scores(tmp_path / "alone")["loss"] == of_news["loss"]
    assert [path.name for path in (tmp_path / "alone").iterdir()] == ["eval.json"]


def test_scores_outlive_the_dataset(tiny_gpt2, text_file, tmp_path):
    held_out = write(tmp_path / "held.txt", "\n".join(lines_of(5)))
    options = {"model": tiny_gpt2, "train_file": text_file, "eval_file": held_out}
    words = flags_of(options | {"run_dir": tmp_path})
    run(ROOT / "jobs/finetune.sh", *words, "--max-steps", 1, env=ONE_RANK)
    (tmp_path / "data.h5").unlink()
    assert "nothing to do" in run(ROOT / "jobs/evaluate.sh", *words, env=ONE_RANK).stdout


def test_scoring_the_untuned_model_is_said(tiny_gpt2, text_file, tmp_path):
    options = {"model": tiny_gpt2, "train_file": text_file, "eval_fraction": 0.1}
    words = flags_of(options | {"run_dir": tmp_path})
    assert "itself is scored, untuned" in run(ROOT / "jobs/evaluate.sh", *words).stderr


def test_a_signal_stops_scoring_and_loses_nothing(quiz_of, tmp_path):
    quiz = quiz_of("llama3")
    model = shutil.copytree(quiz.model, tmp_path / "model")
    configure(model, min_new_tokens=300, max_new_tokens=300)
    options = {"model": model, "dataset": quiz.dataset, "run_dir": tmp_path / "run"}
    options |= {"eval_batch_size": 1, "num_beams": 8}
    command = [ROOT / "jobs/evaluate.sh", *map(str, flags_of(options))]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as job:
        wait_until(lambda: list(tmp_path.glob("run/eval.partial/*.json")))
        job.send_signal(signal.SIGUSR1)
        assert "stopped, since a signal came" in job.communicate(timeout=120)[0]
    assert job.returncode == 75
    kept = len(list(tmp_path.glob("run/eval.partial/*.json")))
    assert f"resuming: {kept} are already scored" in riata("eval", **options).stdout
