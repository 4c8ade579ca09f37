"""Where the package's own files lie, and how a file is written without losing the old one."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import Literal

from parity.records.errors import UsageError


def data_folder(name: Literal["web", "native"]) -> Path:
    """The code that runs in a worker: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "_data" / name
    return installed if installed.is_dir() else package.parent / name


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    target = Path(path)
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        if target.exists() and not target.is_file():  # A device or pipe must not be replaced.
            target.write_bytes(data)
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def relative_text(path: Path, start: Path | str = ".") -> str:
    """As results and baselines hold a path: alike on every system."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()
