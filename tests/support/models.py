"""Seeded text, and tiny Hugging Face folders made by the reference libraries."""

import random

WORDS = (
    "the a rope ring horse rider herd river valley dust evening morning long quiet brown "
    "throws follows crosses gathers waits turns under over beyond and then slowly again "
    "café naïve 12 407 don't it's"
).split()

END_OF_TEXT = "<|endoftext|>"


def sample_lines(count, seed=0, max_words=40):
    """Sentences of uneven length. Common words are much more common, so a model can learn."""
    generator = random.Random(seed)
    weights = [1 / (rank + 1) for rank in range(len(WORDS))]
    lengths = [generator.randint(1, max_words) for _ in range(count)]
    return [" ".join(generator.choices(WORDS, weights, k=n)).capitalize() + "." for n in lengths]


def make_tokenizer(folder, vocab_size=331, seed=0):
    """Trains a byte-level BPE with GPT-2's pipeline, saves it in `folder` and returns it."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(sample_lines(200, seed), trainer)
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END_OF_TEXT, eos_token=END_OF_TEXT
    )
    wrapped.save_pretrained(folder)
    return wrapped


def make_tiny_gpt2(folder, seed=0, **config):
    """Saves a random two-layer GPT-2 without dropout, and its tokenizer. Returns `folder`."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    tokenizer = make_tokenizer(folder)
    settings = {
        "vocab_size": len(tokenizer),
        "n_positions": 320,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "attn_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "resid_pdrop": 0.0,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    torch.manual_seed(seed)
    model = GPT2LMHeadModel(GPT2Config(**(settings | config)))
    # Fresh biases are all 0 and norm weights all 1, which would hide a mix-up among them.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder
