"""The rows of compare.py that time training, and its start, beside PyTorch and its libraries."""

import argparse
import contextlib
import ctypes.util
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import workloads
from harness import GIB, ONE_THREAD, Record, Save, print_table, spread
from inputs import GPT2_124M, TINY_GPT2, qwen3, qwen3_5, qwen3_moe
from turns import Contestant, contestant, riata_command
from workloads import WARMUP, Workload

LABELS = {
    "riata": "Riata",
    "riata0": "Riata, stage 0",
    "riata3": "Riata, stage 3",
    "dense": "Riata, the dense model",
    "matmuls": "matmuls alone",
    "ddp": "DDP",
    "fsdp2": "FSDP2",
    "deepspeed": "DeepSpeed stage 3",
    "pipelining": "torch.distributed.pipelining",
    "trainer": "Trainer",
    "trl": "TRL",
    "transformers": "transformers",
}

# Each peer, with those that take turns beside it. Only one peer is in memory at a time.
Heats = dict[str, list[str]]
GPT2_HEATS: Heats = {
    "ddp": ["riata0", "matmuls"],
    "ddp-tuned": ["riata0", "riata3", "matmuls"],
    "fsdp2": ["riata3"],
    "deepspeed": ["riata3"],
    "ddp-compiled": ["riata0", "riata3", "matmuls"],
    "fsdp2-tuned": ["riata3"],
    "deepspeed-tuned": ["riata3"],
}
EXPERTS_HEATS: Heats = {"fsdp2": ["riata", "dense"], "fsdp2-tuned": ["riata", "dense"]}
QWEN3_HEATS: Heats = {"ddp-tuned": ["riata", "matmuls"]}
HYBRID_HEATS: Heats = {
    "transformers": ["riata", "riata-recomputing"],
    "transformers-tuned": ["riata"],
}
TRAINER_HEATS: Heats = {f"trainer{level}": ["riata"] for level in ("", "-tuned", "-compiled")}
TRL_HEATS: Heats = {"trl": ["riata"], "trl-tuned": ["riata"]}
GPU_PEERS = ["transformers", "transformers-liger", "transformers-compiled"]
PIPELINE_PEERS = ["pipelining", "pipelining-tuned"]
PEERS = [*GPT2_HEATS, *TRAINER_HEATS, *TRL_HEATS, *PIPELINE_PEERS, *GPU_PEERS]
PEERS += ["transformers-tuned"]


def label(name: str) -> str:
    kind, _, level = name.partition("-")
    return LABELS[kind] + (f", {level}" if level else "")


def faster_blas() -> list[str]:
    """MKL uses AVX-512 only on Intel's processors, so on AMD's OpenBLAS is twice as fast."""
    if not {"AuthenticAMD", "avx512f"} <= set(Path("/proc/cpuinfo").read_text().split()):
        return []
    if openblas := ctypes.util.find_library("openblas"):
        return [openblas]
    print("MKL is slow on this processor; install Debian's libopenblas0-openmp", file=sys.stderr)
    return []


def peer_command(name: str, workload: Workload) -> list[object]:
    cache = Path(os.environ.get("RIATA_ENV_PREFIX", workload.job.parent)) / "torchinductor"
    settings = [f"TORCHINDUCTOR_CACHE_DIR={os.environ.get('TORCHINDUCTOR_CACHE_DIR', cache)}"]
    is_tuned = "-" in name and workload.device == "cpu"
    libraries = faster_blas() if is_tuned or (name, workload.device) == ("matmuls", "cpu") else []
    if libraries:
        settings.append("OPENBLAS_CORETYPE=SkylakeX")  # Debian's doesn't know the newest
    if is_tuned:
        if not (tcmalloc := ctypes.util.find_library("tcmalloc_minimal")):
            sys.exit("tuned peers need tcmalloc, which Debian has as libtcmalloc-minimal4")
        libraries.append(tcmalloc)
        settings.append("TCMALLOC_RELEASE_RATE=0")
    if libraries:
        settings.append(f"LD_PRELOAD={':'.join(libraries)}")
    worker = Path(__file__).with_name("peers.py")
    return ["env", *settings, sys.executable, worker, name, workload.job]


def launched(name: str, workload: Workload) -> contextlib.AbstractContextManager[Contestant]:
    # A rank that is alone has both cores.
    env = dict.fromkeys(ONE_THREAD, "2") if workload.ranks == 1 else {}
    if name == "dense":
        return contestant(riata_command(*workload.dense_flags), workload.ranks, env)
    if not name.startswith("riata"):
        return contestant(peer_command(name, workload), workload.ranks, env)
    stage, _, level = name.removeprefix("riata").partition("-")
    layout = [
        "--zero",
        stage or "auto",
        "--precision",
        "fp8" if level == "fp8" else workload.precision,
    ]
    layout += ["--recompute", "4"] if level == "recomputing" else []
    return contestant(riata_command(*workload.flags, *layout), workload.ranks, env)


@contextlib.contextmanager
def warmed_up(name: str, workload: Workload, steps: int = WARMUP) -> Iterator[Contestant]:
    with launched(name, workload) as job:
        seconds = job.turn(steps)["seconds"]
        print(f"{label(name)} was ready in {seconds:.0f} s", file=sys.stderr)
        yield job


def timed_turn(job: Contestant, steps: int) -> Record:
    graphs = job.metrics()[-1].get("graphs")
    result = job.turn(steps)
    if result.pop("lines")[-1].get("graphs") != graphs:
        print("the peer compiled during its turn, so it takes another", file=sys.stderr)
        return timed_turn(job, steps)
    return result


def with_reference(turn: Record, job: Contestant, workload: Workload) -> Record:
    """Adds the turn's share of Riata's reference pass, as in a run of one epoch."""
    if found := re.search(r"scored the reference in ([\d.]+) s", "".join(job.output)):
        turn["seconds"] += float(found[1]) * turn["tokens"] / workload.epoch_tokens
    return turn


def run_heats(
    heats: Heats, workload: Workload, steps: int, args: argparse.Namespace, save: Save
) -> None:
    with contextlib.ExitStack() as stack:
        regular: Callable[[str], Contestant] = functools.cache(
            lambda name: stack.enter_context(warmed_up(name, workload))
        )
        for peer in (name for name in heats if name in args.peers):
            jobs = {name: regular(name) for name in heats[peer]}
            with warmed_up(peer, workload) as jobs[peer]:
                for _ in range(args.rounds):
                    turns = {
                        name: with_reference(timed_turn(job, steps), job, workload)
                        for name, job in jobs.items()
                    }
                    save({"part": peer, "turns": turns})


def gpt2(folder: Path, args: argparse.Namespace, save: Save) -> None:
    workload = workloads.blocks(folder, TINY_GPT2 if args.tiny else GPT2_124M, length=256, batch=2)
    run_heats(GPT2_HEATS, workload, args.steps or 1, args, save)


def dense(folder: Path, args: argparse.Namespace, save: Save) -> None:
    config = qwen3(2, 128, 300) if args.tiny else qwen3(8, 1024, 50304)
    run_heats(QWEN3_HEATS, workloads.blocks(folder, config, 256, 2), args.steps or 1, args, save)


def hybrid(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """On one rank, since two of the peer's would not fit beside Riata's."""
    config = qwen3_5(4, 256, 300) if args.tiny else qwen3_5(8, 1024, 32768)
    workload = workloads.blocks(folder, config, 128 if args.tiny else 2048, batch=1, ranks=1)
    run_heats(HYBRID_HEATS, workload, args.steps or 1, args, save)


def experts(folder: Path, args: argparse.Namespace, save: Save) -> None:
    config = qwen3_moe(2, 128, 300) if args.tiny else qwen3_moe(12, 768, 50304)
    dense = workloads.blocks(folder / "dense", config | {"model_type": "qwen3"}, 512, batch=2)
    workload = workloads.blocks(folder, config, length=512, batch=2)
    workload = dataclasses.replace(workload, dense_flags=dense.flags)
    run_heats(EXPERTS_HEATS, workload, args.steps or 1, args, save)


def recipe(name: str, folder: Path, args: argparse.Namespace, save: Save) -> None:
    steps = args.steps or 2
    workload = workloads.real(name, folder, args, steps * args.rounds)
    run_heats(TRL_HEATS if name == "dpo" else TRAINER_HEATS, workload, steps, args, save)


def speed(turn: Record) -> float:
    return float(turn["tokens"] / turn["seconds"])


def ratio(rounds: list[Record], name: str, other: str, form: str) -> str:
    """Of two speeds, and only from turns of the same round."""
    pairs = [turns for turns in rounds if name != other and {name, other} <= turns.keys()]
    return f"{spread(speed(p[name]) / speed(p[other]) for p in pairs):{form}}" if pairs else ""


def show_training(records: list[Record], title: str = "") -> None:
    rounds = [record["turns"] for record in records]
    levels = ("", "-tuned", "-compiled", "-liger", "-fp8", "-recomputing")
    order = [kind + level for kind in LABELS for level in levels]
    names = sorted({name for turns in rounds for name in turns}, key=order.index)
    ours = [name for name in names if name.startswith("riata")]
    header = [title, "Turns", "Tokens/s", "Over all turns", "Peak GiB a rank"]
    header += [f"{label(name)} over it" for name in ours]
    header += ["Matmuls' share of its step"] if "matmuls" in names else []
    rows = []
    for name in names:
        own = [turns[name] for turns in rounds if name in turns]
        overall = sum(turn["tokens"] for turn in own) / sum(turn["seconds"] for turn in own)
        row = [label(name), len(own), f"{spread(map(speed, own)):,.0f}", f"{overall:,.0f}"]
        row.append(f"{max(turn['peak_bytes'] for turn in own) / GIB:.2f}")
        row += [ratio(rounds, our, name, ".2f") if name != "matmuls" else "" for our in ours]
        rows.append([*row, ratio(rounds, name, "matmuls", ".0%")][: len(header)])
    print_table(header, rows)


def startup(folder: Path, args: argparse.Namespace, save: Save) -> None:
    """Each loads GPT-2's weights from the page cache, and has its data as tokens already."""
    workload = workloads.real("startup", folder, args, timed_steps=1)
    for _ in range(args.rounds):
        seconds = {}
        for name in ("riata", "trainer", "ddp"):
            with launched(name, workload) as job:
                turn = job.turn(1)
                seconds[name] = turn["seconds"] - turn["lines"][0]["seconds"]
        save({"part": "", "seconds": seconds})


def show_startup(records: list[Record]) -> None:
    rounds = [record["seconds"] for record in records]
    rows = [
        (
            label(name),
            f"{spread(each[name] for each in rounds):.2f}",
            f"{spread(each['riata'] / each[name] for each in rounds):.2f}",
        )
        for name in rounds[0]
    ]
    print_table(["", "Seconds to the start of step 1", "Riata's time over it"], rows)
