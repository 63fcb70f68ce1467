"""machine_code.py CUOBJDUMP OBJECT: checks the compiled kernels for Ampere and Hopper.

No kernel may spill a register. Those that take packs must read their rows 16 bytes at a time, and
write them in whole packs.
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

ARCHITECTURES = ("sm_80", "sm_90")
# With the 16-bit loads that each may keep: cross-entropy reads its label's logit alone.
HOT = {
    "Activate": 0,
    "AdamW": 0,
    "AddDropout": 0,
    "AddNorm": 0,
    "Convolve": 0,
    "ConvolveBackward": 0,
    "CrossEntropy": 1,
    "DequantizeNf4": 0,
    "LargestMagnitudes": 0,
    "NormBackward": 0,
    "Quantize": 0,
    "Rotate": 0,
    "SumSquares": 0,
}
ONLY_REDUCE = {"LargestMagnitudes", "SumSquares"}
# Beside the packs, as for a row's statistics or its loss.
MOST_SINGLE_FLOATS = 2
# Cross-entropy in fp32 reads three for each row: its label, that logit, and its weight.
MOST_SINGLE_LOADS = {"CrossEntropy": 3}


def kernels(cuobjdump: str, path: str, architecture: str) -> Iterator[tuple[str, str]]:
    """Each one's name and instructions."""
    listing = subprocess.check_output([cuobjdump, "-sass", "-arch", architecture, path])
    text = subprocess.check_output(["c++filt"], input=listing).decode()
    for function in text.split("Function : ")[1:]:
        name, _, code = function.partition("\n")
        yield re.sub(r"riata::kernels::|\(anonymous namespace\)::", "", name), code


def faults_of(kind: str, code: str) -> Iterator[str]:
    widths = Counter(
        (access, match[0] if (match := re.search(r"128|64|16|8", suffixes)) else "32")
        for access, suffixes in re.findall(r"\b(LD|ST)G?(\.E\S*)", code)
    )
    stores = widths["ST", "64" if kind == "Quantize" else "128"]
    # It reads an eighth of what it writes, a word of codes at a time.
    if kind == "DequantizeNf4" and stores:
        return
    if not widths["LD", "128"] or not (stores or kind in ONLY_REDUCE):
        yield f"moves no packs: {dict(widths)}"
    narrow = sum(count for (_, bits), count in widths.items() if bits in ("8", "16"))
    if (
        narrow > HOT[kind]
        or widths["LD", "32"] > MOST_SINGLE_LOADS.get(kind, MOST_SINGLE_FLOATS)
        or widths["ST", "32"] > MOST_SINGLE_FLOATS
    ):
        yield f"moves single elements: {dict(widths)}"


def faults(cuobjdump: str, path: str) -> Iterator[str]:
    for architecture in ARCHITECTURES:
        seen = Counter[str]()
        for name, code in kernels(cuobjdump, path, architecture):
            if re.search(r"\b(LDL|STL)\b", code):
                yield f"{architecture}: {name} spills registers"
            if packed := re.search(r"run_items<(\w+).*Block<[48]\b", name):
                seen[packed[1]] += 1
                yield from (f"{architecture}: {name} {f}" for f in faults_of(packed[1], code))
        if missing := HOT.keys() - seen.keys():
            yield f"{architecture}: no packed form of {', '.join(sorted(missing))}"
        print(f"{architecture}: looked at {seen.total()} packed kernels")


if __name__ == "__main__":
    sys.exit("\n".join(faults(*sys.argv[1:])) or None)
