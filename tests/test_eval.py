"""riata-eval: its scores, which model it takes, reruns, and resuming after a kill."""

import json
import math
import shutil
import signal
import subprocess
import time

import pytest
from support import ROOT, environment, read_metrics, riata, run, sample_lines
from support.families import MASKED, make_family
from support.gathering import snapshot
from support.generating import configure, read_lines, read_scores
from support.reference import held_out_loss
from support.rouge import mean_rouge
from support.runs import Workload

TRAINING = {"max_steps": 4, "batch_size": 13, "learning_rate": 1e-2, "device": "cpu"}


def as_flags(**options):
    return [word for key, value in options.items() for word in (f"--{key}", str(value))]


@pytest.mark.parametrize(("ranks", "count"), [(3, 13), (3, 2)])
def test_each_example_counts_once_on_any_ranks(quiz_of, ranks, count, tmp_path):
    quiz = quiz_of("flan-t5")
    quiz.evaluate(tmp_path, ranks=ranks, max_eval_samples=count, eval_batch_size=2, num_beams=2)
    model, examples = quiz.load(), list(quiz.examples())[:count]
    longest = max(len(example["labels"]) for example in examples)
    answers = quiz.answers(model, num_beams=2, max_new_tokens=longest)
    assert read_lines(tmp_path / "predictions.jsonl") == [
        {"prediction": quiz.text(tokens), "reference": record["a"], "tokens": tokens}
        | {"prompt": record["q"]}
        for record, tokens in zip(quiz.records[:count], answers, strict=False)
    ]
    scores = read_scores(tmp_path)
    assert scores["examples"] == count
    assert scores["labels"] == sum(len(example["labels"]) for example in examples)
    assert scores["loss"] == pytest.approx(held_out_loss(model, examples), rel=1e-5)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["loss"]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["eval.json", "predictions.jsonl"]


def test_a_job_ends_with_rouge_against_the_uncut_references(quiz_of, tmp_path):
    quiz = quiz_of("llama2")
    references = [" " + " ".join(sample_lines(3, seed, max_words=6)) for seed in range(5)]
    file = tmp_path / "pairs.jsonl"
    records = [{"prompt": f"Say {i}:", "completion": text} for i, text in enumerate(references)]
    file.write_text("\n".join(map(json.dumps, records)))
    model = make_family(tmp_path / "base", "llama2")
    shared = as_flags(model=model, train_file=file, eval_file=file, max_target_length=24)
    shared += as_flags(run_dir=tmp_path / "run", device="cpu")

    run(ROOT / "jobs/evaluate.sh", *shared)
    untuned = read_scores(tmp_path / "run")
    training = as_flags(max_steps=25, learning_rate=1e-2)
    run(ROOT / "jobs/finetune.sh", *shared, *training)
    scores, lines = read_scores(tmp_path / "run"), read_lines(tmp_path / "run/predictions.jsonl")

    assert [line["reference"] for line in lines] == references
    assert max(len(quiz.tokenizer(text).input_ids) for text in references) > 24
    expected = mean_rouge(lines)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert scores["rouge1"] > untuned["rouge1"] + 10
    assert scores["rougeL"] != scores["rougeLsum"]
    first, last = (line["eval_loss"] for line in read_metrics(tmp_path / "run", "eval_loss"))
    assert [untuned["loss"], scores["loss"]] == pytest.approx([first, last], rel=1e-5)
    assert json.loads((tmp_path / "run/eval-before.json").read_text()) == untuned


def test_tasks_without_targets_get_the_loss_alone(workload, tmp_path):
    encoder = make_family(tmp_path / "roberta", "roberta")
    masked = Workload.make(encoder, tmp_path, sample_lines(3), sample_lines(11, 2), MASKED)
    for each in (workload, masked):
        run_dir = tmp_path / each.kind
        riata("eval", ranks=2, model=each.model, dataset=each.dataset, run_dir=run_dir)
        expected = held_out_loss(each.load(), each.eval_examples)
        assert read_scores(run_dir)["loss"] == pytest.approx(expected, rel=1e-5)
        assert "rouge1" not in read_scores(run_dir)
        assert not (run_dir / "predictions.jsonl").exists()


def test_a_chat_is_answered_at_its_last_turn(quiz_of, tmp_path):
    quiz = quiz_of("llama3")
    model = shutil.copytree(quiz.model, tmp_path / "base")
    template = (
        "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]\n{% endif %}"
    )
    (model / "chat_template.jinja").write_text(template)
    roles = ["user", "assistant"] * 2
    chat = [{"role": r, "content": c} for r, c in zip(roles, sample_lines(4, 1, 5), strict=True)]
    file = tmp_path / "chats.jsonl"
    file.write_text(json.dumps({"messages": chat}))
    riata("preprocess", model=model, train_file=file, eval_file=file, run_dir=tmp_path / "run")
    settings = {"min_new_tokens": 6, "max_new_tokens": 6}
    riata("eval", model=model, run_dir=tmp_path / "run", device="cpu", **settings)
    prompt = quiz.tokenizer.apply_chat_template(
        chat[:-1], chat_template=template, add_generation_prompt=True
    ).input_ids
    [line] = read_lines(tmp_path / "run/predictions.jsonl")
    assert line["tokens"] == quiz.answer(quiz.load(), prompt, **settings)
    assert line["reference"] == chat[-1]["content"]


def test_an_adapter_is_scored_however_it_is_named(quiz_of, tmp_path):
    from peft import PeftModel

    quiz, run_dir = quiz_of("llama3"), tmp_path / "run"
    riata("train", model=quiz.model, dataset=quiz.dataset, run_dir=run_dir, lora_r=4, **TRAINING)
    assert "run riata-gather" in quiz.evaluate(run_dir, expect=2).stderr
    riata("gather", run_dir=run_dir)
    riata("gather", run_dir=run_dir, merge=True, output=tmp_path / "merged")
    tuned = PeftModel.from_pretrained(quiz.load(), run_dir / "model").eval()
    loss, answers = quiz.loss(tuned), quiz.answers(tuned, max_new_tokens=8)
    assert loss < quiz.loss(quiz.load()) - 0.01
    ways = {
        "run": {},
        "both": {"adapter": run_dir / "model"},
        "adapter": {"model": run_dir / "model"},
        "whole": {"model": tmp_path / "merged"},
    }
    for name, way in ways.items():
        quiz.evaluate(tmp_path / name, max_new_tokens=8, **way)
        assert read_scores(tmp_path / name)["loss"] == pytest.approx(loss, rel=1e-5)
        lines = read_lines(tmp_path / name / "predictions.jsonl")
        assert [line["tokens"] for line in lines] == answers
    question = {"prompt": quiz.records[0]["q"], "max_new_tokens": 8, "device": "cpu"}
    for way in ({"run_dir": run_dir}, {"model": quiz.model, "adapter": run_dir / "model"}):
        assert riata("generate", **way, **question).stdout == quiz.text(answers[0]) + "\n"


def test_reruns(quiz_of, tmp_path):
    quiz = quiz_of("gpt2")

    def train(steps):
        options = TRAINING | {"max_steps": steps, "lr_scheduler": "constant"}
        riata("train", model=quiz.model, dataset=quiz.dataset, run_dir=tmp_path, **options)
        riata("gather", run_dir=tmp_path)
        quiz.evaluate(tmp_path)
        return read_scores(tmp_path)["loss"]

    early = train(1)
    assert train(3) < early
    before = snapshot(tmp_path)
    assert "nothing to do" in quiz.evaluate(tmp_path, ranks=2, model=None).stdout
    refusal = quiz.evaluate(tmp_path, ranks=2, num_beams=2, expect=2).stderr
    assert refusal.count("num_beams was unset and is now 2") == 1
    other = quiz_of("llama2").model
    assert "the model was" in quiz.evaluate(tmp_path, model=other, expect=2).stderr
    assert (
        "another tokenizer" in quiz.evaluate(tmp_path, model=other, overwrite=True, expect=2).stderr
    )
    assert snapshot(tmp_path) == before
    quiz.evaluate(tmp_path, loss_only=True, overwrite=True)
    assert "rouge1" not in read_scores(tmp_path)
    assert not (tmp_path / "predictions.jsonl").exists()


def test_a_killed_evaluation_carries_on_with_other_ranks(quiz_of, tmp_path):
    quiz, run_dir = quiz_of("llama3"), tmp_path / "killed"
    model = shutil.copytree(quiz.model, tmp_path / "model")
    configure(model, min_new_tokens=300, max_new_tokens=300)
    options = {"model": model, "eval_batch_size": 1, "device": "cpu"}
    command = ["riata-eval", *as_flags(run_dir=run_dir, dataset=quiz.dataset, **options)]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(run_dir.glob("eval.partial/*.json"))) < 3:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (run_dir / "eval.json").exists()
    damaged, *kept = run_dir.glob("eval.partial/*.json")
    damaged.write_text(damaged.read_text()[:20])

    result = quiz.evaluate(run_dir, ranks=3, **options)
    assert f"resuming: {len(kept)} are already scored" in result.stdout
    quiz.evaluate(tmp_path / "unbroken", **options)
    expected = read_scores(tmp_path / "unbroken")
    assert read_scores(run_dir) == expected | {
        key: pytest.approx(expected[key], rel=1e-12) for key in ("loss", "perplexity")
    }
    predictions = [folder / "predictions.jsonl" for folder in (run_dir, tmp_path / "unbroken")]
    assert predictions[0].read_bytes() == predictions[1].read_bytes()


def test_without_held_out_examples_a_job_ends_with_the_model(tiny_gpt2, text_file, tmp_path):
    flags = as_flags(model=tiny_gpt2, train_file=text_file, run_dir=tmp_path, max_steps=1)
    run(ROOT / "jobs/finetune.sh", *flags)
    assert not (tmp_path / "eval.json").exists()
    refusal = riata("eval", ranks=2, run_dir=tmp_path, expect=2).stderr
    assert refusal.count("has no held-out examples") == 1
