"""Preferences are learnt as TRL's own trainers learn them, on any number of ranks."""

import functools
import json
import shutil
import signal

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from support import read_metrics, reference, riata, sample_lines
from support.families import CAUSAL, CLASSIFIER, make_classifier, make_family
from support.faults import Training, rewind, saved_steps, wait_until
from support.preprocessing import make_dataset, refusal, write
from support.runs import TEN_STEPS, assert_same_training, column
from transformers import PreTrainedTokenizerFast

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)
OPTIONS = {
    "sigmoid": {"task": "dpo"},
    "ipo": {"task": "dpo", "dpo_loss": "ipo", "dpo_beta": 0.3},
    "simpo": {"task": "dpo", "dpo_loss": "simpo", "dpo_beta": 2, "simpo_gamma": 0.7},
    "orpo": {"task": "dpo", "dpo_loss": "orpo", "dpo_beta": 0.4},
    "kto": {"task": "kto", "dpo_beta": 0.2, "undesirable_weight": 1.5},
    "reward": {"task": "classify"},
}
THREE = {"ranks": 3, "zero": 3, "micro_batch_tokens": 200, "collectives": "delayed"}
LAYOUTS = {
    "one": {"ranks": 1},
    "three": THREE,
    "stages": {"ranks": 2, "pipeline_stages": 2, "micro_batch_tokens": 200},
    "context": {"ranks": 2, "context_parallel": 2, "recompute": "all"},
}
MISMATCH_KEY = 4


def pairs(count, seed):
    columns = [sample_lines(count, seed + i, max_words=14) for i in range(3)]
    return [
        {"prompt": prompt, "chosen": f" {chosen} yes", "rejected": f" {rejected}"}
        for prompt, chosen, rejected in zip(*columns, strict=True)
    ]


def records_of(loss, count=53, seed=1):
    if loss != "kto":
        return pairs(count, seed)
    return [
        {"prompt": pair["prompt"], "completion": pair["rejected" if i % 3 else "chosen"]}
        | {"label": i % 3 == 0}
        for i, pair in enumerate(pairs(count, seed))
    ]


def trl_trainer(loss, model, source, records, folder):
    """Its `eval_dataset` is the records in their order, as TRL tokenises them."""
    import datasets
    import trl
    from trl.experimental import cpo, orpo

    module, name, settings = {
        "sigmoid": (trl, "DPO", {}),
        "ipo": (trl, "DPO", {"loss_type": "ipo", "beta": 0.3}),
        "simpo": (
            cpo,
            "CPO",
            {"loss_type": "simpo", "cpo_alpha": 0, "simpo_gamma": 0.7, "beta": 2},
        ),
        "orpo": (orpo, "ORPO", {"beta": 0.4}),
        "kto": (trl, "KTO", {"beta": 0.2, "undesirable_weight": 1.5}),
        "reward": (trl, "Reward", {}),
    }[loss]
    settings |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "max_length": 512}
    arguments = getattr(module, name + "Config")(str(folder), **settings)
    dataset = datasets.Dataset.from_list(records)
    more = {}
    if name in ("DPO", "KTO") and not isinstance(model, PeftModel):
        more["ref_model"] = reference.load_model(source)
    return getattr(module, name + "Trainer")(
        model,
        args=arguments,
        train_dataset=dataset,
        eval_dataset=dataset,
        processing_class=PreTrainedTokenizerFast.from_pretrained(source),
        **more,
    )


def trl_examples(trainer):
    examples = list(trainer.eval_dataset)
    if "KL_completion_ids" in examples[0]:
        # TRL takes the neighbour in a rank's batch, which depends on the layout.
        longest = max(len(each["prompt_ids"] + each["completion_ids"]) for each in examples)
        for i, each in enumerate(examples):
            other = examples[reference.shuffled(i, len(examples), MISMATCH_KEY)]
            each["KL_completion_ids"] = other["completion_ids"][: longest - len(each["prompt_ids"])]
    return examples


class Case:
    """A loss with its model and its data, for Riata and for TRL."""

    def __init__(self, loss, lora, source, folder):
        self.loss, self.lora, self.folder = loss, lora, folder
        self.kind = CLASSIFIER if loss == "reward" else CAUSAL
        self.source = make_classifier(folder / "source", source, 1) if loss == "reward" else source
        self.options = OPTIONS[loss] | {"model": self.source, "dataset": folder / "data.h5"}
        train_file = write(folder / "train.jsonl", records_of(loss))
        eval_file = write(folder / "eval.jsonl", records_of(loss, 11, seed=7))
        riata("preprocess", train_file=train_file, eval_file=eval_file, **self.options, cwd=folder)
        self.options |= TEN_STEPS | {"precision": "fp32", "device": "cpu"}
        if lora:
            self.start().save_pretrained(folder / "adapter")
            self.options["adapter"] = folder / "adapter"

    def start(self):
        model = reference.load_model(self.source, self.kind)
        if not self.lora:
            return model
        torch.manual_seed(1)
        task = "SEQ_CLS" if self.loss == "reward" else "CAUSAL_LM"
        config = LoraConfig(task_type=task, target_modules="all-linear", init_lora_weights=False)
        return get_peft_model(model, config)

    def trainer(self, model, records):
        return trl_trainer(self.loss, model, self.source, records, self.folder)

    @functools.cached_property
    def expected(self):
        model = self.start()
        trainer = self.trainer(model, records_of(self.loss))

        def loss_of(model, examples):
            return trainer.compute_loss(model, trainer.data_collator(examples))

        batches = reference.batches(trl_examples(trainer), TEN_STEPS)
        result = reference.train(model, batches, TEN_STEPS, loss_of=loss_of)
        result.end = {name: value for name, value in result.end.items() if ".ref." not in name}
        held_out = trl_examples(self.trainer(self.start(), records_of(self.loss, 11, seed=7)))
        with torch.no_grad():
            return result, loss_of(model, held_out).item(), trainer

    def check(self, run_dir):
        training, held_out, _ = self.expected
        riata("gather", run_dir=run_dir)
        model = reference.load_model(self.source if self.lora else run_dir / "model", self.kind)
        if self.lora:
            model = PeftModel.from_pretrained(model, run_dir / "model")
        assert_same_training(run_dir, training, model)
        assert column(run_dir, "eval_loss")[-1] == pytest.approx(held_out, rel=1e-5)


@pytest.fixture(scope="module")
def case(family, tmp_path_factory):
    @functools.cache
    def made(loss, method="full"):
        return Case(loss, method == "lora", family("llama3").model, tmp_path_factory.mktemp(loss))

    return made


@pytest.mark.parametrize(
    ("loss", "method", "layout"),
    [
        *[(a, b, c) for a in OPTIONS for b in ("full", "lora") for c in ("one", "three")],
        *[(loss, "full", layout) for loss in ("orpo", "kto") for layout in ("stages", "context")],
    ],
)
def test_ten_steps_match_trl(case, tmp_path, device, loss, method, layout):
    options = case(loss, method).options | LAYOUTS[layout] | {"device": device}
    if layout == "three":
        # As after a kill, under another layout.
        riata("train", run_dir=tmp_path, save_steps=4, keep=5, **options)
        rewind(tmp_path, 4)
        options |= {"ranks": 1, "zero": 0}
    output = riata("train", run_dir=tmp_path, **options).output
    assert ("scored the reference" in output) == (
        layout != "three" and loss in ("sigmoid", "ipo", "kto")
    )
    case(loss, method).check(tmp_path)


def test_margins_and_accuracy_are_trls_and_scoring_repeats_them(case, tmp_path):
    dpo = case("sigmoid")
    riata("train", run_dir=tmp_path, **dpo.options)
    logged = dpo.expected[2]._metrics["train"]
    for ours, theirs in {"margin": "margins", "chosen_reward": "chosen"}.items():
        assert column(tmp_path, ours) == pytest.approx(logged[f"rewards/{theirs}"][:10], abs=1e-4)
    assert column(tmp_path, "accuracy")[1:] == pytest.approx(logged["rewards/accuracies"][1:10])
    riata("gather", run_dir=tmp_path)
    riata("eval", run_dir=tmp_path, ranks=2, **dpo.options)
    scores = json.loads((tmp_path / "eval.json").read_text())
    last = read_metrics(tmp_path, "eval_loss")[-1]
    for name in ("loss", "accuracy", "margin"):
        assert scores[name] == pytest.approx(last[f"eval_{name}"], rel=1e-4)


def test_scoring_refuses_a_reference_that_has_changed(case, tmp_path):
    options = case("sigmoid").options | {"run_dir": tmp_path / "run", "max_steps": 1}
    options["model"] = shutil.copytree(options["model"], tmp_path / "start")
    riata("train", **options)
    riata("gather", run_dir=options["run_dir"])
    make_family(options["model"], "llama3", seed=1)
    assert "no longer that run's reference" in riata("eval", expect=2, **options).stderr


def test_a_killed_run_keeps_its_reference_and_repairs_a_torn_one(case, tmp_path):
    dpo = case("sigmoid")
    options = dpo.options | {"run_dir": tmp_path, "save_steps": 1}
    with Training(**options, **THREE) as job:
        wait_until(lambda: saved_steps(tmp_path / "checkpoints"))
        job.signal(signal.SIGKILL, rank=1)
        job.wait()
    assert max(saved_steps(tmp_path / "checkpoints")) < 10
    stored = tmp_path / "reference.jsonl"
    stored.write_bytes(stored.read_bytes()[:-40])
    assert "scoring the reference: 11 examples left" in riata("train", ranks=2, **options).output
    dpo.check(tmp_path)


def test_an_update_that_the_export_rounds_away_is_told(workload, tmp_path):
    workload.load().bfloat16().save_pretrained(shutil.copytree(workload.model, tmp_path / "bf16"))
    for rate, is_told in {1e-6: True, 1e-2: False}.items():
        folder = tmp_path / str(rate)
        workload.train(folder, model=tmp_path / "bf16", learning_rate=rate, max_steps=2)
        assert ("% of the change" in riata("gather", run_dir=folder, ranks=2).stderr) == is_told
        assert not riata("gather", run_dir=folder, dtype="fp32", overwrite=True).stderr


def as_chats(pair, implicit):
    prompt = [{"role": "user", "content": pair["prompt"]}]
    answers = {key: [{"role": "assistant", "content": pair[key]}] for key in ("chosen", "rejected")}
    if implicit:
        return {key: prompt + answer for key, answer in answers.items()}
    return answers | {"prompt": prompt}


@pytest.mark.parametrize(
    "form",
    [
        lambda pair: {key: pair["prompt"] + pair[key] for key in ("chosen", "rejected")},
        functools.partial(as_chats, implicit=False),
        functools.partial(as_chats, implicit=True),
    ],
    ids=["implicit", "chats", "implicit-chats"],
)
def test_each_form_of_a_pair_has_trls_tokens(family, tmp_path, form):
    model = shutil.copytree(family("llama3").model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    records = [form(pair) for pair in pairs(20, seed=3)]
    made = make_dataset(
        tmp_path, model=model, task="dpo", train_file=write(tmp_path / "p.jsonl", records)
    )
    trainer = trl_trainer("sigmoid", reference.load_model(model), model, records, tmp_path)
    ours = zip(made.train.tokens, made.train.is_target, strict=True)
    for (tokens, flags), theirs in zip(ours, trainer.eval_dataset, strict=True):
        parts = [theirs[f"{name}_ids"] for name in ("prompt", "chosen", "prompt", "rejected")]
        assert tokens == [token for part in parts for token in part]
        assert flags == [flag for flag, part in enumerate(parts) for _ in part]


def test_wrong_files_are_refused_by_line(family, tmp_path):
    for task, records, message in [
        ("dpo", [*pairs(2, 1), {"prompt": "A", "chosen": "b"}], '3: the record has no "rejected"'),
        ("kto", [records_of("kto")[0] | {"label": "maybe"}], "must be true or false"),
        ("sft", pairs(2, 1), "--task dpo"),
    ]:
        path = write(tmp_path / "wrong.jsonl", records)
        assert message in refusal(
            tmp_path, model=family("llama3").model, task=task, train_file=path
        )


def test_a_finished_run_is_the_next_ones_model(family, case, tmp_path):
    family("llama3").train(tmp_path / "first", max_steps=2, learning_rate=1e-2)
    options = case("sigmoid").options | {"model": tmp_path / "first", "max_steps": 2}
    assert "no finished model" in riata("train", run_dir=tmp_path / "a", expect=2, **options).stderr
    riata("gather", run_dir=tmp_path / "first")
    riata("train", run_dir=tmp_path / "a", **options)
    riata("train", run_dir=tmp_path / "b", **options | {"model": tmp_path / "first/model"})
    assert column(tmp_path / "a", "grad_norm") == column(tmp_path / "b", "grad_norm")
