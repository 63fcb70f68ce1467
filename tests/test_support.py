"""The guarantees that other tests rely on: exit codes, timeouts and the nodes' private disks."""

import pytest
from support import run


def test_an_unexpected_exit_code_fails():
    with pytest.raises(AssertionError, match="exited with 3, not 0"):
        run("sh", "-c", "exit 3", ranks=2)


def test_a_hang_fails():
    with pytest.raises(AssertionError, match="still ran after 1 s"):
        run("sleep", "60", ranks=2, timeout=1)


def test_each_node_sees_only_its_own_disk(cluster):
    name = "seen-by-one-node"
    (cluster.disk(2) / name).touch()
    look = f"srun bash -c 'test ! -e {cluster.node_local / name} || hostname'"
    assert cluster.sbatch(f"-N{cluster.nodes}", "--wrap", look).stdout == "n2\n"
