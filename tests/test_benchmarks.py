"""The benchmarks' own machinery. No figure is judged here."""

import sys

from support import ROOT, run

BENCHMARKS = ROOT / "benchmarks"


def test_peak_memory_is_that_of_the_largest_rank_and_not_the_callers():
    script = (
        "import harness, sys\n"
        "ballast = b'x' * (400 << 20)\n"
        "rank = 'b\"x\" * (100 << 20)'\n"
        "print(harness.measure(sys.executable, '-c', rank, ranks=2).peak_bytes >> 20)"
    )
    assert 100 <= int(run(sys.executable, "-c", script, cwd=BENCHMARKS).stdout) < 200


def test_the_training_benchmark_runs_its_contenders():
    flags = ("--tiny", "--rounds", 1, "--length", 16, "--contenders", "riata3", "products")
    lines = run(sys.executable, BENCHMARKS / "train.py", *flags).stdout.splitlines()
    name, speed, memory, share = (cell.strip() for cell in lines[-2].strip("|").split("|"))
    assert name == "Riata, stage 3"
    assert min(float(speed.replace(",", "")), float(memory)) > 0
    assert share.endswith("%")
    assert "Matrix products alone" in lines[-1]
