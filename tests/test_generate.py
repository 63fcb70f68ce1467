"""Generation against transformers' `generate`, token for token, and riata-generate."""

import shutil

import pytest
from support import riata
from support.families import RELATIVES, make_family
from support.generating import STOPS, configure, read_lines, read_scores

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)


def tokens_in(run_dir):
    return [line["tokens"] for line in read_lines(run_dir / "predictions.jsonl")]


def ask(model, prompt="The rider waits", **options):
    return riata("generate", model=model, prompt=prompt, device="cpu", **options)


@pytest.fixture
def llama(quiz_of, tmp_path):
    """A quiz, and a copy of its model to change."""
    quiz = quiz_of("llama3")
    return quiz, shutil.copytree(quiz.model, tmp_path / "model")


@pytest.mark.parametrize(
    ("family", "beams"),
    [
        *[(name, 1) for name in ("gpt2", "llama2", "llama3", "qwen2", "t5", "flan-t5", *RELATIVES)],
        *[(name, 4) for name in ("gpt2", "llama2", "llama3", "mistral", "qwen2", "t5", "flan-t5")],
        ("qwen3.5", 4),
    ],
)
def test_answers_are_those_of_transformers(quiz_of, family, beams, device, tmp_path):
    quiz = quiz_of(family)
    settings = {"num_beams": beams, "max_new_tokens": 16}
    quiz.evaluate(tmp_path, eval_batch_size=5, device=device, precision="fp32", **settings)
    model = quiz.load()
    expected = quiz.answers(model, **settings)
    assert len({len(answer) for answer in expected}) > 1, "the answers must end at different steps"
    assert tokens_in(tmp_path) == expected
    assert read_scores(tmp_path)["loss"] == pytest.approx(quiz.loss(model), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"repetition_penalty": 1.8, "min_new_tokens": 9}),
        ("gpt2", {"repetition_penalty": 0.7, "suppress_tokens": list(range(100, 200))}),
        ("gpt2", {"num_beams": 3, "early_stopping": True, "min_length": 40}),
        ("llama3", {"num_beams": 3, "early_stopping": "never", "length_penalty": 2.0}),
        ("llama3", {"num_beams": 2, "length_penalty": -0.5, "repetition_penalty": 1.5}),
        ("t5", {"num_beams": 4, "no_repeat_ngram_size": 2, "min_length": 7}),
        ("t5", {"no_repeat_ngram_size": 1, "max_new_tokens": None, "max_length": 6}),
    ],
)
def test_the_generation_config_is_honoured(quiz_of, family, settings, tmp_path):
    quiz = quiz_of(family)
    model = shutil.copytree(quiz.model, tmp_path / "model")
    configure(model, **{"max_new_tokens": 14} | settings)
    result = quiz.evaluate(tmp_path / "run", model=model)
    assert "warning" not in result.output
    assert tokens_in(tmp_path / "run") == quiz.answers(quiz.load(model))


@pytest.mark.parametrize(("family", "beams"), [("gpt2", 1), ("llama3", 4), ("flan-t5", 4)])
def test_standard_output_is_the_answer_alone(quiz_of, family, beams):
    quiz = quiz_of(family)
    settings = {"num_beams": beams, "min_new_tokens": 6, "max_new_tokens": 12}
    expected = quiz.answer(quiz.load(), "The café", **settings)
    assert ask(quiz.model, "The café", **settings).stdout == quiz.text(expected) + "\n"


def test_a_chat_goes_through_the_template(llama):
    quiz, model = llama
    assert "has no chat template" in ask(model, chat=True, expect=2).stderr
    (model / "chat_template.jinja").write_text(TEMPLATE)
    settings = {"min_new_tokens": 8, "max_new_tokens": 8}
    chat = [{"role": "system", "content": "Be quiet"}, {"role": "user", "content": "The rope"}]
    for messages, flag in ((chat, {"system_prompt": "Be quiet"}), (chat[1:], {"chat": True})):
        ids = quiz.tokenizer.apply_chat_template(
            messages, chat_template=TEMPLATE, add_generation_prompt=True
        ).input_ids
        expected = quiz.text(quiz.answer(quiz.load(), ids, **settings))
        assert ask(model, "The rope", **flag, **settings).stdout == expected + "\n"


def test_sampling_follows_the_seed_and_the_models_default(llama):
    _, model = llama
    configure(model, min_new_tokens=20, max_new_tokens=20)
    greedy = ask(model).stdout
    sampled = ask(model, temperature=0.9, seed=1).stdout
    assert len({greedy, sampled, ask(model, temperature=0.9, seed=2).stdout}) == 3
    configure(model, do_sample=True, temperature=0.9)
    assert ask(model, seed=1).stdout == sampled
    for way in ({"top_k": 1}, {"temperature": 0}, {"do_sample": "false"}):
        assert ask(model, **way).stdout == greedy
    assert "don't go together" in ask(model, num_beams=2, top_p=0.5, expect=2).stderr


def test_what_is_not_honoured_is_named(llama, tmp_path):
    quiz, model = llama
    configure(model, typical_p=0.5, bad_words_ids=[[7]], num_beam_groups=1, do_sample=True)
    configure(model, eos_token_id=STOPS)
    warnings = quiz.evaluate(tmp_path / "run", model=model, max_new_tokens=2).stderr
    assert "sets bad_words_ids, typical_p, which Riata ignores" in warnings
    assert "sets do_sample" in warnings
    assert "won't stop at the tokenizer's </s>" in warnings


def test_an_answer_ends_with_the_models_positions(quiz_of):
    quiz = quiz_of("gpt2")
    prompt = "~" * 316
    expected = quiz.answer(quiz.load(), prompt, min_new_tokens=4, max_new_tokens=4)
    result = ask(quiz.model, prompt, min_new_tokens=50)
    assert result.stdout == quiz.text(expected) + "\n"
    assert "cut at the model's limit of 320 tokens" in result.stderr
    assert "the prompt has 320 tokens" in ask(quiz.model, "~" * 320, expect=2).stderr


def test_refusals(llama, tmp_path):
    _, model = llama
    assert "--prompt is needed" in ask(model, None, expect=2).stderr
    assert "isn't UTF-8 at byte 4" in ask(model, "caf\udce9", expect=2).stderr
    assert "can't generate" in ask(make_family(tmp_path / "bert", "bert"), expect=2).stderr
    configure(model, num_beams=0)
    assert "generation_config.json: num_beams holds 0" in ask(model, expect=2).stderr
    configure(model, num_beams=1, eos_token_id="</s>")
    assert 'eos_token_id holds "</s>"' in ask(model, expect=2).stderr
