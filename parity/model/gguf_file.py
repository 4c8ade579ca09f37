"""What a .gguf file's header says. The weights are never read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from parity.model.export_names import shards_of
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Array

TOKENS = "tokenizer.ggml.tokens"
_FIXED_PART = 24  # The magic, the version and two counts.


@dataclass(frozen=True)
class GgufModel:
    files: tuple[Path, ...]  # Several for a split model. The first has the settings and the vocabulary.
    architecture: str
    context: int | None  # The most tokens that it was trained for.
    layers: int
    weight_types: tuple[str, ...]  # Of the matrices, the type with most elements first.
    vocabulary_size: int
    end_tokens: frozenset[int]
    plain_token: int  # One that is whole UTF-8 by itself.
    entries: Mapping[str, bytes]  # The header's settings, each as it lies in the file.
    tensor_count: int
    tensor_table: bytes
    alignment: int
    data_offset: int

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def sizes(self) -> list[int]:
        return [file.stat().st_size for file in self.files]

    @property
    def known_architecture(self) -> bool:
        return self.architecture in gguf.MODEL_ARCH_NAMES.values()


class _Reader(gguf.GGUFReader):
    """A reader that raises at the end of the file, and is quick on a large vocabulary, unlike its base class."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        kind = np.dtype(dtype)
        if offset + kind.itemsize * int(count) > self.data.size:
            raise EOFError
        return np.frombuffer(self.data, kind, int(count), offset)


def read_gguf(path: Path) -> GgufModel:
    files = tuple(map(path.with_name, shards_of(path.name)))
    readers = [_open(file) for file in files]
    try:
        return _describe(files, readers)
    except (ValueError, TypeError, IndexError) as error:
        raise UsageError(f"{path} is no language model that can be read: {error}.") from error


def _open(path: Path) -> gguf.GGUFReader:
    if not path.is_file():
        raise UsageError(f"{path} is no file." if path.exists() else f"{path} does not exist.")
    file_list.reads(path, "the model")
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if start.startswith(b"version https://git-lfs"):
            raise UsageError(f"{path} is a Git LFS pointer, not the model. Fetch it: git lfs pull")
        if not b"GGUF".startswith(start[:4]):  # A file that ends within the magic is reported as cut short.
            raise UsageError(f"{path} is no GGUF file: it does not begin with GGUF.")
        if len(start) < _FIXED_PART:
            raise EOFError
        if start[4:6] == b"\0\0":  # The version is a small number, so its low bytes are not zero.
            raise ValueError("it is big-endian")
        return _Reader(path)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except EOFError as error:
        message = f"{path} is cut short: its header describes more than its {path.stat().st_size:,} bytes."
        raise UsageError(f"{message} Download or convert it again.") from error
    except (ValueError, KeyError, IndexError, OverflowError, RecursionError) as error:
        raise UsageError(f"The GGUF header of {path} is damaged, or newer than the gguf package: {error}.") from error


def _describe(files: tuple[Path, ...], readers: list[gguf.GGUFReader]) -> GgufModel:
    first = readers[0]

    def value(key: str, default: Any = None) -> Any:
        return first.fields[key].contents() if key in first.fields else default

    for needed, what in (("general.architecture", "architecture"), (TOKENS, "vocabulary")):
        if needed not in first.fields:
            raise ValueError(f"its header has no {what}")
    if value("split.count", 1) > len(files):
        raise ValueError("it is one part of a split model, whose files must keep their names")
    architecture = str(value("general.architecture"))
    # The reader also lists the file's version and counts as fields. They lie in the fixed part.
    settings = [field for field in first.fields.values() if field.offset >= _FIXED_PART]
    ends = (value(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom"))
    return GgufModel(
        files=tuple(file.absolute() for file in files),
        architecture=architecture,
        context=int(value(f"{architecture}.context_length", 0)) or None,
        layers=int(value(f"{architecture}.block_count", 0)) + 1,  # llama.cpp counts the output as a layer.
        weight_types=_weight_types(readers),
        vocabulary_size=len(first.fields[TOKENS].data),
        end_tokens=frozenset(int(token) for token in ends if token is not None),
        plain_token=_plain_token(first.fields[TOKENS]),
        entries={field.name: _as_in_file(field) for field in settings},
        tensor_count=len(first.tensors),
        tensor_table=b"".join(_as_in_file(tensor.field) for tensor in first.tensors),
        alignment=int(first.alignment),
        data_offset=int(first.data_offset),
    )


def _as_in_file(field: gguf.ReaderField) -> bytes:
    return b"".join(part.tobytes() for part in field.parts)


def _weight_types(readers: list[gguf.GGUFReader]) -> tuple[str, ...]:
    elements: dict[str, int] = {}
    for tensor in (tensor for reader in readers for tensor in reader.tensors if len(tensor.shape) > 1):
        elements[tensor.tensor_type.name] = elements.get(tensor.tensor_type.name, 0) + tensor.n_elements
    if not elements:
        raise ValueError("it has no weights")
    return tuple(sorted(elements, key=elements.__getitem__, reverse=True))


def _plain_token(tokens: gguf.ReaderField) -> int:
    """Return the first token made of ASCII letters or digits, which mean the same in any vocabulary."""
    # It may begin with SentencePiece's mark for a space, U+2581, or be a letter's byte token, such as <0x41>.
    plain = re.compile(rb"(\xe2\x96\x81)?[A-Za-z0-9]+|<0x[4-6][1-9]>")
    return next((number for number, part in enumerate(tokens.data) if plain.fullmatch(bytes(tokens.parts[part]))), 0)
