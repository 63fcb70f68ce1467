"""Tiny models whose answers vary, prompts for them, and transformers' own answers."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import reference
from .families import CAUSAL, SEQ2SEQ, make_family
from .launch import riata
from .models import make_tiny_gpt2, sample_lines

# With the usual small weights a random model only repeats its last token.
LIVELY = {"initializer_range": 0.3}
# transformers sizes a T5 decoder's cache by the encoder's layers, so those mustn't be fewer.
LIVELY_T5 = {"initializer_factor": 2.0, "num_layers": 3}
# So many stop tokens end answers at many different lengths.
STOPS = list(range(20, 330, 11))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def read_scores(run_dir):
    return json.loads((run_dir / "eval.json").read_text())


def configure(model, **changes):
    path = model / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@dataclass
class Quiz:
    """A model, and a prime number of uneven questions with answers, all held out."""

    model: Path
    kind: str
    tokenizer: object
    records: list
    data_options: dict
    dataset: Path

    @classmethod
    def make(cls, folder, family):
        from transformers import PreTrainedTokenizerFast

        model, kind = folder / "model", SEQ2SEQ if "t5" in family else CAUSAL
        if family == "gpt2":
            make_tiny_gpt2(model, **LIVELY)
        elif "gemma" in family:  # whose large tied embeddings would repeat a token all the same
            make_family(model, family, tie_word_embeddings=False, **LIVELY)
        else:
            make_family(model, family, **(LIVELY_T5 if kind == SEQ2SEQ else LIVELY))
        tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
        configure(model, eos_token_id=[tokenizer.eos_token_id, *STOPS])
        pairs = zip(sample_lines(13, seed=3), sample_lines(13, seed=4, max_words=8), strict=True)
        records = [{"q": question, "a": f" {answer}"} for question, answer in pairs]
        file = folder / "quiz.jsonl"
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
        options = {"train_file": file, "eval_file": file}
        options |= {"source_template": "{q}", "target_template": "{a}"}
        riata("preprocess", model=model, run_dir=folder, **options)
        return cls(model, kind, tokenizer, records, options, folder / "data.h5")

    def load(self, folder=None):
        return reference.load_model(folder or self.model, self.kind).eval()

    def evaluate(self, run_dir, **options):
        options = {"model": self.model, "dataset": self.dataset, "device": "cpu"} | options
        return riata("eval", run_dir=run_dir, **options)

    def examples(self):
        for record in self.records:
            prompt = self.tokenizer(record["q"]).input_ids
            target = self.tokenizer(record["a"], add_special_tokens=False).input_ids
            target.append(self.tokenizer.eos_token_id)
            if self.kind == SEQ2SEQ:
                yield {"input_ids": prompt, "labels": target}
            else:
                yield {"input_ids": prompt + target, "labels": [-100] * len(prompt) + target}

    def loss(self, model):
        return reference.held_out_loss(model, list(self.examples()))

    def answer(self, model, prompt, **settings):
        """The new tokens that `generate` gives for a text or for ids."""
        import torch

        ids = torch.tensor(
            [self.tokenizer(prompt).input_ids if isinstance(prompt, str) else prompt]
        )
        output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **settings)
        return output[0, 1 if self.kind == SEQ2SEQ else ids.shape[1] :].tolist()

    def answers(self, model, **settings):
        return [self.answer(model, record["q"], **settings) for record in self.records]

    def text(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=True)
