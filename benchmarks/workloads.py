"""What the training rows of compare.py train: a model and its data, for Riata and for the peers."""

import argparse
import json
import runpy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from derived import derive
from harness import measure
from inputs import Config, block_flags

ROOT = Path(__file__).resolve().parents[1]
WARMUP = 2  # steps; DDP settles its buckets in the second
STEPS_GROUPED_AT_ONCE = 50  # as Trainer's sampler has it

Examples = list[dict[str, Any]]


@dataclass(frozen=True)
class Workload:
    flags: list[object]  # for riata-train
    job: Path  # for peers.py
    ranks: int
    device: str
    precision: str
    dense_flags: list[object] = field(default_factory=list)  # for a twin without experts
    epoch_tokens: int = 0


def make_workload(folder: Path, flags: list[object], **settings: Any) -> Workload:
    job: Config = {"ranks": 2, "device": "cpu", "precision": "fp32", "lora": None} | settings
    (folder / "job.json").write_text(json.dumps(job))
    flags = [*flags, "--batch-size", job["ranks"] * job["batch"]]
    flags += ["--device", job["device"]]
    machine = job["ranks"], job["device"], job["precision"]
    return Workload(flags, folder / "job.json", *machine, epoch_tokens=job.get("epoch_tokens", 0))


def blocks(folder: Path, config: Config, length: int, batch: int, **settings: Any) -> Workload:
    """A model from its config, on full blocks of random tokens."""
    flags = block_flags(folder, config, length, settings.get("ranks", 2) * batch)
    settings |= {"model": str(folder / "model"), "from_scratch": True, "task": "causal"}
    return make_workload(folder, flags, length=length, batch=batch, **settings)


def lora_blocks(folder: Path, config: Config, length: int, batch: int, **settings: Any) -> Workload:
    """The same with LoRA of rank 16 on all linear layers, over random weights in bf16."""
    import torch
    import transformers

    flags = block_flags(folder, config, length, settings["ranks"] * batch)
    flags.remove("--from-scratch")
    with torch.device(settings["device"]):
        shape = transformers.AutoConfig.from_pretrained(folder / "model")
        model = transformers.AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16)
    model.cpu().save_pretrained(folder / "model")
    torch.cuda.empty_cache()
    flags += ["--lora-r", 16, "--lora-targets", "all-linear"]
    settings |= {"model": str(folder / "model"), "from_scratch": False, "task": "causal"}
    settings["lora"] = {"r": 16, "target_modules": "all-linear"}
    return make_workload(folder, flags, length=length, batch=batch, **settings)


@dataclass(frozen=True)
class Recipe:
    model: str
    task: str
    file: str
    batch: int  # examples a rank
    flags: tuple[object, ...]
    lora: dict[str, float] | None = None
    papers: int = 0  # of SciTLDR, from which derived.py makes the file


RECIPES = {
    "t5": Recipe(
        "google/flan-t5-small",
        "seq2seq",
        "scitldr_a_dev.jsonl",
        batch=8,
        flags=(
            *("--source-template", "Summarize: {source}", "--target-template", "{target.0}"),
            *("--max-length", 512, "--max-target-length", 64),
        ),
    ),
    "lora": Recipe(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "sft",
        "self_instruct_user_oriented.jsonl",
        batch=4,
        flags=(
            *("--source-template", "{instruction}\n{instances.0.input}\nAnswer:\n"),
            *("--target-template", "{instances.0.output}", "--max-length", 512),
        ),
        lora={"r": 32, "lora_alpha": 64, "lora_dropout": 0.05},
    ),
    "masked": Recipe(
        "FacebookAI/roberta-base", "mlm", "wikitext2_valid.txt", 8, ("--max-length", 256)
    ),
    "dpo": Recipe(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "dpo", "pairs-train.jsonl", 4, (), papers=128
    ),
    "classify": Recipe(
        "FacebookAI/roberta-base", "classify", "sentences-train.jsonl", 8, (), papers=600
    ),
    "startup": Recipe(
        "openai-community/gpt2",
        "causal",
        "wikitext2_valid.txt",
        batch=1,
        flags=("--concatenate", "--max-length", 64),
    ),
}


def first_steps(dataset: Path, batch_size: int) -> list[Examples]:
    """The examples of Riata's first full steps."""
    import h5py

    examples_of = runpy.run_path(str(ROOT / "tests/support/reference.py"))["examples_of"]
    with h5py.File(dataset, locking=False) as file:
        arrays = {name: array[:] for name, array in file["train"].items()}
    offsets = arrays["offsets"]
    count = len(offsets) - 1
    return [
        [
            {
                name: arrays[name][offsets[i] : offsets[i + 1]].tolist()
                for name in arrays.keys() & {"tokens", "is_target"}
            }
            | {"index": i}
            for i in examples_of(step + 1, count, batch_size)
        ]
        for step in range(min(count // batch_size, STEPS_GROUPED_AT_ONCE))
    ]


def grouped_by_length(steps: list[Examples], timed: int) -> list[Examples]:
    """Sorts the steps' examples into batches, and picks some that stand for them all.

    The longest and the shortest batch warm up. The timed ones are evenly spaced in length, and
    alternate from the two ends, so that every two steps are about as much work.
    """
    examples = sorted((each for step in steps for each in step), key=lambda e: -len(e["tokens"]))
    size = len(steps[0])
    batches = [examples[i : i + size] for i in range(0, len(examples), size)]
    spaced = [batches[(2 * i + 1) * len(batches) // (2 * timed)] for i in range(timed)]
    order = [i // 2 if i % 2 == 0 else timed - 1 - i // 2 for i in range(timed)]
    return [batches[0], batches[-1], *(spaced[i] for i in order)]


def real(name: str, folder: Path, args: argparse.Namespace, timed_steps: int) -> Workload:
    """A model from the hub, with its config's dropout, on real text."""
    recipe = RECIPES[name]
    if not args.data:
        raise SystemExit(f"this row needs {recipe.file}; give its folder as --data")
    model = measure("riata-fetch", recipe.model).output.splitlines()[-1]
    flags: list[object] = ["--model", model, "--task", recipe.task, *recipe.flags]
    file = (folder if recipe.papers else args.data) / recipe.file
    if recipe.papers:
        derive(args.data, folder, recipe.papers)
    flags += ["--train-file", file, "--dataset", folder / "data.h5"]
    for key, value in (recipe.lora or {}).items():
        flags += ["--lora-" + key.removeprefix("lora_"), value]
    measure("riata-preprocess", *flags, "--run-dir", folder, ranks=1)
    steps = first_steps(folder / "data.h5", 2 * recipe.batch)
    return make_workload(
        folder,
        flags,
        model=model,
        from_scratch=False,
        task=recipe.task,
        batch=recipe.batch,
        length=len(steps[0][0]["tokens"]),
        lora=recipe.lora,
        file=str(file),
        epoch_tokens=sum(len(example["tokens"]) for step in steps for example in step),
        steps=steps,
        grouped_steps=grouped_by_length(steps, timed_steps),
    )
