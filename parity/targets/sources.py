"""The modules that a JavaScript project's own sources import."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_SCRIPTS = {".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".astro"}
_PAGES = {".html", ".htm", ".vue", ".svelte"}
# What a build wrote, what others wrote, and what does not ship.
_NOT_SOURCE_FOLDERS = {
    *("node_modules", "site-packages", "dist", "build", "out", "coverage"),
    *("test", "tests", "__tests__", "__mocks__", "fixtures"),
}
# The runtime's own files and parity's reproductions name builds too.
_NOT_SOURCE_FILES = re.compile(r"\.(d|min|test|spec)\.\w+$|^ort(\.\w+\.|-wasm)|^repro\.")
_LARGEST_SOURCE_BYTES = 2**20
_MOST_ENTRIES = 20_000  # The working directory may be a whole home.

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`)""",
    re.DOTALL,
)
_SCRIPT_ELEMENT = re.compile(r"<!--.*?-->|<script\b([^>]*)>(.*?)</script", re.DOTALL | re.IGNORECASE)
_SRC = re.compile(r"""\bsrc\s*=\s*["']?([^"'\s>]+)""", re.IGNORECASE)

# Each of these is matched against the code that comes before a string.
_LOOK_BACK = 2000
_STATEMENT = re.compile(r"\b(?:import|export)\s*(?P<names>(?:(?!\bimport\b|\bexport\b)[\w$\s,{}*])*)\bfrom\s*$")
_SIDE_EFFECT = re.compile(r"\bimport\s*$")
_CALL = re.compile(r"(?P<typeof>\btypeof\s+)?\b(?:import|require|importScripts)\s*\((?:[^()]|\([^()]*\))*$")
_VALUE = re.compile(r"[:=?]\s*$")
_ONLY_TYPES = re.compile(r"type\s+\S.*|\{(\s*type\s[^,]+,?)+\s*\}\s*", re.DOTALL)
_TYPE_MEMBER = re.compile(r"\s*\)\.[A-Z]")  # After the string, as in `import("onnxruntime-web").Tensor`.


@dataclass(frozen=True)
class Import:
    specifier: str
    file: Path
    certain: bool = True  # False for a string that is only assigned, as in an import map or a bundler's alias.


@dataclass(frozen=True)
class Imports:
    found: tuple[Import, ...]
    complete: bool  # False where the project was too large to be read to its end.


def imports_below(project: Path, words: re.Pattern[str]) -> Imports:
    """The imports whose specifier has one of the `words`, nearest files first."""
    found: list[Import] = []
    waiting = deque([project])
    entries = 0
    while waiting and entries < _MOST_ENTRIES:
        folder = waiting.popleft()
        _, folders, files = next(os.walk(folder), ("", [], []))
        entries += len(folders) + len(files)
        for name in sorted(files):
            found += _imports_of(folder / name, words)
        for name in sorted(folders):
            if _may_hold_sources(folder / name):
                waiting.append(folder / name)
    return Imports(tuple(found), complete=not waiting)


def _may_hold_sources(folder: Path) -> bool:
    if folder.name in _NOT_SOURCE_FOLDERS or folder.name.startswith("."):
        return False
    return not os.path.islink(folder)  # noqa: PTH114 - never raises


def _imports_of(file: Path, words: re.Pattern[str]) -> Iterator[Import]:
    suffix = file.suffix.lower()
    if suffix not in _SCRIPTS | _PAGES or _NOT_SOURCE_FILES.search(file.name):
        return
    try:
        if not file.is_file() or file.stat().st_size > _LARGEST_SOURCE_BYTES:
            return
        text = file.read_text("utf-8", "replace")
    except OSError:
        return
    if not words.search(text):
        return
    if suffix in _SCRIPTS:
        yield from _imports_in(text, file, words)
        return
    for attributes, code in _SCRIPT_ELEMENT.findall(text):
        source = _SRC.search(attributes)
        if source and words.search(source[1]):
            yield Import(source[1], file)
        yield from _imports_in(code, file, words)


def _imports_in(script: str, file: Path, words: re.Pattern[str]) -> Iterator[Import]:
    code = _TOKEN.sub(lambda token: " " if token["comment"] else token[0], script)
    for token in _TOKEN.finditer(code):
        specifier = token[0][1:-1]
        if not words.search(specifier):
            continue
        before = code[max(0, token.start() - _LOOK_BACK) : token.start()]
        if statement := _STATEMENT.search(before):
            if not _ONLY_TYPES.fullmatch(statement["names"]):
                yield Import(specifier, file)
        elif call := _CALL.search(before):
            if not (call["typeof"] or _TYPE_MEMBER.match(code, token.end())):
                yield Import(specifier, file)
        elif _SIDE_EFFECT.search(before):
            yield Import(specifier, file)
        elif _VALUE.search(before):
            yield Import(specifier, file, certain=False)
