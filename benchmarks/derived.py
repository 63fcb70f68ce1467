"""Makes preferences and classes by rule from SciTLDR: python benchmarks/derived.py FROM TO

FROM holds scitldr_a_dev.jsonl, for training, and scitldr_a_test.jsonl, to hold out.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Record = dict[str, Any]
SPLITS = {"train": "scitldr_a_dev.jsonl", "test": "scitldr_a_test.jsonl"}


def pairs(paper: Record) -> list[Record]:
    """Asked for a paper's point, its summary is better than the first sentence of its abstract."""
    question = f'In one sentence, what does the paper "{paper["title"]}" contribute?'
    return [
        {
            "prompt": [{"role": "user", "content": question}],
            "chosen": [{"role": "assistant", "content": paper["target"][0].strip()}],
            "rejected": [{"role": "assistant", "content": paper["source"][0].strip()}],
        }
    ]


def ratings(paper: Record) -> list[Record]:
    (pair,) = pairs(paper)
    return [
        {"prompt": pair["prompt"], "completion": pair[side], "label": side == "chosen"}
        for side in ("chosen", "rejected")
    ]


def sentences(paper: Record) -> list[Record]:
    kinds = {"opening": paper["source"][0], "closing": paper["source"][-1]}
    kinds["summary"] = paper["target"][0]
    return [{"text": text.strip(), "label": label} for label, text in kinds.items()]


RULES: list[Callable[[Record], list[Record]]] = [pairs, ratings, sentences]


def derive(source: Path, folder: Path, papers: int | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, name in SPLITS.items():
        lines = (source / name).read_text(encoding="utf-8").splitlines()[:papers]
        for rule in RULES:
            records = [json.dumps(record) for line in lines for record in rule(json.loads(line))]
            (folder / f"{rule.__name__}-{split}.jsonl").write_text("\n".join(records) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    derive(Path(sys.argv[1]), Path(sys.argv[2]))
