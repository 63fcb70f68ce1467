"""Training jobs that are started once and then take turns, each asleep during the others'.

A job prints a line that begins with "step N/" after each step, and has by then added the step to
metrics.jsonl in its folder. The clock here runs only while the job is awake, so every job's steps
are timed in the same way, with all that its loop does between them.
"""

import contextlib
import json
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil
from harness import ONE_THREAD, Record, command_line, environment

ENDLESS = 10**7  # steps


class Contestant:
    def __init__(self, words: list[str], folder: Path, env: Mapping[str, str] | None) -> None:
        self.words, self.folder = words, folder
        self.output: list[str] = []
        self.step_ends = [0.0]  # in seconds awake since the launch
        self.changed = threading.Condition()
        self.has_ended = False
        self.seconds_before = 0.0
        self.woken: float | None = time.perf_counter()
        self.process = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment({**ONE_THREAD, **(env or {})}),
        )
        self.ranks: list[psutil.Process] = []
        threading.Thread(target=self.listen, daemon=True).start()

    def seconds_awake(self) -> float:
        return self.seconds_before + (time.perf_counter() - self.woken if self.woken else 0)

    def listen(self) -> None:
        for line in self.process.stdout or ():
            with self.changed:
                if re.match(r"step \d+/", line):
                    self.step_ends.append(self.seconds_awake())
                    self.changed.notify()
                else:
                    self.output.append(line)
        with self.changed:
            self.has_ended = True
            self.changed.notify()

    def send(self, number: signal.Signals) -> None:
        for rank in self.ranks:
            with contextlib.suppress(psutil.NoSuchProcess):
                rank.send_signal(number)

    def find_ranks(self) -> None:
        """With their own children, such as the compiler's workers."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.ranks = psutil.Process(self.process.pid).children(recursive=True)

    def turn(self, steps: int) -> Record:
        """Lets the job run until that many more steps have ended."""
        with self.changed:
            first = len(self.step_ends) - 1 if self.ranks else 0
            self.woken = self.woken or time.perf_counter()
            self.send(signal.SIGCONT)
            self.changed.wait_for(lambda: self.has_ended or len(self.step_ends) > first + steps)
            if self.has_ended:
                raise SystemExit(f"{shlex.join(self.words)} ended:\n{''.join(self.output[-60:])}")
            if not self.ranks:
                self.find_ranks()
            self.send(signal.SIGSTOP)
            self.seconds_before, self.woken = self.seconds_awake(), None
        lines = self.metrics()[first : first + steps]
        return {
            "seconds": self.step_ends[first + steps] - self.step_ends[first],
            "tokens": sum(line["tokens"] for line in lines),
            "peak_bytes": lines[-1]["peak_memory_bytes"],
            "lines": lines,
        }

    def metrics(self) -> list[Record]:
        *lines, _unfinished = (self.folder / "metrics.jsonl").read_text().split("\n")
        return [line for line in map(json.loads, lines) if "tokens" in line]

    def end(self) -> None:
        self.find_ranks()
        self.send(signal.SIGKILL)
        self.process.terminate()
        self.process.wait()


@contextlib.contextmanager
def contestant(
    command: Sequence[object], ranks: int, env: Mapping[str, str] | None = None
) -> Iterator[Contestant]:
    """Starts the command with a new folder as its last word. It runs until its first turn ends."""
    with tempfile.TemporaryDirectory() as folder:
        job = Contestant(command_line([*command, folder], ranks), Path(folder), env)
        try:
            yield job
        finally:
            job.end()


def riata_command(*flags: object) -> list[object]:
    """Being asleep must neither look like a hang nor bring on a timed save."""
    quiet = ("--hang-timeout", 0, "--save-minutes", 0)
    return [
        "riata-train",
        *flags,
        *quiet,
        "--max-steps",
        ENDLESS,
        "--logging-steps",
        1,
        "--run-dir",
    ]
