"""Time limits, signals and lost nodes, on the test cluster."""

import re
import shutil

import pytest
from support import ROOT, read_metrics, run, slurm
from support.faults import assert_same_outcome, outcome, rewind, saved_steps, wait_until
from support.gathering import flip_byte
from support.launch import flags_of
from support.runs import assert_same_training, column

FINETUNE = ROOT / "jobs/finetune.sh"
SHORT = {
    "batch_size": 7,
    "max_steps": 6,
    "learning_rate": 1e-3,
    "adam_epsilon": 1e-5,
    "save_steps": 2,
}
LONG = {"batch_size": 3, "max_steps": 200, "learning_rate": 1e-4}


def flags(workload, run_dir, **options):
    inputs = {"model": workload.model, "dataset": workload.dataset, "device": "cpu"}
    return flags_of(inputs | {"run_dir": run_dir} | options)


@pytest.fixture(scope="module")
def unbroken(workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    workload.train(folder, ranks=2, **LONG)
    return folder


def test_a_job_that_meets_its_time_limit_is_finished_by_the_next(
    cluster, workload, unbroken, tmp_path
):
    """The margin brings the limit near at once. This Slurm tells the job's end only to squeue."""
    job = ("-N2", FINETUNE, *flags(workload, tmp_path, stop_margin=60, **LONG))
    first = cluster.sbatch("-t", 1, *job, expect=75).output
    last = read_metrics(tmp_path)[-1]["step"]
    assert f"stopped after step {last}, since the job's time limit" in first
    assert not (tmp_path / "model").exists()
    assert f"resuming from step {last}," in cluster.sbatch("-t", 30, *job).output
    assert (tmp_path / "model").exists()
    assert_same_outcome(tmp_path, outcome(unbroken))


@pytest.mark.parametrize(
    ("launcher", "how"),
    [("srun", ["-b", "-s", "USR1"]), ("mpirun", ["-b", "-s", "TERM"]), ("srun", [])],
)
def test_a_signal_gets_through_the_job_script(cluster, workload, tmp_path, launcher, how):
    endless = flags(workload, tmp_path, max_steps=10**6, batch_size=3)
    job = cluster.submit("-N2", FINETUNE, *endless, env={"RIATA_LAUNCHER": launcher})
    wait_until(lambda: "step 1/" in cluster.log(job), pause=0.05)
    cluster.run("scancel", *how, job)
    cluster.wait(job, expect=75 if how else None)
    assert saved_steps(tmp_path) == [read_metrics(tmp_path)[-1]["step"]]


def test_shards_on_local_disks_are_fetched_or_named(cluster, workload, tmp_path):
    local = cluster.node_local / tmp_path.name
    disks = [cluster.disk(node) / tmp_path.name for node in (1, 2, 3)]

    def train(nodes, ranks, expect=0):
        launcher = ("srun", "--mpi=pmix", "-w", nodes, "-n", ranks, "-m", "cyclic", "riata-train")
        words = flags(workload, tmp_path, local_dir=local, **SHORT)
        return cluster.run(*launcher, *words, expect=expect).output

    train("n1,n2,n3", 4)
    assert [saved_steps(disk) for disk in disks] == [[4, 6]] * 3
    shards = [sorted(file.name[9] for file in disk.rglob("step-4/rank-*")) for disk in disks]
    assert shards == [["0", "2", "3"], ["0", "1", "3"], ["1", "2"]]

    rewind(tmp_path, 0)
    for disk in disks:
        shutil.rmtree(next(disk.rglob("step-6")))
    assert "rank-00002.safetensors is missing" in train("n2,n4", 2, expect=2)

    # Node 4 holds nothing, and the first copy of rank 0's shard is damaged.
    flip_byte(next(disks[0].rglob("rank-00000.safetensors")), -1)
    assert re.search(r"from step 4, in .* on the nodes' disks", train("n1,n2,n4", 3))
    assert_same_training(tmp_path, workload.reference(SHORT))


def test_a_local_dir_that_nodes_share_is_not_used(cluster, workload, tmp_path):
    words = flags(workload, tmp_path / "run", local_dir=tmp_path / "local", **SHORT)
    output = cluster.run("srun", "--mpi=pmix", "-N2", "riata-train", *words).output
    assert output.count("several nodes share") == 1
    assert saved_steps(tmp_path / "local") == []


def test_a_job_on_another_node_is_kept_out_of_a_live_run_folder(cluster, workload, tmp_path):
    endless = flags(workload, tmp_path, max_steps=10**6, batch_size=3)
    job = cluster.submit("-w", "n1", FINETUNE, *endless)
    wait_until(lambda: "step 1/" in cluster.log(job), pause=0.05)
    refusal = cluster.sbatch("-w", "n2", FINETUNE, *endless, expect=2).output
    cluster.run("scancel", "-b", "-s", "USR1", job)
    cluster.wait(job, expect=75)
    assert f"is in use by job {job} (process" in refusal


def test_a_job_loses_a_node_and_its_disk_and_finishes_on_the_others(
    cluster, workload, unbroken, tmp_path
):
    # The lost node never comes back, so this has a cluster of its own.
    with slurm.Cluster(nodes=3) as own:
        words = flags(workload, tmp_path, local_dir=own.node_local, save_steps=10, **LONG)
        job = own.submit("-N3", "--no-kill", FINETUNE, *words)
        wait_until(lambda: "step-20 on the nodes' disks" in own.log(job), pause=0.01)
        own.crash(2)
        output = own.wait(job).output
    assert "the job has lost a node; resuming with n[1,3]" in output
    assert "2 CPU rank(s)" in output
    assert int(re.search(r"resuming from step (\d+)", output)[1]) >= 20
    assert (tmp_path / "model/model.safetensors").exists()
    assert column(tmp_path, "loss") == pytest.approx(column(unbroken, "loss"), rel=1e-5)


def test_a_launcher_that_reports_success_too_soon_is_not_believed(workload, tmp_path):
    """mpirun does so when it loses a node."""
    (mpirun := tmp_path / "mpirun").write_text('#!/bin/sh\nmpirun "$@"\nexit 0\n')
    mpirun.chmod(0o755)
    words = flags(workload, tmp_path, batch_size=3, learning_rate=1e30, max_steps=99)
    output = run(FINETUNE, *words, env={"RIATA_MPIRUN": mpirun}, expect=1).output
    assert output.count("riata: error") == 1
