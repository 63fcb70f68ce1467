"""Models without weights, and random text, for the benchmarks that need no real data."""

import json
import random
import string
from pathlib import Path
from typing import Any

from harness import measure

Config = dict[str, Any]

GPT2_124M: Config = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "n_layer": 12,
    "n_embd": 768,
    "n_head": 12,
    "n_positions": 1024,
    "vocab_size": 50257,
    **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0),
}
TINY_GPT2 = GPT2_124M | {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 300}


def qwen2(layers: int, width: int, inner: int, heads: int, vocabulary: int = 151936) -> Config:
    return {
        "model_type": "qwen2",
        "architectures": ["Qwen2ForCausalLM"],
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "vocab_size": vocabulary,
        "tie_word_embeddings": True,
    }


def qwen3_moe(layers: int, width: int, vocabulary: int) -> Config:
    """With 32 experts, of which a token takes 4. As a qwen3 it is dense, and as much work."""
    return qwen2(layers, width, 2 * width, width // 64, vocabulary) | {
        "model_type": "qwen3_moe",
        "architectures": ["Qwen3MoeForCausalLM"],
        "head_dim": 64,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": width // 2,
        "norm_topk_prob": True,
    }


def qwen3(layers: int, width: int, vocabulary: int) -> Config:
    """With the blocks of Qwen3 0.6B, if the width is 1,024."""
    return qwen2(layers, width, 3 * width, width // 64, vocabulary) | {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "num_key_value_heads": width // 128,
        "head_dim": 128,
    }


def qwen3_5(layers: int, width: int, vocabulary: int) -> Config:
    """With the blocks of Qwen3.5 0.8B, if the width is 1,024."""
    return qwen2(layers, width, 7 * width // 2, width // 128, vocabulary) | {
        "model_type": "qwen3_5_text",
        "architectures": ["Qwen3_5ForCausalLM"],
        "head_dim": 256,
        "linear_num_key_heads": width // 64,
        "linear_num_value_heads": width // 64,
    }


def write_model(folder: Path, config: Config) -> None:
    """Writes a config, and a tokenizer whose tokens are a text's bytes."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    end = "<|endoftext|>"
    symbols = [end, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([end])
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": 0, "eos_token_id": 0}))


def letters(count: int) -> str:
    return "".join(random.Random(count).choices(string.ascii_letters, k=count))


def text_flags(folder: Path, config: Config, text: str, *data_flags: object) -> list[object]:
    """Makes folder/model and folder/data.h5, and returns the flags that train one on the other."""
    write_model(folder / "model", config)
    (folder / "text.txt").write_text(text)
    flags: list[object] = ["--model", folder / "model", "--from-scratch", *data_flags]
    flags += ["--dataset", folder / "data.h5", "--train-file", folder / "text.txt"]
    measure("riata-preprocess", *flags, "--run-dir", folder, ranks=1)
    return flags


def block_flags(folder: Path, config: Config, length: int, blocks: int) -> list[object]:
    """The same for full blocks. The text's closing token completes the last one."""
    text = letters(blocks * length - 1)
    return text_flags(folder, config, text, "--concatenate", "--max-length", length)
