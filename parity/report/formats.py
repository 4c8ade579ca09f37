"""A result as files."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from parity.records.files import write_atomically
from parity.records.results import Result

# Each but the first is a module here with `render`. JSON leads, since the others can be made from it again.
SUFFIXES = {"json": ".json", "junit": ".xml", "markdown": ".md", "html": ".html"}


def write_reports(result: Result, files: Mapping[str, str | Path]) -> None:
    for kind in SUFFIXES:
        if kind in files:
            text = result.to_json() if kind == "json" else import_module(f"parity.report.{kind}").render(result)
            write_atomically(files[kind], text)
