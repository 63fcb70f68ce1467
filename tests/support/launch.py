"""Runs executables, alone or on several MPI ranks, and never for longer than a timeout."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# For more ranks than cores, perhaps as root. Variables, unlike flags, do no harm to other MPIs.
DEFAULT_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^ofi,openib,tcp,uct",  # leaves shared memory, whose name changed in version 5
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMP_NUM_THREADS": "1",
    "UCX_MEM_EVENTS": "no",  # these hooks would delay each start by 0.4 s
}


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


def environment(changes=None):
    """The environment of a test's command. A change to None removes the variable."""
    merged = {**DEFAULT_ENVIRONMENT, **os.environ, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def stop(process):
    """Ends a process group, gently at first, since only mpirun knows where its ranks are."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return "".join(filter(None, process.communicate(timeout=10)))
    return ""


def run(*command, ranks=None, expect=0, timeout=300, env=None, cwd=None):
    """Runs a command, through mpirun if `ranks` is given, and returns its Result.

    Fails the test on a timeout, or if the exit code isn't `expect` (None accepts any).
    """
    launcher = ["mpirun", "-n", ranks] if ranks else []
    words = [str(word) for word in (*launcher, *command)]
    process = subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env=environment(env),
        cwd=cwd,
        start_new_session=True,
    )
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        message = f"{shlex.join(words)} still ran after {timeout} s:\n{stop(process)}"
        raise AssertionError(message) from None
    except BaseException:
        stop(process)
        raise
    result = Result(process.returncode, stdout, stderr)
    if expect is not None and result.code != expect:
        message = f"{shlex.join(words)} exited with {result.code}, not {expect}:\n{result.output}"
        raise AssertionError(message)
    return result


def program(folder, name, script, shell="/bin/bash"):
    """Writes a stand-in for a command, and returns its path."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!{shell}\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def flags_of(options):
    """`max_steps=3` is `--max-steps 3`, True is the bare flag, a list is several values, and None
    and False leave the flag out.
    """
    flags = []
    for key, value in options.items():
        if value is None or value is False:
            continue
        flags.append("--" + key.replace("_", "-"))
        if value is not True:
            flags.extend(value if isinstance(value, list | tuple) else [value])
    return flags


def riata(step, *words, ranks=None, expect=0, timeout=300, env=None, cwd=None, **options):
    """Runs riata-STEP, as `run` does. Other keywords are recipe keys, and become flags."""
    command = (f"riata-{step}", *words, *flags_of(options))
    return run(*command, ranks=ranks, expect=expect, timeout=timeout, env=env, cwd=cwd)


def read_metrics(run_dir, key="loss"):
    """The lines of a run's metrics.jsonl that have `key`: "loss" or "eval_loss"."""
    lines = (Path(run_dir) / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if key in record]
