"""A training run in the background, to signal or kill, and what it leaves in its run folder."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .launch import Result, environment, flags_of, riata, stop


def wait_until(condition, timeout=120, pause=0.002):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(pause)
    return value


class Training:
    """riata-train under mpirun, for the length of a `with` block."""

    def __init__(self, ranks, **options):
        self.command = ["mpirun", "-n", str(ranks), "riata-train", *map(str, flags_of(options))]

    def __enter__(self):
        self.log = tempfile.NamedTemporaryFile("a")
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            env=environment(),
            start_new_session=True,
        )
        return self

    def __exit__(self, *exception):
        if not self.has_ended():
            stop(self.process)
        self.log.close()

    def output(self):
        return Path(self.log.name).read_text(errors="replace")

    def has_ended(self):
        return self.process.poll() is not None

    def wait_for(self, text):
        wait_until(lambda: self.has_ended() or text in self.output())
        assert text in self.output(), self.output()

    def rank_pids(self):
        """By rank, of those that have started and not yet ended."""
        # MPICH's ranks are the children of a proxy.
        pids, family = {}, [self.process.pid]
        for pid in family:
            with contextlib.suppress(OSError):
                environ = Path(f"/proc/{pid}/environ").read_bytes()
                if rank := re.search(rb"(?:^|\0)(?:OMPI_COMM_WORLD|PMI)_RANK=(\d+)", environ):
                    pids[int(rank[1])] = pid
                    continue
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    family += map(int, children.read_text().split())
        return pids

    def signal(self, number, rank):
        os.kill(self.rank_pids()[rank], number)

    def wait(self, expect=None):
        result = Result(self.process.wait(timeout=120), self.output(), "")
        assert expect in (None, result.code), f"the exit code is {result.code}:\n{result.output}"
        return result


def saved_steps(checkpoints, complete=True):
    """The steps under a folder, at any depth, that have a manifest, or that lack one."""
    steps = []
    for folder, _, files in os.walk(checkpoints):
        name = os.path.basename(folder)
        if name.startswith("step-") and ("manifest.json" in files) == complete:
            steps.append(int(name.removeprefix("step-")))
    return sorted(steps)


def rewind(run_dir, step):
    """Leaves the run folder as if the run had been killed some time after saving `step`."""
    for later in saved_steps(run_dir / "checkpoints"):
        if later > step:
            shutil.rmtree(run_dir / "checkpoints" / f"step-{later}")
    shutil.rmtree(run_dir / "model", ignore_errors=True)


def outcome(run_dir):
    """The bytes of the gathered weights, and every figure of the log that isn't a measurement."""
    riata("gather", run_dir=run_dir)
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    log = [line | dict.fromkeys(("seconds", "peak_memory_bytes", "mfu")) for line in lines]
    return (run_dir / "model" / "model.safetensors").read_bytes(), log


def assert_same_outcome(run_dir, expected):
    (weights, log), (expected_weights, expected_log) = outcome(run_dir), expected
    assert log == expected_log
    identical = weights == expected_weights
    assert identical, f"the weights in {run_dir} differ from those of the unbroken run"
