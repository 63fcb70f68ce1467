"""The row of compare.py that times Riata's ring beside MPI_Allreduce and Gloo.

Each sums fp32 values in place as a blocking call. In a round the ring and MPI_Allreduce take five
turns each in one process, and the round's figure is the median turn. Gloo has only TCP.
"""

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from pathlib import Path

from harness import MIB, Record, Save, measure, print_table, spread

SIZES = [2**power for power in range(12, 29, 2)]

LINKS = {
    "shared memory": {"OMPI_MCA_btl": "self,sm"},
    "TCP": {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"},
}
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

RANKS = 2

Times = dict[str, dict[str, float]]  # seconds a call, by bytes and contender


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


def medians(*command: object, env: dict[str, str]) -> Times:
    output = measure(*command, ranks=RANKS, env=ENVIRONMENT | env).output
    turns = defaultdict(list)
    for name, size, seconds in re.findall(r"^time (\w+) (\d+) (\S+)$", output, re.MULTILINE):
        turns[size, name].append(float(seconds))
    times: Times = defaultdict(dict)
    for (size, name), values in turns.items():
        times[size][name] = spread(values).median
    return times


def run(folder: Path, args: argparse.Namespace, save: Save) -> None:
    sizes = SIZES[:2] if args.tiny else SIZES
    cases = [f"{calls_a_turn(size)}:{size}" for size in sizes]
    for number in range(args.rounds):
        times = {link: medians("ring_benchmark", *cases, env=env) for link, env in LINKS.items()}
        gloo = medians(sys.executable, __file__, folder / f"store-{number}", *sizes, env={})
        save({"part": "", "Gloo": gloo, **times})


def row(link: str, size: str, records: list[Record]) -> list[str]:
    rounds = [record[link][size] | record["Gloo"][size] for record in records]
    speedups = (spread(each[peer] / each["ring"] for each in rounds) for peer in ("mpi", "gloo"))
    label = f"{int(size) // MIB} MiB" if int(size) >= MIB else f"{int(size) // 1024} KiB"
    milliseconds = spread(1e3 * each["ring"] for each in rounds).median
    return [link, label, f"{milliseconds:.3g}", *(f"{speedup:.2f}" for speedup in speedups)]


def show(records: list[Record]) -> None:
    print_table(
        ["Link", "Size", "Ring, ms", "Speed over MPI_Allreduce", "Speed over Gloo"],
        [row(link, size, records) for link in LINKS for size in records[0][link]],
    )


if __name__ == "__main__":
    time_gloo(sys.argv[1], [int(size) for size in sys.argv[2:]])
