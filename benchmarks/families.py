"""Times three recipes' training steps in Riata and in Hugging Face's Trainer with DDP.

    DATA=FOLDER env/run python benchmarks/families.py

FOLDER holds the files that the recipes name. Both trainers start from the same weights, with
dropout on, and take the same examples in each step. Tokens are counted without padding.
"""

import argparse
import json
import runpy
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import tomllib
from harness import GIB, hardware, interleave, measure, print_table, spread

ROOT = Path(__file__).resolve().parents[1]
RECIPES = ["summaries", "instructions", "masked"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Round:
    seconds: list[float]  # of each step
    peak_bytes: int


class Comparison:
    """One recipe, with its dataset and the examples of its first steps."""

    def __init__(self, name: str, folder: Path, args: argparse.Namespace) -> None:
        path = ROOT / "jobs/recipes" / f"{name}.toml"
        self.recipe = tomllib.loads(path.read_text())
        self.folder, self.args = folder, args
        self.model = args.model or measure("riata-fetch", self.recipe["model"]).output.split()[-1]
        self.flags = [path, "--model", self.model, "--dataset", folder / "data.h5"]
        self.flags += ["--run-dir", folder / "run", "--device", "cpu", "--max-eval-samples", 1]
        self.flags += ["--max-steps", args.warmup + args.steps]
        measure("riata-preprocess", *self.flags, ranks=1)
        self.steps = self.read_steps()
        self.tokens = [sum(len(example["tokens"]) for example in step) for step in self.steps]

    def read_steps(self) -> list[list[dict[str, Any]]]:
        examples_of = runpy.run_path(str(ROOT / "tests/support/reference.py"))["examples_of"]
        with h5py.File(self.folder / "data.h5") as file:
            arrays = {name: array[:] for name, array in file["train"].items()}
        offsets = arrays["offsets"]
        return [
            [
                {
                    name: arrays[name][offsets[i] : offsets[i + 1]].tolist()
                    for name in arrays.keys() & {"tokens", "is_target"}
                }
                for i in examples_of(step + 1, len(offsets) - 1, self.recipe["batch_size"])
            ]
            for step in range(self.args.warmup + self.args.steps)
        ]

    def riata(self) -> Round:
        run = measure("riata-train", *self.flags, ranks=self.args.ranks, env=ONE_THREAD)
        lines = map(json.loads, (self.folder / "run/metrics.jsonl").read_text().splitlines())
        steps = [line for line in lines if "loss" in line]
        shutil.rmtree(self.folder / "run")
        if [step["tokens"] for step in steps] != self.tokens:
            sys.exit("Riata's steps had other examples than Trainer's")
        return Round([step["seconds"] for step in steps], run.peak_bytes)

    def trainer(self) -> Round:
        with tempfile.TemporaryDirectory() as exchange:
            job = self.recipe | {"model": str(self.model), "steps": self.steps}
            Path(exchange, "job.json").write_text(json.dumps(job))
            worker = Path(__file__).with_name("families_peer.py")
            run = measure(sys.executable, worker, exchange, ranks=self.args.ranks, env=ONE_THREAD)
            return Round(json.loads(Path(exchange, "seconds.json").read_text()), run.peak_bytes)

    def row(self) -> list[str]:
        results = interleave({"Riata": self.riata, "Trainer": self.trainer}, self.args.rounds)
        warmup = self.args.warmup
        ours, theirs = (
            [sum(self.tokens[warmup:]) / sum(each.seconds[warmup:]) for each in rounds]
            for rounds in results.values()
        )
        ratio = spread(a / b for a, b in zip(ours, theirs, strict=True))
        peaks = (max(each.peak_bytes for each in rounds) / GIB for rounds in results.values())
        speeds = [f"{spread(ours):,.0f}", f"{spread(theirs):,.0f}", f"{ratio:.2f}"]
        return [*speeds, *(f"{peak:.2f}" for peak in peaks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--model", help="a folder to use instead of the recipe's model")
    parser.add_argument("--ranks", type=int, default=2, choices=[1, 2, 4, 8])
    parser.add_argument("--warmup", type=int, default=1, help="steps before the timed ones")
    parser.add_argument("--steps", type=int, default=3, help="timed steps a round")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    rows = []
    for name in args.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append([name, *Comparison(name, Path(scratch), args).row()])
    print(
        f"fp32 on {hardware()}\nranks: {args.ranks}, of one thread; "
        f"rounds: {args.rounds}, of {args.steps} timed steps\n"
    )
    speeds = ["Riata, tokens/s", "Trainer, tokens/s", "Ratio"]
    print_table(["Recipe", *speeds, "Riata, GiB a rank", "Trainer, GiB a rank"], rows)


if __name__ == "__main__":
    main()
