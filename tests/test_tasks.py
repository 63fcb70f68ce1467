"""Templates, labels and truncation for sft, seq2seq and mlm, and columns of ids."""

from itertools import chain

import pytest
from support import sample_lines
from support.preprocessing import (
    labelled_runs,
    library_tokenizer,
    make_dataset,
    refusal,
    save_tokenizer,
    write,
)
from support.tokenization import hub_folder, make_llama2_tokenizer

EOS = "<|endoftext|>"
LONG = " ".join(sample_lines(20, seed=8))


@pytest.fixture(scope="module")
def gpt2():
    return hub_folder("openai-community/gpt2")


def test_templates_reach_into_records(tmp_path, tiny_gpt2):
    record = {
        "a.b": "dot",
        "n": 1.5,
        "none": None,
        "list": ["x", "y"],
        "in": [{"k": 1}, {"k": "{n}"}],
    }
    made = make_dataset(
        tmp_path,
        model=tiny_gpt2,
        train_file=write(tmp_path / "a.jsonl", [record]),
        source_template=r"{{{a.b}}}\t{n}|{none}|{list}|{in.0.k}|{in.-1.k}\\n",
    )
    text = library_tokenizer(tiny_gpt2).decode(made.train.tokens[0])
    assert (made.task, text) == ("causal", "{dot}\t1.5||x y|1|{n}\\n")
    for field, cause in [
        ("in.2.k", '"in" is a list of 2'),
        ("in.0.j", '"in.0" has "k"'),
        ("in", "holds an object"),
        ("nope", 'the record has "a.b", "n", "none", "list", "in"'),
    ]:
        assert cause in refusal(
            tmp_path, model=tiny_gpt2, train_file=tmp_path / "a.jsonl", text_field=field
        )


@pytest.mark.parametrize(
    ("source", "labelled"),
    [("Q: {q}\nA:", "Paris"), ("Q: {q}\n\n", "Paris"), ("Q: {q}\nA: ", " Paris")],
)
def test_only_the_answer_and_its_eos_have_labels(tmp_path, gpt2, source, labelled):
    path = write(tmp_path / "a.jsonl", [{"q": "Capital?", "a": "Paris"}])
    made = make_dataset(
        tmp_path,
        model=gpt2,
        train_file=path,
        eval_file=path,
        source_template=source,
        target_template="{a}",
    )
    tokenizer = library_tokenizer(gpt2)
    assert made.train.tokens == [tokenizer.encode(source.format(q="Capital?") + "Paris" + EOS).ids]
    assert labelled_runs(tokenizer, *made.train.tokens, *made.train.is_target) == [labelled + EOS]
    assert (made.task, made.eval.references) == ("sft", ["Paris"])
    assert f"[[{labelled}{EOS}]]" in made.output


@pytest.mark.parametrize("kind", ["gpt2", "llama2"])
def test_truncation_shortens_the_longest_field(tmp_path, gpt2, kind):
    folder, bos, eos = gpt2, "", EOS
    if kind == "llama2":
        folder = save_tokenizer(tmp_path / kind, make_llama2_tokenizer([LONG]), eos_token="</s>")
        bos, eos = "<s> ", "</s>"
    records = [
        {"task": "the rope", "text": LONG, "answer": "the ring"},
        {"task": LONG, "text": "the rope", "answer": LONG},
        {"task": "a", "text": "b", "answer": ""},
    ]
    path = write(tmp_path / "a.jsonl", records)
    options = {
        "model": folder,
        "train_file": path,
        "eval_file": path,
        "source_template": "Do {task} on {text}\nSay\n",
        "target_template": "{answer}\nDone",
    }
    made = make_dataset(tmp_path, max_length=70, **options)
    tokenizer = library_tokenizer(folder)
    first, second = (tokenizer.decode(ids, skip_special_tokens=False) for ids in made.train.tokens)
    assert [len(ids) for ids in made.train.tokens] == [70, 70]
    assert first.startswith(f"{bos}Do the rope on {LONG[:40]}")
    assert first.endswith(f"\nSay\nthe ring\nDone{eos}")
    assert f" on the rope\nSay\n{LONG[:20]}" in second and second.endswith(f"\nDone{eos}")
    assert labelled_runs(tokenizer, made.train.tokens[0], made.train.is_target[0]) == [
        f"the ring\nDone{eos}"
    ]
    assert 25 <= sum(made.train.is_target[1]) <= 35
    assert made.eval.references == ["the ring\nDone", LONG + "\nDone"]
    assert "2 cut to fit; 1 dropped as empty" in made.output

    made = make_dataset(tmp_path, max_length=70, max_target_length=12, **options)
    assert (len(made.train.tokens[1]), sum(made.train.is_target[1])) == (70, 12)
    message = refusal(tmp_path, max_length=6, **options)
    assert "no example with a label" in message and "2 dropped, since cutting" in message


def test_seq2seq_equals_the_tokenizers_own_truncation(tmp_path):
    folder = hub_folder("google/flan-t5-small")
    lines = sample_lines(40, seed=9)
    records = [
        {"article": [a, b], "tldr": [b]} for a, b in zip(lines[::2], lines[1::2], strict=True)
    ]
    path = write(tmp_path / "a.jsonl", records)
    made = make_dataset(
        tmp_path,
        model=folder,
        train_file=path,
        eval_file=path,
        source_template="Summarize: {article}",
        target_template="{tldr.0}",
        max_length=48,
        max_target_length=16,
        ranks=2,
    )
    tokenizer = library_tokenizer(folder)

    def encode(text, limit):
        tokenizer.enable_truncation(limit)
        return tokenizer.encode(text).ids

    assert made.task == "seq2seq" and "cut to fit" in made.output
    assert made.eval.references == [record["tldr"][0] for record in records]
    for record, tokens, flags in zip(records, made.train.tokens, made.train.is_target, strict=True):
        source = encode("Summarize: " + " ".join(record["article"]), 48)
        target = encode(record["tldr"][0], 16)
        assert (tokens, flags) == (source + target, [0] * len(source) + [1] * len(target))


@pytest.mark.parametrize("concatenate", [False, True])
def test_each_mlm_example_stands_between_the_special_tokens(tmp_path, text_file, concatenate):
    folder = hub_folder("FacebookAI/roberta-base")
    options = {"model": folder, "train_file": text_file, "concatenate": concatenate}
    made = make_dataset(tmp_path, max_length=20, ranks=3, **options)
    text, tokenizer = text_file.read_text(), library_tokenizer(folder)
    texts = [text + "</s>"] if concatenate else text.splitlines()
    expected = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    assert (made.task, made.train.is_target) == ("mlm", None)
    assert {(ids[0], ids[-1]) for ids in made.train.tokens} == {(0, 2)}
    assert max(map(len, made.train.tokens)) == 20
    assert list(chain(*(ids[1:-1] for ids in made.train.tokens))) == list(chain(*expected))
    assert "512 positions" in refusal(tmp_path, max_length=513, **options)


def test_columns_of_ids(tmp_path, tiny_gpt2):
    def options(*records):
        return {"model": tiny_gpt2, "train_file": write(tmp_path / "a.jsonl", list(records))}

    made = make_dataset(tmp_path, **options({"input_ids": [5, 6, 7], "text": "unused"}))
    assert (made.task, made.train.tokens) == ("causal", [[5, 6, 7]])
    padded = {
        "input_ids": [5, 6, 7, 0, 0],
        "labels": [-100, -100, 7, 0, -100],
        "attention_mask": [1, 1, 1, 1, 0],
    }
    made = make_dataset(tmp_path, **options(padded, {"input_ids": [5, 6], "labels": [-100, -100]}))
    assert (made.task, made.train.tokens, made.train.is_target) == (
        "sft",
        [[5, 6, 7, 0]],
        [[0, 0, 1, 1]],
    )
    assert "1 dropped" in made.output
    pair = {"input_ids": [5, 6, 7, 8, 0], "labels": [9, 0, -100]}
    made = make_dataset(tmp_path, task="seq2seq", max_length=3, **options(pair))
    assert (made.train.tokens, made.train.is_target) == ([[5, 6, 0, 9, 0]], [[0, 0, 0, 1, 1]])

    assert "needs --task sft" in refusal(tmp_path, task="causal", **options(padded))
    assert "holds 50256" in refusal(tmp_path, **options({"input_ids": [1, 50256]}))
    assert "don't shift" in refusal(tmp_path, **options({"input_ids": [1, 2], "labels": [2, 3]}))
