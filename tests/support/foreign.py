"""Writes checkpoints with PyTorch, Accelerate, PEFT and DeepSpeed themselves.

Run as a script: `python foreign.py FOLDER`. It imports the libraries once and forks the ranks,
which makes even 28 of them cheap. FOLDER must hold the base models gpt2/, llama/ and mixtral/.
Beside each checkpoint NAME/ it leaves NAME.pt, which is what the library's own converter gives.
"""

import functools
import os
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import deepspeed_parallel
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import FullyShardedDataParallelPlugin, PartialState
from accelerate.utils import save_fsdp_model
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from peft import LoraConfig, get_peft_model
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import lambda_auto_wrap_policy
from torch.distributed.tensor import Shard
from transformers import AutoModelForCausalLM

PROBE = torch.arange(40).reshape(2, 20) * 7 % 200


def load(base):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_pretrained(base)


def perturb(model):
    """Stands in for long training: every trained value moves, the same way on every rank."""
    torch.manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def with_lora(base, logits_file, **settings):
    settings = {"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]} | settings
    model = perturb(get_peft_model(load(base), LoraConfig(task_type="CAUSAL_LM", **settings)))
    if dist.get_rank() == 0:
        torch.save(model(PROBE).logits.detach(), logits_file)
    return model


def is_block(module):
    return type(module).__name__.endswith(("DecoderLayer", "GPT2Block"))


def shard_fsdp2(model, **keywords):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*filter(is_block, model.modules()), model]:
        fully_shard(module, mesh=mesh, **keywords)
    return model


def shard_fsdp1(model):
    policy = functools.partial(lambda_auto_wrap_policy, lambda_fn=is_block)
    return FullyShardedDataParallel(
        model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True
    )


def save_with_accelerate(model, folder, version, adapter_only=False):
    PartialState(cpu=True)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=version, state_dict_type="SHARDED_STATE_DICT", sync_module_states=None
    )
    if version == 1:
        plugin.state_dict_config.offload_to_cpu = False  # There is no other device.
    ranks = SimpleNamespace(num_processes=dist.get_world_size(), process_index=dist.get_rank())
    save_fsdp_model(plugin, ranks, model, folder, adapter_only=adapter_only)


def fsdp2_with_optimizer(root, folder):
    model = shard_fsdp2(load(root / "gpt2"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    model(PROBE + dist.get_rank(), labels=PROBE).loss.backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"app": {"model": weights, "optim": moments, "step": 1}}, checkpoint_id=folder)


def as_safetensors(root, folder):
    weights = shard_fsdp2(perturb(load(root / "llama"))).state_dict()
    writer = dcp.FileSystemWriter(folder, serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save({"model": weights, "step": 1}, storage_writer=writer)


def by_hugging_face_writer(root, folder):
    weights = shard_fsdp2(perturb(load(root / "llama"))).state_dict()
    dcp.save(weights, storage_writer=dcp.HuggingFaceStorageWriter(folder, save_distributed=True))


def fsdp1(root, folder):
    save_with_accelerate(shard_fsdp1(perturb(load(root / "llama"))), folder, version=1)


def fsdp2_by_columns(root, folder):
    """A mixture of experts in bf16, split along the last axis where that divides evenly."""

    def placement(parameter):
        even = parameter.shape[-1] % dist.get_world_size() == 0
        return Shard(parameter.ndim - 1 if even else 0)

    model = perturb(load(root / "mixtral")).to(torch.bfloat16)
    save_with_accelerate(shard_fsdp2(model, shard_placement_fn=placement), folder, version=2)


def wrapped_twice(root, folder):
    """A module that holds the model, as in Lightning, with an average of its weights beside it."""
    model = perturb(load(root / "llama"))
    model.model.layers[0] = checkpoint_wrapper(model.model.layers[0])
    weights = {f"_orig_mod.model.{name}": value for name, value in model.named_parameters()}
    halves = {name: value / 2 for name, value in weights.items()}
    dcp.save({"fast": weights, "slow": halves}, checkpoint_id=folder)


def lora_fsdp1(root, folder):
    model = with_lora(root / "llama", f"{folder}.logits")
    save_with_accelerate(shard_fsdp1(model), folder, version=1)


def lora_adapter_only(root, folder):
    """What Trainer saves: the adapter alone, with its config one folder above the shards."""
    settings = {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_rslora": True}
    patterns = {"rank_pattern": {"c_attn": 6}, "alpha_pattern": {"mlp.c_proj": 5}}
    model = with_lora(root / "gpt2", f"{folder}.logits", **settings, **patterns)
    save_with_accelerate(shard_fsdp2(model), folder, version=2, adapter_only=True)
    if dist.get_rank() == 0:
        model.peft_config["default"].save_pretrained(folder)


def lora_with_saved_modules(root, folder):
    """LoRA on a tied embedding, and a module that is trained whole."""
    settings = {"target_modules": ["wte", "c_fc"], "modules_to_save": ["ln_f"]}
    model = with_lora(root / "gpt2", f"{folder}.logits", fan_in_fan_out=True, **settings)
    save_with_accelerate(shard_fsdp2(model), folder, version=2)


def train_with_deepspeed(model, folder, stage, bf16=False, **save_keywords):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [[p for p in trained if p.ndim > 1], [p for p in trained if p.ndim == 1]]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups if group], lr=0.01)
    config = {
        "train_micro_batch_size_per_gpu": len(PROBE),
        "bf16": {"enabled": bf16},
        "zero_optimization": {
            "stage": stage,
            "sub_group_size": 5000,
            "reduce_bucket_size": 100_000,
            "allgather_bucket_size": 100_000,
        },
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.save_checkpoint(folder, **save_keywords)
    engine.backward(engine(PROBE + dist.get_rank(), labels=PROBE).loss)
    engine.step()
    engine.save_checkpoint(folder, **save_keywords)


def zero(root, folder, stage, **keywords):
    """GPT-2 with its tied head, two frozen tensors, a buffer, and a vector of prime length."""
    model = load(root / "gpt2")
    model.transformer.wpe.weight.requires_grad_(False)
    model.transformer.h[0].ln_1.bias.requires_grad_(False)
    if not keywords.get("exclude_frozen_parameters"):
        model.register_buffer("counts", torch.arange(5))
        model.register_buffer("levels", torch.rand(3))
        model.register_parameter("odd", torch.nn.Parameter(torch.rand(7)))
        model.lm_head.register_forward_hook(lambda _, __, logits: logits + model.odd.sum())
    train_with_deepspeed(model, folder, stage, **keywords)


def zero3_lora(root, folder):
    model = with_lora(root / "llama", os.devnull)
    train_with_deepspeed(model, folder, stage=3, exclude_frozen_parameters=True)


EVERY_RANK_COUNT = {
    "fsdp1": fsdp1,
    "fsdp2": fsdp2_with_optimizer,
    "columns": fsdp2_by_columns,
    **{f"zero{stage}": functools.partial(zero, stage=stage) for stage in (1, 2, 3)},
}
MAKERS = {
    2: EVERY_RANK_COUNT
    | {
        "wrapped": wrapped_twice,
        "lora-only": lora_adapter_only,
        "lora-modules": lora_with_saved_modules,
        "zero0": functools.partial(zero, stage=0),
        "zero2-bf16": functools.partial(zero, stage=2, bf16=True),
        "zero2-unfrozen": functools.partial(zero, stage=2, exclude_frozen_parameters=True),
        "zero3-lora": zero3_lora,
    },
    3: EVERY_RANK_COUNT | {"safetensors": as_safetensors, "writer": by_hugging_face_writer},
    4: {
        f"{maker.__name__}{stage}": functools.partial(maker, stage=stage, bf16=stage > 0)
        for maker in (deepspeed_parallel.experts, deepspeed_parallel.pipeline)
        for stage in (0, 1)
    },
    28: {"lora": lora_fsdp1},
}


def run_rank(work, rank, ranks, rendezvous):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
    work()
    dist.barrier()


def on_ranks(ranks, work):
    """Runs `work` in forked ranks. If one fails, the others are ended."""
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            lambda rank: run_rank(work, rank, ranks, f"{scratch}/rendezvous"),
            nprocs=ranks,
            start_method="fork",
        )


def make_all(root, ranks):
    for name, maker in MAKERS[ranks].items():
        maker(root, root / f"{name}-{ranks}")


def convert(folder):
    if folder.name.startswith(("safetensors", "writer")):
        torch.save(perturb(load(folder.parent / "llama")).state_dict(), f"{folder}.pt")
    elif metadata := next(folder.rglob(".metadata"), None):
        dcp_to_torch_save(metadata.parent, f"{folder}.pt")
    elif not folder.name.startswith(("zero0", "experts", "pipeline")):
        torch.save(get_fp32_state_dict_from_zero_checkpoint(folder), f"{folder}.pt")


def main(root):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for base in ("gpt2", "llama", "mixtral"):
        load(root / base)  # Imports the model's code before the forks.
    for ranks, makers in MAKERS.items():
        on_ranks(ranks, functools.partial(make_all, root, ranks))
        for name in makers:
            convert(root / f"{name}-{ranks}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
