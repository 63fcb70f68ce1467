"""The row of compare.py that measures how much of the ring's time hides behind compute.

Two ranks train a small GPT-2 over TCP, in turn at full speed and on a link so slow that a step's
traffic alone would take half of the full-speed step. The link is the loopback of a network
namespace of the benchmark's own, so it needs root, and iproute2.
"""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import workloads
from harness import MIB, Record, Save, grouped, measure, print_table, spread
from inputs import GPT2_124M, TINY_GPT2
from turns import Contestant, contestant, riata_command

MODEL = GPT2_124M | {"n_embd": 384, "n_head": 6, "vocab_size": 4096}

OVER_TCP = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "0",
}


@contextlib.contextmanager
def own_network() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as outer:
        os.unshare(os.CLONE_NEWNET)
        try:
            measure("ip", "link", "set", "lo", "up")
            yield
        finally:
            os.setns(outer, os.CLONE_NEWNET)


def bytes_sent() -> int:
    devices = Path("/proc/thread-self/net/dev").read_text()
    (count,) = re.findall(r"^ *lo: *(\d+)", devices, re.MULTILINE)
    return int(count)


def one_round(job: Contestant, steps: int) -> Record:
    """The step in which the link's speed changes is not timed."""
    job.turn(1)
    before = bytes_sent()
    fast = job.turn(steps)["seconds"] / steps
    step_bytes = (bytes_sent() - before) / steps
    limits = ["rate", f"{step_bytes / (fast / 2):.0f}bps", "burst", "256kb", "latency", "50ms"]
    measure("tc", "qdisc", "add", "dev", "lo", "root", "tbf", *limits)
    job.turn(1)
    slow = job.turn(steps)["seconds"] / steps
    measure("tc", "qdisc", "del", "dev", "lo", "root")
    return {"fast": fast, "slow": slow, "bytes": step_bytes}


def run(folder: Path, args: argparse.Namespace, save: Save) -> None:
    if os.geteuid() != 0:
        sys.exit("this row needs root, to shape a link")
    workload = workloads.blocks(folder, TINY_GPT2 if args.tiny else MODEL, length=256, batch=2)
    with own_network():
        for stage in ("0", "3"):
            command = riata_command(*workload.flags, "--zero", stage)
            with contestant(command, workload.ranks, OVER_TCP) as job:
                job.turn(1)
                for _ in range(args.rounds):
                    save({"part": stage, **one_round(job, args.steps or 3)})


def share_hidden(each: Record) -> float:
    return float(1 - (each["slow"] - each["fast"]) / (each["fast"] / 2))


def show(records: list[Record]) -> None:
    rows = [
        (
            stage,
            f"{spread(each['bytes'] for each in rounds).median / MIB:.0f}",
            f"{spread(each['fast'] for each in rounds):.2f}",
            f"{spread(map(share_hidden, rounds)):.0%}",
        )
        for stage, rounds in grouped(records, "part").items()
    ]
    print_table(["ZeRO stage", "MiB a step", "Full-speed step, s", "Traffic's time hidden"], rows)
