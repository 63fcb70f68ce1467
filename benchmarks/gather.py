"""Times riata-gather beside the libraries' own converters (GPT-2 124M) and beside cp (6 GB).

Every figure is of a whole process, with its input in the page cache. Needs 16 GB of disk.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from harness import MIB, Run, hardware, interleave, measure, print_table, spread

Contender = Callable[[], Run]


def checkpoint(work: Path, kind: str) -> Path:
    folder = work / kind
    if not folder.exists():
        print(f"writing {folder}", file=sys.stderr)
        partial = folder.with_suffix(".partial")
        measure(sys.executable, Path(__file__).with_name("gather_inputs.py"), kind, partial)
        partial.rename(folder)
    return folder


def contender(source: Path, out: Path, *command: object, ranks: int = 0) -> Contender:
    """Starts each run alike: the input cached, the output gone, and the disk idle."""

    def run() -> Run:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        for path in filter(Path.is_file, source.rglob("*")):
            with path.open("rb") as file, Path(os.devnull).open("wb") as sink:
                while os.sendfile(sink.fileno(), file.fileno(), None, 1 << 30):
                    pass
        os.sync()
        return measure(*command, ranks=ranks, env={"DS_ACCELERATOR": "cpu"})

    return run


def gather(source: Path, out: Path, *flags: object, ranks: int = 0) -> Contender:
    command = ("riata-gather", "--checkpoint", source, "--output", out, *flags)
    return contender(source, out, *command, ranks=ranks)


def compare(title: str, contenders: Mapping[str, Contender], rounds: int) -> None:
    """The first contender is the yardstick. Ratios are taken within each round."""
    results = interleave(contenders, rounds)
    name, yardstick = next(iter(results.items()))
    rows = [
        (
            label,
            f"{spread(run.seconds for run in runs):.2f}",
            f"{spread(a.seconds / b.seconds for a, b in zip(runs, yardstick, strict=True)):.2f}",
            f"{max(run.peak_bytes for run in runs) / MIB:.0f}",
        )
        for label, runs in results.items()
    ]
    print()
    print_table((title, "seconds", f"time / {name}", "peak MiB a process"), rows)


def against_converters(work: Path, rounds: int) -> None:
    base, zero3, fsdp = (checkpoint(work, kind) for kind in ("base", "zero3", "fsdp"))
    out = work / "out"
    zero_to_fp32 = (sys.executable, zero3 / "zero_to_fp32.py", zero3, out)
    format_utils = (sys.executable, "-m", "torch.distributed.checkpoint.format_utils")
    dcp_to_torch = (*format_utils, "dcp_to_torch", fsdp, out / "model.pt")
    for title, source, name, command in (
        ("GPT-2 124M, ZeRO 3", zero3, "zero_to_fp32.py", zero_to_fp32),
        ("GPT-2 124M, FSDP2", fsdp, "dcp_to_torch_save", dcp_to_torch),
    ):
        ours, theirs = gather(source, out, "--model", base), contender(source, out, *command)
        compare(title, {"riata-gather": ours, name: theirs}, rounds)


def against_cp(work: Path, rounds: int) -> None:
    large, out = checkpoint(work, "large"), work / "out"
    # riata-gather doesn't return until its output is on the disk; cp returns sooner.
    durable = ("sh", "-c", 'cp -r "$0" "$1" && sync "$1"/*/*', large, out)
    contenders = {
        "cp": contender(large, out, "cp", "-r", large, out),
        "cp, then sync": contender(large, out, *durable),
        "riata-gather": gather(large, out),
        "riata-gather, 2 ranks": gather(large, out, "--max-shard-size", "1GB", ranks=2),
    }
    compare("6 GB, FSDP2", contenders, rounds)


def main() -> None:
    parts = {"converters": against_converters, "cp": against_cp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keeps the checkpoints here, for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        print(hardware())
        for name in [arguments.only] if arguments.only else parts:
            parts[name](work, arguments.rounds)
        shutil.rmtree(work / "out")


if __name__ == "__main__":
    main()
