"""Has DeepSpeed and PyTorch write the checkpoints for gather.py: gather_inputs.py KIND FOLDER."""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from transformers import AutoModelForCausalLM, GPT2Config

RANKS = 2


def gpt2() -> torch.nn.Module:
    torch.manual_seed(0)
    model: torch.nn.Module = AutoModelForCausalLM.from_config(GPT2Config())
    return model


def save_base(folder: Path) -> None:
    model = AutoModelForCausalLM.from_config(GPT2Config())
    model.save_pretrained(folder, is_main_process=dist.get_rank() == 0)


def save_zero3(folder: Path) -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    model = gpt2()
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    tokens = torch.arange(8)[None]
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    engine.step()
    engine.save_checkpoint(folder)


def save_fsdp(folder: Path) -> None:
    """The model alone, as Accelerate saves it, so that the converter has no optimiser to read."""
    model = gpt2()
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    dcp.save({"model": model.state_dict()}, checkpoint_id=folder)


def save_large(folder: Path) -> None:
    """6.04 GB: 180 matrices of 4,096 x 4,096 in bf16."""
    mesh = init_device_mesh("cpu", (RANKS,))
    rows = torch.randn(4096 // RANKS, 4096).bfloat16()
    matrix = DTensor.from_local(rows, mesh, [Shard(0)])
    dcp.save({"model": {f"layers.{i}.weight": matrix for i in range(180)}}, checkpoint_id=folder)


def run_rank(rank: int, kind: str, folder: Path, rendezvous: str) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=RANKS)
    savers = {"base": save_base, "zero3": save_zero3, "fsdp": save_fsdp, "large": save_large}
    savers[kind](folder)
    dist.barrier()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (sys.argv[1], Path(sys.argv[2]), f"{scratch}/rendezvous")
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")
