"""A model with its data, ready for riata-train."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import reference
from .families import CAUSAL, MASKED, SEQ2SEQ
from .launch import read_metrics, riata
from .models import sample_lines

# Ten steps of seven cross into a second epoch, past a short batch. The epsilon keeps Adam from
# blowing up the rounding in gradients that should be zero, such as those of the keys' biases.
TEN_STEPS = {
    "batch_size": 7,
    "max_steps": 10,
    "learning_rate": 3e-3,
    "adam_epsilon": 1e-5,
    "warmup_steps": 2,
    "weight_decay": 0.3,
    "max_grad_norm": 0.5,
}


def uneven_lines():
    """53 lines, two of them over 256 tokens."""
    return sample_lines(51, seed=1) + [" ".join(sample_lines(16, seed))[:850] for seed in (5, 6)]


def summary_of(line):
    return " ".join(line.split()[::2])


def tokenized(tokenizer, kind, line):
    ids = tokenizer(line).input_ids
    if kind == SEQ2SEQ:
        return {"input_ids": ids, "labels": tokenizer(summary_of(line)).input_ids}
    if kind == CAUSAL:
        ids.append(tokenizer.eos_token_id)
    return {"input_ids": ids, "labels": ids}


@dataclass
class Workload:
    model: Path
    kind: str
    tokenizer: object
    dataset: Path
    train_examples: list
    eval_examples: list

    @classmethod
    def make(cls, model, folder, train_lines, eval_lines=(), kind=CAUSAL):
        """Riata and transformers each tokenise the lines for themselves."""
        from transformers import PreTrainedTokenizerFast

        options = {}
        for name, lines in {"train_file": train_lines, "eval_file": eval_lines}.items():
            if lines:
                records = [json.dumps({"text": line, "short": summary_of(line)}) for line in lines]
                options[name] = folder / f"{name}.jsonl"
                options[name].write_text("\n".join(records) + "\n")
        if kind == SEQ2SEQ:
            options |= {"source_template": "{text}", "target_template": "{short}"}
            options |= {"max_length": 512, "max_target_length": 512}
        riata("preprocess", model=model, run_dir=folder, **options)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
        train_examples = [tokenized(tokenizer, kind, line) for line in train_lines]
        eval_examples = [tokenized(tokenizer, kind, line) for line in eval_lines]
        if kind == MASKED:
            eval_examples = [
                reference.masked(example["input_ids"], index, 0, tokenizer)
                for index, example in enumerate(eval_examples)
            ]
        return cls(model, kind, tokenizer, folder / "data.h5", train_examples, eval_examples)

    def train(self, run_dir, **options):
        options = {"model": self.model, "dataset": self.dataset, "device": "cpu"} | options
        return riata("train", run_dir=run_dir, **options)

    def load(self, folder=None):
        return reference.load_model(folder or self.model, self.kind)

    def reference(self, options, model=None, after_step=None):
        count, size = len(self.train_examples), options["batch_size"]

        def batch_of(step):
            chosen = {i: self.train_examples[i] for i in reference.examples_of(step, count, size)}
            if self.kind != MASKED:
                return list(chosen.values())
            epoch = math.ceil(step / math.ceil(count / size))
            return [
                reference.masked(example["input_ids"], index, epoch, self.tokenizer)
                for index, example in chosen.items()
            ]

        return reference.train(model or self.load(), batch_of, options, after_step)


def gathered_model(run_dir, kind=CAUSAL):
    riata("gather", run_dir=run_dir)
    return reference.load_model(run_dir / "model", kind)


def column(run_dir, key):
    return [record[key] for record in read_metrics(run_dir, key)]


def assert_same_training(run_dir, expected, model=None):
    """Compares as known faults demand: losses, gradient norms and weights, to 1e-5."""
    assert column(run_dir, "learning_rate") == pytest.approx(expected.rates, rel=1e-12)
    assert column(run_dir, "loss") == pytest.approx(expected.losses, rel=1e-5)
    assert column(run_dir, "grad_norm") == pytest.approx(expected.grad_norms, rel=1e-5)
    assert expected.distance(reference.weights_of(model or gathered_model(run_dir))) < 1e-5
