"""Each part of a tokenizer.json by itself, with every setting, against the `tokenizers` library."""

import itertools
import json

import pytest
from support.tokenization import LLAMA3_SPLIT, assert_same_as_library, characters, random_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
TEXTS = random_texts(500, seed=5)


def revealing_tokenizer(normalizer=None, pre_tokenizer=None):
    """Its ids spell out every byte and every end of a word, so that no difference can hide."""
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocab, [], end_of_word_suffix="\x7f", byte_fallback=True))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_special_tokens(["</s>"])
    return tokenizer


def check(tmp_path, tokenizer, texts=TEXTS):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_as_library(tmp_path, tmp_path, texts)


NORMALIZERS = [
    *(kind() for kind in (norm.NFC, norm.NFD, norm.NFKC, norm.NFKD)),
    *(kind() for kind in (norm.Lowercase, norm.Nmt, norm.StripAccents, norm.BertNormalizer)),
    norm.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False),
    norm.BertNormalizer(strip_accents=True, lowercase=False),
    norm.Strip(),
    norm.Strip(left=False),
    norm.Prepend("▁"),
    norm.Replace("..", "…"),
    norm.Replace(Regex(r"\s+"), " "),
    norm.Replace(Regex(r"a*"), "-"),
    norm.Replace(Regex(r"^ | $"), ""),
]
PRE_TOKENIZERS = [
    pre.BertPreTokenizer(),
    pre.Whitespace(),
    pre.Digits(individual_digits=True),
    pre.ByteLevel(),
    pre.Split(Regex(LLAMA3_SPLIT), "isolated"),
    pre.Split(Regex(LLAMA3_SPLIT.replace("{1,3}", "")), "isolated"),
    pre.WhitespaceSplit(),
    pre.Digits(),
    pre.CharDelimiterSplit("e"),
    pre.ByteLevel(add_prefix_space=False, use_regex=False),
    pre.Sequence([pre.Punctuation(), pre.ByteLevel(), pre.Digits()]),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
    pre.Split(Regex(r"\w+|\d"), "isolated"),
    *(pre.Punctuation(behavior) for behavior in BEHAVIORS),
    *(
        pre.Split(pattern, behavior, invert)
        for pattern, behavior, invert in itertools.product(
            [" ", Regex(r"[.\s]|a*")], BEHAVIORS, [False, True]
        )
    ),
    *(
        pre.Metaspace(prepend_scheme=scheme, split=split)
        for scheme, split in itertools.product(["always", "first", "never"], [False, True])
    ),
]


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=lambda part: type(part).__name__)
def test_normalizer(tmp_path, normalizer):
    check(tmp_path, revealing_tokenizer(normalizer=normalizer))


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=lambda part: type(part).__name__)
def test_pre_tokenizer(tmp_path, pre_tokenizer):
    check(tmp_path, revealing_tokenizer(pre_tokenizer=pre_tokenizer))


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS[3:6], ids=["gpt2", "llama3", "qwen2"])
def test_the_ascii_scanners_on_every_short_text(tmp_path, pre_tokenizer):
    texts = ["".join(text) for text in itertools.product("sL1 \t\n'.é\xa0", repeat=4)]
    check(tmp_path, revealing_tokenizer(pre_tokenizer=pre_tokenizer), texts)


@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(tmp_path, normalized):
    tokenizer = revealing_tokenizer(norm.Lowercase(), pre.Metaspace(prepend_scheme="first"))
    names = []
    for number, flags in enumerate(itertools.product([False, True], repeat=3)):
        settings = dict(zip(["single_word", "lstrip", "rstrip"], flags, strict=True))
        names += [f"Tok{number}", f"<é{number}>"]
        tokenizer.add_tokens([AddedToken(names[-2], normalized=normalized, **settings)])
        tokenizer.add_special_tokens([AddedToken(names[-1], normalized=normalized, **settings)])
    tokenizer.add_tokens([AddedToken(name, normalized=normalized) for name in ("To", "k1<", "...")])
    check(tmp_path, tokenizer, random_texts(2000, seed=6, extra=[*names, "tok0", "TOK5"]))


def trained(model, trainer, decoder=None, **settings):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre.WhitespaceSplit()
    tokenizer.decoder = decoder
    settings |= {"vocab_size": 500, "special_tokens": ["<unk>"], "show_progress": False}
    ascii_texts = [text.encode("ascii", "ignore").decode() for text in random_texts(400, seed=7)]
    tokenizer.train_from_iterator(ascii_texts, trainer(**settings))
    return tokenizer


def unigram_with_byte_fallback():
    model = json.loads(trained(models.Unigram(), trainers.UnigramTrainer).to_str())["model"]
    # Some bytes are missing, so that some text is unknown after all.
    pieces = [*map(tuple, model["vocab"]), *((f"<0x{byte:02X}>", 0.0) for byte in range(0xF0))]
    return Tokenizer(models.Unigram(pieces, 0, byte_fallback=True))


def bpe_that_merges_across_spaces():
    vocab = {token: i for i, token in enumerate(["▁", "e", "t", "a", "e▁", "▁t", "e▁a"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("e", "▁"), ("▁", "t"), ("e▁", "a")]))
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    return tokenizer


MODELS = {
    "bpe-drops-unknown": lambda: trained(models.BPE(), trainers.BpeTrainer),
    "bpe-unknown": lambda: trained(models.BPE(unk_token="<unk>"), trainers.BpeTrainer),
    "bpe-fused": lambda: trained(models.BPE(unk_token="<unk>", fuse_unk=True), trainers.BpeTrainer),
    "bpe-suffix": lambda: trained(
        models.BPE(), trainers.BpeTrainer, decoders.BPEDecoder(), end_of_word_suffix="</w>"
    ),
    "bpe-prefix": lambda: trained(
        models.BPE(),
        trainers.BpeTrainer,
        decoders.WordPiece(cleanup=False),
        continuing_subword_prefix="##",
    ),
    "bpe-across-spaces": bpe_that_merges_across_spaces,
    "unigram-bytes": unigram_with_byte_fallback,
    "word-level": lambda: trained(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer),
}


@pytest.mark.parametrize("name", MODELS)
def test_model(tmp_path, name):
    check(tmp_path, MODELS[name]())


@pytest.mark.parametrize(
    "part", NORMALIZERS[:8] + PRE_TOKENIZERS[:5], ids=lambda part: type(part).__name__
)
def test_characters_from_all_of_unicode(tmp_path, part):
    texts = [f"a{character}\u0323" for character in characters()]
    key = "normalizer" if isinstance(part, norm.Normalizer) else "pre_tokenizer"
    check(tmp_path, revealing_tokenizer(**{key: part}), texts)
