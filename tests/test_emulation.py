"""The CUDA kernels and the NCCL back end, built for the CPU against the stand-ins in emulation/."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest
from support import ROOT, riata, run
from support.launch import flags_of
from support.real import real_gpt2, write_prose
from support.runs import TEN_STEPS, assert_same_training, column, gathered_model

STEPS = Path(shutil.which("riata-train") or "").with_name("emulated")
pytestmark = pytest.mark.skipif(not STEPS.exists(), reason="built without RIATA_WITH_EMULATION")

NCCL_CASES = "--gtest_filter=Backend.*/cpu_ring:Nccl.*"
HYBRID = {"ranks": 4, "zero": 3, "shard_within": 2, "micro_batch_tokens": 60}


def emulated(fault=None, rank=None):
    """The environment in which the steps are the emulated ones. fault.h lists the faults."""
    path = f"{STEPS}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "EMULATED_FAULT": fault, "EMULATED_FAULT_RANK": rank}


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("barrier-0", "FAILED"), ("barrier-1", "FAILED"), ("alignment", "misaligned address")],
)
def test_the_operator_tests_notice_a_fault_in_the_kernels(fault, complaint):
    cases = "--gtest_filter=*Normalize*/cpu_BFloat16"
    result = run("emulated_ops_tests", cases, env=emulated(fault), expect=1)
    assert complaint in result.output


@pytest.mark.parametrize("ranks", [2, 3])
def test_nccl_passes_the_tests_of_a_back_end(ranks):
    output = run("emulated_comm_tests", "--gtest_color=no", NCCL_CASES, ranks=ranks).output
    assert len(re.findall(r"PASSED  \] [1-9]", output)) == ranks


@pytest.mark.parametrize("fault", ["input-event", "output-event"])
def test_they_notice_a_missing_event(fault):
    cases = ("--gtest_color=no", "--gtest_filter=Nccl.*")
    # A transfer that nothing waits for writes into freed memory, so the ranks may crash afterwards.
    result = run("emulated_comm_tests", *cases, ranks=2, env=emulated(fault), expect=None)
    assert "[  FAILED  ] Nccl.Follows" in result.output


@pytest.mark.parametrize(("name", "kernels"), [("llama3", "auto"), ("roberta", "plain")])
def test_ten_steps_match_transformers(family, tmp_path, name, kernels):
    workload = family(name)
    options = HYBRID | TEN_STEPS | {"kernels": kernels, "prefetch": 2}
    result = workload.train(tmp_path, env=emulated(), **options)
    assert ("fast paths: packed kernels" in result.output) == (kernels == "auto")
    model = gathered_model(tmp_path, workload.kind)
    assert_same_training(tmp_path, workload.reference(TEN_STEPS), model)


def test_all_ranks_leave_a_fast_path_that_is_wrong_or_fails_on_one(workload, tmp_path):
    options = TEN_STEPS | {"max_steps": 3, "precision": "bf16", "ranks": 2}
    workload.train(tmp_path / "plain", env=emulated(), kernels="plain", **options)
    for fault, cause in {"wrong-packs": "it is off by", "failed-packs": "no kernel image"}.items():
        output = workload.train(tmp_path / fault, env=emulated(fault, rank=1), **options).output
        assert output.count("plain path in place of packed kernels: in an activation of 128") == 1
        assert cause in output
        assert "fast paths:" not in output
        assert column(tmp_path / fault, "grad_norm") == column(tmp_path / "plain", "grad_norm")


@pytest.mark.parametrize("fault", ["nccl-0", "nccl-1", "nccl-0-held", "nccl-1-held"])
def test_an_error_on_either_communicator_of_one_rank_ends_all(workload, tmp_path, fault):
    options = HYBRID | {"max_steps": 1000, "env": emulated(fault, rank=3)}
    output = workload.train(tmp_path, expect=1, timeout=120, **options).output
    assert time.time() - int(re.search(r"emulated NCCL: failing at (\d+)", output)[1]) < 10
    assert len(re.findall(r"failed: remote process exited.*\(rank 3 on ", output)) == 1
    assert "emulated NCCL: aborted 2 of 2" in output
    assert not (tmp_path / "checkpoints").exists()


def test_the_check_prints_one_block(tmp_path):
    output = riata("check", run_dir=tmp_path, ranks=2, env=emulated()).stdout
    _, block, after = output.split("```\n")
    assert after == "the check passed\n"
    assert block.count("fast paths: packed kernels") == block.count("ten steps at stage 3") == 5
    assert len(re.findall(r"\d+ operators: off by", block)) == 5
    assert block.count("with experts divided") == 2
    assert re.search(r"tokens/s a rank, MFU from", block)


def test_the_check_fails_on_wrong_results(tmp_path):
    result = riata("check", run_dir=tmp_path, env=emulated("barrier-0"), expect=1)
    assert re.search(r"ten steps .* WRONG", result.stdout)
    assert "the check passed" not in result.output


def test_the_real_gpt2_follows_the_cpus_losses_in_a_job(cluster, tmp_path):
    options = write_prose(tmp_path, held_out=8) | {"model": real_gpt2(), "max_length": 64}
    options |= {"zero": 3, "precision": "bf16", "batch_size": 12, "max_steps": 3}
    job = ("-N1", "-n2", ROOT / "jobs/finetune.sh", *flags_of(options), "--run-dir")
    output = cluster.sbatch(*job, tmp_path / "cuda", env=emulated(), timeout=900).output
    assert "fast paths: packed kernels" in output
    assert (tmp_path / "cuda/model/model.safetensors").exists()
    shutil.rmtree(tmp_path / "cuda/checkpoints")
    options |= {"dataset": tmp_path / "cuda/data.h5", "run_dir": tmp_path / "cpu"}
    riata("train", ranks=2, **options)
    shutil.rmtree(tmp_path / "cpu/checkpoints")
    # Sums in another order tip some roundings, and in bf16 GPT-2's logits are 0.5 apart.
    for key, close in {"loss": 1e-2, "eval_loss": 1e-2, "grad_norm": 5e-2}.items():
        expected = column(tmp_path / "cpu", key)
        assert column(tmp_path / "cuda", key) == pytest.approx(expected, rel=close)


@pytest.mark.parametrize("mesh", [{}, {"pipeline_stages": 2, "context_parallel": 2}], ids=str)
def test_exchanges_and_messages_go_over_nccl(family, tmp_path, mesh):
    workload = family("gpt-oss")
    layout = {"ranks": 4, "zero": 3, "expert_parallel": 2, "micro_batch_tokens": 40} | mesh
    options = TEN_STEPS | {"max_steps": 3, "batch_size": 3}
    workload.train(tmp_path, env=emulated(), **layout, **options)
    assert_same_training(tmp_path, workload.reference(options))
