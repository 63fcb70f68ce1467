"""A model with its data, ready for riata-train."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from . import reference
from .launch import read_metrics, riata


@dataclass
class Workload:
    model: Path
    dataset: Path
    train_examples: list
    eval_examples: list

    @classmethod
    def causal(cls, model, folder, train_lines, eval_lines=()):
        files = {}
        for name, lines in {"train_file": train_lines, "eval_file": eval_lines}.items():
            if lines:
                files[name] = folder / f"{name}.txt"
                files[name].write_text("\n".join(lines) + "\n", encoding="utf-8")
        riata("preprocess", model=model, run_dir=folder, **files)
        return cls(
            model,
            folder / "data.h5",
            reference.causal_examples(model, train_lines),
            reference.causal_examples(model, eval_lines),
        )

    def train(self, run_dir, **options):
        options = {"model": self.model, "dataset": self.dataset, "device": "cpu"} | options
        return riata("train", run_dir=run_dir, **options)

    def reference(self, options, after_step=None):
        batches = reference.batches_of(self.train_examples, options["batch_size"])
        return reference.train(reference.load_model(self.model), batches, options, after_step)


def gathered_model(run_dir):
    riata("gather", run_dir=run_dir)
    return reference.load_model(run_dir / "model")


def column(run_dir, key):
    return [record[key] for record in read_metrics(run_dir, key)]


def assert_same_training(run_dir, expected, model=None):
    """Compares as known faults demand: losses, gradient norms and weights, to 1e-5."""
    assert column(run_dir, "learning_rate") == pytest.approx(expected.rates, rel=1e-12)
    assert column(run_dir, "loss") == pytest.approx(expected.losses, rel=1e-5)
    assert column(run_dir, "grad_norm") == pytest.approx(expected.grad_norms, rel=1e-5)
    assert expected.distance(reference.weights_of(model or gathered_model(run_dir))) < 1e-5
