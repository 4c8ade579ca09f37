"""Two models derived from a .gguf, for wllama, which takes no token ids and has no call that tokenises."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence

import gguf

from parity.model.gguf_file import TOKENS, GgufModel

_TYPE = gguf.GGUFValueType
_ABOUT_TEXT = re.compile(
    r"tokenizer\.(chat_template.*|ggml\.(model|pre|tokens|token_type|scores|merges|add_\w+|\w+_token_id))"
)
_WIDTH = 8


def numbered_header(model: GgufModel) -> bytes:
    """A header for the same weights, in whose vocabulary the text "<1><270>" is the tokens 1 and 270."""
    entries = [entry for key, entry in model.entries.items() if not _ABOUT_TEXT.fullmatch(key)]
    names = b"".join(_string(f"<{number}>") for number in range(model.vocabulary_size))
    entries += [
        # RWKV's tokeniser takes the longest match, and adds nothing to the text or around it.
        _text_entry("tokenizer.ggml.model", "rwkv"),
        _string(TOKENS) + struct.pack("<IIQ", _TYPE.ARRAY, _TYPE.STRING, model.vocabulary_size) + names,
    ]
    return _header(entries, model.tensor_count, model.tensor_table, model.alignment)


def tokeniser_only(model: GgufModel, context: int) -> bytes:
    """A whole model of one narrow layer of zeros, with the vocabulary and tokeniser of `model`."""
    entries = [
        entry
        for key, entry in model.entries.items()
        if key.startswith("tokenizer.ggml.") or key == "general.name"  # Some tokenisers' quirks go by the name.
    ]
    sizes = {"embedding_length": _WIDTH, "feed_forward_length": _WIDTH, "context_length": context}
    sizes |= {"block_count": 1, "attention.head_count": 1}
    entries += [
        _text_entry("general.architecture", "llama"),
        _string("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", _TYPE.FLOAT32, 1e-5),
        *(_string(f"llama.{key}") + struct.pack("<II", _TYPE.UINT32, size) for key, size in sizes.items()),
    ]
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (_WIDTH, model.vocabulary_size)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,))
    shapes |= {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in matrices}
    table = b""
    offset = 0
    for name, shape in shapes.items():
        table += _string(f"{name}.weight")
        table += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, gguf.GGMLQuantizationType.F32, offset)
        offset += 4 * math.prod(shape)
    return _header(entries, len(shapes), table, gguf.GGUF_DEFAULT_ALIGNMENT) + bytes(offset)


def _header(entries: Sequence[bytes], tensor_count: int, tensor_table: bytes, alignment: int) -> bytes:
    start = struct.pack("<IIQQ", gguf.GGUF_MAGIC, gguf.GGUF_VERSION, tensor_count, len(entries))
    header = b"".join([start, *entries, tensor_table])
    return header + bytes(-len(header) % alignment)


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _text_entry(key: str, text: str) -> bytes:
    return _string(key) + struct.pack("<I", _TYPE.STRING) + _string(text)
