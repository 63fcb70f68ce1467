"""Tiny random models of each family, without dropout, saved by transformers with a tokenizer."""

import json

from .models import sample_lines
from .reference import auto_class

SPECIAL_TOKENS = {
    "bos_token": "<s>",
    "pad_token": "<pad>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "mask_token": "<mask>",
}
IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}

LLAMA = IDS | {
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 8.0,
    "original_max_position_embeddings": 64,
}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.3, 2.0],
    "long_factor": [1.5, 3.0, 7.0],
}
WINDOW = {"sliding_window": 11}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
QWEN3 = LLAMA | {"head_dim": 16, "rope_parameters": YARN}
GEMMA = LLAMA | WINDOW | {"head_dim": 16, "query_pre_attn_scalar": 5}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 9000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
GEMMA3 = GEMMA | MIXED | {"rope_parameters": GEMMA3_ROPE}
MINISTRAL3 = LLAMA | {
    "head_dim": 8,
    "rope_parameters": YARN
    | {"original_max_position_embeddings": 16, "factor": 32.0, "llama_4_scaling_beta": 0.1}
    | {"mscale": 1.0, "mscale_all_dim": 0.5},
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}
EXPERTS = LLAMA | {"intermediate_size": 24, "num_experts": 6, "num_experts_per_tok": 2}
QWEN_EXPERTS = EXPERTS | {"moe_intermediate_size": 16, "num_hidden_layers": 3}
# With the usual settings these tiny models magnify rounding, until transformers in fp32 parts from
# itself in fp64: their norms divide by outputs that are next to zero.
STEADY = {"rms_norm_eps": 0.01, "initializer_range": 0.1}
HYBRID = (
    LLAMA
    | STEADY
    | {
        "head_dim": 16,
        "num_hidden_layers": 3,
        "full_attention_interval": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 12,
    }
)
HYBRID_EXPERTS = QWEN_EXPERTS | HYBRID | {"shared_expert_intermediate_size": 40}
GEMMA4 = (
    LLAMA | MIXED | STEADY | {"head_dim": 8, "global_head_dim": 16, "final_logit_softcapping": 2.0}
)
# As E2B is: with an embedding for each block, and blocks that borrow their keys and values.
SMALL_GEMMA4 = GEMMA4 | {
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"],
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 337,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
}
GEMMA4_EXPERTS = GEMMA4 | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 16,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "out_hidden_size": 32,
}
MROPE = {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [2, 1, 1]}
T5 = {
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 56,
    "num_layers": 2,
    "num_heads": 3,
    "dropout_rate": 0.0,
    "pad_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
BERT = IDS | {
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}
DISTILBERT = IDS | {
    "dim": 32,
    "hidden_dim": 56,
    "n_layers": 2,
    "n_heads": 4,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "seq_classif_dropout": 0.0,
}
FLAUBERT = {
    "emb_dim": 32,
    "n_layers": 2,
    "n_heads": 4,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "pad_index": 1,
    "eos_index": 2,
} | IDS

CAUSAL, SEQ2SEQ, MASKED = "AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModelForMaskedLM"
CLASSIFIER = "AutoModelForSequenceClassification"

# Name: the class that loads it, its model_type and its config.
FAMILIES = {
    "llama2": (CAUSAL, "llama", LLAMA | {"num_key_value_heads": 4}),
    "llama3": (
        CAUSAL,
        "llama",
        LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "head_dim": 16},
    ),
    "mistral": (CAUSAL, "mistral", LLAMA | WINDOW),
    "qwen2": (CAUSAL, "qwen2", LLAMA),
    "qwen3": (
        CAUSAL,
        "qwen3",
        QWEN3 | WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    ),
    "gemma2": (
        CAUSAL,
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    ),
    "gemma3": (CAUSAL, "gemma3_text", GEMMA3),
    "phi3": (
        CAUSAL,
        "phi3",
        LLAMA | WINDOW | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 400},
    ),
    "olmo2": (CAUSAL, "olmo2", LLAMA),
    "olmo3": (CAUSAL, "olmo3", LLAMA | MIXED | {"rope_parameters": YARN}),
    "smollm3": (
        CAUSAL,
        "smollm3",
        LLAMA | WINDOW | {"no_rope_layer_interval": 2, "use_sliding_window": True},
    ),
    "granite": (CAUSAL, "granite", LLAMA | GRANITE),
    "ministral": (CAUSAL, "ministral", LLAMA | MIXED | {"head_dim": 8}),
    "mixtral": (CAUSAL, "mixtral", EXPERTS | WINDOW),
    "qwen2-moe": (
        CAUSAL,
        "qwen2_moe",
        QWEN_EXPERTS | {"shared_expert_intermediate_size": 40, "mlp_only_layers": [1]},
    ),
    "qwen3-moe": (CAUSAL, "qwen3_moe", QWEN_EXPERTS | {"head_dim": 16, "norm_topk_prob": True}),
    "olmoe": (CAUSAL, "olmoe", EXPERTS | {"num_experts_per_tok": 3}),
    "gpt-oss": (
        CAUSAL,
        "gpt_oss",
        EXPERTS | WINDOW | {"head_dim": 16, "rope_parameters": YARN | {"truncate": False}},
    ),
    "gemma": (CAUSAL, "gemma", LLAMA | {"head_dim": 16}),
    "gemma4": (CAUSAL, "gemma4_text", SMALL_GEMMA4),
    "gemma4-moe": (
        CAUSAL,
        "gemma4",
        {"text_config": GEMMA4_EXPERTS, "vision_config": VISION | {"position_embedding_size": 4}},
    ),
    "qwen3.5": (
        CAUSAL,
        "qwen3_5",
        {"text_config": HYBRID, "vision_config": QWEN_VISION | {"num_position_embeddings": 16}},
    ),
    "qwen3.5-moe": (CAUSAL, "qwen3_5_moe_text", HYBRID_EXPERTS),
    "qwen3-next": (
        CAUSAL,
        "qwen3_next",
        HYBRID_EXPERTS | {"mlp_only_layers": [1], "linear_conv_kernel_dim": 3},
    ),
    "gemma3-vision": (
        CAUSAL,
        "gemma3",
        {
            "text_config": GEMMA3,
            "vision_config": VISION | {"image_size": 32},
            "mm_tokens_per_image": 4,
        },
    ),
    "mistral3": (
        CAUSAL,
        "mistral3",
        {
            "text_config": MINISTRAL3 | {"model_type": "ministral3"},
            "vision_config": VISION | {"head_dim": 8},
            "image_token_index": 4,
            "tie_word_embeddings": False,
        },
    ),
    "qwen2.5-vl": (
        CAUSAL,
        "qwen2_5_vl",
        {"text_config": LLAMA | {"rope_parameters": MROPE}, "vision_config": QWEN_VISION},
    ),
    "qwen3-vl": (
        CAUSAL,
        "qwen3_vl",
        {
            "text_config": LLAMA | {"head_dim": 8, "rope_parameters": MROPE},
            "vision_config": QWEN_VISION
            | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
            "tie_word_embeddings": True,
        },
    ),
    "t5": (SEQ2SEQ, "t5", T5),
    # For comparing gradients: rounding can put an input on either side of ReLU's kink.
    "smooth-t5": (SEQ2SEQ, "t5", T5 | {"feed_forward_proj": "gelu"}),
    "flan-t5": (
        SEQ2SEQ,
        "t5",
        T5
        | {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_decoder_layers": 3,
        },
    ),
    "bert": (MASKED, "bert", BERT),
    "roberta": (MASKED, "roberta", BERT | {"type_vocab_size": 1}),
    "xlm-roberta": (MASKED, "xlm-roberta", BERT),
    "camembert": (MASKED, "camembert", BERT),
    "distilbert": (MASKED, "distilbert", DISTILBERT),
    "flaubert": (MASKED, "flaubert", FLAUBERT),
}
# Those that differ from Llama in more than their sizes and biases.
RELATIVES = [
    name
    for name, (kind, model_type, _) in FAMILIES.items()
    if kind == CAUSAL and model_type not in ("llama", "qwen2")
]
MIXTURES = ["mixtral", "qwen2-moe", "qwen3-moe", "olmoe", "gpt-oss"]
TEMPLATES = {CAUSAL: "<s> $A", SEQ2SEQ: "$A </s>", MASKED: "<s> $A </s>"}


def make_family_tokenizer(folder, kind):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=TEMPLATES[kind], special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=337,
        special_tokens=list(SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(sample_lines(200), trainer)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL_TOKENS)
    wrapped.save_pretrained(folder)
    return wrapped


def make_family(folder, name, seed=0, **changes):
    """Saves one of FAMILIES in `folder`, in several shards, and returns the folder."""
    import torch
    import transformers

    kind, model_type, settings = FAMILIES[name]
    tokenizer = make_family_tokenizer(folder, kind)
    settings = json.loads(json.dumps(settings))
    settings.get("text_config", settings).update({"vocab_size": len(tokenizer)} | changes)
    settings |= {key: changes[key] for key in changes if key == "tie_word_embeddings"}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = auto_class(config, kind).from_config(config)
    if name == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        for key, parameter in model.named_parameters():
            if key.endswith("gate_up_proj_bias"):  # so that some are clamped
                parameter.mul_(100)
            if key.endswith("A_log"):  # so that some states outlast a chunk
                parameter.copy_(torch.linspace(-6, 0, len(parameter)))
            if key.endswith("conv1d.weight"):
                parameter.mul_(4)
            if key.endswith("q_norm.weight") and "gemma4" in name:  # in place of a scale
                parameter.mul_(0.3)
        for key, buffer in model.named_buffers():
            if key.endswith("layer_scalar"):
                buffer.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="80KB")
    return folder


def make_classifier(folder, source, labels=3, **settings):
    """Saves `source` with a random head for sequences, and returns the folder."""
    import torch
    import transformers

    torch.manual_seed(2)
    model = getattr(transformers, CLASSIFIER).from_pretrained(source, num_labels=labels, **settings)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast.from_pretrained(source).save_pretrained(folder)
    return folder


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: config[key] for key in config if key not in remove}))
