"""Times riata-tokenizer beside `tokenizers`: env/run python benchmarks/tokenizer.py TEXT

Both learn a byte-level BPE of one size on the same cores, from all but the last twentieth of the
file. Compression is measured on that rest.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from harness import MIB, Run, hardware, interleave, measure, print_table, spread
from tokenizers import Tokenizer

# Riata reads line ends as text, so the library is given whole passages too. That is also its faster
# way: fewer, longer texts.
PEER = """
import sys
from tokenizers import ByteLevelBPETokenizer
text, size, output = sys.argv[1:]
tokenizer = ByteLevelBPETokenizer()
special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
with open(text, encoding="utf-8") as file:
    passages = iter(lambda: "".join(file.readlines(4096)), "")
    tokenizer.train_from_iterator(passages, int(size), 0, False, special)
tokenizer.save(output)
"""


def bytes_per_token(tokenizer: Path, text: str) -> float:
    encoding = Tokenizer.from_file(str(tokenizer)).encode(text, add_special_tokens=False)
    return len(text.encode()) / len(encoding)


def compare(work: Path, lines: list[str], size: int, cores: int, rounds: int) -> None:
    cut = len(lines) - len(lines) // 20
    text = work / "train.txt"
    text.write_text("".join(lines[:cut]), encoding="utf-8")
    outputs = {"Riata": work / "run/tokenizer/tokenizer.json", "tokenizers": work / "peer.json"}

    def ours() -> Run:
        shutil.rmtree(work / "run", ignore_errors=True)
        flags = ["--train-file", text, "--vocab-size", size, "--run-dir", work / "run"]
        return measure("riata-tokenizer", *flags, ranks=cores)

    def peer() -> Run:
        threads = {"RAYON_NUM_THREADS": str(cores), "TOKENIZERS_PARALLELISM": "true"}
        return measure(sys.executable, "-c", PEER, text, size, outputs["tokenizers"], env=threads)

    results = interleave({"Riata": ours, "tokenizers": peer}, rounds)
    print(f"{text.stat().st_size / 1e6:.1f} MB, {size:,} tokens; {hardware()}")
    print_table(
        ["Trainer", "Seconds", "Peak MiB a process", "Held-out bytes a token"],
        (
            [
                name,
                f"{spread(run.seconds for run in runs):.2f}",
                f"{max(run.peak_bytes for run in runs) / MIB:.0f}",
                f"{bytes_per_token(outputs[name], ''.join(lines[cut:])):.4f}",
            ]
            for name, runs in results.items()
        ),
    )
    ratios = (theirs.seconds / own.seconds for own, theirs in zip(*results.values(), strict=True))
    print(f"Riata is {spread(ratios):.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--vocab-size", type=int, default=32000)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    lines = arguments.text.read_text(encoding="utf-8").splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as work:
        compare(Path(work), lines, arguments.vocab_size, arguments.cores, arguments.rounds)


if __name__ == "__main__":
    main()
