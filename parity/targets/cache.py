"""The user's cache of downloads, which several runs can share."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from parity.records.errors import UnavailableError


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("PARITY_CACHE") or user_cache_path("parity", appauthor=False)).absolute()


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder `name`, which `fill` makes once. It appears only when whole, so a cut-off download is never used."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    from filelock import FileLock

    draft = folder.with_name(f"{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        message = f"Cannot write to the cache {cache_folder()}: {error.strerror or error}."
        raise UnavailableError("no-provider", message, "Free some room, or point PARITY_CACHE elsewhere.") from error
    return folder
