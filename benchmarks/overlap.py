"""How much of the ring's time hides behind compute: env/run python benchmarks/overlap.py

Two ranks train a small GPT-2 over TCP, in turn at full speed and on a link so slow that a step's
traffic alone would take half of the full-speed step. The link is the loopback of a network
namespace of the benchmark's own, so it needs root, and iproute2.
"""

import argparse
import json
import os
import re
import tempfile
from pathlib import Path

from harness import MIB, hardware, measure, print_table, spread

import train

MODEL = {"n_layer": 12, "n_embd": 384, "n_head": 6, "vocab_size": 4096}
RUN = {"tiny": False, "device": "cpu", "precision": "fp32", "ranks": 2, "batch": 2, "length": 256}
WARMUP, STEPS = 1, 4

OVER_TCP = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "0",
}


def bytes_sent() -> int:
    (count,) = re.findall(r"^ *lo: *(\d+)", Path("/proc/self/net/dev").read_text(), re.MULTILINE)
    return int(count)


def run(stage: str, folder: Path, steps: int = STEPS) -> tuple[float, int]:
    """The seconds of the median step, and the bytes that the whole run sent."""
    before = bytes_sent()
    result = train.run_riata(stage, folder, argparse.Namespace(**RUN, warmup=WARMUP, steps=steps))
    return result.step_seconds, bytes_sent() - before


def compare(stage: str, folder: Path, rounds: int) -> list[str]:
    _, short_run_bytes = run(stage, folder, steps=1)
    fast_steps, shares = [], []
    for _ in range(rounds):
        fast, run_bytes = run(stage, folder)
        step_bytes = (run_bytes - short_run_bytes) / (STEPS - 1)
        traffic_seconds = fast / 2
        limits = ["rate", f"{step_bytes / traffic_seconds:.0f}bps", "burst", "256kb"]
        measure("tc", "qdisc", "add", "dev", "lo", "root", "tbf", *limits, "latency", "50ms")
        slow, _ = run(stage, folder)
        measure("tc", "qdisc", "del", "dev", "lo", "root")
        fast_steps.append(fast)
        shares.append(1 - (slow - fast) / traffic_seconds)
    return [stage, f"{step_bytes / MIB:.0f}", f"{spread(fast_steps):.2f}", f"{spread(shares):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--stages", nargs="+", choices="0123", default=["0", "3"])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    os.unshare(os.CLONE_NEWNET)
    os.environ.update(OVER_TCP)
    measure("ip", "link", "set", "lo", "up")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train.write_inputs(folder, argparse.Namespace(**RUN, warmup=WARMUP, steps=STEPS))
        config = folder / "model/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | MODEL))
        rows = [compare(stage, folder, args.rounds) for stage in args.stages]
    print(f"Two ranks of one thread, {args.rounds} rounds, on {hardware()}\n")
    print_table(["ZeRO stage", "MiB a step", "Full-speed step, s", "Traffic's time hidden"], rows)


if __name__ == "__main__":
    main()
