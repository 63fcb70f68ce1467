"""What the ranks ask of the shared disk and of the scheduler, counted from their system calls."""

import collections
import os
import re
import shutil

import pytest
from support import run
from support.launch import flags_of, program


def traced(step, ranks, folder, env=None, **options):
    """The calls of each rank that name a file."""
    if not shutil.which("strace"):
        required = os.environ.get("RIATA_REQUIRE_SLURM") == "1"
        (pytest.fail if required else pytest.skip)("needs strace")
    calls = "trace=%file,read,pread64,write,pwrite64,fsync,fdatasync"
    script = f'exec strace -fy --seccomp-bpf -e {calls} -o "$0/${{PMIX_RANK:-$PMI_RANK}}" "$@"'
    folder.mkdir()
    run("sh", "-c", script, folder, f"riata-{step}", *flags_of(options), ranks=ranks, env=env)
    return [(folder / str(rank)).read_text().splitlines() for rank in range(ranks)]


def test_a_steps_calls_in_all_do_not_grow_with_the_ranks(workload, tmp_path):
    squeue = program(tmp_path / "bin", "squeue", f"echo >>{tmp_path}/asked; echo NONE")
    env = {"SLURM_JOB_ID": 7, "PATH": f"{squeue.parent}:{os.environ['PATH']}"}
    shared = (str(workload.dataset), str(workload.model), f"{tmp_path}/run")

    def counts(ranks, steps):
        options = {"model": workload.model, "dataset": workload.dataset, "batch_size": 53}
        options |= {"max_steps": steps, "run_dir": tmp_path / f"run-{ranks}-{steps}"}
        # Whoever finds it missing looks at the run folder too, and they race.
        (options["run_dir"] / "checkpoints").mkdir(parents=True)
        traces = traced("train", ranks, tmp_path / f"{ranks}-{steps}", env, **options)
        # These don't go by steps, and differ from one run to the next.
        lines = (
            line
            for trace in traces
            for line in trace
            if not re.search(r"/lock|/checkpoints|\.runs|resumed>", line)
        )
        names = (line.split()[1].split("(")[0] for line in lines if any(x in line for x in shared))
        return collections.Counter(names)

    more = [counts(ranks, 12) - counts(ranks, 2) for ranks in (2, 5)]
    # Four reads an example, and three of each that the layout's search samples.
    reads = 53 * (10 * 4 + 8 * 3)
    assert [each["pread64"] for each in more] == [reads] * 2
    assert [each.total() - each["pread64"] for each in more] == [20, 20]
    assert (tmp_path / "asked").read_text() == "\n" * 4


def test_tokens_wait_on_the_local_disk(tiny_gpt2, text_file, tmp_path):
    (tmp_path / "long.txt").write_text(text_file.read_text() * 1500)
    options = {"model": tiny_gpt2, "train_file": tmp_path / "long.txt", "run_dir": tmp_path / "run"}
    traces = traced("preprocess", 2, tmp_path / "trace", local_dir=tmp_path / "local", **options)
    spools = [line for trace in traces for line in trace if ".spool-" in line]
    assert spools
    assert all(f"{tmp_path}/local/" in line for line in spools)
