"""ROUGE and its stemmer, against rouge-score."""

import json
import random
import re
from pydoc_data.topics import topics

import pytest
from support import run
from support.rouge import reference_rouge

SUFFIXES = (
    "s sses ies ss ied eed ed ing at bl iz y ational tional enci anci izer bli alli entli eli "
    "ousli ization ation ator alism iveness fulness ousness aliti iviti biliti fulli logi icate "
    "ative alize iciti ical ful ness al ance ence er ic able ible ant ement ment ent sion tion ion "
    "ou ism ate iti ous ive ize e ll ally logy fully"
).split()
IRREGULAR = "skies dying lying tying news innings outings cannings howe proceed exceed succeed"


def probe(pairs, folder):
    (folder / "pairs").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    lines = [line.split() for line in run("rouge_probe", folder / "pairs").stdout.splitlines()]
    return [([float(score) for score in line[:4]], line[4:]) for line in lines]


def test_words_and_stems(tmp_path):
    from rouge_score.tokenizers import DefaultTokenizer

    draw = random.Random(0)
    words = sorted(set(re.findall(r"\w+", " ".join(topics.values())))) + IRREGULAR.split()
    for _ in range(20000):
        stem = draw.choices("aeiouybcdlstwxz1", k=draw.randint(0, 5))
        words.append("".join(stem + draw.choices(SUFFIXES, k=draw.randint(1, 2))))
    words += ["İstanbul", "273\u212a", "naïve", "DON'T", "3.14", "snake_case", "東京"]
    [(_, stems)] = probe([[" ".join(words), ""]], tmp_path)
    assert stems == DefaultTokenizer(use_stemmer=True).tokenize(" ".join(words))


def test_scores_of_random_texts(tmp_path):
    draw = random.Random(1)
    words = "rope ropes Roped ring the a herd herding é".split()
    gaps = [" "] * 8 + [". ", "!\t", "? ", ".", "\n", "\r\n", "\n\n", ", ", '." ']

    def text():
        return "".join(draw.choice(words) + draw.choice(gaps) for _ in range(draw.randint(0, 30)))

    pairs = [[text(), text()] for _ in range(500)]
    for pair, (scores, _) in zip(pairs, probe(pairs, tmp_path), strict=True):
        assert scores == pytest.approx(reference_rouge(*pair), abs=1e-12), pair


def test_lsum_forgives_the_order_of_sentences_and_l_does_not(tmp_path):
    pair = ["The herd waits. A rider crosses.", "A rider crosses. The herd waits."]
    [(scores, _)] = probe([pair], tmp_path)
    assert scores == [1, 0.8, 0.5, 1]
