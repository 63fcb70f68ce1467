"""ROUGE as the rouge-score package gives it, with the manual's rule for sentences."""

import re

VARIANTS = ["rouge1", "rouge2", "rougeL", "rougeLsum"]


def reference_rouge(prediction, reference):
    """The four F-measures, from 0 to 1."""
    from rouge_score.rouge_scorer import RougeScorer

    texts = (re.sub(r"(?<=[.!?])[ \t]", "\n", text) for text in (reference, prediction))
    scores = RougeScorer(VARIANTS, use_stemmer=True).score(*texts)
    return [scores[name].fmeasure for name in VARIANTS]


def mean_rouge(predictions):
    """What eval.json should hold for these lines of predictions.jsonl."""
    rows = [reference_rouge(line["prediction"], line["reference"]) for line in predictions]
    return {name: 100 * sum(row[i] for row in rows) / len(rows) for i, name in enumerate(VARIANTS)}
