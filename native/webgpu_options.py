"""What a WebGPU provider says of its own options."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from serving import WorkerUnavailableError

_KEY = re.compile(rb"ep\.webgpuexecutionprovider\.(\w+)")


@functools.cache
def names_in(library: str) -> list[str] | None:
    """The names of a provider's options, or None for a built-in one. No API lists them, so its file is searched."""
    if not library:
        return None
    return sorted({name.decode() for name in _KEY.findall(Path(library).read_bytes())}) or None


@contextmanager
def refusals_explained(options: Mapping[str, str]) -> Iterator[None]:
    """Reports a provider that refuses one of its options as unavailable, so that no node gets the blame."""
    try:
        yield
    except Exception as error:  # The runtime's errors have no common base.
        if "::CreateProvider" not in str(error):
            raise
        reason = str(error).rpartition(" was false. ")[2].strip()
        words = reason.lower().replace("_", "")
        refused = [f"{key}={value}" for key, value in options.items() if key.lower() in words]
        if not refused:
            raise
        message = f"The WebGPU provider does not start here with {' and '.join(refused)}: {reason}"
        raise WorkerUnavailableError(
            "no-adapter", message, "Give a value that this machine has, or leave it out."
        ) from error
