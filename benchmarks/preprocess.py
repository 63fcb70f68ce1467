"""From a text file to a dataset on disk: riata-preprocess beside datasets.map and save_to_disk.

Usage: env/run python benchmarks/preprocess.py TEXT_FILE

Both make an example of each non-blank line, on the same cores. Riata is timed from before mpirun
to its end. The peer is timed only from load_dataset to the end of save_to_disk, so Python's
start, its imports and the loading of its tokenizer are not counted.
"""

import argparse
import functools
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import MIB, Run, hardware, interleave, measure, print_table, spread

MODELS = ["openai-community/gpt2", "google/flan-t5-small", "google-bert/bert-base-uncased"]
CORES = len(os.sched_getaffinity(0))


def peer(folder: str, text: Path, scratch: Path, processes: int) -> None:
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def tokenise(batch: dict[str, list[str]]) -> dict[str, Any]:
        lines = [line for line in batch["text"] if line.strip()]
        encoded = tokenizer(lines, return_attention_mask=False, return_token_type_ids=False)
        return {"input_ids": encoded["input_ids"]}

    start = time.perf_counter()
    rows = datasets.load_dataset("text", data_files=str(text), cache_dir=str(scratch / "cache"))
    mapped = rows["train"].map(
        tokenise, batched=True, remove_columns=["text"], num_proc=processes or None
    )
    mapped.save_to_disk(scratch / "saved")
    print(f"took {time.perf_counter() - start} s")


def run_peer(folder: str, text: Path, processes: int) -> Run:
    # One process uses every core through the tokenizer's own threads.
    env = {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false" if processes else "true"}
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--peer", folder, scratch, "--processes", processes]
        run = measure(sys.executable, __file__, text, *flags, env=env)
    return Run(float(re.findall(r"took (\S+) s", run.output)[0]), run.peak_bytes, run.output)


def run_riata(folder: str, text: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--model", folder, "--task", "causal", "--train-file", text, "--run-dir", scratch]
        return measure("riata-preprocess", *flags, ranks=CORES)


def compare(model: str, text: Path, tenfold: Path, rounds: int, processes: int) -> list[str]:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(model, allow_patterns=["config.json", "tokenizer*.json"])
    contenders = {
        "Riata": functools.partial(run_riata, folder, text),
        "datasets": functools.partial(run_peer, folder, text, processes),
    }
    ours, theirs = interleave(contenders, rounds).values()
    megabytes = text.stat().st_size / 1e6
    ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True)]
    large = run_riata(folder, tenfold)
    return [
        model,
        *(f"{spread(megabytes / run.seconds for run in runs):.1f}" for runs in (ours, theirs)),
        f"{spread(ratios):.1f}",
        f"{max(run.peak_bytes for run in ours) / MIB:.0f}",
        f"{large.peak_bytes / MIB:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="at least 20 MB of real, unrepeated text")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--processes", type=int, default=CORES, help="map's num_proc; 0 for threads"
    )
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        peer(options.peer[0], options.text, Path(options.peer[1]), options.processes)
        return
    with tempfile.NamedTemporaryFile(suffix=".txt") as tenfold:
        for _ in range(10):
            with options.text.open("rb") as source:
                shutil.copyfileobj(source, tenfold)
        tenfold.flush()
        os.fsync(tenfold.fileno())
        rows = [
            compare(model, options.text, Path(tenfold.name), options.rounds, options.processes)
            for model in options.models
        ]
    print(f"{options.text.stat().st_size / 1e6:.1f} MB of text; {hardware()}")
    header = ["Riata, MB/s", "datasets, MB/s", "Ratio", "MiB a rank", "At 10 times the input"]
    print_table(["Tokenizer", *header], rows)


if __name__ == "__main__":
    main()
