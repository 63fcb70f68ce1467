"""The private Slurm cluster of tests/cluster/cluster.sh."""

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from .launch import ROOT, Result, run

SCRIPT = ROOT / "tests/cluster/cluster.sh"


def unavailable_reason():
    """Why the cluster can't start on this machine, or None if it can."""
    if os.geteuid() != 0:
        return "the test cluster needs root"
    missing = [name for name in ("slurmctld", "slurmd", "munged", "ip") if not shutil.which(name)]
    if missing:
        return f"the test cluster needs {', '.join(missing)} (see tests/cluster/cluster.sh)"
    if run("unshare", "--net", "--mount", "--pid", "--fork", "true", expect=None).code != 0:
        return "the test cluster needs the right to make namespaces"
    return None


def require_cluster():
    if reason := unavailable_reason():
        (pytest.fail if os.environ.get("RIATA_REQUIRE_SLURM") == "1" else pytest.skip)(reason)


class Cluster:
    """Nodes n1 to nN, running inside a `with` block. Each has its own disk at `node_local`."""

    def __init__(self, nodes, cpus=4, gpus=0, features=(), partitions=()):
        self.nodes = nodes
        self._settings = {
            "CLUSTER_CPUS": cpus,
            "CLUSTER_GPUS": gpus,
            "CLUSTER_NODE": "Features=" + ",".join(features) if features else "",
            "CLUSTER_CONF": "".join(f"PartitionName={name} Nodes=ALL\n" for name in partitions),
        }

    def __enter__(self):
        # pytest's temporary paths are too long for the Unix sockets in here.
        self.directory = Path(tempfile.mkdtemp(prefix="riata-", dir="/tmp")) / "c"
        self.directory.parent.chmod(0o755)  # munged insists
        self.node_local = self.directory / "local"
        self._environment = self._settings | {
            "CLUSTER_DIR": self.directory,
            "OMPI_MCA_btl": "^ofi,openib,uct",
        }
        run(SCRIPT, "up", self.nodes, env=self._environment)
        return self

    def __exit__(self, *exception):
        run(SCRIPT, "down", env=self._environment)
        self.directory.parent.rmdir()

    def disk(self, node):
        """Where the test finds what node number `node`, from 1, sees as `node_local`."""
        return self.directory / "disks" / f"n{node}"

    def run(self, *command, env=None, **keywords):
        """Runs a command on the login node, as `support.run` does."""
        return run(SCRIPT, "run", *command, env=self._environment | (env or {}), **keywords)

    def crash(self, node):
        """Kills node number `node` for good, and wipes its disk."""
        self.run("kill", "-KILL", (self.directory / f"n{node}.pid").read_text().strip())
        shutil.rmtree(self.disk(node), ignore_errors=True)

    def submit(self, *words, env=None, cwd=None):
        """Returns the job's number."""
        log = self.directory / "log" / "job-%j.out"
        answer = self.run("sbatch", "--parsable", "-o", log, *words, env=env, cwd=cwd).stdout
        return answer.split()[-1]

    def log(self, job):
        path = self.directory / "log" / f"job-{job}.out"
        return path.read_text(errors="replace") if path.exists() else ""

    def facts(self, job):
        """What `scontrol show job` says, by name. A value ends at its first space."""
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", job).stdout))

    def sbatch(self, *words, expect=0, timeout=300, env=None, cwd=None):
        return self.wait(self.submit(*words, env=env, cwd=cwd), expect, timeout)

    def wait(self, job, expect=0, timeout=300):
        """The Result has the job's exit code, and its log as stdout."""
        # `sbatch --wait` can notice the end half a minute late.
        deadline = time.monotonic() + timeout
        while (
            active := self.run("squeue", "-h", "-j", job).stdout
        ) and time.monotonic() < deadline:
            time.sleep(0.3)
        output = self.log(job)
        if active:
            self.run("scancel", job)
            raise AssertionError(f"the job had not ended after {timeout} s:\n{output}")
        status, killer = map(int, self.facts(job)["ExitCode"].split(":"))
        code = 128 + killer if killer else status
        if expect is not None and code != expect:
            raise AssertionError(f"the job exited with {code}, not {expect}:\n{output}")
        return Result(code, output, "")
