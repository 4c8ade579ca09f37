"""The files that describe a model, as transformers lays them out: its configuration and its tokenizer."""

from __future__ import annotations

import io
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.genai import CONFIG
from parity.records.limits import MAX_DESCRIPTION_BYTES, size_text

_NO_LIMIT = 10**9  # transformers writes 1e30 where a tokenizer has none.
_IN_TRANSFORMERS = {"context_length": "max_position_embeddings", "head_size": "head_dim"}
_POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer")


@dataclass(frozen=True)
class Descriptions:
    """The folder that holds a model's config.json, tokenizer.json and the like."""

    root: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        """config.json, with what a genai_config.json says laid over it, in transformers' words."""
        config = self.optional("config.json")
        genai = self.optional(CONFIG).get("model")
        for section in (genai, genai.get("decoder")) if isinstance(genai, dict) else ():
            if isinstance(section, dict):
                config |= {_IN_TRANSFORMERS.get(key) or key: value for key, value in section.items()}
        return config

    def optional(self, name: str) -> dict[str, Any]:
        """The content of a JSON file in the folder, or an empty dict if there is no such file."""
        return read_json(self.root / name) if (self.root / name).is_file() else {}

    def size(self, *names: str) -> int | None:
        """The first of these sizes that config.json has. Each architecture has its own name for a size."""
        text_config = self.config.get("text_config")
        tables = (text_config if isinstance(text_config, dict) else {}, self.config)
        values = (table.get(name) for table in tables for name in names)
        return next((value for value in values if type(value) is int and value > 0), None)

    @property
    def context(self) -> int | None:
        return self.size("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")

    @cached_property
    def most_tokens(self) -> int | None:
        """The most tokens that one text may have: the tokenizer's limit, or the model's positions if fewer."""
        positions = self.context
        if positions and self.config.get("model_type") in _POSITIONS_AFTER_PADDING:
            positions -= (self.size("pad_token_id") or 1) + 1
        own = self.optional("tokenizer_config.json").get("model_max_length")
        limits = [int(each) for each in (positions, own) if isinstance(each, int | float) and 0 < each < _NO_LIMIT]
        return min(limits, default=None)

    def special_tokens(self, name: str) -> list[int]:
        value = self.optional("generation_config.json").get(name)
        if value is None:
            value = self.config.get(name)
        values = value if isinstance(value, list) else [value]
        return [each for each in values if type(each) is int]

    def tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("text", error) from error
        path = self.root / "tokenizer.json"
        # A file may ask for a fixed length, which would cut or pad the text in silence.
        plain = {**read_json(path), "truncation": None, "padding": None}
        try:
            tokenizer = Tokenizer.from_str(json.dumps(plain))
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Before 1.0 it encodes itself.
        except Exception as error:  # The library raises plain Exceptions.
            raise UsageError(f"{path} is no tokenizer that the `tokenizers` package reads: {error}.") from error


def encode(tokenizer: Any, text: str, *, special: bool = True) -> list[int]:
    if re.search("[\ud800-\udfff]", text):
        raise UsageError("The text is not valid Unicode. Check the terminal's encoding.")
    try:
        return list(tokenizer.encode(text, add_special_tokens=special).ids)
    except Exception as error:
        raise UsageError(f"The tokenizer cannot encode the text: {error}.") from error


def missing_extra(extra: str, error: ImportError) -> UsageError:
    lacking = error.name or "a package"
    return UsageError(f'Reading {extra} needs {lacking}. Install it with: pip install "webgpu-parity[{extra}]"')


def read_text(path: Path, what: str = "a file that describes the model", limit: int = MAX_DESCRIPTION_BYTES) -> str:
    file_list.reads(path, what)
    try:
        with path.open("rb") as file:
            if path.stat().st_size > limit:
                raise _too_long(str(path), limit)
            return text_from(file, str(path), limit)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def text_from(stream: IO[bytes], name: str, limit: int) -> str:
    """Reads UTF-8 text of at most `limit` bytes from a stream, which may be a pipe and have no size."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise _too_long(name, limit)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeError as error:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{name} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return text


def _too_long(name: str, limit: int) -> UsageError:
    return UsageError(f"{name} is past the limit of {size_text(limit)} for such a file.")


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.") from error
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold a JSON object.")
    return data
