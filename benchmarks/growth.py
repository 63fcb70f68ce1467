"""The rows of compare.py that check that a long run, or a large dataset, slows nothing down.

Each sets the grown job beside a fresh, small one, in turns, since a machine's speed drifts.
"""

import argparse
import os
import random
import shutil
from pathlib import Path

from harness import MIB, Record, Save, print_table, spread
from inputs import TINY_GPT2, letters, text_flags
from turns import Contestant, contestant, riata_command

MODEL = TINY_GPT2 | {"n_embd": 64, "resid_pdrop": 0.1}
RANKS = 2


def take_turns(jobs: dict[str, Contestant], steps: int) -> Record:
    turns = {name: job.turn(steps) for name, job in jobs.items()}
    return {
        name: {"speed": turn["tokens"] / turn["seconds"], "peak_bytes": turn["peak_bytes"]}
        for name, turn in turns.items()
    }


def long_run(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """Examples of uneven length, evaluations and saves all give memory the chance to creep."""
    steps = 100 if args.tiny else 2000
    lengths = random.Random(0).choices(range(1, 256), k=3000)
    flags = text_flags(folder, MODEL, "\n".join(map(letters, lengths)), "--eval-fraction", 0.01)
    flags += ["--batch-size", 8, "--zero", 3, "--device", "cpu"]
    command = riata_command(*flags, "--save-steps", 50, "--eval-steps", 50)
    with contestant(command, RANKS) as old:
        lines = old.turn(steps)["lines"]
        marks = [steps * tenths // 10 for tenths in (1, 2, 5, 10)]
        peaks = {mark: lines[mark - 1]["peak_memory_bytes"] for mark in marks}
        with contestant(command, RANKS) as new:
            new.turn(10)
            for _ in range(args.rounds):
                turns = take_turns(
                    {"a new run": new, f"after {steps:,} steps": old}, args.steps or 50
                )
                save({"part": "", "turns": turns, "peaks": peaks})


def enlarge(small: Path, large: Path, count: int) -> None:
    """Copies a dataset of examples that are all of one length, and repeats them to `count`."""
    import h5py
    import numpy

    shutil.copy(small, large)
    with h5py.File(large, "r+", locking=False) as file:
        train = file["train"]
        length = int(train["offsets"][1])
        at_once = min(count, 10**6)
        part = numpy.resize(train["tokens"][:], at_once * length)
        sums = numpy.resize(train["checksums"][:], at_once)
        del train["tokens"], train["offsets"], train["checksums"]
        checksums = train.create_dataset("checksums", (count,), "uint64")
        tokens = train.create_dataset("tokens", (count * length,), "int32")
        offsets = train.create_dataset("offsets", (count + 1,), "int64")
        offsets[0] = 0
        for first in range(0, count, at_once):
            tokens[first * length : (first + at_once) * length] = part
            checksums[first : first + at_once] = sums
            offsets[first + 1 : first + at_once + 1] = (numpy.arange(at_once) + first + 1) * length


def large_dataset(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """Examples of two tokens, 512 a step, so that choosing and reading them is much of a step."""
    count = 10**5 if args.tiny else 10**8
    text_flags(folder, MODEL, "\n".join(letters(1024)))
    enlarge(folder / "data.h5", folder / "large.h5", count)
    os.sync()  # or the first rounds would share the cores with its write-back
    flags = ["--model", folder / "model", "--from-scratch", "--batch-size", 512, "--device", "cpu"]
    for _ in range(args.rounds):
        turns: Record = {}
        for name, file in {"1,024 examples": "data.h5", f"{count:,} examples": "large.h5"}.items():
            with contestant(riata_command(*flags, "--dataset", folder / file), RANKS) as job:
                first = job.turn(1)["seconds"]
                turns |= take_turns({name: job}, args.steps or 50)
                turns[name]["first_step"] = first
        save({"part": "", "turns": turns})


def show(records: list[Record]) -> None:
    rounds = [record["turns"] for record in records]
    small = next(iter(rounds[0]))
    header = ["", "Tokens/s", "Relative speed", "Peak MiB a rank"]
    header += ["Seconds to the end of step 1"] if "first_step" in rounds[0][small] else []
    rows = [
        [
            name,
            f"{spread(each[name]['speed'] for each in rounds):,.0f}",
            f"{spread(each[name]['speed'] / each[small]['speed'] for each in rounds):.2f}",
            f"{max(each[name]['peak_bytes'] for each in rounds) / MIB:.1f}",
            f"{spread(each[name].get('first_step', 0) for each in rounds):.2f}",
        ][: len(header)]
        for name in rounds[0]
    ]
    print_table(header, rows)
    if peaks := records[0].get("peaks"):
        listed = (f"{peak / MIB:.1f} at step {step}" for step, peak in peaks.items())
        print("\nPeak MiB a rank:", ", ".join(listed))
