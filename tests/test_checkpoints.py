"""Saving, stopping and resuming, on one machine."""

import shutil
import signal
import time

import pytest
from fault_campaign import LAYOUTS, OTHER_FAULTS, Campaign
from support import read_metrics, riata, run, slurm
from support.faults import Training, assert_same_outcome, outcome, rewind, saved_steps
from support.gathering import flip_byte, snapshot
from support.launch import flags_of
from support.runs import assert_same_training, column

# Eight steps an epoch.
RUN = {"batch_size": 7, "max_steps": 14, "learning_rate": 1e-3, "save_steps": 2}
WITH_DROPOUT = RUN | {"dropout": 0.1, "ranks": 3, "zero": 2, "eval_steps": 4}
# As in test_parity.py: Adam would blow up the rounding in gradients that should be zero.
ROUNDING_STAYS_SMALL = {"adam_epsilon": 1e-5}
ENDLESS = RUN | {"max_steps": 10**6, "save_steps": None, "ranks": 2}


def inputs(workload, run_dir):
    return {
        "model": workload.model,
        "dataset": workload.dataset,
        "device": "cpu",
        "run_dir": run_dir,
    }


@pytest.fixture(scope="module")
def unbroken(workload, tmp_path_factory):
    """A finished run that has kept every checkpoint, and its outcome."""
    folder = tmp_path_factory.mktemp("unbroken")
    workload.train(folder, keep=99, **WITH_DROPOUT)
    return folder, outcome(folder)


@pytest.fixture
def run_dir(unbroken, tmp_path):
    """That run, as if killed in its second epoch."""
    folder = shutil.copytree(unbroken[0], tmp_path / "run")
    rewind(folder, 10)
    return folder


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return Campaign(tmp_path_factory.mktemp("campaign"), seed=1, layouts=LAYOUTS[:1])


def test_random_kills(campaign):
    campaign.kill_at_random(6)


def test_kills_with_another_mesh_after_each(campaign):
    campaign.kill_across_meshes(5)


@pytest.mark.parametrize("fault", OTHER_FAULTS)
def test_other_faults(campaign, fault):
    getattr(campaign, fault)()


def test_a_run_stopped_inside_epoch_2_with_dropout_ends_bit_for_bit(workload, unbroken, run_dir):
    """With no stage given, it keeps the saved one, although a new run would take stage 1."""
    with (run_dir / "metrics.jsonl").open("a") as log:
        log.write('{"step": 3, "lo')
    output = workload.train(run_dir, **WITH_DROPOUT | {"zero": None}).output
    assert "resuming from step 10," in output
    assert "ZeRO stage 2" in output
    assert_same_outcome(run_dir, unbroken[1])
    assert saved_steps(run_dir) == [12, 14]


def test_a_run_carries_on_with_other_ranks_and_stages(workload, tmp_path, device):
    options = RUN | ROUNDING_STAYS_SMALL | {"keep": 99, "device": device, "precision": "fp32"}
    workload.train(tmp_path, ranks=4, zero=3, **options)
    for step, layout in [
        (4, {"ranks": 3, "zero": 1, "micro_batch_tokens": 60}),
        (10, {"ranks": 1}),
    ]:
        rewind(tmp_path, step)
        assert f"from step {step}," in workload.train(tmp_path, **options | layout).output
    assert_same_training(tmp_path, workload.reference(options))


def test_a_save_holds_its_own_step_however_it_is_written(workload, tmp_path):
    """A copy that training overtook would differ from a direct write."""
    options = RUN | {"ranks": 2, "max_steps": 4, "save_steps": 1, "keep": 9, "precision": "bf16"}
    options["collectives"] = "delayed"
    assert "written directly" not in workload.train(tmp_path / "a", **options).output
    direct = workload.train(tmp_path / "b", save_buffer="1KiB", **options)
    assert direct.output.count("written directly") == 1
    for step in range(1, 5):
        a, b = (tmp_path / name / f"checkpoints/step-{step}/manifest.json" for name in "ab")
        assert a.read_text() == b.read_text()


def test_a_half_written_first_checkpoint_does_not_block_the_run(workload, unbroken, run_dir):
    rewind(run_dir, 2)
    (run_dir / "checkpoints/step-2/manifest.json").unlink()
    assert "starts from step 0" in workload.train(run_dir, **WITH_DROPOUT).output
    assert_same_outcome(run_dir, unbroken[1])


def test_a_run_whose_only_checkpoint_is_damaged_starts_again_only_if_told(
    workload, unbroken, run_dir
):
    rewind(run_dir, 2)
    flip_byte(run_dir / "checkpoints/step-2/rank-00002.safetensors", -1)
    before = snapshot(run_dir)
    refusal = workload.train(run_dir, expect=2, **WITH_DROPOUT).output
    assert refusal.count("rank-00002.safetensors is damaged") == 1
    assert snapshot(run_dir) == before
    workload.train(run_dir, overwrite=True, **WITH_DROPOUT)
    assert_same_outcome(run_dir, unbroken[1])


def test_a_damaged_last_checkpoint_is_made_again(workload, unbroken, tmp_path):
    folder = shutil.copytree(unbroken[0], tmp_path / "run")
    shutil.rmtree(folder / "model")
    flip_byte(folder / "checkpoints/step-14/rank-00001.safetensors", -1)
    assert "resuming from step 12," in workload.train(folder, **WITH_DROPOUT).output
    assert_same_outcome(folder, unbroken[1])


def test_keep_best_spares_the_lowest_held_out_loss(workload, tmp_path):
    """The rate rises until the run falls apart."""
    options = RUN | {"learning_rate": 0.5, "warmup_steps": 14, "keep": 1, "keep_best": True}
    options |= {"local_dir": tmp_path / "local", "eval_steps": 1, "save_steps": 5}
    past = {"SLURM_JOB_END_TIME": 1}
    for _ in range(3):
        workload.train(tmp_path / "run", env=past, expect=75, **options)
    workload.train(tmp_path / "run", **options)
    best = min(read_metrics(tmp_path / "run", "eval_loss")[1:], key=lambda line: line["eval_loss"])
    assert best["step"] < 14
    assert saved_steps(tmp_path / "run") == saved_steps(tmp_path / "local") == [best["step"], 14]


def test_the_timer_saves(workload, tmp_path):
    workload.train(
        tmp_path, keep=9, save_minutes=1e-9, **RUN | {"save_steps": None, "max_steps": 3}
    )
    assert saved_steps(tmp_path) == [1, 2, 3]


def test_a_run_finished_on_the_local_disk_alone_reaches_the_run_folder(workload, unbroken, run_dir):
    options = WITH_DROPOUT | {"local_dir": run_dir.parent / "local"}
    workload.train(run_dir, **options)
    rewind(run_dir, 0)
    assert "resuming from step 14," in workload.train(run_dir, **options).output
    assert_same_outcome(run_dir, unbroken[1])

    # A new run in the same place must not find the old one's checkpoints.
    shutil.rmtree(run_dir)
    assert "resuming" not in workload.train(run_dir, **options | {"max_steps": 1}).output
    assert saved_steps(options["local_dir"]) == [1]


def test_a_full_local_disk_is_reported_and_passed_over(workload, unbroken, run_dir, tmp_path):
    if reason := slurm.unavailable_reason():
        pytest.skip(reason)
    (local := tmp_path / "local").mkdir()
    flags = flags_of(inputs(workload, run_dir) | WITH_DROPOUT | {"ranks": None, "local_dir": local})
    script = 'mount -t tmpfs -o size=64k tmpfs "$0" && mpirun -n 3 riata-train "$@"'
    output = run("unshare", "--mount", "sh", "-c", script, local, *flags).output
    assert "No space left on device" in output
    assert "saving step 12 to the run folder instead" in output
    assert_same_outcome(run_dir, unbroken[1])


def test_an_error_still_drains_the_last_checkpoint(workload, tmp_path):
    """The first update ruins the weights, and the run gives up after skipping the next steps."""
    options = RUN | {"learning_rate": 1e30, "max_steps": 99, "save_steps": 1, "ranks": 2}
    workload.train(tmp_path / "run", local_dir=tmp_path / "local", expect=1, **options)
    assert saved_steps(tmp_path / "run")[-1] == saved_steps(tmp_path / "local")[-1]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_one_rank_stops_all_with_no_step_lost(workload, tmp_path, number):
    with Training(**inputs(workload, tmp_path), **ENDLESS) as job:
        job.wait_for("step 1/")
        job.signal(number, rank=1)
        output = job.wait(expect=75).output
    last = read_metrics(tmp_path)[-1]["step"]
    assert output.count(f"stopped after step {last}, since {number.name} came") == 1
    assert saved_steps(tmp_path) == [last]
    assert "hasn't finished" in riata("gather", run_dir=tmp_path, expect=2).output


def test_the_end_of_the_job_stops_the_run_only_when_it_is_near(workload, tmp_path):
    in_an_hour = {"SLURM_JOB_END_TIME": int(time.time()) + 3590}
    stopped = workload.train(tmp_path, env=in_an_hour, stop_margin=3600, expect=75, **RUN)
    assert "stopped after step 1, since the job's time limit is 0:5" in stopped.output
    workload.train(tmp_path, env=in_an_hour, **RUN)
    assert [line["step"] for line in read_metrics(tmp_path)] == list(range(1, 15))
    assert not (tmp_path / "unfinished").exists()


def test_two_live_jobs_cannot_share_a_run_folder(workload, tmp_path):
    with Training(**inputs(workload, tmp_path), **ENDLESS) as job:
        job.wait_for("step 1/")
        pids = job.rank_pids()
        refusal = workload.train(tmp_path, overwrite=True, expect=2, **RUN).output
        assert f"is in use by process {pids[0]} on" in refusal
        job.signal(signal.SIGUSR1, rank=0)
        job.wait(expect=75)
    steps = column(tmp_path, "step")
    assert steps == list(range(len(steps)))
    assert not (tmp_path / "lock").exists()


def test_a_rank_stuck_on_a_disk_is_named(workload, run_dir):
    """Opening a pipe that nobody writes to blocks, as a hung file system does."""
    (run_dir / "metrics.jsonl").unlink()
    run("mkfifo", run_dir / "metrics.jsonl")
    output = workload.train(run_dir, hang_timeout=3, expect=1, **WITH_DROPOUT).output
    report = output.partition("riata: error: the job has made no progress for 3 s:\n")[2]
    stuck, waiting, *_ = report.splitlines()
    assert stuck.startswith("  rank 0 on") and "stuck in the start-up" in stuck
    assert "rank 1 on" in waiting and "rank 2 on" in waiting and "waiting for" in waiting


def test_gathering_looks_on_the_local_disks(workload, unbroken, run_dir):
    options = {"run_dir": run_dir, "local_dir": run_dir.parent / "local"}
    workload.train(**WITH_DROPOUT | options)
    rewind(run_dir, 0)
    riata("gather", ranks=2, **options)
    identical = (run_dir / "model/model.safetensors").read_bytes() == unbroken[1][0]
    assert identical
    earlier = saved_steps(options["local_dir"])[0]
    named = {"checkpoint": run_dir / f"checkpoints/step-{earlier}", "output": run_dir / "early"}
    assert f"checkpoint of step {earlier} " in riata("gather", **options | named).stdout
