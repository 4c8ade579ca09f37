"""Where the new model and its weights go, so that no other model loses its own."""

from __future__ import annotations

import filecmp
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parity.model.model import Model
from parity.model.reading import weight_locations
from parity.model.skeleton import OWN_FILE
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.files import require_writable, same_file


def require_a_file_name(out: str | os.PathLike[str]) -> None:
    text = os.fspath(out)
    if os.path.basename(text) in ("", ".", ".."):  # noqa: PTH119 - Path drops a closing slash
        raise UsageError(f"--out names the new model's file, and '{text}' is a folder. Try {Path(text, 'model.onnx')}.")
    require_writable(out)
    if Path(out).exists() and not Path(out).is_file():
        raise UsageError(f"Cannot write {out}: it is not a regular file.")


class Destination:
    """A link at `out` stays: the graph and the weights both go behind it."""

    def __init__(self, out: Path, model: Model) -> None:
        self._out = out
        self._file = out.resolve()
        if any(same_file(out, own) for own in model.weight_files.values()):
            raise UsageError(f"{out} belongs to the model, and fix never changes its input. Give --out another name.")
        file_list.writes(out, "--out")
        self._input_files = list(model.weight_files.values())
        self.weight_names: dict[str, str] = {}  # By the location that the old model has for them.
        external = {location: path for location, path in model.weight_files.items() if location != OWN_FILE}
        for location, source in external.items():
            name = next(name for name in self._names() if self._is_free(name, source))
            self.weight_names[location] = name
            for path in self._places(name):
                file_list.writes(path, "--out", "the weights that --out writes")

    @property
    def is_occupied(self) -> bool:
        return self._file.exists()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder beside the result, so that a rename can put it in place whole."""
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(
                prefix=".parity-", dir=self._file.parent, ignore_cleanup_errors=True
            ) as folder:
                yield Path(folder)
        except OSError as error:
            raise UsageError(f"Cannot write {self._out}: {error.strerror}.") from error

    def take(self, staged: Path) -> list[str]:
        """Moves a model and its weights into place, and gives the names of those."""
        names = weight_locations(staged)
        for name in names:
            real, *links = self._places(name)
            staged.with_name(name).replace(real)
            for link in links:
                link.unlink(missing_ok=True)
                link.symlink_to(os.path.relpath(real, link.parent))
        staged.replace(self._file)
        return names

    def notes(self, names: list[str]) -> list[str]:
        usual = list(itertools.islice(self._names(), len(self.weight_names)))
        if all(name in usual for name in names):
            return []
        return [f"The weights have another name than {usual[0]}, since that file holds other data, which is kept."]

    def _names(self) -> Iterator[str]:
        """In the order in which transformers.js looks for them."""
        yield f"{self._file.name}_data"
        yield from (f"{self._file.name}_data_{number}" for number in itertools.count(1))

    def _places(self, name: str) -> list[Path]:
        """Beside the file, and beside a link to it: a runtime looks for weights by the path that it was given."""
        return [folder / name for folder in dict.fromkeys((self._file.parent, self._out.parent.resolve()))]

    def _is_free(self, name: str, source: Path) -> bool:
        if name in self.weight_names.values():
            return False
        return all(self._may_replace(path, source) for path in self._places(name) if os.path.lexists(path))

    def _may_replace(self, path: Path, source: Path) -> bool:
        """It holds the same bytes already, or no model reads it but the one that is being replaced."""
        if not path.is_file() or any(same_file(path, own) for own in self._input_files):
            return False
        if filecmp.cmp(path, source, shallow=False):
            return True
        others = (each for each in path.parent.iterdir() if each.suffix.lower() in (".onnx", self._file.suffix))
        shared = any(_reads(each, path) for each in others if each.resolve() != self._file)
        return _reads(self._file, path) and not shared


def _reads(model: Path, weights: Path) -> bool:
    try:
        return model.is_file() and any(same_file(model.parent / each, weights) for each in weight_locations(model))
    except (OSError, UsageError):  # It is no model.
        return False
