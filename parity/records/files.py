"""Where the package's own files lie, and how a file is written without losing the old one."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from parity.records.errors import UsageError

PACKAGE_FOLDER = Path(__file__).parent.parent


def data_folder(name: Literal["web", "native"]) -> Path:
    """The code that runs in a worker: inside the package when installed, beside it in a checkout."""
    package = PACKAGE_FOLDER.resolve()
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


def require_writable(given: str | os.PathLike[str], *, folder: bool = False) -> None:
    """Refuses a file that `write_atomically` could not write, or a `folder` in which it could write none."""
    path = Path(given)
    try:
        if path.exists() and path.is_dir() != folder:
            problem = "it is not a folder" if folder else "it is a folder"
            raise UsageError(f"Cannot write {path}: {problem}.")
        needed = _touched_by_writing(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    if not all(os.access(each, os.W_OK) for each in needed):
        raise UsageError(f"Cannot write {path}: permission denied.")


def _touched_by_writing(path: Path) -> list[Path]:
    """The existing files and folders that must be writable for `path` to be written."""
    if path.exists() and not path.is_file():  # A folder; or a device or pipe, which is written in place.
        return [path]
    real = Path(os.path.realpath(path))
    if real.is_dir():
        return [real]
    nearest = next(parent for parent in real.parents if parent.exists())
    if not nearest.is_dir():
        raise UsageError(f"Cannot write {path}: {nearest} is not a folder.")
    return [nearest, real] if real.exists() else [nearest]


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether writing one would replace the other, by whatever links. A device, such as /dev/null, keeps nothing."""
    try:
        return Path(one).samefile(other) and Path(one).is_file()
    except OSError:
        return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def each_on_its_own(outputs: Iterable[Callable[[], object]]) -> None:
    """Calls every function, even if some fail.

    Then it raises the first unexpected error, if any, or else one UsageError with the messages of all.
    """
    failures: list[Exception] = []
    for output in outputs:
        try:
            output()
        except Exception as error:
            failures.append(error)
    for failure in failures:
        if not isinstance(failure, UsageError):
            raise failure
    if failures:
        raise UsageError("\n".join(map(str, failures)))


def relative_text(path: Path, start: Path | str = ".") -> str:
    """A relative path with forward slashes, so that results and baselines are alike on every system."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()
