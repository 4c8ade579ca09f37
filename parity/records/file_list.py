"""The one list of the files that a command reads and writes, so that no output destroys another file.

Whatever opens a user's file calls `reads`. Whatever will write one calls `writes`, before the work begins.
Whichever of the two comes second raises `FileClashError`. Outside `opened()` nothing is listed.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from parity.records.errors import UsageError
from parity.records.files import require_writable, write_atomically

PathLike = str | os.PathLike[str]
_Identity = tuple[int, int, int, int]


class FileClashError(UsageError):
    """An output would destroy another file of the command. It ends the command, and not only one case."""


@dataclass(frozen=True)
class _Output:
    flag: str
    path: str
    what: str  # As the message names it when a later output would overwrite it.

    def clash(self, victim: str) -> FileClashError:
        return FileClashError(f"{self.flag} would overwrite {victim}: {self.path}. Give {self.flag} another name.")


class FileList:
    def __init__(self) -> None:
        self._inputs: dict[_Identity, str] = {}
        self._outputs: dict[str, _Output] = {}  # By real path, since most do not exist yet.
        self._overwritten: dict[_Identity, _Output] = {}  # The files that lie where outputs will go.
        self._folders: dict[str, _Output] = {}

    @property
    def overwrites_anything(self) -> bool:
        return bool(self._overwritten)

    def add_input(self, path: PathLike, what: str) -> None:
        identity = _identity(path)
        if identity is None:
            return
        what = self._inputs.setdefault(identity, what)
        if output := self._overwritten.get(identity):
            raise output.clash(what)

    def add_output(self, output: _Output, *, folder: bool = False) -> None:
        place = _place(output.path)
        identity = _identity(output.path)
        if identity is None and not folder and os.path.exists(place):  # noqa: PTH110
            return  # A device or a pipe keeps nothing.
        if identity in self._inputs:
            raise output.clash(self._inputs[identity])
        for other in self._in_the_way(place, identity, folder=folder):
            if other.flag != output.flag:
                raise output.clash(other.what)
        (self._folders if folder else self._outputs)[place] = output
        if identity:
            self._overwritten[identity] = output

    def _in_the_way(self, place: str, identity: _Identity | None, *, folder: bool) -> Iterator[_Output]:
        """The earlier outputs that clash with a new one.

        These are any at the same place, a file where it needs a folder, and any below it if it is a file.
        """
        for each in (place, *map(str, Path(place).parents)):
            if each in self._outputs:
                yield self._outputs[each]
        if identity in self._overwritten:
            yield self._overwritten[identity]
        if not folder and identity is None:
            for other_place, other in (*self._outputs.items(), *self._folders.items()):
                if (other_place + os.sep).startswith(place + os.sep):
                    yield other

    def write(self, path: PathLike, content: str | bytes) -> None:
        place = _place(path)
        identity = _identity(path)
        output = self._outputs.get(place)
        if output and identity in self._inputs:
            raise output.clash(self._inputs[identity])
        if output and identity and identity not in self._overwritten:  # It was written during the work.
            for folder_place, folder in self._folders.items():
                if Path(place).is_relative_to(folder_place):
                    raise output.clash(f"a file that {folder.flag} has just written")
        write_atomically(path, content)
        if output and (written := _identity(path)):
            self._overwritten[written] = output  # `serve` writes its report again and again.


_open_list: ContextVar[FileList | None] = ContextVar("file_list", default=None)


def current() -> FileList:
    """The open list, or one that is forgotten at once. A thread does not see the list of the one that started it."""
    return _open_list.get() or FileList()


@contextmanager
def opened() -> Iterator[None]:
    """Keeps a list for the length of a command, or of an API function that writes files. Nested uses share one."""
    token = _open_list.set(current())
    try:
        yield
    finally:
        _open_list.reset(token)


def reads(path: PathLike | None, what: str) -> None:
    """Lists a file as an input. `what` names it in the message, as in "the model". What is no file is passed over."""
    if path:
        current().add_input(path, what)


def writes(path: PathLike, flag: str, what: str | None = None) -> None:
    """Lists a file that `flag` will write, and refuses one that cannot be written. A flag may list a file twice."""
    require_writable(path)
    current().add_output(_Output(flag, os.fspath(path), what or f"the output of {flag}"))


def writes_into(folder: PathLike, flag: str) -> None:
    """Lists a folder that `flag` will add new files to. Other outputs may lie in it."""
    require_writable(folder, folder=True)
    current().add_output(_Output(flag, os.fspath(folder), f"the folder of {flag}"), folder=True)


def replaces(folder: PathLike, flag: str) -> None:
    """Lists a folder that `flag` will replace, with every file that is in it now."""
    writes_into(folder, flag)
    for path in Path(folder).rglob("*"):
        if path.is_file() and not path.is_symlink():  # To remove a link leaves its file whole.
            writes(path, flag)


def write(path: PathLike, content: str | bytes) -> None:
    """Writes a listed output, unless the work has meanwhile read or made a file at that place."""
    current().write(path, content)


def _place(path: PathLike) -> str:
    return os.path.normcase(os.path.realpath(path))


def _identity(path: PathLike) -> _Identity | None:
    """A key that every name and link of one regular file shares. None for anything else.

    It includes the size and time, since a deleted file's inode may be used again.
    """
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
