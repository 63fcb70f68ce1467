"""includes.py ROOT: checks that the includes in ROOT/src run one way.

A folder may include only those before it in the top CMakeLists.txt, and only the folders from comm
on may include LibTorch. Since the rules hold for every file, they hold for indirect includes too.
The header of the families' facts counts as part of base.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LIBTORCH = {"ATen", "c10", "caffe2", "torch"}
FIRST_WITH_LIBTORCH = "comm"
FACTS = "model/facts.h"


def folders_in_order(root: Path) -> list[str]:
    text = (root / "CMakeLists.txt").read_text()
    lists = re.findall(r"(?:set\(|list\(APPEND )folders\s([^)]*)\)", text)
    return [*" ".join(lists).split(), "apps"]


def faults(root: Path) -> Iterator[str]:
    order = folders_in_order(root)
    for path in sorted((root / "src").glob("*/**/*")):
        if path.suffix not in (".h", ".cpp", ".cu", ".cuh"):
            continue
        name = path.relative_to(root)
        folder = "base" if name == Path("src", FACTS) else name.parts[1]
        if folder not in order:
            yield f"{name}: {folder} is not among the folders in CMakeLists.txt"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (include := re.match(r'\s*#\s*include\s*["<]([^/">]+)/', line)):
                continue
            used = "base" if f'"{FACTS}"' in line else include[1]
            if used in (".", ".."):
                yield f"{name}:{number}: name the header by its path from src/"
            elif used in order and order.index(used) > order.index(folder):
                yield f"{name}:{number}: {folder} includes {used}, which comes after it"
            elif used in LIBTORCH and order.index(folder) < order.index(FIRST_WITH_LIBTORCH):
                yield f"{name}:{number}: {folder} must build without LibTorch"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
