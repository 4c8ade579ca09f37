"""Sizes past which input is refused before anything is allocated. docs/reference/inputs.md states them."""

import math
from collections.abc import Sequence

from parity.records.errors import UsageError

MIB = 2**20
GIB = 2**30
MAX_TENSOR_BYTES = 2 * GIB
MAX_MADE_UP_BYTES = 2 * GIB
MAX_MODEL_FILE_BYTES = 2 * GIB  # Protobuf's own limit. Larger models keep their weights outside.
MAX_BROWSER_MODEL_BYTES = 16 * GIB  # With external weights, which go to the GPU past the 4 GiB wasm heap.
MAX_JSON_TENSOR_FILE_BYTES = 256 * MIB  # Parsing takes about ten times that.
MAX_DESCRIPTION_BYTES = 256 * MIB  # A tokenizer or a configuration.
MAX_TEXT_FILE_BYTES = 16 * MIB
MAX_TEXT_BYTES = MIB
MAX_TEXTS = 10_000  # Each is a data set.
MAX_PICTURE_PIXELS = 256 * 10**6
FULL_SIZE_PIXELS = 64 * 10**6  # A preprocessor makes several copies, so a larger picture is halved first.
MAX_SOUND_SECONDS = 3600


def size_text(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:,.1f}".removesuffix(".0") + f" {unit}"


def require_tensor_fits(what: str, shape: Sequence[int], item_size: int) -> None:
    size = math.prod(shape) * item_size
    if size > MAX_TENSOR_BYTES:
        limit = size_text(MAX_TENSOR_BYTES)
        raise UsageError(f"{what} would take {size_text(size)}, past the limit of {limit} for one tensor.")
