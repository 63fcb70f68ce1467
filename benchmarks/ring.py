"""Times Riata's ring beside MPI_Allreduce and Gloo: env/run python benchmarks/ring.py

Each sums fp32 values in place as a blocking call. In a round the ring and MPI_Allreduce take five
turns each in one process, and the round's figure is the median turn. Gloo has only TCP.
"""

import argparse
import functools
import os
import re
import sys
import tempfile
import time
from collections import defaultdict

from harness import MIB, hardware, interleave, measure, print_table, spread

SIZES = [2**power for power in range(12, 29, 2)]

LINKS = {
    "shared memory": {"OMPI_MCA_btl": "self,sm"},
    "TCP": {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"},
}
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

Times = dict[tuple[str, int], float]  # seconds a call, by contender and bytes


def calls_a_turn(size: int) -> int:
    return max(1, min(500, 32 * MIB // size))


def time_gloo(store: str, sizes: list[int]) -> None:
    """Runs on each rank, and prints what ring_benchmark does."""
    import torch
    import torch.distributed as dist

    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    for size in sizes:
        values = torch.zeros(size // 4)
        calls = max(1, calls_a_turn(size) // 5)
        dist.all_reduce(values)
        for _ in range(3):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                dist.all_reduce(values)
            if rank == 0:
                print("time gloo", size, (time.perf_counter() - start) / calls)
    dist.destroy_process_group()


def medians(output: str) -> Times:
    turns = defaultdict(list)
    for name, size, seconds in re.findall(r"^time (\w+) (\d+) (\S+)$", output, re.MULTILINE):
        turns[name, int(size)].append(float(seconds))
    return {key: spread(values).median for key, values in turns.items()}


def run_mpi(link: str, args: argparse.Namespace) -> Times:
    cases = [f"{calls_a_turn(size)}:{size}" for size in args.sizes]
    run = measure("ring_benchmark", *cases, ranks=args.ranks, env=ENVIRONMENT | LINKS[link])
    return medians(run.output)


def run_gloo(args: argparse.Namespace) -> Times:
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--gloo-store", f"{folder}/store", "--sizes", *args.sizes)
        run = measure(sys.executable, __file__, *flags, ranks=args.ranks, env=ENVIRONMENT)
    return medians(run.output)


def row(link: str, size: int, results: dict[str, list[Times]]) -> list[str]:
    ring = [times["ring", size] for times in results[link]]
    mpi = [times["mpi", size] for times in results[link]]
    gloo = [times["gloo", size] for times in results["Gloo"]]
    speedups = (spread(p / r for p, r in zip(peer, ring, strict=True)) for peer in (mpi, gloo))
    label = f"{size // MIB} MiB" if size >= MIB else f"{size // 1024} KiB"
    return [link, label, f"{spread(ring).median * 1e3:.3g}", *(f"{s:.2f}" for s in speedups)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="in bytes")
    parser.add_argument("--gloo-store", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.gloo_store:
        time_gloo(args.gloo_store, args.sizes)
        return
    contenders = {link: functools.partial(run_mpi, link, args) for link in LINKS}
    contenders["Gloo"] = functools.partial(run_gloo, args)
    results = interleave(contenders, args.rounds)
    print(f"Allreduce on {args.ranks} ranks, {args.rounds} rounds, on {hardware()}\n")
    print_table(
        ["Link", "Size", "Ring, ms", "Speed over MPI_Allreduce", "Speed over Gloo"],
        [row(link, size, results) for link in LINKS for size in args.sizes],
    )


if __name__ == "__main__":
    main()
