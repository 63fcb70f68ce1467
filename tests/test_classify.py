"""Classifiers train as transformers' classes for sequences do, and export as those."""

import json
import random
import shutil

import pytest
import torch
from peft import PeftModel
from support import read_metrics, reference, riata, sample_lines
from support.families import CLASSIFIER, make_classifier
from support.preprocessing import make_dataset, read_attribute, refusal, write
from support.runs import TEN_STEPS, assert_same_training, column
from tokenizers import Tokenizer, processors
from transformers import AutoConfig, PreTrainedTokenizerFast

NAMES = ["bad", "fair", "good"]
PROBLEMS = {
    "single": "single_label_classification",
    "multiple": "multi_label_classification",
    "regression": "regression",
}
THREE = {"ranks": 3, "zero": 3, "micro_batch_tokens": 120, "collectives": "delayed"}


def records_of(problem, count, seed):
    generator = random.Random(seed)
    label = {
        "single": lambda: generator.choice(NAMES),
        "multiple": lambda: generator.sample(NAMES, generator.randint(0, 3)),
        "regression": lambda: round(generator.uniform(0, 5), 1),
    }[problem]
    texts = zip(sample_lines(count, seed), sample_lines(count, seed + 1), strict=True)
    return [{"text": text, "other": other, "stars": label()} for text, other in texts]


def target_of(label):
    if isinstance(label, list):
        return [float(name in label) for name in NAMES]
    return NAMES.index(label) if label in NAMES else label


def encoded(folder, records, paired=False):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    texts = [[record[key] for record in records] for key in ("text", "other")[: 1 + paired]]
    limits = {"padding": True, "truncation": True, "max_length": 40}
    batch = tokenizer(*texts, **limits, return_tensors="pt", return_token_type_ids=paired)
    return dict(batch, labels=torch.tensor([target_of(record["stars"]) for record in records]))


def preprocess(folder, model, problem, **options):
    train, held_out = records_of(problem, 53, 1), records_of(problem, 23, 5)
    options |= {"model": model, "run_dir": folder, "label_field": "stars", "max_length": 40}
    options["train_file"] = write(folder / "train.jsonl", train)
    options["eval_file"] = write(folder / "eval.jsonl", held_out)
    riata("preprocess", **options, task="classify")
    return options | TEN_STEPS | {"task": "classify", "device": "cpu"}, train, held_out


def expected_scores(problem, logits, labels):
    if problem == "regression":
        ranks = [[(x < v).sum() + (x == v).sum() / 2 for v in x] for x in (logits[:, 0], labels)]
        series = {"pearson": torch.stack([logits[:, 0], labels]), "spearman": torch.tensor(ranks)}
        return {name: each.corrcoef()[0, 1].item() for name, each in series.items()}
    if problem == "single":
        logits, labels = torch.eye(3)[logits.argmax(1)], torch.eye(3)[labels]
    said, true = logits > 0, labels > 0
    f1 = (2 * (said & true).sum(0) / (said.sum(0) + true.sum(0))).nanmean()
    return {"accuracy": (said == true).all(1).float().mean().item(), "f1": f1.item()}


@pytest.mark.parametrize(
    ("name", "problem", "layout"),
    [
        ("bert", "single", THREE),
        ("roberta", "multiple", THREE),
        ("xlm-roberta", "single", {}),
        ("distilbert", "regression", {"ranks": 2, "zero": 2, "recompute": "all"}),
        ("gpt2", "single", {}),
        ("llama3", "single", THREE),
        ("qwen3", "multiple", {"ranks": 2, "pipeline_stages": 2, "micro_batch_tokens": 120}),
        ("gemma2", "regression", {"ranks": 2, "context_parallel": 2}),
        ("qwen3-moe", "single", {"ranks": 2, "expert_parallel": 2}),
        ("qwen3.5", "single", {}),
    ],
)
def test_ten_steps_and_their_scores_match(
    family, workload, tmp_path, device, name, problem, layout
):
    names = ["LABEL_0"] if problem == "regression" else NAMES
    settings = {"id2label": dict(enumerate(names)), "problem_type": PROBLEMS[problem]}
    base = workload.model if name == "gpt2" else family(name).model
    if name == "gpt2":
        base = shutil.copytree(base, tmp_path / "base")
        PreTrainedTokenizerFast.from_pretrained(base, pad_token="<|endoftext|>").save_pretrained(
            base
        )
        settings["pad_token_id"] = 0
    source = make_classifier(tmp_path / "source", base, len(names), **settings)
    paired = name == "bert"
    if paired:
        tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
        tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
        tokenizer.save(str(source / "tokenizer.json"))
    fields = {"text_pair_field": "other"} if paired else {}
    options, train, held_out = preprocess(tmp_path, source, problem, **fields)
    riata("train", **options | layout | {"device": device, "precision": "fp32"})
    riata("gather", run_dir=tmp_path)

    expected = reference.train(
        reference.load_model(source, CLASSIFIER),
        reference.batches(train, TEN_STEPS),
        TEN_STEPS,
        loss_of=lambda model, records: model(**encoded(source, records, paired)).loss,
    )
    tuned = reference.load_model(tmp_path / "model", CLASSIFIER)
    assert_same_training(tmp_path, expected, tuned)
    assert list(tuned.config.id2label.values()) == names

    riata("eval", **options)
    batch = encoded(tmp_path / "model", held_out, paired)
    with torch.no_grad():
        output = tuned.eval()(**batch)
    scores = json.loads((tmp_path / "eval.json").read_text())
    logged = read_metrics(tmp_path, "eval_loss")[-1]
    wanted = expected_scores(problem, output.logits, batch["labels"]) | {"loss": output.loss.item()}
    for key, value in wanted.items():
        assert [scores[key], logged[f"eval_{key}"]] == pytest.approx([value] * 2, abs=1e-4), key


@pytest.mark.parametrize("lora_r", [None, 4])
@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "llama3", "qwen3.5"])
def test_a_language_model_gets_a_head_and_exports_as_a_classifier(family, tmp_path, name, lora_r):
    base = family(name).model
    options, _, held_out = preprocess(tmp_path, base, "single", lora_r=lora_r)
    riata("train", ranks=2, zero=3, **options)
    riata("gather", run_dir=tmp_path, merge=bool(lora_r), output=tmp_path / "whole")
    models = [reference.load_model(tmp_path / "whole", CLASSIFIER)]
    config = AutoConfig.from_pretrained(tmp_path / "whole")
    assert config.architectures == [type(models[0]).__name__]
    assert config.label2id == {name: i for i, name in enumerate(NAMES)}
    if lora_r:
        riata("gather", run_dir=tmp_path)
        fresh = type(models[0]).from_pretrained(base, num_labels=3)
        models.append(PeftModel.from_pretrained(fresh, tmp_path / "model"))
    for model in models:
        loss = model.eval()(**encoded(base, held_out)).loss.item()
        assert column(tmp_path, "eval_loss")[-1] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "problem", "names"),
    [
        (["10", "2", "2.0"], "single", ["2", "10"]),
        (["TRUE", "false", " True "], "single", ["false", "true"]),
        (["1", "2.5", "3"], "regression", ["0"]),
        (["\"['b', 'a']\"", "[]", "['a']"], "multiple", ["a", "b"]),
        (['"[0, 1, 1]"', '"[1, 0, 0]"'], "multiple", ["0", "1", "2"]),
    ],
)
def test_labels_as_a_spreadsheet_holds_them(family, tmp_path, labels, problem, names):
    path = write(tmp_path / "a.csv", "Text,Label\r\n" + "".join(f"a,{x}\r\n" for x in labels))
    make_dataset(tmp_path, model=family("bert").model, train_file=path, task="classify")
    classes = json.loads(read_attribute(tmp_path / "run-0/data.h5", "classes"))
    assert (classes["problem_type"], classes["names"]) == (PROBLEMS[problem], names)


def test_classes_that_look_alike_are_told(family, tmp_path):
    labels = ["café", "cafe\u0301", "good", "Good", "good.", "\uff47ood"]
    path = write(tmp_path / "a.csv", "text,label\n" + "".join(f"a,{x}\n" for x in labels))
    made = make_dataset(tmp_path, model=family("bert").model, train_file=path, task="classify")
    assert made.output.count("looks like another") == 4


def test_wrong_labels_are_refused(family, tmp_path):
    options = {"model": family("bert").model, "task": "classify"}
    for content, more, message in [
        ("text,label\na,x\nb,\n", {}, "a.csv, line 3"),
        ("text,label\na,x\nb,x\n", {}, "fewer than two classes"),
        ("text,kind\na,x\nb,y\n", {}, "--label-field"),
        ("text,label\na,x\nb,1\n", {"problem_type": "regression"}, "needs a number"),
    ]:
        path = write(tmp_path / "a.csv", content)
        assert message in refusal(tmp_path, train_file=path, **options, **more)
