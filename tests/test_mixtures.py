"""A mixture draws from each source as its recipe says, and scores each."""

import collections
import json
import math

import pytest
from support import read_metrics, reference, riata, sample_lines
from support.faults import rewind
from support.preprocessing import read_attribute, read_split, refusal, write
from support.runs import TEN_STEPS, assert_same_training, column

RECIPE = """
[[source]]
train_file = "stories.txt"
eval_file = "more-stories.txt"
{0}

[[source]]
name = "questions"
train_file = "asked.csv"
eval_file = "asked-later.csv"
source_template = "Q: {{question}} A:"
target_template = " {{answer}}"
{1}
"""


def write_recipe(folder, *shares):
    write(folder / "stories.txt", "\n".join(sample_lines(40, seed=1)))
    write(folder / "more-stories.txt", "\n".join(sample_lines(9, seed=2)))
    for name, count in {"asked": 8, "asked-later": 3}.items():
        rows = [f"{line},{line[::-1]}\n" for line in sample_lines(count, count, max_words=8)]
        write(folder / f"{name}.csv", "question,answer\n" + "".join(rows))
    return write(folder / "recipe.toml", RECIPE.format(*shares))


def examples_in(dataset, split):
    stored = read_split(dataset, split)
    return [
        {"input_ids": ids, "labels": [x if flag else -100 for x, flag in zip(ids, f, strict=True)]}
        for ids, f in zip(stored.tokens, stored.is_target, strict=True)
    ]


def drawn_in(step, sources, size, seed=42):
    """A mixture's order, written out again: stored runs depend on its never changing."""
    total = sum(source["drawn"] for source in sources)
    epoch = (step - 1) // math.ceil(total / size)
    for draw in reference.examples_of(step, total, size):
        first = 0
        for source in sources:
            if draw < source["drawn"]:
                turn, place = divmod(epoch * source["drawn"] + draw, source["examples"])
                key = reference.random_key(seed, first, turn)
                yield first + reference.shuffled(place, source["examples"], key)
                break
            draw, first = draw - source["drawn"], first + source["examples"]


@pytest.mark.parametrize(
    ("shares", "ratio"), [(("", "repeats = 3"), None), (("weight = 1", "weight = 3"), 3)]
)
def test_a_mixture_trains_in_its_order_and_scores_each_source(workload, tmp_path, shares, ratio):
    recipe = write_recipe(tmp_path, *shares)
    options = TEN_STEPS | {"model": workload.model, "run_dir": tmp_path, "device": "cpu"}
    riata("preprocess", recipe, ranks=2, **options)
    riata("train", recipe, ranks=3, zero=3, save_steps=4, keep=5, **options)
    rewind(tmp_path, 4)
    riata("train", recipe, **options)

    stories, questions = sources = json.loads(read_attribute(tmp_path / "data.h5", "sources"))
    assert questions["examples"] == 8
    if ratio:
        assert questions["drawn"] == pytest.approx(ratio * stories["drawn"], abs=2)
    else:
        assert (stories["drawn"], questions["drawn"]) == (stories["examples"], 24)
        epoch = range(1, math.ceil((stories["drawn"] + 24) / 7) + 1)
        seen = collections.Counter(i for step in epoch for i in drawn_in(step, sources, 7))
        assert [seen[i] for i in sorted(seen)] == [1] * stories["examples"] + [3] * 8

    train, model = examples_in(tmp_path / "data.h5", "train"), workload.load()
    assert workload.tokenizer.decode(train[-1]["input_ids"]).startswith("Q: ")
    expected = reference.train(
        model, lambda s: [train[i] for i in drawn_in(s, sources, 7)], options
    )
    assert_same_training(tmp_path, expected)

    held_out = examples_in(tmp_path / "data.h5", "eval")
    riata("eval", recipe, ranks=2, max_new_tokens=2, **options)
    scores = json.loads((tmp_path / "eval.json").read_text())
    parts = {"stories_loss": held_out[:-3], "questions_loss": held_out[-3:], "loss": held_out}
    for name, part in parts.items():
        found = [scores[name], column(tmp_path, f"eval_{name}")[-1]]
        assert found == pytest.approx([reference.held_out_loss(model, part)] * 2, rel=1e-5)
    riata("report", run_dir=tmp_path)
    assert "questions" in (tmp_path / "report.html").read_text()
    assert len(read_metrics(tmp_path)) == 10


def test_changed_shares_are_not_taken_for_the_same_run(workload, tmp_path):
    options = {"model": workload.model, "run_dir": tmp_path, "device": "cpu", "max_steps": 2}
    recipe = write_recipe(tmp_path, "", "repeats = 3")
    riata("preprocess", recipe, **options)
    riata("train", recipe, **options)
    write_recipe(tmp_path, "", "repeats = 2")
    assert "repeats 3" in riata("train", recipe, expect=2, **options | {"max_steps": 4}).stderr


def test_mistakes_in_a_source_are_named(workload, tmp_path):
    write_recipe(tmp_path, "", "")
    stories = f'train_file = "{tmp_path}/stories.txt"'
    for sources, message in [
        ([f"{stories}, wieght = 2"], "wieght isn't a key of a source"),
        ([f"{stories}, weight = 0"], "a number above 0"),
        ([stories, stories], "two sources are called stories"),
        ([f"{stories}, weight = 1", f'{stories}, name = "b"'], "give all a weight"),
    ]:
        tables = [f"{{{source}}}" for source in sources]
        assert message in refusal(tmp_path, model=workload.model, source=tables)
