"""Tiny random models of each family, without dropout, saved by transformers with a tokenizer."""

import json

from .models import sample_lines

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

# Name: the class that loads it, its model_type and its config.
FAMILIES = {
    "llama2": (CAUSAL, "llama", LLAMA | {"num_key_value_heads": 4}),
    "llama3": (
        CAUSAL,
        "llama",
        LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True, "head_dim": 16},
    ),
    "mistral": (CAUSAL, "mistral", LLAMA | {"sliding_window": 400}),
    "qwen2": (CAUSAL, "qwen2", LLAMA),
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
    "flaubert": (MASKED, "flaubert", FLAUBERT),
}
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
    settings = json.loads(json.dumps(settings)) | {"vocab_size": len(tokenizer)} | changes
    torch.manual_seed(seed)
    model = getattr(transformers, kind).from_config(
        transformers.AutoConfig.for_model(model_type, **settings)
    )
    if name == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.save_pretrained(folder, max_shard_size="80KB")
    return folder


def edit_config(folder, remove=(), **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: config[key] for key in config if key not in remove}))
