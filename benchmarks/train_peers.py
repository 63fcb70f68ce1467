"""One rank of a peer in train.py, which starts it under mpirun with its settings as JSON."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

Step = Callable[[torch.Tensor], None]


def load_model(settings: SimpleNamespace) -> torch.nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config.from_pretrained(settings.model, use_cache=False)
    return GPT2LMHeadModel(config).to(settings.device).train()


def adamw(model: torch.nn.Module) -> torch.optim.Optimizer:
    """The optimiser of Hugging Face's Trainer, which is PyTorch's fastest."""
    return torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.0, fused=True)


def pytorch_step(settings: SimpleNamespace) -> Step:
    model = load_model(settings)
    if settings.peer == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    elif settings.peer == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh(settings.device, (settings.ranks,))
        for module in (*model.transformer.h, model):
            fully_shard(module, mesh=mesh)
    elif settings.peer == "compile":
        model = torch.compile(model)
    optimizer = adamw(model)

    def step(tokens: torch.Tensor) -> None:
        with torch.autocast(settings.device, torch.bfloat16, enabled=settings.precision == "bf16"):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def deepspeed_step(settings: SimpleNamespace) -> Step:
    os.environ["DS_ACCELERATOR"] = settings.device
    import deepspeed

    model = load_model(settings)
    config = {
        "train_micro_batch_size_per_gpu": settings.batch,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": settings.precision == "bf16"},
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=adamw(model), config=config)

    def step(tokens: torch.Tensor) -> None:
        engine.backward(engine(input_ids=tokens, labels=tokens).loss)
        engine.step()

    return step


def products_step(settings: SimpleNamespace) -> Step:
    """The three products of each linear layer, into buffers that exist. Attention is left out."""
    config = json.loads(Path(settings.model, "config.json").read_text())
    width, rows = config["n_embd"], settings.batch * settings.length
    block = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    # GPUs are much slower on a size that isn't aligned, and any tuned trainer avoids that.
    vocabulary = config["vocab_size"] + -config["vocab_size"] % 64
    shapes = [*block * config["n_layer"], (vocabulary, width)]
    dtype = torch.bfloat16 if settings.precision == "bf16" else torch.float32
    random = functools.partial(torch.randn, device=settings.device, dtype=dtype)
    layers = [(random(shape), random(shape)) for shape in shapes]
    buffers = {(m, n): (random(rows, n), random(rows, m), random(rows, n)) for m, n in set(shapes)}

    def step(_: torch.Tensor) -> None:
        for weight, weight_gradient in layers:
            inputs, outputs, input_gradient = buffers[weight.shape]
            torch.mm(inputs, weight.T, out=outputs)
            torch.mm(outputs, weight, out=input_gradient)
            torch.mm(outputs.T, inputs, out=weight_gradient)

    return step


def main() -> None:
    settings = SimpleNamespace(**json.loads(sys.argv[1]))
    on_gpu = settings.device == "cuda"
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(settings.ranks))
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
    if on_gpu:
        torch.cuda.set_device(rank)
    store = dist.FileStore(f"{settings.exchange}/store", settings.ranks)
    backend = "nccl" if on_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=settings.ranks)

    torch.manual_seed(0)
    makers = {"deepspeed": deepspeed_step, "products": products_step}
    step = makers.get(settings.peer, pytorch_step)(settings)
    torch.manual_seed(rank)
    seconds = []
    dist.barrier()
    for _ in range(settings.warmup + settings.steps):
        tokens = torch.randint(256, (settings.batch, settings.length), device=settings.device)
        start = time.perf_counter()
        step(tokens)
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)

    if rank == 0:
        peak = torch.cuda.max_memory_allocated() if on_gpu else 0
        report = {"seconds": seconds, "peak_gpu_bytes": peak}
        Path(settings.exchange, "report.json").write_text(json.dumps(report))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
