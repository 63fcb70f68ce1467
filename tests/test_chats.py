"""Chats have the ids of transformers' apply_chat_template, and labels on the assistant's turns."""

import functools
import json
import random

import pyarrow as pa
import pyarrow.parquet
import pytest
from support import riata, sample_lines
from support.preprocessing import (
    labelled_runs,
    library_tokenizer,
    make_dataset,
    read_split,
    refusal,
    save_tokenizer,
    write,
)
from support.tokenization import hub_folder, make_llama2_tokenizer, make_llama3_tokenizer

# Each turn under a header, after a preamble, with tool calls.
HEADERS = """{{- bos_token }}
{%- set preamble = 'Be brief.' %}
{%- if messages[0].role == "system" %}
  {%- set preamble = messages[0]['content'] | trim %}
  {%- set messages = messages[1:] %}
{%- endif %}
{{- '[system]\\n' ~ preamble }}
{%- for tool in tools or [] %}{{ '\\n' + tool | tojson(indent=2) }}{% endfor %}
{{- eos_token }}
{%- for turn in messages %}
  {{- '[' + turn.role + ']\\n' }}
  {%- if 'tool_calls' in turn %}
    {{- turn.tool_calls[0].function | tojson }}
  {%- else %}
    {{- turn.content | trim }}
  {%- endif %}
  {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '[assistant]\\n' }}{% endif %}
"""

ALWAYS_PROMPTS = HEADERS.replace("add_generation_prompt", "true")

# No header for the answers, and the system prompt goes into the last question.
MOVING = """{%- set asked = messages | selectattr('role', 'equalto', 'user') | list -%}
{%- set state = namespace(expected='user') -%}
{{ bos_token }}
{%- for turn in messages if turn.role != 'system' -%}
  {%- if turn.role != state.expected %}{{ raise_exception('Roles must alternate') }}{% endif -%}
  {%- set state.expected = 'assistant' if turn.role == 'user' else 'user' -%}
  {%- if turn.role == 'assistant' %} {{ turn.content | trim }}{{ eos_token }}
  {%- else %}[ASK] {% if turn == asked[-1] and messages[0].role == 'system' -%}
    {{ messages[0].content }} {% endif %}{{ turn.content }} [/ASK]
  {%- endif -%}
{%- endfor -%}
"""

EXPRESSIONS = [
    r"""{{ 'a\tb\u00e9\x41\\n' "c" }}|{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 + 2 * 3 }}""",
    "{{ none }} {{ true }} {{ 1.50 }} {{ [1, 'a', none, {'k': \"it's\"}] }} {{ nothing }}.",
    "{{ {'a': [1, {}], 'b': 'é\"\\n', 'c': []} | tojson }} {{ {'a': [1, {}]} | tojson(indent=4) }}",
    "{{ 'héllo'[1:-1] }} {{ 'héllo'[-4] }} {{ [1, 2, 3][::-1] }} {{ [1, 2][5:] }}",
    "{{ 0 or 'x' }} {{ 1 and [] }} {{ not 1 == 2 }} {{ 'a' not in 'cat' }} {{ 2 in (1, 2) }}",
    "{{ 'y' if 1 > 2 }}{{ 'a' if false else 'b' if 2 >= 2 else 'c' }} {{ 1 ~ 2 ~ none }}",
    "{{ x is defined }} {{ not x is none }} {{ 'a' is iterable }} {{ {} is mapping }}",
    "{{ '\u3000 a b\x1f\n' | trim }}|{{ 'xxaxx'.lstrip('x') }}|{{ 'a,b'.split(',') | last }}",
    "{{ ['a', 'b', 'c'] | reject('equalto', 'b') | join(', ') }} {{ x | default('d') }}",
    "{{ 'abc'.startswith('ab') }} {{ 'aXb'.replace('X', '--') }} {{ {'a': 1}.get('b') }}",
    "{% for k, v in {'a': 1, 'b': 2}.items() if k != 'b' %}{{ k ~ v ~ loop.last }}{% endfor %}",
    "{% set x = 1 %}{% for i in range(3) %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% if 0 %}c{% elif 1 %}d{% else %}e{% endif %}",
    "a\n  {% if true %}\n  b {# note #}\n\t{# note #}\n  {%+ endif %}\n c {{- ' d ' -}} \n e",
    "{% for m in messages %}{{ loop.index }}/{{ loop.length }}{{ m | length }}{% endfor %}",
    "{{ messages.0.content }} {{ messages[0].nothing is undefined }} {{ tools is none }}",
    "{ {{ '}}' }} {{ 'é😀' | length }} {{ 1 is string }} {{ 2 - 3 }}",
    "{{ 7 / 2 }} {{ 2 ** 3 ** 2 }} {{ -2.5 % 2 }} {{ 1e3 }} {{ 1_000 }} {{ 'ab' * 2 }}"
    " {{ [0] * 2 }}",
    "{{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ [1, 2] < [1, 3] }} {{ 'abcdef'[::2] }} {{ (1,) }}"
    " {{ 1, 'a' }}",
    "{% macro f(a, b=a ~ '!') %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1) }}"
    "{{ f(1, 2, 3, c=4) | upper }}{{ f(*[5], **{'b': 6}) }}",
    "{% macro down(n) %}{{ n }}{% if n %}{{ down(n - 1) }}{% endif %}{% endmacro %}{{ down(9) }}",
    "{% macro sees() %}[{{ inner }}{{ outer }}]{% endmacro %}{% set outer = 1 %}"
    "{% for inner in 'a' %}{{ sees() }}{% endfor %}",
    "{% macro twice() %}{{ caller(1) }}{{ caller(2) }}{% endmacro %}{% call(n) twice() %}<{{ n }}"
    ">{% endcall %}",
    "{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 3 %}{% break %}"
    "{% endif %}{{ i }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for x in [1, [2, [3]]] recursive %}"
    "{{ loop(x) if x is iterable else x ~ ':' ~ loop.depth }}{% endfor %}",
    "{% set a, (b, c) = 1, 'xy' %}{% set d | trim | upper %} {{ a }}{{ c }} {% endset %}{{ d }}"
    "{% with a = 5, e = a %}{{ a }}{{ e }}{% endwith %}{{ a }}",
    "{% filter replace('a', 'b') %}aa{% endfilter %} {%- raw %} {{ x }} {% if %}{% endraw %}"
    "{% set comma = joiner() %}{{ comma() }}a{{ comma() }}",
    "{% set ns = namespace({'a': 1}, b=[]) %}{% for i in 'xy' %}{% set ns.b = ns.b + [i] %}"
    "{% endfor %}{{ ns.b }}{{ ns is mapping }}{{ dict(a=1) }}",
    "{% for k, v in {512: 'b', 0: 'a'} | dictsort %}{{ k + 1 }}{{ v }}{% endfor %}{{ {1: 2}[1] }}"
    "{{ {1: 2} }}{{ {1: 2} | tojson }}{{ {'a': 1, 'a': 2} }}",
    "{{ {'b': 'é😀', 'a': [1]} | tojson(true, sort_keys=true, separators=(',', ':')) }}"
    " {{ ['a\u00a0\u200b\x7fé'] }}",
    "{{ messages | map(attribute='role') | unique | sort(reverse=true) | map('first') | join }}"
    " {{ [3, 1] | max }}{{ ['b', 'A'] | min }}{{ [1, 2] | sum }}",
    "{{ 'y' if [] | select else 'n' }} {{ [1, 2, 3] | reject('odd') | list }} {{ [{'a': {'b': 2}}"
    "] | selectattr('a.b', 'gt', 1) | list }} {{ 'abc' | batch(2) | list }}",
    "{{ 'a\n\nb' | indent(2, true) }}|{{ \"it's a-b\" | title }}{{ \"it's\".title() }}"
    "{{ 'éA' | capitalize }}|{{ '<&' | e }}{{ 'one two three four' | truncate(9) }}",
    "{{ '4.7' | int }}{{ 'x' | int(3) }}{{ '2' | float }}{{ -3 | abs }}{{ 2.675 | round(2) }}"
    "{{ 2.5 | round }}{{ 'abc' | reverse }}{{ 'a' | center(4) }}",
    "{{ ' a  b c '.split() }}{{ ' a  b c '.split(none, 1) }}{{ 'a.b.c'.rsplit('.', 1) }}"
    "{{ 'a\r\nb\n'.splitlines() }}{{ 'a=b'.partition('=') }}{{ 'a'.rpartition('=') }}",
    "{{ 'héllo'.find('l') }}{{ 'héllo'.rfind('l') }}{{ 'héllo'.find('l', 3) }}"
    "{{ 'aXa'.count('a') }}{{ 'abc'.endswith(('x', 'c')) }}{{ '-'.join('ab') }}"
    "{{ 'aaa'.replace('a', 'b', 2) }}",
    "{{ '%s=%d %05.1f%%' % ('a', 3, 2.25) }}{{ '%(k)r' | format(k='v') }}{{ '{} {x:>3} {{}}"
    "'.format(1.0, x='a') }}{{ '7'.zfill(3) }}{{ '12'.isdigit() }}{{ 'a1'.islower() }}",
    "{{ '<' + '<' | safe + '\"' }}{{ '<' ~ '<' | safe }}{% raw %}\n{% endraw %}\n.",
    "{{ 4 is divisibleby 2 }}{{ 1 is integer }}{{ 1.0 is float }}{{ false is sameas false }}"
    "{{ 1 is sameas true }}{{ range is callable }}{{ {'items': 0}.items is defined }}"
    "{{ {'a': 1}.values() | list }}",
]


def make_chats(count):
    generator = random.Random(10)
    lines = [*sample_lines(40, seed=10, max_words=8), " padded \n", "语 😀", "{{ 1 + 1 }}", "user"]
    chats = []
    for _ in range(count):
        roles = ["system"] * generator.randint(0, 1) + ["user", "assistant"] * generator.randint(
            1, 4
        )
        chats.append([{"role": role, "content": generator.choice(lines)} for role in roles])
    return chats


CHATS = make_chats(23)


@pytest.fixture(scope="module")
def save_model():
    lines = sample_lines(100)
    built = {
        "llama3": (make_llama3_tokenizer(lines, 400), "<|begin_of_text|>", "<|endoftext|>"),
        "llama2": (make_llama2_tokenizer(lines, 400), "<s>", "</s>"),
    }

    def save(scratch, template, kind="llama3"):
        tokenizer, bos, eos = built[kind]
        return save_tokenizer(
            scratch / "model", tokenizer, bos_token=bos, eos_token=eos, chat_template=template
        )

    return save


def apply_template(folder, messages, **settings):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    return tokenizer.apply_chat_template(messages, return_dict=True, **settings)


def chat_file(scratch, chats=CHATS, **fields):
    return write(scratch / "chats.jsonl", [{"messages": chat, **fields} for chat in chats])


def assert_answers_are_labelled(folder, made, spell):
    tokenizer = library_tokenizer(folder)
    for chat, tokens, flags in zip(CHATS, made.train.tokens, made.train.is_target, strict=True):
        answers = [spell(turn["content"]) for turn in chat if turn["role"] == "assistant"]
        assert labelled_runs(tokenizer, tokens, flags) == answers


def test_smollm2(tmp_path):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path), ranks=2)
    assert (made.task, made.train.tokens) == ("sft", apply_template(folder, CHATS)["input_ids"])
    assert_answers_are_labelled(folder, made, lambda text: text + "<|im_end|>\n")


@pytest.mark.parametrize(
    ("template", "kind", "eos"),
    [
        (HEADERS, "llama3", "<|endoftext|>"),
        (ALWAYS_PROMPTS, "llama3", "<|endoftext|>"),
        (MOVING, "llama2", "</s>"),
    ],
    ids=["headers", "always prompts", "moving"],
)
def test_a_chat_has_one_bos_and_labels_on_its_answers(tmp_path, save_model, template, kind, eos):
    folder = save_model(tmp_path, template, kind)
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path))
    assert made.train.tokens == apply_template(folder, CHATS)["input_ids"]
    (bos,) = library_tokenizer(folder).encode("").ids
    assert all(ids[0] == bos and ids.count(bos) == 1 for ids in made.train.tokens)
    assert_answers_are_labelled(folder, made, lambda text: text.strip() + eos)


def test_sharegpt_and_parquet_with_tool_calls(tmp_path, save_model):
    folder = save_model(tmp_path, HEADERS)
    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    shared = [
        {"conversations": [{"from": speakers[m["role"]], "value": m["content"]} for m in chat]}
        for chat in CHATS
    ]
    made = make_dataset(
        tmp_path, model=folder, train_file=write(tmp_path / "a.json", json.dumps(shared))
    )
    assert made.train.tokens == apply_template(folder, CHATS)["input_ids"]

    tools = [{"name": "weather", "parameters": {"z": "place", "a": "day"}}]
    call = {"function": {"name": "weather", "arguments": {"z": "Köln", "a": 2}}}
    chat = [{"role": "user", "content": "Rain?"}, {"role": "assistant", "tool_calls": [call]}]
    other = {"function": {"name": "tide", "arguments": {"port": "Brest"}}}
    chats = [chat, [chat[0], {"role": "assistant", "tool_calls": [other]}]]
    records = [{"messages": messages, "tools": tools} for messages in chats]
    pa.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for path in (write(tmp_path / "a.jsonl", records), tmp_path / "a.parquet"):
        made = make_dataset(tmp_path, model=folder, train_file=path)
        assert made.train.tokens == apply_template(folder, chats, tools=tools)["input_ids"]


def test_expressions_and_white_space_are_jinjas(tmp_path, save_model):
    folder = save_model(tmp_path, "unused")
    write(folder / "chat_template.jinja", "\n§\n".join(EXPRESSIONS) + "\n")
    path = chat_file(tmp_path, CHATS[:1])
    (ids,) = make_dataset(tmp_path, model=folder, train_file=path, task="causal").train.tokens
    ours = library_tokenizer(folder).decode(ids)
    assert ours.split("§") == apply_template(folder, CHATS[0], tokenize=False).split("§")


def test_generation_tags_and_a_pinned_date(tmp_path, save_model):
    template = (
        "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %}"
        "{% for m in messages %}<{% if m.role == 'assistant' %}{% generation %}{{ eos_token }}"
        "{% endgeneration %}{% endif %}>{% endfor %}"
    )
    folder = save_model(
        tmp_path, [{"name": "rag", "template": ""}, {"name": "default", "template": template}]
    )
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path))
    assert library_tokenizer(folder).decode(made.train.tokens[0]).startswith("26 Jul 2024<")
    assert_answers_are_labelled(folder, made, lambda _: "<|endoftext|>")


TURN = "{{ '[' ~ m.role ~ ']\\n' ~ m.content | trim ~ eos_token }}"
MARKED_TURN = (
    "[{{ m.role }}]\n{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}"
    "{{ eos_token }}"
    "{% endgeneration %}{% else %}{{ m.content }}{% endif %}"
)
PROMPT = "{{ '[assistant]\\n' if add_generation_prompt }}"
SHAPES = {
    "in a macro": "{% macro all() %}{% for m in messages %}TURN{% endfor %}{% endmacro %}"
    "{{ all() }}",
    "by index": "{% for i in range(messages | length) %}{% set m = messages[i] %}TURN{% endfor %}",
    "in a namespace": "{% set ns = namespace(text='') %}{% for m in messages %}{% set turn %}"
    "TURN{% endset %}"
    "{% set ns.text = ns.text ~ turn %}{% endfor %}{{ ns.text }}",
}


@pytest.mark.parametrize("turn", [TURN, MARKED_TURN], ids=["plain", "marked"])
@pytest.mark.parametrize("shape", SHAPES)
def test_answers_are_found_however_a_template_is_written(tmp_path, save_model, shape, turn):
    folder = save_model(tmp_path, SHAPES[shape].replace("TURN", turn) + PROMPT)
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path))
    assert made.train.tokens == apply_template(folder, CHATS)["input_ids"]
    assert_answers_are_labelled(folder, made, lambda text: text.strip() + "<|endoftext|>")


def test_marks_are_transformers_mask(tmp_path, save_model):
    template = (
        "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %} {% generation %}"
        "{{ m.content }} an"
        "{% endgeneration %}d{% endif %}{% endfor %}{% generation %}{{ eos_token }}"
        "{% endgeneration %}"
    )
    folder = save_model(tmp_path, template)
    chats = [chat for chat in CHATS if all(turn["content"].isascii() for turn in chat)]
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path, chats))
    expected = apply_template(folder, chats, return_assistant_tokens_mask=True)
    assert made.train.is_target == expected["assistant_masks"]


# It keeps only the last turn's reasoning, and takes only text and objects.
THINKING = """{{- 'Think. ' if think is not false }}
{%- for m in messages %}
  {{- '[' + m.role + ']\\n' }}
  {%- if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
  {{- m.content }}
  {%- for call in m.tool_calls %}
    {{- call.function.name }}{{ call.function.arguments | tojson }}
  {%- endfor %}
  {{- eos_token }}
{%- endfor %}
{{- '[assistant]\\n<think>' if add_generation_prompt }}"""
CALL = {"name": "tide", "arguments": {"port": "Brest"}}
TOOL_CHAT = [
    {"role": "user", "content": "High water?"},
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": "0610"},
    {"role": "assistant", "content": "<b>At 06:10.", "reasoning_content": "Read it."},
]


def test_every_form_of_a_chat_gives_the_same_example(tmp_path, save_model):
    folder = save_model(tmp_path, THINKING)
    question, call, result, answer = TOOL_CHAT
    as_text = CALL | {"arguments": json.dumps(CALL["arguments"])}
    parts = [{"type": "text", "text": "High "}, {"type": "text", "text": "water?"}]
    shared = [
        ("human", "High water?"),
        ("function_call", json.dumps(CALL)),
        ("observation", "0610"),
    ]
    records = [
        {"messages": TOOL_CHAT},
        {
            "messages": [
                question,
                call | {"content": None, "tool_calls": [{"function": as_text}]},
                result,
                answer,
            ]
        },
        {
            "messages": [
                question | {"content": parts},
                {"role": "assistant", "function_call": as_text},
                result,
                answer,
            ]
        },
        {"conversations": [*({"from": who, "value": text} for who, text in shared), answer]},
        {"prompt": [question], "completion": TOOL_CHAT[1:]},
        {"prompt": "High water?", "completion": TOOL_CHAT[1:]},
        {"prompt": TOOL_CHAT[:3], "completion": [answer], "chat_template_kwargs": {"think": False}},
    ]
    made = make_dataset(tmp_path, model=folder, train_file=write(tmp_path / "a.jsonl", records))
    expected = [
        apply_template(folder, TOOL_CHAT, think=think)["input_ids"]
        for think in [True] * 6 + [False]
    ]
    assert made.train.tokens == expected and "warning" not in made.output
    turns = ['tide{"port": "Brest"}<|endoftext|>', "Read it.</think><b>At 06:10.<|endoftext|>"]
    labelled = map(
        functools.partial(labelled_runs, library_tokenizer(folder)),
        made.train.tokens,
        made.train.is_target,
    )
    assert list(labelled) == [turns] * 6 + [turns[1:]]


@pytest.mark.parametrize(
    "template",
    [
        # The prompt closes the question.
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        "{{ m.tool_calls[0].function.name if m.tool_calls }}"
        "{{ eos_token if m.role == 'assistant' else "
        "'\\n' if add_generation_prompt or not loop.last }}"
        "{% endfor %}{{ '[assistant]' if add_generation_prompt }}",
        # A tool's result stands inside the turn, and no header follows it.
        "{% for m in messages if m.role != 'tool' %}{{ '[' ~ m.role ~ ']' if loop.index < 3 }}"
        "{{ m.content }}"
        "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}{{ eos_token }}"
        "{{ messages[2].content if messages[2] }}{% else %}{{ eos_token }}{% endif %}"
        "{% endfor %}{{ '[assistant]' if add_generation_prompt and messages[-1].role == 'user' }}",
    ],
    ids=["closed late", "nested results"],
)
def test_neither_headers_nor_results_are_labelled(tmp_path, save_model, template):
    folder = save_model(tmp_path, template)
    made = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path, [TOOL_CHAT]))
    runs = labelled_runs(library_tokenizer(folder), made.train.tokens[0], made.train.is_target[0])
    assert runs == ["tide<|endoftext|>", "<b>At 06:10.<|endoftext|>"]


def test_what_a_template_leaves_out_is_counted(tmp_path, save_model):
    picture = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "This?"}]}
    records = [
        {
            "messages": [
                TOOL_CHAT[0],
                TOOL_CHAT[3] | {"reasoning_content": "Guess."},
                *TOOL_CHAT[::3],
            ]
        },
        {"messages": TOOL_CHAT, "tools": [{"name": "tide", "description": "Gives high water."}]},
        {"messages": [picture, TOOL_CHAT[3]], "chat_template_kwargs": {"enable_thinking": True}},
    ]
    path = write(tmp_path / "a.jsonl", records)
    said = make_dataset(
        tmp_path, model=save_model(tmp_path, THINKING), train_file=path, ranks=2
    ).output
    for part in ("reasoning", "a tool's or", "a picture", "a key of chat_template_kwargs"):
        assert f"1 of the 3 records of --train-file have {part}" in said
    folder = save_model(
        tmp_path, "{% for m in messages if m.role != 'tool' %}{{ m.content }}.{% endfor %}"
    )
    said = make_dataset(tmp_path, model=folder, train_file=chat_file(tmp_path, [TOOL_CHAT])).output
    for loss in (
        "have a message's text",
        "have a tool call",
        "end with an answer that no special token",
    ):
        assert f"1 of the 1 records of --train-file {loss}" in said


def test_a_chat_with_tools_takes_the_template_of_that_name(tmp_path, save_model):
    folder = save_model(tmp_path, "unused")
    write(folder / "chat_template.jinja", THINKING)
    other = write(folder / "additional_chat_templates/tool_use.jinja", HEADERS)
    tools = [{"name": "tide"}]
    path = write(
        tmp_path / "a.jsonl", [{"messages": TOOL_CHAT}, {"messages": TOOL_CHAT, "tools": tools}]
    )
    for template in (HEADERS, HEADERS.replace("Be brief", "Be exact")):
        write(other, template)
        riata("preprocess", model=folder, train_file=path, run_dir=tmp_path / "run")
        expected = [
            apply_template(folder, TOOL_CHAT, tools=given)["input_ids"] for given in (None, tools)
        ]
        assert read_split(tmp_path / "run/data.h5").tokens == expected


def test_cut_and_emptied_chats_are_counted(tmp_path, save_model):
    folder, long = save_model(tmp_path, HEADERS), " ".join(sample_lines(20))
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer, **more}]
        for question, answer, more in [("a", long, {}), (long, "b", {}), ("a", "b", {"weight": 0})]
    ]
    options = {"model": folder, "max_length": 64}
    made = make_dataset(tmp_path, train_file=chat_file(tmp_path, chats), **options)
    assert made.train.tokens == [apply_template(folder, chats[0])["input_ids"][:64]]
    assert (
        "1 cut to fit; 1 dropped, since cutting left no answer; 1 dropped as empty" in made.output
    )
    message = refusal(tmp_path, train_file=chat_file(tmp_path, chats[1:]), **options)
    assert "no example with a label" in message and "raise --max-length" in message


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "has no chat template"),
        ("\n{% block f %}{% endblock %}", 'line 2: the statement "block" is not supported'),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "call each other too deep"),
        ("{{ 'a' * 10 ** 12 }}", "more than 256 MiB"),
        ("{{ messages.append(1) }}", 'a list has no method "append"'),
        ("{% include 'other' %}", 'the statement "include"'),
        ("{{ 'a' | wordwrap(3) }}", '"wordwrap"'),
        ("{{ 'a'.encode() }}", 'the method "encode"'),
        ("{{ 1 is escaped }}", 'the test "escaped"'),
        ("{% if true %}", "{% endif %} is missing"),
        ("{{ " + "(" * 5000 + " }}", "nested too deep"),
        ("{% for i in range(99999) %}" * 3 + "{% endfor %}" * 3, "too much work"),
        ("{{ messages[-1].content }}", "put {% generation %} tags"),
        (
            MOVING,
            "chats.jsonl, line 1: the chat template stops at its line 5: Roles must alternate",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_template_cannot_do_is_named(tmp_path, save_model, template, cause):
    path = chat_file(tmp_path, [[{"role": "assistant", "content": "Hello"}]])
    assert cause in refusal(tmp_path, model=save_model(tmp_path, template), train_file=path)
