"""tokenizer.json gives the ids and the decoded text that the `tokenizers` library gives."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from support import sample_lines
from support.tokenization import (
    assert_same_as_library,
    characters,
    hub_folder,
    make_llama2_tokenizer,
    make_llama3_tokenizer,
    probe,
    random_texts,
)

HUB = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google/flan-t5-small",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
BUILT = {
    "llama2": make_llama2_tokenizer,
    "mistral": lambda texts: make_llama2_tokenizer(texts, legacy=False),
    "llama3": make_llama3_tokenizer,
    "qwen2": lambda texts: make_llama3_tokenizer(texts, qwen=True),
}


@pytest.fixture(scope="module", params=[*HUB, *BUILT])
def folder(request, tmp_path_factory):
    if request.param in HUB:
        return hub_folder(request.param)
    path = tmp_path_factory.mktemp(request.param)
    BUILT[request.param](random_texts(1500, seed=1)).save(str(path / "tokenizer.json"))
    return path


def long_words():
    generator = random.Random(3)
    alphabets = ["a", "ab", "etaoinshr", " ", "\xa0", " \n", "=-", "19", "语言模型", "\u0301\u0323"]
    return ["".join(generator.choices(letters, k=n)) for letters in alphabets for n in (49, 3000)]


def own_texts():
    """The lines of the files under $RIATA_TEST_CORPUS, for a wider check."""
    corpus = os.environ.get("RIATA_TEST_CORPUS")
    files = sorted(path for path in Path(corpus).rglob("*") if path.is_file()) if corpus else []
    return [line for path in files for line in path.read_text("utf-8").splitlines(keepends=True)]


def test_ids_and_decoded_text_equal_the_library(tmp_path, folder):
    texts = ["", *random_texts(3000, seed=2), *sample_lines(50), *long_words(), *own_texts()]
    # No-break spaces are rewritten, and take with them what joins their grapheme.
    probes = [f"a{c}\xa0{c} " for c in characters()]
    texts += ["".join(probes[start : start + 5]) for start in range(0, len(probes), 5)]
    assert_same_as_library(tmp_path, folder, texts)


def test_t5_as_transformers_saves_it(tmp_path):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(hub_folder("google/flan-t5-small")).save_pretrained(tmp_path)
    texts = random_texts(1000, seed=12)
    assert_same_as_library(tmp_path, tmp_path, texts)

    # What release 4 wrote with legacy=False.
    spec = json.loads((tmp_path / "tokenizer.json").read_bytes())
    spec["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    assert_same_as_library(tmp_path, tmp_path, texts)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openai-community/gpt2", {"bos": 50256, "eos": 50256, "pad": None, "mask": None}),
        ("FacebookAI/roberta-base", {"bos": 0, "eos": 2, "pad": 1, "mask": 50264}),
        ("google-bert/bert-base-cased", {"bos": None, "eos": None, "pad": 0, "mask": 103}),
        ("google/flan-t5-small", {"bos": None, "eos": 1, "pad": 0, "mask": None}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"bos": 1, "eos": 2, "pad": 2, "mask": None}),
    ],
)
def test_special_tokens_of_hub_models(tmp_path, name, expected):
    assert probe(tmp_path, hub_folder(name))["roles"] == expected


def test_a_file_saved_by_a_windows_editor_reads_the_same(tmp_path, tiny_gpt2):
    copy = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    for path in copy.glob("*.json"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    texts = sample_lines(5)
    assert probe(tmp_path, copy, texts) == probe(tmp_path, tiny_gpt2, texts)


def test_more_distinct_words_than_the_cache_holds(tmp_path, tiny_gpt2):
    from tokenizers import Tokenizer

    generator = random.Random(4)
    words = [" " + "".join(generator.choices("aehnorst", k=8)) for _ in range(290_000)]
    checked = "".join(words[:3000] + words[-3000:])
    expected = Tokenizer.from_file(str(tiny_gpt2 / "tokenizer.json")).encode(checked).ids
    ids = probe(tmp_path, tiny_gpt2, [checked, "".join(words), checked])["ids"]
    assert ids[0] == ids[2] == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Rot13"}]}}, '"Rot13"'),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, '"UnicodeScripts"'),
        ({"post_processor": {"type": "Novel"}}, '"Novel"'),
        ({"decoder": {"type": "CTC"}}, '"CTC"'),
        ({"model": {"type": "Morfessor"}}, '"Morfessor"'),
        ({"model": {"vocab": {}, "merges": [], "dropout": 0.1}}, "model.dropout"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, "model.merges[0]"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, "model.vocab.a"),
        ({"model": None}, "model must be an object"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a[b]]"}}}, "nests"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}}}, "parenthesis"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}, "damaged"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, tiny_gpt2, change, named):
    spec = json.loads((tiny_gpt2 / "tokenizer.json").read_text("utf-8"))
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec | change))
    assert named in probe(tmp_path, tmp_path, expect=2)


def test_a_missing_or_cut_file_is_named(tmp_path, tiny_gpt2):
    assert "has no tokenizer.json" in probe(tmp_path, tmp_path, expect=2)
    (tmp_path / "tokenizer.json").write_bytes((tiny_gpt2 / "tokenizer.json").read_bytes()[:900])
    assert "tokenizer.json is not valid JSON" in probe(tmp_path, tmp_path, expect=2)
