"""Builds language models with random weights, by onnxruntime-genai's builder, for WebGPU and in 4 bits.

    python tests/benchmarks/build_language_models.py OUT NAME...

A name is one of REAL_SIZES, or a `model_type` that the builder knows, which is then built as small as those of
tests/llm. It needs torch, transformers and onnxruntime-genai.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers

SMALL = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.08,
    "max_position_embeddings": 256,
}
# What a small model of a family needs besides.
PARTICULARS = {
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "lfm2_moe": {
        "layer_types": ["conv", "full_attention"],
        "num_dense_layers": 1,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
    },
    "mistral": {"sliding_window": 48},
    "gemma2": {"sliding_window": 16, "query_pre_attn_scalar": 64},
    "qwen3_5": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    },
    "phi": {"num_key_value_heads": 4},
    "phi3": {"original_max_position_embeddings": 256},
}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "intermediate_size": 8192,
    "num_key_value_heads": 8,
    "max_position_embeddings": 4096,
}
REAL_SIZES = {
    "llama-1b": LLAMA | {"hidden_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 32, "head_dim": 64},
    "llama-3b": LLAMA | {"hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 24, "head_dim": 128},
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)


def tokenizer_of_bytes():
    tokens = ["<unk>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({token: at for at, token in enumerate(tokens)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=CHAT_TEMPLATE, **special)


def save_source(name, folder):
    sizes = REAL_SIZES.get(name) or SMALL | {"model_type": name} | PARTICULARS.get(name, {})
    sizes = sizes | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    kind = transformers.AutoModelForCausalLM
    if name.startswith("qwen3_5"):  # The builder takes it only with a vision tower, which it leaves out.
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 256}
        sizes = {"model_type": sizes.pop("model_type"), "text_config": sizes, "vision_config": vision}
        kind = transformers.AutoModelForImageTextToText
    config = transformers.AutoConfig.for_model(**sizes)
    torch.manual_seed(0)
    # Drawing billions of weights takes minutes on a CPU.
    with torch.device("cuda" if name in REAL_SIZES and torch.cuda.is_available() else "cpu"):
        model = kind.from_config(config, dtype=torch.float16)
    model.cpu().save_pretrained(folder)
    tokenizer_of_bytes().save_pretrained(folder)


def build(name, out):
    builder = Path(importlib.util.find_spec("onnxruntime_genai").origin).parent / "models" / "builder.py"
    with tempfile.TemporaryDirectory() as scratch:
        save_source(name, f"{scratch}/source")
        folders = ("-i", f"{scratch}/source", "-o", out, "-c", f"{scratch}/cache")
        settings = ("-p", "int4", "-e", "webgpu", "--extra_options", "hf_token=false", "exclude_embeds=false")
        subprocess.run([sys.executable, builder, *folders, *settings], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+")
    given = parser.parse_args()
    for each in given.names:
        build(each, given.out / each)
