"""The rows of compare.py that measure a pipeline, and a split context."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

import workloads
from harness import MIB, Record, Save, measure, print_table, spread
from inputs import Config, block_flags, qwen2
from overlap import OVER_TCP, own_network
from turns import Contestant, contestant, riata_command

import train

MICRO_BATCHES = 16
LENGTH = 256
LINK_GBPS = 1
PIPELINE = ("--pipeline-stages", 2, "--micro-batch-tokens", LENGTH)


def model_for(args: argparse.Namespace) -> Config:
    config = qwen2(4, 128, 128, 2, 300) if args.tiny else qwen2(14, 512, 1536, 8, 16384)
    return config | {"tie_word_embeddings": False}


def idle_share(job: Contestant, steps: int) -> float:
    """Of a run's whole time, that in which the mean rank waited."""
    words = [word for word in job.words if word != str(job.folder)]
    words[words.index("--max-steps") + 1] = str(steps)
    measure(*words, job.folder / "short")
    (launch,) = json.loads((job.folder / "short/launches.json").read_text())["launches"]
    seconds = [rank["seconds"] for rank in launch["ranks"]]
    working = sum(each[kind] for each in seconds for kind in each if kind != "saving")
    return float(sum(each["waiting"] for each in seconds) / working)


def pipeline(folder: Path, args: argparse.Namespace, save: Save) -> None:
    workload = workloads.blocks(folder, model_for(args), LENGTH, MICRO_BATCHES // 2)
    steps = args.steps or 1
    with contestant(riata_command(*workload.flags, *PIPELINE), 2) as ours:
        ours.turn(1)
        idle = idle_share(ours, 3)
        for peer in (name for name in train.PIPELINE_PEERS if name in args.peers):
            with train.warmed_up(peer, workload, 1) as theirs:
                for _ in range(args.rounds):
                    turns = {"riata": ours.turn(steps), peer: theirs.turn(steps)}
                    save({"part": peer, "turns": turns, "idle": idle})


def show_pipeline(records: list[Record]) -> None:
    train.show_training(records)
    print(f"\nRiata's ranks are idle for {records[-1]['idle']:.1%} of the time.")


def slow_link(folder: Path, args: argparse.Namespace, save: Save) -> None:
    if os.geteuid() != 0:
        sys.exit("this row needs root, to shape a link")
    flags = workloads.blocks(folder, model_for(args), LENGTH, MICRO_BATCHES // 2).flags
    # Both ways share the loopback.
    asked = (*flags, "--ranks", 2, "--link-gbps", LINK_GBPS / 2, "--json", "--run-dir", folder)
    layouts = {"pipeline": PIPELINE[:2], "stage 3": ("--zero", 3), "unasked": ()}
    planned = {
        name: json.loads(measure("riata-plan", *asked, *layout).output)["layout"]
        for name, layout in layouts.items()
    }
    with own_network(), contextlib.ExitStack() as stack:
        limits = ["rate", f"{LINK_GBPS}gbit", "burst", "256kb", "latency", "50ms"]
        measure("tc", "qdisc", "add", "dev", "lo", "root", "tbf", *limits)
        jobs = {}
        for name in ("pipeline", "stage 3"):
            command = riata_command(*flags, *planned[name]["flags"].split())
            jobs[name] = stack.enter_context(contestant(command, 2, OVER_TCP))
            jobs[name].turn(1)
        for _ in range(args.rounds):
            seconds = {name: job.turn(1)["seconds"] for name, job in jobs.items()}
            save({"part": "", "seconds": seconds, "planned": planned})


def show_slow_link(records: list[Record]) -> None:
    planned = records[-1]["planned"]
    rows = [
        (
            name,
            f"{spread(record['seconds'][name] for record in records):.2f}",
            f"{planned[name]['step_seconds']:.2f}",
        )
        for name in records[-1]["seconds"]
    ]
    print_table(["", "Seconds a step", "The plan's"], rows)
    print(f"\nUnasked, the plan has {planned['unasked']['flags']}.")


def context(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """Activations are what one long example adds to a rank's peak, over a short one."""
    peaks: dict[int, int] = {}
    for length in (16, 256 if args.tiny else 4096):
        flags = block_flags(folder / str(length), model_for(args), length, 1)
        flags += ["--batch-size", 1, "--zero", 0, "--recompute", "none", "--max-steps", 2]
        for ranks in (1, 2):
            run = ("--context-parallel", ranks, "--run-dir", folder / f"{length}-{ranks}")
            measure("riata-train", *flags, *run, ranks=ranks)
            lines = (folder / f"{length}-{ranks}/metrics.jsonl").read_text().splitlines()
            peak = json.loads(lines[-1])["peak_memory_bytes"]
            peaks[ranks] = peak - peaks.get(ranks, 0)
    save({"part": "", "bytes": list(peaks.values())})


def show_context(records: list[Record]) -> None:
    whole, part = records[-1]["bytes"]
    row = (f"{whole / MIB:.0f}", f"{part / MIB:.0f}", f"{1 - part / whole:.0%}")
    print_table(["One rank, MiB", "Context 2, MiB", "Saved"], [row])
