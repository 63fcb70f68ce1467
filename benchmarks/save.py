"""Times what a checkpoint of GPT-2 124M costs training: env/run python benchmarks/save.py

The stall is how long the training thread is held up by a save, on the slowest rank, leaving out a
run's first save. The peers copy or save the same shards: weights and both of Adam's moments. The
slowdown compares the wall time of whole runs with and without the saves, so it includes what the
background threads take from training.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import ONE_THREAD, Run, hardware, interleave, measure, print_table, spread
from inputs import GPT2_124M, TINY_GPT2, block_flags

SAVES = 3


def run_riata(folder: Path, args: argparse.Namespace, saves: bool) -> Run:
    flags = [
        *(*args.inputs, "--run-dir", folder / "run"),
        *("--batch-size", args.ranks * args.batch, "--max-steps", args.steps),
        *("--zero", 3, "--device", "cpu", *(("--save-steps", args.every) if saves else ())),
    ]
    run = measure("riata-train", *flags, ranks=args.ranks, env=ONE_THREAD)
    shutil.rmtree(folder / "run")
    return run


def run_peers(folder: Path, args: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory(dir=folder) as exchange:
        command = (sys.executable, __file__, "--peer", folder / "model", exchange)
        return measure(*command, ranks=args.ranks, env=ONE_THREAD)


def be_a_peer(model: str, exchange: str) -> None:
    import torch
    import torch.distributed as dist
    from torch.distributed import checkpoint, tensor
    from transformers import GPT2Config, GPT2LMHeadModel

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore(f"{exchange}/store", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    mesh = dist.init_device_mesh("cpu", (ranks,))
    with torch.device("meta"):
        weights = dict(GPT2LMHeadModel(GPT2Config.from_pretrained(model)).named_parameters())
    state = {
        f"{kind}.{name}": tensor.ones(weight.shape, device_mesh=mesh, placements=[tensor.Shard(0)])
        for kind in ("weights", "adam_m", "adam_v")
        for name, weight in weights.items()
    }
    shard = torch.cat([value.to_local().flatten() for value in state.values()]).numpy()
    copy = shard.copy()

    def stall(start_save: Callable[[], object]) -> float:
        dist.barrier()
        start = time.perf_counter()
        pending = start_save()
        seconds = torch.tensor(time.perf_counter() - start)
        if hasattr(pending, "result"):
            pending.result()
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        return float(seconds)

    savers: dict[str, Callable[[], object]] = {
        "memcpy": lambda: memoryview(copy).__setitem__(slice(None), memoryview(shard)),
        "async_save": lambda: checkpoint.async_save(state, checkpoint_id=f"{exchange}/saved"),
    }
    stalls = {name: [stall(save) for _ in range(SAVES)][1:] for name, save in savers.items()}
    if rank == 0:
        print("stalls:", json.dumps(stalls))
    dist.destroy_process_group()


def report(runs: dict[str, list[Run]], args: argparse.Namespace) -> None:
    stalls: dict[str, list[float]] = {"Riata": [], "memcpy": [], "async_save": []}
    for run in runs["saving"]:
        stalls["Riata"] += [
            float(ms) / 1e3 for ms in re.findall(r"paused for (\S+) ms", run.output)[1:SAVES]
        ]
    for run in runs["peers"]:
        for name, seconds in json.loads(re.findall("stalls: (.*)", run.output)[0]).items():
            stalls[name] += seconds
    print(f"{args.ranks} ranks on {hardware()}; median (range) of {args.rounds} round(s)\n")
    rows = [(name, f"{spread(1e3 * s for s in seconds):.1f}") for name, seconds in stalls.items()]
    print_table(["Save", "Stall, ms"], rows)

    pairs = [
        (a.seconds, b.seconds) for a, b in zip(runs["saving"], runs["not saving"], strict=True)
    ]
    print(
        f"\n{args.steps} steps take {spread(b for _, b in pairs):.1f} s. "
        f"{SAVES} saves among them add {spread(100 * (a / b - 1) for a, b in pairs):.1f}%, "
        f"or {spread((a - b) / SAVES for a, b in pairs):.2f} s a save."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tiny", action="store_true", help="a tiny model, to try the benchmark")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1, help="examples a step on each rank")
    parser.add_argument("--length", type=int, default=256, help="tokens an example")
    parser.add_argument("--every", type=int, default=3, help="steps between saves")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        be_a_peer(*args.peer)
        return
    # Both runs end with a save that blocks, after the last one in the background has had its time.
    args.steps = (SAVES + 1) * args.every
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = TINY_GPT2 if args.tiny else GPT2_124M
        args.inputs = block_flags(folder, config, args.length, args.ranks * args.batch)
        contenders = {
            "peers": lambda: run_peers(folder, args),
            "saving": lambda: run_riata(folder, args, saves=True),
            "not saving": lambda: run_riata(folder, args, saves=False),
        }
        report(interleave(contenders, args.rounds), args)


if __name__ == "__main__":
    main()
