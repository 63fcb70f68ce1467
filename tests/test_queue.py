"""Chains and sweeps on the test cluster, as riata-status and riata-cancel see them."""

import json
import os
import re
import shutil
import time

import pytest
import torch
from support import read_metrics, riata, run, slurm
from support.faults import Training, saved_steps, wait_until
from support.gathering import read_weights
from support.launch import flags_of, program
from support.preprocessing import write
from support.runs import column
from support.sites import IBRUN

SITE = """
default_partition = "gpu"
cpu_partition = "cpu"
minimum_charge_minutes = 15

[partitions.gpu]
cores = 1
max_running_jobs = 2
service_units = 4

[partitions.cpu]
cores = 1
service_units = 1
"""
CARDS = "cores = 4\ngpus = 4\ngpu_memory_gib = 40\nmax_running"
LONG = {"batch_size": 24, "max_steps": 150, "learning_rate": 1e-4, "adam_epsilon": 1e-5}


def cluster_of(nodes, **settings):
    slurm.require_cluster()
    return slurm.Cluster(nodes, partitions=("gpu", "cpu"), **settings)


def statuses(cluster, folder):
    return json.loads(cluster.run("riata-status", folder, "--json").stdout)["runs"]


def submit(cluster, folder, *words, site=SITE, env=None, **options):
    words = ("--site", write(folder / "site.toml", site), "-t", 30, *words, *flags_of(options))
    output = cluster.run("riata-submit", *words, env=env, cwd=folder).stdout
    return re.findall(r"^job (\d+):", output, re.M)


def wait_for_empty_queue(cluster):
    wait_until(lambda: not cluster.run("squeue", "-h").stdout, pause=0.3, timeout=55)


@pytest.fixture(scope="module")
def unbroken(workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    workload.train(folder, ranks=2, **LONG)
    riata("gather", run_dir=folder)
    return folder


@pytest.mark.parametrize("launcher", ["srun", "mpirun", "ibrun"])
def test_a_chain_survives_a_time_limit_a_requeue_and_a_lost_node(
    workload, unbroken, tmp_path, launcher
):
    run_dir = tmp_path / "run"
    options = LONG | {"model": workload.model, "dataset": workload.dataset, "run_dir": run_dir}
    options |= {"stop_margin": 60, "save_steps": 5, "logging_steps": 1}
    ibrun = program(tmp_path / "bin", "ibrun", IBRUN)
    env = {"RIATA_LAUNCHER": launcher, "PATH": f"{ibrun.parent}:{os.environ['PATH']}"}
    with cluster_of(3, cpus=1) as cluster:

        def status():
            return statuses(cluster, run_dir)[0]

        def waiting():
            return {
                job["id"]: job["reason"] for job in status()["jobs"] if job["state"] == "PENDING"
            }

        def wait_for_steps(count):
            metrics = run_dir / "metrics.jsonl"
            wanted = metrics.read_text().count("\n") + count
            wait_until(lambda: metrics.read_text().count("\n") >= wanted, pause=0.02)

        words = ("-N2", "--chain", 3, "--sbatch=--no-kill", "--sbatch=--hold")
        first, second, *rest = jobs = submit(cluster, tmp_path, *words, env=env, **options)
        assert (status()["state"], status()["step"]) == ("queued", 0)
        assert waiting() == dict.fromkeys(jobs, "JobHeldUser")

        # The margin brings this limit near at once.
        cluster.run("scontrol", "update", f"job={first}", "TimeLimit=1")
        cluster.run("scontrol", "release", ",".join([first, *rest]))
        cluster.wait(first, expect=75)
        facts = {"state": "queued", "step": 1, "checkpoint": 1, "total_steps": 150}
        assert facts.items() <= status().items()
        assert status()["service_units"] == 2

        cluster.run("scontrol", "release", second)
        wait_for_steps(8)
        cluster.run("scontrol", "requeue", second)
        wait_until(lambda: second in waiting(), pause=0.2)
        assert waiting().keys() == {second, *rest}
        assert status()["state"] == "queued"
        assert status()["loss"] == read_metrics(run_dir)[-1]["loss"]
        cluster.run("scontrol", "update", f"job={second}", "StartTime=now")

        wait_for_steps(8)
        hosts = cluster.facts(second)["NodeList"]
        kept, lost = cluster.run("scontrol", "show", "hostnames", hosts).stdout.split()
        running = status()
        cluster.crash(int(lost[1:]))
        assert (running["state"], running["jobs"][0]["state"]) == ("running", "RUNNING")
        assert running["seconds_left"] > 0
        log = next(tmp_path.glob(f"riata-run-*-{second}.out"))
        assert running["log"] == str(log)
        wait_for_empty_queue(cluster)
        assert f"the job has lost a node; resuming with {kept}" in log.read_text()
        assert {"state": "finished", "step": 150, "jobs": []}.items() <= status().items()
    assert column(run_dir, "loss") == pytest.approx(column(unbroken, "loss"), rel=1e-5)
    weights = [read_weights(folder / "model") for folder in (run_dir, unbroken)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)


@pytest.fixture(scope="module")
def centre():
    with cluster_of(3, cpus=4, gpus=4) as running:
        yield running


@pytest.fixture
def sweep(workload, tmp_path):
    text = workload.dataset.with_name("train_file.jsonl")
    options = {"model": workload.model, "train_file": text, "eval_fraction": 0.2, "batch_size": 8}
    return options | {"run_dir": tmp_path / "a sweep"}


def test_a_sweep_is_cancelled_halfway_and_finished_by_the_same_command(centre, sweep, tmp_path):
    folder = sweep["run_dir"]
    words = (
        "--sweep",
        "learning_rate=0.001,0.003,0.01",
        "--sweep",
        "lora_r=2,8",
        "--max-steps",
        200,
    )
    at_once = set()

    def states():
        at_once.add(len(centre.run("squeue", "-h", "-pgpu", "-tR").stdout.splitlines()))
        return [(each["state"], each["step"] > 0) for each in statuses(centre, folder)]

    assert len(submit(centre, tmp_path, *words, **sweep)) == 7
    assert submit(centre, tmp_path, *words, **sweep) == []
    wait_until(lambda: states()[2] == ("running", True), pause=0.1)
    centre.run("riata-cancel", folder)
    wait_for_empty_queue(centre)
    stopped = statuses(centre, folder)
    assert [stopped[i]["state"] for i in (0, 2, 4, 5)] == ["finished", *["cancelled"] * 3]
    assert 0 < stopped[2]["step"] == stopped[2]["checkpoint"] < 200

    left = sum(each["state"] != "finished" for each in stopped)
    assert len(submit(centre, tmp_path, *words, **sweep)) == 1 + left
    wait_until(lambda: states() == [("finished", True)] * 6, pause=0.3)
    assert max(at_once) == 2
    assert [path.name for path in folder.rglob("*.h5")] == ["data.h5"]
    page = (folder / "comparison.html").read_text()
    differences = re.findall(r"<th>([^<]+)", page.split("What differs")[1])
    assert differences == ["Run", "learning_rate", "lora_r"]
    for each in statuses(centre, folder):
        assert f"<td>200 of 200<td>{each['loss']:.4f}<td>{each['eval_loss']:.4f}" in page
    wait_for_empty_queue(centre)
    assert submit(centre, tmp_path, *words, **sweep) == []


def test_small_runs_share_a_node_and_a_failure_is_named(centre, sweep, tmp_path):
    program(tmp_path / "bin", "nvidia-smi", 'printf "GPU %d: a card\\n" 0 1 2 3')
    script = f'echo "on GPU $CUDA_VISIBLE_DEVICES."; exec {shutil.which("riata-train")} "$@"'
    env = {
        "PATH": f"{program(tmp_path / 'bin', 'riata-train', script).parent}:{os.environ['PATH']}"
    }
    words = ("--sweep", "learning_rate=0.01,0.02,1e30", "--max-steps", 20, "--sbatch=--hold")
    site = SITE.replace("cores = 1\nmax_running", CARDS)
    jobs = submit(centre, tmp_path, *words, site=site, env=env, **sweep)
    runs = sorted(sweep["run_dir"].glob("learning*"))
    assert "one of 3 runs in job" in centre.run("riata-cancel", runs[0], expect=2).stderr
    centre.run("scontrol", "release", ",".join(jobs))
    centre.wait(jobs[1], expect=1)
    *good, bad = statuses(centre, sweep["run_dir"])
    assert [each["state"] for each in (*good, bad)] == ["finished", "finished", "failed"]
    assert "finite" in bad["cause"]
    charges = [each["service_units"] for each in (*good, bad)]
    assert charges == pytest.approx([1 / 4 + 1 / 3, 1 / 3, 1 / 3])
    for gpu, folder in enumerate(runs):
        log = folder / f"job-{jobs[1]}.out"
        assert re.findall(r"on GPU (.*)\.", log.read_text()) == [str(gpu)]
    assert f"{bad['cause']}\n  log: {log}\n" in centre.run("riata-status", runs[2]).stdout


def test_a_hundred_runs_take_one_call_to_the_scheduler(unbroken, tmp_path):
    for i in range(100):
        folder = shutil.copytree(unbroken, tmp_path / f"runs/{i:03}", copy_function=os.link)
        write(folder / "unfinished", "training\n")
        write(folder / "jobs.tsv", f"{time.time():.0f}\t{i}\tsubmitted\ttrain\t1\t\t0\ntorn\t")
    script = f"echo >>{tmp_path}/calls; echo '7|PENDING|Priority|gpu|1:00|a'; exit $CODE"
    env = {"PATH": f"{program(tmp_path / 'bin', 'squeue', script).parent}:{os.environ['PATH']}"}
    output = run("riata-status", env=env | {"RIATA_CACHE": tmp_path}).stdout
    assert (tmp_path / "calls").read_text() == "\n"
    assert re.search(r"/007 +queued +150/150 .*\n  job 7, train: waits, since other jobs", output)
    assert output.count(" stopped ") == 99
    assert " unknown " in run("riata-status", tmp_path / "runs/007", env=env | {"CODE": 1}).stdout
    assert "holds no run" in run("riata-status", tmp_path / "bin", expect=2).stderr


def test_a_run_outside_slurm_is_seen_and_cancelled(workload, tmp_path):
    options = {"model": workload.model, "dataset": workload.dataset, "max_steps": 10**6}
    with Training(2, run_dir=tmp_path, batch_size=3, **options) as job:
        job.wait_for("step 1/")
        assert " running " in run("riata-status", tmp_path).stdout
        run("riata-cancel", tmp_path)
        job.wait(expect=75)
    assert " cancelled " in run("riata-status", tmp_path).stdout
    assert saved_steps(tmp_path) == [read_metrics(tmp_path)[-1]["step"]]
