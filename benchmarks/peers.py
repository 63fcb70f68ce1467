"""One rank of a peer: mpirun python peers.py PEER JOB.json FOLDER. It trains until it is killed.

PEER is a kind, such as ddp, and then nothing for its stock settings, -tuned, -liger or
-compiled.
"""

import functools
import itertools
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

Job = SimpleNamespace
Step = Callable[[torch.Tensor], None]


class Log:
    """Tells turns.py of each step, as riata-train does."""

    def __init__(self, job: Job) -> None:
        self.job, self.steps = job, 0
        self.begin()

    def begin(self) -> None:
        self.start = time.perf_counter()

    def end(self, tokens: int) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if self.job.device == "cuda":
            torch.cuda.synchronize()
            peak = torch.cuda.max_memory_allocated()
        self.steps += 1
        if dist.get_rank() != 0:
            return
        line = {"tokens": tokens, "seconds": time.perf_counter() - self.start}
        if self.job.level == "compiled":
            line["graphs"] = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        with (self.job.folder / "metrics.jsonl").open("a") as file:
            print(json.dumps(line | {"peak_memory_bytes": peak}), file=file)
        print(f"step {self.steps}/", flush=True)


def records(job: Job) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(job.file).read_text().splitlines()]


def class_names(job: Job) -> list[str]:
    return sorted({record["label"] for record in records(job)})


def load_model(job: Job) -> Any:
    import transformers

    heads = {"seq2seq": "Seq2SeqLM", "mlm": "MaskedLM", "classify": "SequenceClassification"}
    loader = getattr(transformers, f"AutoModelFor{heads.get(job.task, 'CausalLM')}")
    if job.from_scratch:
        model = loader.from_config(transformers.AutoConfig.from_pretrained(job.model))
    else:
        frozen = torch.bfloat16 if job.lora and job.precision == "bf16" else torch.float32
        classes = {"num_labels": len(class_names(job))} if job.task == "classify" else {}
        model = loader.from_pretrained(job.model, dtype=frozen, **classes)
    model.config.use_cache = False
    if job.level and job.device == "cuda" and model.config.model_type != "gpt2":
        from liger_kernel.transformers import _apply_liger_kernel_to_instance

        # Beside the compiler, only Liger's chunked loss is of use.
        kernels = dict.fromkeys(("rope", "rms_norm", "swiglu"), job.level == "liger")
        _apply_liger_kernel_to_instance(model, **kernels)
    if job.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **job.lora))
    if job.level == "compiled":
        if job.device == "cpu":
            # Cutting the graph at DDP's buckets buys overlap, for which no core is spare.
            torch._dynamo.config.optimize_ddp = False
        blocks = [each for each in model.modules() if type(each).__name__.endswith("DecoderLayer")]
        for part in blocks if blocks and job.device == "cuda" else [model]:
            part.compile(dynamic=job.task != "causal")
    return model.to(job.device).train()


def adamw(job: Job, model: torch.nn.Module) -> torch.optim.Optimizer:
    fused = job.level != "" or job.device == "cuda"
    return torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.0, fused=fused)


def pytorch_step(job: Job) -> Step:
    model = load_model(job)
    if job.kind == "ddp":
        views = job.level != ""
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=views)
    elif job.kind == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh(job.device, (job.ranks,))
        blocks = model.transformer.h if model.config.model_type == "gpt2" else model.model.layers
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh)
    optimizer = adamw(job, model)

    def step(tokens: torch.Tensor) -> None:
        for part in tokens.split(getattr(job, "micro", job.batch) * (2 if job.level else 1)):
            with torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bf16"):
                loss = model(input_ids=part, labels=part).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def deepspeed_step(job: Job) -> Step:
    os.environ["DS_ACCELERATOR"] = job.device
    import deepspeed

    model = load_model(job)
    config = {
        "train_micro_batch_size_per_gpu": job.batch,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=adamw(job, model), config=config)

    def step(tokens: torch.Tensor) -> None:
        engine.backward(engine(input_ids=tokens, labels=tokens).loss)
        engine.step()

    return step


def pipelining_step(job: Job) -> Step:
    """Two stages of equal arithmetic, one-forward-one-backward, with an example a micro-batch."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    model, rank = load_model(job), dist.get_rank()
    body = model.model
    head = model.lm_head.weight.numel() / sum(p.numel() for p in body.layers[0].parameters())
    cut = round((len(body.layers) + head) / 2)
    if rank == 0:
        body.layers, body.norm, model.lm_head = body.layers[:cut], *[torch.nn.Identity()] * 2
    else:
        body.layers, body.embed_tokens = body.layers[cut:], torch.nn.Identity()

    class Stage(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: torch.Tensor) -> Any:
            return model(inputs_embeds=body.embed_tokens(inputs)).logits

    def loss(logits: torch.Tensor, tokens: torch.Tensor) -> Any:
        return model.loss_function(logits, tokens, model.config.vocab_size)

    stage = PipelineStage(Stage(), rank, job.ranks, torch.device(job.device))
    schedule = Schedule1F1B(stage, job.ranks * job.batch, loss_fn=loss)
    optimizer = adamw(job, model)

    def step(tokens: torch.Tensor) -> None:
        tokens = tokens.repeat(job.ranks, 1)
        if rank == 0:
            schedule.step(tokens)
        else:
            schedule.step(target=tokens, return_outputs=False)
        square = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()]).square()
        dist.all_reduce(square)
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, square.sqrt())
        optimizer.step()
        optimizer.zero_grad()

    return step


def linear_shapes(config: dict[str, Any]) -> list[tuple[int, int]]:
    if config["model_type"] == "gpt2":
        layers, width = config["n_layer"], config["n_embd"]
        queries, keys, widened, inner = width, width, 4 * width, 4 * width
    else:
        layers, width = config["num_hidden_layers"], config["hidden_size"]
        head = config.get("head_dim", width // config["num_attention_heads"])
        queries, keys = (head * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
        inner = config["intermediate_size"]
        widened = 2 * inner
    block = [(queries + 2 * keys, width), (width, queries), (widened, width), (width, inner)]
    # GPUs are much slower on a size that isn't aligned, and any tuned trainer avoids that.
    return [*block * layers, (config["vocab_size"] + -config["vocab_size"] % 64, width)]


def matmuls_step(job: Job) -> Step:
    """The three matmuls of each linear layer, into buffers that exist. Attention is left out."""
    shapes = linear_shapes(json.loads(Path(job.model, "config.json").read_text()))
    rows = job.batch * job.length
    dtype = torch.bfloat16 if job.precision == "bf16" else torch.float32
    random = functools.partial(torch.randn, device=job.device, dtype=dtype)
    layers = [(random(shape), random(shape)) for shape in shapes]
    buffers = {(m, n): (random(rows, n), random(rows, m), random(rows, n)) for m, n in set(shapes)}

    def step(_: torch.Tensor) -> None:
        for weight, weight_gradient in layers:
            inputs, outputs, input_gradient = buffers[weight.shape]
            torch.mm(inputs, weight.T, out=outputs)
            torch.mm(outputs, weight, out=input_gradient)
            torch.mm(outputs.T, inputs, out=weight_gradient)
        dist.barrier()

    return step


def run_loop(job: Job) -> None:
    steps = {"deepspeed": deepspeed_step, "matmuls": matmuls_step, "pipelining": pipelining_step}
    step = steps.get(job.kind, pytorch_step)(job)
    torch.manual_seed(dist.get_rank())
    log = Log(job)
    while True:
        log.begin()
        step(torch.randint(256, (job.batch, job.length), device=job.device))
        log.end(job.ranks * job.batch * job.length)


def features(example: dict[str, list[int]], task: str) -> dict[str, list[int]]:
    tokens = example["tokens"]
    if task in ("mlm", "causal"):
        return {"input_ids": tokens} | ({"labels": tokens} if task == "causal" else {})
    pairs = list(zip(tokens, example["is_target"], strict=True))
    if task == "seq2seq":
        return {
            "input_ids": [token for token, is_target in pairs if not is_target],
            "labels": [token for token, is_target in pairs if is_target],
        }
    labels = [token if is_target else -100 for token, is_target in pairs]
    return {"input_ids": tokens, "labels": labels}


def make_trainer(job: Job, examples: list[dict[str, Any]], settings: dict[str, Any]) -> Any:
    import transformers

    collator = None
    if job.task != "causal":
        kinds = {"mlm": "ForLanguageModeling", "classify": "WithPadding"}
        tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
        collator = getattr(transformers, "DataCollator" + kinds.get(job.task, "ForSeq2Seq"))(
            tokenizer
        )
    rows: list[dict[str, Any]]
    if job.task == "classify":
        names, given = class_names(job), records(job)
        rows = [
            {"input_ids": each["tokens"], "label": names.index(given[each["index"]]["label"])}
            for each in examples
        ]
    else:
        rows = [features(example, job.task) for example in examples]
    arguments = transformers.TrainingArguments(**settings)
    return transformers.Trainer(load_model(job), arguments, collator, rows)


def make_dpo_trainer(job: Job, examples: list[dict[str, Any]], settings: dict[str, Any]) -> Any:
    """In fp32, like the others. Tuning it turns off its recomputation too."""
    import datasets
    import trl

    given = records(job)
    pairs = datasets.Dataset.from_list([given[example["index"]] for example in examples])
    tuning = {"gradient_checkpointing": False} if job.level else {}
    arguments = trl.DPOConfig(**settings, **tuning, bf16=False)
    return trl.DPOTrainer(load_model(job), load_model(job), arguments, train_dataset=pairs)


def run_trainer(job: Job) -> None:
    """Each rank pads its own examples to the longest of them."""
    # Accelerate imports DeepSpeed wherever it is installed, which would add seconds to the start.
    sys.modules["deepspeed"] = None  # type: ignore[assignment]
    import transformers

    steps = job.grouped_steps if job.level else job.steps
    settings = {
        "output_dir": str(job.folder),
        "use_cpu": True,
        "ddp_backend": "gloo",
        "ddp_find_unused_parameters": False,
        "per_device_train_batch_size": job.batch,
        "train_sampling_strategy": "sequential",
        "num_train_epochs": 1000,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    make = make_dpo_trainer if job.kind == "trl" else make_trainer
    trainer = make(job, [example for step in steps for example in step], settings)
    trainer.accelerator.ddp_handler.gradient_as_bucket_view = job.level != ""
    log = Log(job)
    tokens = itertools.cycle(sum(len(example["tokens"]) for example in step) for step in steps)

    def begin(*_: object, **__: object) -> None:
        if trainer.model_wrapped.gradient_as_bucket_view != (job.level != ""):
            sys.exit("Trainer's DDP doesn't have the settings that were asked for")
        log.begin()

    callback = transformers.TrainerCallback()
    vars(callback).update(on_step_begin=begin, on_step_end=lambda *_, **__: log.end(next(tokens)))
    trainer.add_callback(callback)
    trainer.train()


def main() -> None:
    peer, path, folder = sys.argv[1:]
    job = Job(**json.loads(Path(path).read_text()), folder=Path(folder))
    job.kind, _, job.level = peer.partition("-")
    if "tcmalloc" in os.environ.get("LD_PRELOAD", ""):
        # The loader only warns if it can't.
        assert "tcmalloc" in Path("/proc/self/maps").read_text(), "tcmalloc could not be loaded"
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(job.ranks))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    if job.device == "cuda":
        torch.cuda.set_device(rank)
    store = dist.FileStore(f"{folder}/store", job.ranks)
    backend = "nccl" if job.device == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=job.ranks)
    torch.manual_seed(0)
    (run_trainer if job.kind in ("trainer", "trl") else run_loop)(job)


if __name__ == "__main__":
    main()
