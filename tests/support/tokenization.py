"""Compares Riata's tokenizer with the `tokenizers` library, and makes awkward text to do it on."""

import json
import os
import random
from pathlib import Path

import pytest

from .launch import run
from .models import sample_lines

LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

BLOCKS = [
    (0x00, 0x7F),
    (0x80, 0x24F),  # Latin
    (0x300, 0x36F),  # combining marks
    (0x370, 0x52F),  # Greek and Cyrillic
    (0x590, 0x6FF),  # Hebrew and Arabic
    (0x900, 0xDFF),  # India
    (0xE00, 0xFFF),  # Thai, Lao and Tibetan
    (0x1100, 0x11FF),  # Hangul's letters
    (0x1E00, 0x1FFF),
    (0x2000, 0x218F),  # odd spaces, punctuation and letter-like signs
    (0x3000, 0x33FF),  # kana and squared words
    (0x4E00, 0x4FFF),
    (0xAC00, 0xAD00),
    (0xFB00, 0xFFFF),  # ligatures and full-width forms
    (0x1D400, 0x1D7FF),
    (0x1F1E6, 0x1FAFF),  # flags and emoji
    (0xE000, 0x1FFFF),
]
FRAGMENTS = [
    *" \t\n\r\v\f\x00\x1c\x85\xa0\u180e\u2003\u200b\u200d\u2028\u3000\ufe0f\ufeff\ufffd\u2581",
    *"  |   |\r\n|\n\n| \n |...|....|-----|000|12345|e\u0301|\u0130|\u03a3|'\u017f|\ufb01".split(
        "|"
    ),
    *"'s 't 're 've 'm 'll 'd 'S 'LL 'r n't ##ing do not , . ? ! ' <0x0A>".split(),
    *"<s> </s> <unk> <mask> <pad> [MASK] [SEP] <|endoftext|> <|im_start|> <extra_id_1>".split(),
    "\U0001f468\u200d\U0001f469\u200d\U0001f467",
    "\U0001f44d\U0001f3fd",
]


def hub_folder(name):
    from huggingface_hub import snapshot_download

    files = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    try:
        folder = Path(snapshot_download(name, allow_patterns=files))
    except OSError as error:
        if os.environ.get("RIATA_REQUIRE_DOWNLOADS"):
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return folder


def random_texts(count, seed, extra=()):
    """Seeded mixtures of words, scripts, emoji, marks, odd spaces, special tokens and `extra`."""
    generator = random.Random(seed)
    lines = sample_lines(50, seed, max_words=6)
    fragments = [*FRAGMENTS, *list(extra) * 4]

    def part():
        kind = generator.random()
        if kind < 0.2:
            return generator.choice(lines)
        if kind < 0.35:
            return " "
        if kind < 0.65:
            return generator.choice(fragments)
        first, last = generator.choice([*BLOCKS, *BLOCKS[:1] * 6])
        return "".join(chr(generator.randint(first, last)) for _ in range(generator.randint(1, 6)))

    return ["".join(part() for _ in range(generator.randint(0, 14))) for _ in range(count)]


def characters():
    """A sample of Unicode, or with RIATA_TEST_ALL_UNICODE=1 all the planes that are in use."""
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200), 0x10FFFF]
    if not os.environ.get("RIATA_TEST_ALL_UNICODE"):
        codes = random.Random(8).sample(codes, 3000)
    return [chr(code) for code in codes]


def probe(scratch, folder, texts=(), ids=(), expect=0):
    """What Riata makes of `texts` and `ids`: a dictionary, or with `expect` the error's text."""
    request = scratch / "request.json"
    request.write_text(json.dumps([{"folder": str(folder), "texts": texts, "ids": ids}]))
    result = run("tokenizer_probe", request, expect=expect)
    return result.stderr if expect else json.loads(result.stdout)


def assert_same_as_library(scratch, folder, texts):
    """Checks the ids of `texts`, and the decoded text of those ids and of random ones."""
    from tokenizers import Tokenizer

    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = max(reference.get_vocab().values()) + 1
    encoded = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    generator = random.Random(size)
    ids = encoded + [
        [generator.randrange(limit) for _ in range(12)] for limit in [400, size + 2] * 100
    ]
    ours = probe(scratch, folder, texts, ids)
    assert ours["vocab_size"] == size
    for text, got, expected in zip(texts, ours["ids"], encoded, strict=True):
        assert got == expected, ascii(text[:500])
    for key, skip in (("with_special", False), ("without_special", True)):
        for got, expected in zip(ours[key], reference.decode_batch(ids, skip), strict=True):
            assert got == expected
    return ours


def _trained_bpe(pre_tokenizer, texts, **settings):
    from tokenizers import Tokenizer, models, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(show_progress=False, **settings))
    return json.loads(tokenizer.to_str())["model"]


def make_llama2_tokenizer(texts, vocab_size=1500, legacy=True):
    """BPE over whole texts with byte fallback. Mistral's newer files are `legacy=False`."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    special = ["<unk>", "<s>", "</s>"]
    model = _trained_bpe(
        pre_tokenizers.Metaspace(),
        texts,
        vocab_size=vocab_size,
        limit_alphabet=200,
        special_tokens=special + [f"<0x{byte:02X}>" for byte in range(256)],
    )
    vocab, merges = model["vocab"], [tuple(merge) for merge in model["merges"]]
    for merge in (("▁", "▁"), ("▁▁", "▁"), ("▁▁", "▁▁")):
        vocab["".join(merge)] = len(vocab)
        merges.insert(40, merge)
    tokenizer = Tokenizer(
        models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    if legacy:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return tokenizer


def make_llama3_tokenizer(texts, vocab_size=1500, qwen=False):
    """Byte-level BPE behind Llama 3's split pattern, or Qwen2's with its NFC."""
    from tokenizers import (
        Regex,
        Tokenizer,
        decoders,
        models,
        normalizers,
        pre_tokenizers,
        processors,
    )

    pattern = LLAMA3_SPLIT.replace("{1,3}", "") if qwen else LLAMA3_SPLIT
    split = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    model = _trained_bpe(split, texts, vocab_size=vocab_size, initial_alphabet=alphabet)
    # Without every fifth merge, some tokens can be reached only as whole words.
    merges = [tuple(merge) for i, merge in enumerate(model["merges"]) if i % 5 != 4]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, ignore_merges=not qwen))
    tokenizer.pre_tokenizer = split
    tokenizer.decoder = decoders.ByteLevel()
    begin = "<|begin_of_text|>"
    tokenizer.add_special_tokens([begin, "<|endoftext|>", "<|im_start|>"])
    if qwen:
        tokenizer.normalizer = normalizers.NFC()
    else:
        template = processors.TemplateProcessing(
            f"{begin} $A", special_tokens=[(begin, tokenizer.token_to_id(begin))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer
