"""Sets riata-plan's figure for a rank's memory beside the peak of a real run.

    DATA=FOLDER env/run python benchmarks/memory.py

FOLDER holds the files that the recipes name. Exits 1 if a plan is over 10% above its run's peak,
or over 3% below it.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from harness import MIB, hardware, measure, print_table

RECIPES = Path(__file__).resolve().parents[1] / "jobs/recipes"
WORK = {
    "GPT-2": "--model openai-community/gpt2 --train-file {data}/tinyshakespeare.txt --concatenate",
    "Llama": "--model HuggingFaceTB/SmolLM2-135M-Instruct --train-file {data}/wikitext2_valid.txt",
    "Llama, LoRA": "{recipes}/instructions.toml",
    "T5": "{recipes}/summaries.toml",
    "RoBERTa": "{recipes}/masked.toml",
}
# The work, the ranks, the longest example, the batch and the layout.
CASES = [
    ("GPT-2", 1, 128, 2, "--zero 0"),
    ("GPT-2", 2, 256, 4, "--zero 1"),
    ("GPT-2", 2, 128, 6, "--zero 2 --micro-batch-tokens 128"),
    ("GPT-2", 2, 1024, 2, "--zero 3"),
    ("GPT-2", 2, 1024, 2, "--zero 3 --recompute all"),
    ("GPT-2", 4, 64, 8, "--zero 3 --shard-within 2 --micro-batch-tokens 64"),
    ("GPT-2", 2, 256, 2, "--zero 3 --precision bf16"),
    ("GPT-2", 1, 512, 2, "--lora-r 8"),
    ("Llama", 2, 256, 8, "--zero 1"),
    ("Llama", 2, 512, 12, "--zero 3 --recompute 15"),
    ("Llama", 2, 128, 8, "--zero 3 --offload all --micro-batch-tokens 128"),
    ("Llama, LoRA", 2, 256, 8, "--zero 3"),
    ("Llama, LoRA", 1, 512, 8, "--zero 0 --lora-targets all-linear"),
    ("Llama, LoRA", 1, 512, 8, "--zero 0 --recompute all"),
    ("T5", 1, 256, 8, "--zero 0"),
    ("T5", 2, 512, 8, "--zero 2"),
    ("T5", 2, 512, 12, "--zero 3 --recompute all"),
    ("T5", 2, 128, 8, "--zero 1 --offload optimizer"),
    ("T5", 1, 256, 8, "--lora-r 16"),
    ("RoBERTa", 2, 128, 16, "--zero 0"),
    ("RoBERTa", 3, 512, 12, "--zero 3"),
    ("RoBERTa", 1, 256, 16, "--recompute all"),
    ("RoBERTa", 2, 128, 8, "--zero 2 --offload optimizer --micro-batch-tokens 128"),
    ("RoBERTa", 1, 512, 8, "--lora-r 8"),
]


def compare(flags: list[object], ranks: int, run_dir: Path) -> tuple[float, float]:
    """The planned and the measured bytes of the fullest rank."""
    measure("riata-preprocess", *flags, ranks=1)
    printed = measure("riata-plan", *flags, "--ranks", ranks, "--json").output
    plan = json.loads(printed[printed.index("{") :])
    run = measure("riata-train", *flags, ranks=ranks, env={"OMP_NUM_THREADS": "1"})
    if f"layout: {plan['layout']['flags']}" not in run.output:
        sys.exit(f"the run chose another layout than {plan['layout']['flags']}:\n{run.output}")
    last_step = re.findall(r".*peak_memory.*", (run_dir / "metrics.jsonl").read_text())[-1]
    shutil.rmtree(run_dir)
    memory = plan["layout"]["memory"]
    if "GPU rank(s)" in run.output:
        # Only tensors are measured there.
        return memory["device"] - memory["runtime"], json.loads(last_step)["peak_memory_bytes"]
    return memory["device"], run.peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", type=int, help="their numbers; by default all")
    args = parser.parse_args()
    places = {"data": os.environ["DATA"], "recipes": RECIPES}
    rows, errors = [], []
    with tempfile.TemporaryDirectory() as folder:
        run_dir = Path(folder) / "run"
        for number in args.cases or range(1, len(CASES) + 1):
            work, ranks, length, batch, layout = CASES[number - 1]
            flags: list[object] = [word.format(**places) for word in WORK[work].split()]
            flags += [*layout.split(), "--max-length", length, "--batch-size", batch]
            flags += ["--max-steps", 2, "--max-eval-samples", 1, "--run-dir", run_dir]
            planned, measured = compare(flags, ranks, run_dir)
            errors.append(planned / measured - 1)
            sizes = [round(size / MIB) for size in (planned, measured)]
            rows.append([number, work, ranks, length, batch, layout, *sizes, f"{errors[-1]:+.1%}"])
            print(*rows[-1], file=sys.stderr)
    print(hardware())
    header = ["", "Work", "Ranks", "Length", "Batch", "Layout", "Plan, MiB", "Peak, MiB", "Error"]
    print_table(header, rows)
    sys.exit(min(errors) < -0.03 or max(errors) > 0.1)


if __name__ == "__main__":
    main()
