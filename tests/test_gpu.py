"""What only a GPU can show. The other files' cases with "cuda" in their names run there too."""

import json
import re

import pytest
import torch
from support import ROOT, make_tokenizer, riata, run
from support.gathering import load_whole
from support.launch import flags_of
from support.real import real_gpt2, write_prose
from support.reference import has_gpu
from support.runs import TEN_STEPS, assert_same_training, column

pytestmark = pytest.mark.skipif(not has_gpu(), reason="there is no GPU")

# NCCL refuses two ranks on a GPU only if they have the same host id.
AS_NODES = ("sh", "-c", 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$@"', "-")
OVER_SOCKETS = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": 1,
    "NCCL_MNNVL_ENABLE": 0,
    "NCCL_RAS_ENABLE": 0,
}


@pytest.mark.parametrize("ranks", [2, 3])
def test_nccl_passes_the_tests_of_a_back_end(ranks):
    cases = ("--gtest_color=no", "--gtest_filter=*/cuda_auto")
    output = run(*AS_NODES, "comm_tests", *cases, ranks=ranks, env=OVER_SOCKETS).output
    assert len(re.findall(r"PASSED  \] [1-9]", output)) == ranks
    assert "not NCCL" not in output


@pytest.mark.parametrize(("ranks", "layout"), [(2, {"zero": 1}), (3, {}), (4, {"shard_within": 2})])
def test_nccl_trains_as_transformers_does(workload, tmp_path, ranks, layout):
    options = TEN_STEPS | {"model": workload.model, "dataset": workload.dataset, "zero": 3}
    options |= {"collectives": "nccl", "precision": "fp32", "micro_batch_tokens": 60} | layout
    flags = flags_of(options | {"run_dir": tmp_path, "memory_limit": "3GiB"})
    run(*AS_NODES, "riata-train", *flags, ranks=ranks, env=OVER_SOCKETS)
    assert_same_training(tmp_path, workload.reference(TEN_STEPS))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two blocks of Qwen2.5 1.5B's shape, on examples of uneven length."""
    folder = tmp_path_factory.mktemp("job")
    make_tokenizer(folder / "model")
    config = {"model_type": "qwen2", "hidden_size": 1536, "intermediate_size": 8960}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 12, "num_key_value_heads": 2}
    (folder / "model/config.json").write_text(json.dumps(config | {"vocab_size": 50257}))
    options = {"model": folder / "model", "dataset": folder / "data.h5", "from_scratch": True}
    riata("preprocess", run_dir=folder, **write_prose(folder), **options)
    return options | {"batch_size": 16, "max_steps": 5, "device": "cuda"}


def test_every_fast_path_is_taken_and_follows_the_plain_ones(job, tmp_path):
    generation, _ = torch.cuda.get_device_capability()
    for precision in ("auto", "fp8") if generation >= 9 else ("auto",):
        fast, plain = (tmp_path / f"{precision}-{kernels}" for kernels in ("auto", "plain"))
        output = riata("train", run_dir=fast, precision=precision, **job).output
        taken = re.search("fast paths: (.*);", output)[1].split(", ")
        assert len(taken) == 1 + (generation in (9, 10)) + (precision == "fp8"), output
        riata("train", run_dir=plain, precision=precision, kernels="plain", **job)
        assert column(fast, "loss") == pytest.approx(column(plain, "loss"), rel=1e-2)


def test_tf32_rounds_only_when_it_is_asked_to(job, tmp_path):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    norms = []
    for name, options in {"cpu": {"device": "cpu"}, "fp32": {}, "tf32": {"tf32": True}}.items():
        options |= {"precision": "fp32", "max_steps": 1, "batch_size": 1, "max_eval_samples": 1}
        riata("train", run_dir=tmp_path / name, **job | options)
        norms += column(tmp_path / name, "grad_norm")
    assert norms[1] == pytest.approx(norms[0], rel=1e-5)
    assert norms[1] != norms[2] == pytest.approx(norms[0], rel=1e-2)


def test_the_real_gpt2_has_transformers_held_out_loss(tmp_path):
    from transformers import AutoTokenizer

    options = write_prose(tmp_path) | {"model": real_gpt2(), "run_dir": tmp_path / "run"}
    run(ROOT / "jobs/finetune.sh", *flags_of(options | {"max_steps": 50, "device": "cuda"}))
    model = load_whole(tmp_path / "run/model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    total = count = 0
    for line in options["eval_file"].read_text().splitlines():
        ids = torch.tensor([[*tokenizer.encode(line), tokenizer.eos_token_id]])
        total += model(ids, labels=ids).loss.item() * (ids.numel() - 1)
        count += ids.numel() - 1
    first, last = column(tmp_path / "run", "eval_loss")
    assert first > last == pytest.approx(total / count, rel=1e-2)
