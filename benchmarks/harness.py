"""What the benchmarks share: timed commands, interleaved rounds, medians and tables."""

import os
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

Record = dict[str, Any]  # one measurement, as compare.py saves it
Save = Callable[[Record], None]

MIB = 2**20
GIB = 2**30

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # The benchmarks run on one machine, and probing for networks would add a second to each start.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "UCX_MEM_EVENTS": "no",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

# A process inherits the peak memory of the one that started it. Starting the command from this
# small one keeps the benchmark's own memory out of the figure.
METER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - start, usage.ru_maxrss * 1024, file=report)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Run:
    seconds: float  # wall time, launcher included
    peak_bytes: int  # peak resident memory of the largest process, such as one rank
    output: str


@dataclass(frozen=True)
class Spread:
    """A median with its range. `f"{spread:.1f}"` gives `2.0 (1.9-2.3)`."""

    median: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        if self.low == self.high:
            return f"{self.median:{spec}}"
        return f"{self.median:{spec}} ({self.low:{spec}}-{self.high:{spec}})"


def spread(values: Iterable[float]) -> Spread:
    ordered = sorted(values)
    return Spread(statistics.median(ordered), ordered[0], ordered[-1])


def grouped(records: Iterable[Record], key: str) -> dict[Any, list[Record]]:
    groups: dict[Any, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def command_line(command: Iterable[object], ranks: int) -> list[str]:
    return [str(word) for word in (*(["mpirun", "-n", ranks] if ranks else []), *command)]


def environment(changes: Mapping[str, str] | None) -> dict[str, str]:
    return {**MPI_ENVIRONMENT, **os.environ, **(changes or {})}


def measure(*command: object, ranks: int = 0, env: Mapping[str, str] | None = None) -> Run:
    """Runs a command to its end, through mpirun if `ranks` is given. Exits if it fails."""
    words = command_line(command, ranks)
    with tempfile.NamedTemporaryFile("r") as report:
        result = subprocess.run(
            [sys.executable, "-I", "-S", "-c", METER, report.name, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment(env),
        )
        if result.returncode != 0:
            sys.exit(f"{shlex.join(words)} failed:\n{result.stdout}")
        seconds, peak_bytes = report.read().split()
    return Run(float(seconds), int(peak_bytes), result.stdout)


def interleave(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Calls each contender once a round, so that a slow spell of the machine hits them alike."""
    results: dict[str, list[T]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name, contender in contenders.items():
            start = time.perf_counter()
            results[name].append(contender())
            took = time.perf_counter() - start
            print(f"round {number} of {rounds}: {name} took {took:.1f} s", file=sys.stderr)
    return results


def hardware() -> str:
    """The processor and the number of cores that the benchmark may use."""
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def gpu_name() -> str:
    """Empty if there is no GPU."""
    query = "nvidia-smi --query-gpu=name --format=csv,noheader --id=0"
    status, name = subprocess.getstatusoutput(query)
    return name if status == 0 else ""


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints an aligned Markdown table."""
    body = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    for row in (header, ["-" * width for width in widths], *body):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("|", " | ".join(cells), "|")
