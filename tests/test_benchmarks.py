"""The benchmarks' own machinery. No figure is judged here."""

import json
import statistics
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


def test_contestants_take_turns_and_the_table_comes_from_the_saved_rounds(tmp_path):
    results = tmp_path / "results.jsonl"
    command = (sys.executable, BENCHMARKS / "compare.py", "gpt2", "--tiny", "--results", results)
    table = run(*command, "--rounds", 2, "--steps", 3, "--peers", "fsdp2").stdout
    rounds = [json.loads(line)["turns"] for line in results.read_text().splitlines()]
    assert [list(turns) for turns in rounds] == [["riata3", "fsdp2"]] * 2
    assert {turn["tokens"] for turns in rounds for turn in turns.values()} == {3 * 2 * 2 * 256}
    ratio = statistics.median(
        each["fsdp2"]["seconds"] / each["riata3"]["seconds"] for each in rounds
    )
    name, turns, *_, printed = table.splitlines()[-1].strip("|").split("|")
    assert (name.strip(), int(turns), printed.split()[0]) == ("FSDP2", 2, f"{ratio:.2f}")
    assert run(*command, "--show").stdout == table
