"""A result as files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from parity.records import file_list
from parity.records.files import each_on_its_own
from parity.records.serial import Document

# Each but the first is a module here with `render`. JSON leads, since the others can be made from it again.
SUFFIXES = {"json": ".json", "junit": ".xml", "markdown": ".md", "html": ".html"}


def write_reports(
    document: Document, files: Mapping[str, str | Path], render: Mapping[str, Callable[[Any], str]] | None = None
) -> None:
    """One that fails costs no other. `render` makes the text, by kind, of a document that is no Result."""

    def write(kind: str) -> None:
        if kind == "json":
            text = document.to_json()
        else:
            text = (render[kind] if render else import_module(f"parity.report.{kind}").render)(document)
        file_list.write(files[kind], text)

    each_on_its_own(partial(write, kind) for kind in SUFFIXES if kind in files)
