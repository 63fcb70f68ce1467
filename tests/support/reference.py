"""The same training, done by transformers and torch.optim.AdamW on one process."""

import functools
import itertools
import math
from dataclasses import dataclass

import pytest

MASK = 2**64 - 1


@functools.cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def require_device(device):
    if device == "cuda" and not has_gpu():
        pytest.skip("there is no GPU")


def scramble(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)


def random_key(seed, *counters):
    return functools.reduce(lambda key, counter: scramble(key ^ counter), counters, scramble(seed))


def shuffled(index, size, key):
    half = max(1, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    while True:
        for number in range(8):
            right = index & mask
            index = (right << half) | ((index >> half) ^ (random_key(key, number, right) & mask))
        if index < size:
            return index


def examples_of(step, count, batch_size, seed=42):
    """The data order, written out again: stored runs depend on its never changing."""
    epoch, batch = divmod(step - 1, math.ceil(count / batch_size))
    places = range(batch * batch_size, min((batch + 1) * batch_size, count))
    return [shuffled(place, count, random_key(seed, epoch)) for place in places]


def batches(examples, options):
    """Gives the examples of a step."""
    size = options["batch_size"]
    return lambda step: [examples[i] for i in examples_of(step, len(examples), size)]


def masked(ids, index, epoch, tokenizer, seed=42):
    """An example with the masks of an epoch. Epochs count from 1, and evaluation is epoch 0."""
    key = random_key(seed, epoch, index, 2)
    special = set(tokenizer.all_special_ids)
    inputs, labels = list(ids), [-100] * len(ids)
    for position, token in enumerate(ids):
        draws = (random_key(key, position, draw) for draw in itertools.count())
        if token in special or next(draws) >= 0.15 * 2**64:
            continue
        labels[position] = token
        fate = next(draws) / 2**64
        if fate < 0.8:
            inputs[position] = tokenizer.mask_token_id
        elif fate < 0.9:
            swaps = (draw % len(tokenizer) for draw in draws)
            inputs[position] = next(swap for swap in swaps if swap not in special)
    return {"input_ids": inputs, "labels": labels}


def collate(examples):
    import torch

    def padded(rows, filler):
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler)

    return {
        "input_ids": padded([example["input_ids"] for example in examples], 0),
        "attention_mask": padded([[1] * len(example["input_ids"]) for example in examples], 0),
        "labels": padded([example["labels"] for example in examples], -100),
    }


def auto_class(config, kind):
    import transformers

    has_towers = "vision_config" in config and kind == "AutoModelForCausalLM"
    return getattr(transformers, "AutoModelForImageTextToText" if has_towers else kind)


def load_model(folder, kind="AutoModelForCausalLM"):
    """Loads a folder in fp32, and fails on a tensor that is missing or has another shape."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    # The other ways to attend leave the soft cap out.
    settings = {"attn_implementation": "eager"} if config.model_type == "gemma2" else {}
    model, report = auto_class(config, kind).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **settings
    )
    assert not report["missing_keys"]
    assert not report["mismatched_keys"]
    return model


def weights_of(model):
    return {name: value.detach().clone() for name, value in model.named_parameters()}


def held_out_loss(model, examples):
    import torch

    with torch.no_grad():
        return model.eval()(**collate(examples)).loss.item()


@dataclass
class Training:
    losses: list
    grad_norms: list
    rates: list
    start: dict
    end: dict

    def distance(self, weights):
        """How far `weights` are from the final ones, over the length of the whole update."""

        def norm(a, b):
            return math.sqrt(sum((a[name] - b[name]).double().square().sum() for name in self.end))

        return norm(weights, self.end) / norm(self.start, self.end)


def language_loss(model, examples):
    return model(**collate(examples)).loss


def train(model, batch_of, options, after_step=None, loss_of=language_loss):
    """Trains as Trainer would with `options`. `batch_of(step)` gives a step's examples."""
    import torch
    from transformers import get_scheduler

    named = {name: value for name, value in model.named_parameters() if value.requires_grad}
    trained = list(named.values())
    exempt = [name for name, value in named.items() if value.dim() == 1 or "bias" in name]
    decayed = ("sinks", "A_log", "router.scale", "per_expert_scale")
    exempt = [name for name in exempt if not name.endswith(decayed) and "magnitude" not in name]
    optimizer = torch.optim.AdamW(
        [
            {"params": [value for name, value in named.items() if name not in exempt]},
            {"params": [named[name] for name in exempt], "weight_decay": 0},
        ],
        lr=options["learning_rate"],
        eps=options.get("adam_epsilon", 1e-8),
        weight_decay=options.get("weight_decay", 0),
    )
    shape = options.get("lr_scheduler", "linear").replace("constant", "constant_with_warmup")
    steps = options["max_steps"]
    schedule = get_scheduler(shape, optimizer, options.get("warmup_steps", 0), steps)
    result = Training([], [], [], weights_of(model), {})
    model.train()
    for step in range(1, steps + 1):
        loss = loss_of(model, batch_of(step))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, options.get("max_grad_norm", 1))
        result.losses.append(loss.item())
        result.grad_norms.append(norm.item())
        result.rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if after_step:
            after_step(model)
    result.end = weights_of(model)
    return result
