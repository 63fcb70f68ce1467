"""The row of compare.py that times one GPU, and sets what it finds beside the goals."""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import workloads
from harness import Record, Save, gpu_name, grouped, print_table
from inputs import GPT2_124M, TINY_GPT2, Config, qwen2

import train


@dataclass(frozen=True)
class Model:
    config: Config
    batch: int  # blocks in a step
    micro: int  # of those, what transformers takes at once in 80 GB; tuned, it takes twice as many
    mark: int | None = None  # tokens/s that others have published for an H100
    lora: bool = False
    fp8_gain: float | None = None


LLAMA_8B = qwen2(32, 4096, 14336, 32, vocabulary=128256) | {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
}
TINY_QWEN2 = qwen2(2, 64, 96, 4, vocabulary=300)
MODELS = {
    "GPT-2 124M": Model(GPT2_124M, 32, 16),
    "Qwen2.5 0.5B": Model(qwen2(24, 896, 4864, 14), 32, 8, mark=149_000),
    "Qwen2.5 1.5B": Model(qwen2(28, 1536, 8960, 12), 32, 4, mark=58_900, fp8_gain=1.2),
    "Llama 3.1 8B with LoRA": Model(LLAMA_8B, 8, 2, mark=12_500, lora=True),
}
TINY_MODELS = {
    "tiny GPT-2": Model(TINY_GPT2, 2, 1),
    "tiny Qwen2 with LoRA": Model(TINY_QWEN2, 2, 1, mark=1, lora=True, fp8_gain=1.2),
}
UNITS = {"MiB": 2**20, "GiB": 2**30}


def contestants(model: Model, args: argparse.Namespace) -> list[str]:
    import torch

    has_fp8 = args.device == "cpu" or torch.cuda.get_device_capability() >= (9, 0)
    names = ["riata", *["riata-fp8"] * (has_fp8 and model.fp8_gain is not None)]
    names += ["matmuls"] * (not model.lora)
    peers = (peer for peer in train.GPU_PEERS if peer in args.peers)
    # Liger has no kernels for GPT-2.
    return names + [p for p in peers if "liger" not in p or model.config["model_type"] != "gpt2"]


def own_account(output: str) -> Record:
    """What riata-train said of its memory and of its fast paths."""
    record: Record = {}
    if sizes := re.search(
        r"peak so far is (\S+) (\w+) a rank, and the plan was (\S+) (\w+)", output
    ):
        peak, plan = (float(sizes[i]) * UNITS[sizes[i + 1]] for i in (1, 3))
        record["plan_over_peak"] = plan / peak
    if seconds := re.search(r"fast paths: .* in (\S+) s", output):
        record["check_seconds"] = float(seconds[1])
    print(*re.findall(r".*(?:layout|fast paths|warning):.*\n", output), sep="", file=sys.stderr)
    return record


def run(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """The contestants don't fit on one GPU together, so each turn is a new launch."""
    if args.device == "cuda" and not gpu_name():
        print("there is no GPU, so this row is not measured", file=sys.stderr)
        return
    for title, model in (TINY_MODELS if args.tiny else MODELS).items():
        if args.models and not any(word.lower() in title.lower() for word in args.models):
            continue
        make = workloads.lora_blocks if model.lora else workloads.blocks
        settings = {"ranks": 1, "device": args.device, "precision": "bf16", "micro": model.micro}
        length = 32 if args.tiny else 1024
        workload = make(folder / title, model.config, length, model.batch, **settings)
        for _ in range(args.rounds):
            turns = {}
            for name in contestants(model, args):
                with train.warmed_up(name, workload, steps=4) as job:
                    job.turn(2)  # What was queued on the GPU ran while the job slept.
                    turns[name] = train.timed_turn(job, args.steps or 10)
                    turns[name] |= own_account("".join(job.output))
            save({"part": title, "turns": turns})


def goals(model: Model, rounds: list[Record]) -> Iterator[tuple[str, float, float, float]]:
    """Each with its median over the rounds, and the range that meets it."""
    names, no_end = rounds[0].keys(), float("inf")
    peers = [name for name in train.GPU_PEERS if name in names]

    def over(name: str, others: list[str]) -> float:
        return median(train.speed(r[name]) / max(train.speed(r[o]) for o in others) for r in rounds)

    if model.mark:
        speed = median(train.speed(turns["riata"]) for turns in rounds)
        yield "tokens/s over the mark for an H100", speed / model.mark, 1, no_end
    if "transformers" in names:
        yield "speed over transformers", over("riata", ["transformers"]), 1.5, no_end
    if tuned := [name for name in peers if name != "transformers"]:
        yield "speed over the better tuned peer", over("riata", tuned), 1.15, no_end
    if peers:
        least = min(rounds[0][name]["peak_bytes"] for name in peers)
        yield "memory over the leanest peer's", rounds[0]["riata"]["peak_bytes"] / least, 0, 1
    if model.fp8_gain and "riata-fp8" in names:
        yield "FP8's speed over bf16's", over("riata-fp8", ["riata"]), model.fp8_gain, no_end
    for name in (name for name in names if name.startswith("riata")):
        turn = rounds[0][name]
        yield f"{train.label(name)}: the plan over the peak", turn["plan_over_peak"], 1, 1.1
        if "check_seconds" in turn:
            yield f"{train.label(name)}: seconds to check fast paths", turn["check_seconds"], 0, 3


def show(records: list[Record]) -> None:
    for title, rounds in grouped(records, "part").items():
        train.show_training(rounds, title)
        print()
        found = goals((MODELS | TINY_MODELS)[title], [record["turns"] for record in rounds])
        rows = [
            (name, f"{value:.2f}", f"{low} to {high}", "yes" if low <= value <= high else "NO")
            for name, value, low, high in found
        ]
        print_table(["Goal", "Measured", "Wanted", "Met"], rows)
        print()
