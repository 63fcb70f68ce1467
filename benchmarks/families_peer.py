"""One rank of Trainer in families.py, which starts it under mpirun with a folder to share."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers


def load_model(job: dict[str, Any], kind: str) -> Any:
    model = getattr(transformers, kind).from_pretrained(job["model"], dtype=torch.float32)
    model.config.use_cache = False
    if "lora_r" not in job:
        return model
    from peft import LoraConfig, get_peft_model

    rates = {key: job[key] for key in ("lora_alpha", "lora_dropout")}
    return get_peft_model(model, LoraConfig(r=job["lora_r"], task_type="CAUSAL_LM", **rates))


def features(example: dict[str, list[int]], has_encoder: bool) -> dict[str, list[int]]:
    if "is_target" not in example:
        return {"input_ids": example["tokens"]}
    pairs = list(zip(example["tokens"], example["is_target"], strict=True))
    if has_encoder:
        return {
            "input_ids": [token for token, is_target in pairs if not is_target],
            "labels": [token for token, is_target in pairs if is_target],
        }
    labels = [token if is_target else -100 for token, is_target in pairs]
    return {"input_ids": example["tokens"], "labels": labels}


def make_trainer(job: dict[str, Any], ranks: int, folder: Path) -> Any:
    """Each rank pads its own examples to the longest of them."""
    has_encoder = transformers.AutoConfig.from_pretrained(job["model"]).is_encoder_decoder
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    examples = [features(example, has_encoder) for step in job["steps"] for example in step]
    collator: Any
    if "labels" in examples[0]:
        model = load_model(job, "AutoModelForSeq2SeqLM" if has_encoder else "AutoModelForCausalLM")
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    else:
        model = load_model(job, "AutoModelForMaskedLM")
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=job["batch_size"] // ranks,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        learning_rate=job["learning_rate"],
        save_strategy="no",
        disable_tqdm=True,
    )
    return transformers.Trainer(model, arguments, collator, examples)


def main() -> None:
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)

    seconds: list[float] = []
    clock = transformers.TrainerCallback()
    vars(clock).update(
        on_step_begin=lambda *_, **__: seconds.append(-time.perf_counter()),
        on_step_end=lambda *_, **__: seconds.append(seconds.pop() + time.perf_counter()),
    )
    trainer = make_trainer(job, ranks, folder)
    trainer.add_callback(clock)
    trainer.train()

    is_ddp = isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    if len(seconds) != len(job["steps"]) or is_ddp != (ranks > 1):
        sys.exit("Trainer didn't share the steps among the ranks")
    if rank == 0:
        (folder / "seconds.json").write_text(json.dumps(seconds))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
