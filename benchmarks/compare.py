"""Times Riata beside its peers: env/run python benchmarks/compare.py --data FOLDER [ROW...]

Contestants take turns, and a table gives medians with their ranges. Each round is added to the
results file as it ends. Tables come from that file, with the newest measurement of each peer, so
a run that was cut off can be completed with --peers.
"""

import argparse
import functools
import json
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gpu
import growth
import meshes
import overlap
import ring
from harness import Record, Save, gpu_name, grouped, hardware

import train


@dataclass(frozen=True)
class Row:
    title: str
    run: Callable[[Path, argparse.Namespace, Save], None]
    show: Callable[[list[Record]], None]


def recipe_row(name: str, title: str) -> dict[str, Row]:
    return {name: Row(title, functools.partial(train.recipe, name), train.show_training)}


ROWS = {
    "gpt2": Row("GPT-2 124M, 2 blocks of 256 a rank", train.gpt2, train.show_training),
    "qwen3": Row("Qwen3 177M, 2 blocks of 256 a rank", train.dense, train.show_training),
    "hybrid": Row("Qwen3.5 200M, a block of 2,048 on one rank", train.hybrid, train.show_training),
    **recipe_row("t5", "flan-t5-small on SciTLDR, 8 examples a rank"),
    **recipe_row("lora", "SmolLM2-135M with LoRA on Self-Instruct, 4 examples a rank"),
    **recipe_row("masked", "roberta-base on WikiText-2, 8 examples a rank"),
    **recipe_row("dpo", "DPO of SmolLM2-135M on pairs from SciTLDR, 4 pairs a rank"),
    **recipe_row("classify", "roberta-base classifies sentences of SciTLDR, 8 a rank"),
    "experts": Row(
        "Qwen3-MoE 395M, 4 of 32 experts, 2 blocks of 512 a rank",
        train.experts,
        train.show_training,
    ),
    "pipeline": Row(
        "Qwen2 59M on 2 stages, 16 micro-batches of 256", meshes.pipeline, meshes.show_pipeline
    ),
    "link": Row("The same on a link of 1 Gb/s", meshes.slow_link, meshes.show_slow_link),
    "context": Row("Activations of one example of 4,096", meshes.context, meshes.show_context),
    "ring": Row("Allreduce as a blocking call", ring.run, ring.show),
    "overlap": Row("Communication hidden behind compute", overlap.run, overlap.show),
    "startup": Row("Launch to the start of step 1, GPT-2 124M", train.startup, train.show_startup),
    "gpu": Row("One GPU in bf16, blocks of 1,024", gpu.run, gpu.show),
    "long": Row("A long run", growth.long_run, growth.show),
    "large": Row("A large dataset", growth.large_dataset, growth.show),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default all")
    add("--data", type=Path, help="the folder with the files that workloads.py names")
    add("--results", type=Path, default=Path("benchmark-results.jsonl"))
    add("--show", action="store_true", help="only print the tables of the results file")
    add("--rounds", type=int, default=5)
    add("--steps", type=int, help="timed steps a turn; each row has its own default")
    add("--peers", nargs="+", choices=train.PEERS, default=train.PEERS)
    add("--models", nargs="+", help="words that choose among the gpu row's models, such as 0.5B")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="of the gpu row")
    add("--tiny", action="store_true", help="tiny models where none comes from the hub, as a trial")
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    return args


def measure_row(name: str, args: argparse.Namespace) -> None:
    machine = (name == "gpu" and gpu_name()) or hardware()
    stamp = {"row": name, "tiny": args.tiny, "started": time.time(), "machine": machine}

    def save(record: Record) -> None:
        with args.results.open("a") as file:
            print(json.dumps(stamp | record), file=file)
        print(f"{time.strftime('%X')} saved a round: {name} {record['part']}", file=sys.stderr)

    with tempfile.TemporaryDirectory() as folder:
        ROWS[name].run(Path(folder), args, save)


def show_row(name: str, args: argparse.Namespace) -> None:
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    saved = (r for r in map(json.loads, lines) if (r["row"], r["tiny"]) == (name, args.tiny))
    records = [
        record
        for part in grouped(saved, "part").values()
        for record in part
        if record["started"] == part[-1]["started"]
    ]
    print(f"\n## {name}: {ROWS[name].title}{' (tiny)' if args.tiny else ''}\n")
    if records:
        print(f"On {'; '.join(grouped(records, 'machine'))}.\n")
        ROWS[name].show(records)
    else:
        print("Not measured.")
    sys.stdout.flush()


def main() -> None:
    args = parse_arguments()
    # Sleeping contestants are only ended on the way out of their `with`.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = []
    for name in args.rows or ROWS:
        try:
            if not args.show:
                measure_row(name, args)
        except SystemExit as failure:
            print(f"row {name}: {failure}", file=sys.stderr)
            failed.append(name)
        show_row(name, args)
    if failed:
        sys.exit(f"these rows are incomplete: {', '.join(failed)}")


if __name__ == "__main__":
    main()
