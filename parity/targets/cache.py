"""The user's cache of downloads, which several runs can share."""

from __future__ import annotations

import json
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from parity.records.errors import UnavailableError

CONTENTS = ".parity-contents.json"


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("PARITY_CACHE") or user_cache_path("parity", appauthor=False)).absolute()


def cached(name: str, fill: Callable[[Path], None], *, checked: bool = False) -> Path:
    """The folder `name`, which `fill` makes once. It appears only when whole, so a cut-off download is never used.

    A `checked` folder is made again if one of its files has since been changed or lost.
    """
    folder = cache_folder() / name
    is_ready = _is_intact if checked else Path.is_dir
    if is_ready(folder):
        return folder
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not is_ready(folder):
                _fill_atomically(folder, fill, checked)
    except OSError as error:
        message = f"Cannot write to the cache {cache_folder()}: {error.strerror or error}."
        raise UnavailableError("no-provider", message, "Free some room, or point PARITY_CACHE elsewhere.") from error
    return folder


def _fill_atomically(folder: Path, fill: Callable[[Path], None], checked: bool) -> None:
    draft = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        if checked:
            _list_contents(draft)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _list_contents(folder: Path) -> None:
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    contents = {name: (_stamp(path), zlib.crc32(path.read_bytes())) for name, path in files.items()}
    (folder / CONTENTS).write_text(json.dumps(contents), "utf-8")


def _is_intact(folder: Path) -> bool:
    """True if every listed file is unchanged. A checksum is taken only where the size or time differs."""
    try:
        return all(
            _stamp(folder / name) == stamp or zlib.crc32((folder / name).read_bytes()) == checksum
            for name, (stamp, checksum) in json.loads((folder / CONTENTS).read_bytes()).items()
        )
    except (OSError, ValueError):
        return False


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
