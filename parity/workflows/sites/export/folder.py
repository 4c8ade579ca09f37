"""The folder of an exported site. Its manifest lists the exported files, and a new export removes no others."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Tensors
from parity.targets.frames import to_blobs, wire

MANIFEST = "parity-export.json"
_DRAFT = ".parity-draft-"


class SiteFolder:
    """The draft of a site.

    The `add_` methods return the file's URL from the page. They name it after its content, so that no cache can mix
    two exports.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def place(self, name: str) -> Path:
        """Return the path for a file of the site, and make its folder."""
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_file(self, source: Path, suffix: str) -> str:
        with source.open("rb") as file:
            name = _data_file_name(hashlib.file_digest(file, "sha256").hexdigest(), suffix)
        shutil.copyfile(source, self.place(name))
        return name

    def add_bytes(self, pieces: Sequence[bytes | memoryview], suffix: str) -> str:
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        name = _data_file_name(digest.hexdigest(), suffix)
        with self.place(name).open("wb") as file:
            file.writelines(pieces)
        return name

    def add_tensors(self, tensors: Tensors) -> str:
        return self.add_bytes(wire.encode(wire.Frame({}, to_blobs(tensors))), ".bin")

    def names(self) -> list[str]:
        return sorted(path.relative_to(self._root).as_posix() for path in self._root.rglob("*") if path.is_file())

    def sizes(self) -> dict[str, int]:
        return {name: (self._root / name).stat().st_size for name in self.names()}


def _data_file_name(digest: str, suffix: str) -> str:
    return f"data/{digest[:16]}{suffix}"


@contextlib.contextmanager
def site_folder(out: Path) -> Iterator[SiteFolder]:
    """Yield a draft to fill. It replaces an earlier export in `out` only once it is complete."""
    try:
        earlier = _earlier_files(out)
        existed = out.exists()
        file_list.writes_into(out, "--out")
        for name in (*earlier, MANIFEST, "index.html"):
            file_list.writes(out / name, "--out", "a file of the site")
        out.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=out) as draft:
                site = SiteFolder(Path(draft))
                yield site
                _move_in(site, out, earlier)
        finally:
            if not existed:
                _remove_if_empty(out)
    except OSError as error:
        raise UsageError(f"Cannot write the site to {out}: {error.strerror or error}.") from error


def _earlier_files(out: Path) -> set[str]:
    """Return the files of an earlier export in `out`. Refuse a folder that is neither empty nor an export."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. --out needs a folder.")
    # An export that was killed leaves only its draft.
    if not out.exists() or all(entry.name.startswith(_DRAFT) for entry in out.iterdir()):
        return set()
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((out / MANIFEST).read_bytes())
        if manifest["made_by"] == "parity export":
            return {name for name in manifest["files"] if (out / name).resolve().is_relative_to(out.resolve())}
    raise UsageError(f"{out} is not empty, and parity export did not make it. Give --out a new or empty folder.")


def _move_in(site: SiteFolder, out: Path, earlier: set[str]) -> None:
    names = site.names()
    foreign = [name for name in names if name not in earlier and (out / name).exists()]
    if foreign:
        raise UsageError(f"{out / foreign[0]} is in the way, and parity export did not make it.")
    _write_manifest(site, out, earlier.union(names))  # First, so that a move that is cut off can be done again.
    page_last = sorted(names, key=lambda name: name == "index.html")  # It must never refer to a missing file.
    for name in page_last:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        site.place(name).replace(out / name)
    for name in earlier.difference(names):
        (out / name).unlink(missing_ok=True)
        _remove_if_empty((out / name).parent)
    _write_manifest(site, out, set(names))


def _write_manifest(site: SiteFolder, out: Path, names: set[str]) -> None:
    manifest = {"made_by": "parity export", "files": sorted(names)}
    draft = site.place(MANIFEST)
    draft.write_text(json.dumps(manifest, indent=1), "utf-8")
    draft.replace(out / MANIFEST)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
