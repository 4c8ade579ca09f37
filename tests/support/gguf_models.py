"""Llama models as .gguf files: tiny random ones, and SmolLM2-135M from its published weights.

As a script it converts the latter: python tests/gguf_models.py Q4_0 smollm2-q4_0.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}


def tiny(path, weights="F32", *, damaged=None, architecture="llama", spread=0.1, seed=0, **writing):
    """`damaged` names a matrix whose rows are put in reverse order."""
    words = ["\u2581", *(f"\u2581{word}" for word in ("a", "t")), "he", "\u2581the", "on", "ce", *"abcdehnot"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    kind = gguf.TokenType
    writer = _writer(path, architecture, TINY, **writing)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([-float(number) for number in range(len(tokens))])
    writer.add_token_types([kind.UNKNOWN, kind.CONTROL, kind.CONTROL, *[kind.BYTE] * 256, *[kind.NORMAL] * len(words)])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    width, inner = TINY["hidden_size"], TINY["intermediate_size"]
    layer = {f"attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    layer |= {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes = {"token_embd": (len(tokens), width), "output": (len(tokens), width), "output_norm": (width,)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(TINY["num_hidden_layers"]) for name, shape in layer.items()}
    random = np.random.default_rng(seed)
    tensors = {name: random.normal(0, spread, shape) if shape[1:] else np.ones(shape) for name, shape in shapes.items()}
    tensors["output"][2] = 0  # So that it never ends its text.
    if damaged:
        tensors[damaged] = tensors[damaged][::-1]
    return _finish(writer, {f"{name}.weight": array for name, array in tensors.items()}, weights)


def smollm2(path, weights, *, damaged=None):
    import ml_dtypes  # noqa: F401 - teaches numpy the bfloat16 of the published file
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer = (
        json.loads(Path(hf_hub_download(SMOLLM2, name)).read_text("utf-8"))
        for name in ("config.json", "tokenizer.json")
    )
    writer = _writer(path, "llama", config)
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    tensors = {}
    for published, array in load_file(hf_hub_download(SMOLLM2, "model.safetensors")).items():
        name = names.get_name(published, try_suffixes=(".weight",))
        if count := heads.get(name.split(".")[-2]):
            # The published weights rotate a head's two halves; llama.cpp rotates neighbours.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        tensors[name] = array[::-1] if name == f"{damaged}.weight" else array
    return _finish(writer, tensors, weights)


def _writer(path, architecture, config, **writing):
    writer = gguf.GGUFWriter(path, architecture, **writing)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return writer


def _finish(writer, tensors, weights):
    for name, array in tensors.items():
        kind = gguf.GGMLQuantizationType[weights if array.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(array, np.float32), kind), raw_dtype=kind)
    first = writer.format_shard_names(writer.path)[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first


if __name__ == "__main__":
    smollm2(Path(sys.argv[2]), sys.argv[1].upper())
