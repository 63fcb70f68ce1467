"""Times GPT-2 124M's training step in Riata and in its peers: env/run python benchmarks/train.py

Every contender starts from a config, with dropout off, and clips gradients and runs AdamW in each
step. A round's figure is the median step after the warm-up; the table has the median and range of
the rounds.
"""

import argparse
import functools
import json
import random
import shutil
import string
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import GIB, hardware, interleave, measure, print_table, spread

LABELS = {
    "riata0": "Riata, stage 0",
    "riata3": "Riata, stage 3",
    "ddp": "PyTorch DDP",
    "fsdp2": "PyTorch FSDP2",
    "deepspeed": "DeepSpeed, stage 3",
    "eager": "transformers, eager",
    "compile": "transformers, torch.compile",
    "products": "Matrix products alone",
}

CPU_DEFAULTS = {
    "contenders": ["riata0", "riata3", "ddp", "fsdp2", "deepspeed", "products"],
    "device": "cpu",
    "precision": "fp32",
    "ranks": 2,
    "batch": 2,
    "length": 256,
    "warmup": 2,
    "steps": 3,
    "rounds": 3,
}

GPU_DEFAULTS = {
    "contenders": ["riata0", "eager", "compile", "products"],
    "device": "cuda",
    "precision": "bf16",
    "ranks": 1,
    "batch": 16,
    "length": 1024,
    "warmup": 5,
    "steps": 30,
    "rounds": 2,
}

GPT2_124M = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}
TINY = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 300}

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Round:
    step_seconds: float
    peak_bytes: int


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--gpu", action="store_true", help="defaults for one GPU, in bf16")
    parser.add_argument("--tiny", action="store_true", help="a tiny model, to try the benchmark")
    parser.add_argument("--contenders", nargs="+", choices=LABELS)
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    parser.add_argument("--ranks", type=int)
    parser.add_argument("--batch", type=int, help="examples a step on each rank")
    parser.add_argument("--length", type=int, help="tokens an example")
    parser.add_argument("--warmup", type=int, help="steps before the timed ones")
    parser.add_argument("--steps", type=int, help="timed steps a round")
    parser.add_argument("--rounds", type=int)
    parser.set_defaults(**(GPU_DEFAULTS if "--gpu" in sys.argv else CPU_DEFAULTS))
    return parser.parse_args()


def write_inputs(folder: Path, args: argparse.Namespace) -> None:
    """Writes a model folder without weights, and random text, whose tokens are its bytes."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    end = "<|endoftext|>"
    symbols = [end, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([end])
    config = {
        **(TINY if args.tiny else GPT2_124M),
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_positions": 1024,
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0),
        **dict.fromkeys(["bos_token_id", "eos_token_id"], 0),
    }
    model = folder / "model"
    model.mkdir()
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    (model / "config.json").write_text(json.dumps(config))
    # With the closing token this makes whole blocks, so that every step is full.
    size = (args.warmup + args.steps) * args.ranks * args.batch * args.length - 1
    (folder / "text.txt").write_text(
        "".join(random.Random(0).choices(string.ascii_letters, k=size))
    )


def run_riata(stage: str, folder: Path, args: argparse.Namespace) -> Round:
    run_dir = folder / "run"
    examples = args.ranks * args.batch
    flags = [
        *("--model", folder / "model", "--from-scratch", "--run-dir", run_dir),
        *("--train-file", folder / "text.txt", "--concatenate", "--max-length", args.length),
        *("--batch-size", examples, "--max-steps", args.warmup + args.steps),
        *("--zero", stage, "--device", args.device, "--precision", args.precision),
    ]
    measure("riata-preprocess", *flags, ranks=1)
    run = measure("riata-train", *flags, ranks=args.ranks, env=ONE_THREAD)
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    steps = [line for line in lines if "loss" in line][args.warmup :]
    shutil.rmtree(run_dir)
    if any(step["tokens"] < examples * (args.length - 1) for step in steps):
        sys.exit("a step of Riata's had fewer tokens than the peers' steps")
    peak = run.peak_bytes if args.device == "cpu" else steps[-1]["peak_memory_bytes"]
    return Round(spread(step["seconds"] for step in steps).median, peak)


def run_peer(name: str, folder: Path, args: argparse.Namespace) -> Round:
    with tempfile.TemporaryDirectory() as exchange:
        settings = {
            **vars(args),
            "peer": name,
            "model": str(folder / "model"),
            "exchange": exchange,
        }
        worker = Path(__file__).with_name("train_peers.py")
        run = measure(
            sys.executable, worker, json.dumps(settings), ranks=args.ranks, env=ONE_THREAD
        )
        report = json.loads(Path(exchange, "report.json").read_text())
    peak = run.peak_bytes if args.device == "cpu" else report["peak_gpu_bytes"]
    return Round(spread(report["seconds"][args.warmup :]).median, peak)


def run_contender(name: str, folder: Path, args: argparse.Namespace) -> Round:
    if name.startswith("riata"):
        return run_riata(name.removeprefix("riata"), folder, args)
    return run_peer(name, folder, args)


def print_results(results: dict[str, list[Round]], args: argparse.Namespace) -> None:
    machine = hardware()
    if args.device == "cuda":
        machine = measure("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").output.strip()
    print(
        f"{'A tiny GPT-2' if args.tiny else 'GPT-2 124M'} in {args.precision} on {machine}\n"
        f"ranks: {args.ranks}, of one thread and {args.batch} x {args.length} tokens a step; "
        f"rounds: {args.rounds}, of {args.steps} timed steps\n"
    )
    tokens = args.ranks * args.batch * args.length
    rows = []
    for name, rounds in results.items():
        speed = spread(tokens / each.step_seconds for each in rounds)
        row = [LABELS[name], f"{speed:,.0f}", "", ""]
        if name != "products":
            row[2] = f"{max(each.peak_bytes for each in rounds) / GIB:.2f}"
            if "products" in results:
                pairs = zip(results["products"], rounds, strict=True)
                row[3] = f"{spread(alone.step_seconds / s.step_seconds for alone, s in pairs):.0%}"
        rows.append(row)
    print_table(["", "Tokens/s", "Peak GiB a rank", "Products' share of the step"], rows)


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, args)
        runs = {
            name: functools.partial(run_contender, name, folder, args) for name in args.contenders
        }
        print_results(interleave(runs, args.rounds), args)


if __name__ == "__main__":
    main()
