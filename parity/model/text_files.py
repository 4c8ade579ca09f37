"""What a value of --text stands for: itself, or the lines of a file or a pipe."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from parity.model.descriptions import read_text, text_from
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.limits import MAX_TEXT_BYTES, MAX_TEXT_FILE_BYTES, MAX_TEXTS, size_text

LITERAL = "literal:"  # What follows it is the text, whatever it looks like.
_STANDARD_INPUT = "-"
_LONGEST_PATH = 1024
_SUFFIXES = "txt|text|csv|tsv|json|jsonl|ndjson|md|rst|log|lst|dat|xml|ya?ml|html?|rtf|docx?|xlsx?|pdf|parquet|gz|zip"
_LIKE_A_PATH = re.compile(
    rf"""
      (\.{{1,2}}|~|[a-z]:)?[/\\]\S.*           # It starts as one: ./a, ~/a, /a, C:\a
    | .*\S\.({_SUFFIXES})                      # It ends as a file of texts does.
    | .*\S[/\\][^/\\]*\w\.[a-z]\w{{0,4}}       # A folder, and a file with any suffix.
    | [\w.+-]*[/\\][\w.+/\\-]*                 # One word with a slash.
    | [\w.+-]*\w\.[a-z]\w{{0,4}}               # One word with any suffix.
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def texts_of(values: Iterable[str]) -> list[str]:
    texts: list[str] = []
    for value in values:
        texts += _texts_in(value)
        if len(texts) > MAX_TEXTS:
            raise UsageError(f"--text gives more than the limit of {MAX_TEXTS:,} texts. Give a sample of them.")
    return texts


def prompts_in(file: str) -> list[str]:
    """The lines of the file of --prompts."""
    return _lines(read_text(Path(file), "the file of --prompts", MAX_TEXT_FILE_BYTES), file)


def with_pipes_read(values: Iterable[str]) -> list[str]:
    """The values, with each pipe replaced by its lines. A pipe can be read once, yet serves many models."""
    read = []
    for value in values:
        if value == _STANDARD_INPUT or _is_pipe(value):
            read += [LITERAL + line for line in texts_of([value])]
        else:
            read.append(value)
    return read


def _texts_in(value: str) -> list[str]:
    if value.startswith(LITERAL):
        return [_within_limit(value.removeprefix(LITERAL), "A text")]
    if value == _STANDARD_INPUT:
        file_list.reads("/dev/stdin", "the file of --text")  # The shell may have opened it on a file.
        name = "Standard input"
        stream = sys.stdin.buffer if sys.stdin else io.BytesIO()
        return _lines(text_from(stream, name, MAX_TEXT_FILE_BYTES), name)
    path = os.path.expanduser(value) if value.startswith(("~/", "~\\")) else value  # noqa: PTH111
    # Unlike pathlib, os.path raises nothing for a text that is too long to be a name.
    if os.path.isdir(path):  # noqa: PTH112
        raise UsageError(f"--text {value} is a folder. Name a file in it. {_as_text(value)}")
    if os.path.exists(path):  # noqa: PTH110
        return _lines(read_text(Path(path), "the file of --text", MAX_TEXT_FILE_BYTES), value)
    if os.path.lexists(path) or _looks_like_a_path(value):
        raise UsageError(f"--text {value}: no such file. {_as_text(value)}")
    return [_within_limit(value, "A text")]


def _is_pipe(value: str) -> bool:
    return os.path.exists(value) and not os.path.isfile(value) and not os.path.isdir(value)  # noqa: PTH110, PTH112, PTH113


def _looks_like_a_path(value: str) -> bool:
    if len(value) > _LONGEST_PATH:
        return False
    first, *rest = re.split(r"[/\\]", value)
    starts_in_a_folder = bool(rest) and os.path.isdir(first)  # noqa: PTH112
    return starts_in_a_folder or _LIKE_A_PATH.fullmatch(value.strip()) is not None


def _as_text(value: str) -> str:
    return f'If it is the text itself, write "{LITERAL}{value}".'


def _lines(content: str, name: str) -> list[str]:
    if "\0" in content:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    lines = []
    for number, line in enumerate(io.StringIO(content), 1):
        if line.strip():
            lines.append(_within_limit(line.strip(), f"Line {number:,} of {name}"))
        if len(lines) > MAX_TEXTS:
            raise UsageError(f"{name} has more than the limit of {MAX_TEXTS:,} texts. Give a sample of them.")
    if not lines:
        raise UsageError(f"{name} holds no text.")
    return lines


def _within_limit(text: str, name: str) -> str:
    """Returns the text, or raises if it is too long to tokenise, which takes a hundred times its size."""
    size = len(text.encode(errors="replace"))
    if size > MAX_TEXT_BYTES:
        raise UsageError(f"{name} has {size_text(size)}, past the limit of {size_text(MAX_TEXT_BYTES)} for one text.")
    return text
