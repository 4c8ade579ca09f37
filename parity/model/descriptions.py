"""The files that describe a model, as transformers lays them out: its configuration and its tokenizer."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.errors import UsageError


@dataclass(frozen=True)
class Descriptions:
    root: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.optional("config.json")

    def optional(self, name: str) -> dict[str, Any]:
        return _read_json(self.root / name) if (self.root / name).is_file() else {}

    def size(self, *names: str) -> int | None:
        """The first that config.json has, as each architecture has its own word for a size."""
        text_config = self.config.get("text_config")
        tables = (text_config if isinstance(text_config, dict) else {}, self.config)
        values = (table.get(name) for table in tables for name in names)
        return next((value for value in values if type(value) is int and value > 0), None)

    @property
    def context(self) -> int | None:
        return self.size("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len")

    def special_tokens(self, name: str) -> list[int]:
        value = self.optional("generation_config.json").get(name)
        value = self.config.get(name) if value is None else value
        return [each for each in (value if isinstance(value, list) else [value]) if type(each) is int]

    def tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise missing_extra("text", error) from error
        path = self.root / "tokenizer.json"
        # A file may ask for a fixed length, which would cut or pad the text in silence.
        plain = {**_read_json(path), "truncation": None, "padding": None}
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


def read_text(path: Path) -> str:
    file_list.reads(path, "a file that describes the model")
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return text


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.") from error
    if not isinstance(data, dict):
        raise UsageError(f"{path} must hold a JSON object.")
    return data
