"""riata-tokenizer learns what the `tokenizers` library learns, on any number of ranks."""

import json
import random

import pytest
from support import riata, sample_lines
from support.tokenization import assert_same_as_library, probe, random_texts

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
# Special tokens are left out, since only Riata's trainer sees them as such.
TEXTS = [text.replace("<", "") + "." for text in random_texts(700, seed=9)] + ["aaaaaaa ababab"]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "texts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory, records):
    run_dir = tmp_path_factory.mktemp("run")
    riata("tokenizer", train_file=records, vocab_size=1200, run_dir=run_dir)
    return run_dir / "tokenizer"


def test_it_learns_the_merges_that_the_library_learns(trained):
    from tokenizers import ByteLevelBPETokenizer, Tokenizer

    reference = ByteLevelBPETokenizer()
    reference.train_from_iterator(
        TEXTS, vocab_size=1200, min_frequency=0, special_tokens=SPECIAL, show_progress=False
    )
    ours = json.loads(Tokenizer.from_file(str(trained / "tokenizer.json")).to_str())["model"]
    expected = json.loads(reference.to_str())["model"]
    assert len(ours["vocab"]) == 1200
    assert ours["merges"] == expected["merges"]
    assert ours["vocab"] == expected["vocab"]


@pytest.mark.parametrize("ranks", [2, 5])
def test_the_files_do_not_depend_on_the_ranks(tmp_path, trained, records, ranks):
    riata("tokenizer", ranks=ranks, train_file=records, vocab_size=1200, run_dir=tmp_path)
    for path in trained.iterdir():
        assert (tmp_path / "tokenizer" / path.name).read_bytes() == path.read_bytes()


def test_transformers_loads_it_with_robertas_special_tokens(tmp_path, trained):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(trained)
    roles = {"bos": 0, "pad": 1, "eos": 2, "mask": 4}
    assert {role: getattr(tokenizer, f"{role}_token_id") for role in roles} == roles
    texts = random_texts(300, seed=10)
    ours = assert_same_as_library(tmp_path, trained, texts)
    assert ours["ids"] == tokenizer(texts)["input_ids"]
    assert ours["roles"] == roles
    assert tokenizer(" <mask>")["input_ids"] == [0, 4, 2]
    assert tokenizer.decode(tokenizer("naïve 語 .")["input_ids"]) == "<s>naïve 語 .</s>"


def test_a_rerun_trains_only_after_a_change(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("\n".join(sample_lines(50)), encoding="utf-8")
    result = tmp_path / "run/tokenizer/tokenizer.json"

    def train(**options):
        options = {"vocab_size": 300} | options
        return riata("tokenizer", train_file=text, run_dir=tmp_path / "run", **options).output

    train()
    first = result.stat().st_mtime_ns
    assert "up to date" in train()
    assert result.stat().st_mtime_ns == first

    text.write_text("\n".join(sample_lines(50)) + " zyx" * 500, encoding="utf-8")
    assert "train_file" in train()
    assert "Ġzyx" in json.loads(result.read_bytes())["model"]["vocab"]

    (tmp_path / "run/checkpoints/step-1").mkdir(parents=True)
    assert "vocab_size was 300 and is now 280" in train(vocab_size=280, expect=2)
    assert len(json.loads(result.read_bytes())["model"]["vocab"]) == 300
    train(vocab_size=280, overwrite=True)
    assert len(json.loads(result.read_bytes())["model"]["vocab"]) == 280


def test_a_tokenizer_of_the_users_is_kept(tmp_path, text_file):
    (tmp_path / "tokenizer").mkdir()
    (tmp_path / "tokenizer/tokenizer.json").write_text("mine")
    result = riata("tokenizer", train_file=text_file, vocab_size=300, run_dir=tmp_path, expect=2)
    assert "--overwrite" in result.stderr
    assert (tmp_path / "tokenizer/tokenizer.json").read_text() == "mine"


def test_less_text_than_ranks_gives_a_smaller_vocabulary(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("abc<unk>")
    result = riata("tokenizer", ranks=3, train_file=text, vocab_size=4096, run_dir=tmp_path)
    assert "263, short of --vocab-size" in result.output
    assert probe(tmp_path, tmp_path / "tokenizer", ["abc"])["ids"] == [[0, 262, 2]]


def test_one_word_of_a_megabyte(tmp_path):
    text = tmp_path / "genome.txt"
    text.write_text("".join(random.Random(11).choices("ACGT", k=2**20)))
    riata("tokenizer", train_file=text, vocab_size=600, run_dir=tmp_path)
    assert probe(tmp_path, tmp_path / "tokenizer")["vocab_size"] == 600


@pytest.mark.parametrize(
    ("content", "size", "message"),
    [
        (b"fine\n" * 40 + b"broken \xff\n", 300, "line 41"),
        (b"<s></s>", 300, "no text"),
        (b"fine\n", 100, "261"),
        (b"fine\n", None, "--vocab-size"),
    ],
    ids=["invalid-utf8", "no-text", "too-small", "no-size"],
)
def test_bad_input_is_one_message_and_leaves_nothing(tmp_path, content, size, message):
    text = tmp_path / "text.txt"
    text.write_bytes(content)
    run_dir = tmp_path / "run"
    result = riata(
        "tokenizer", ranks=2, train_file=text, vocab_size=size, run_dir=run_dir, expect=2
    )
    assert result.stderr.count(message) == 1
    assert not list(run_dir.glob("tokenizer*"))
