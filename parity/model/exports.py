"""Finding the exports of a model, and the original that each stands in for."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path, PurePath

from parity.model import hub
from parity.model.export_names import dtype_of, has_unknown_suffix, is_model, is_original, part_of, roles_in
from parity.records.errors import UsageError
from parity.records.files import relative_text
from parity.records.jobs import Case


@dataclass(frozen=True)
class ExportFile:
    source: Path | hub.HubName
    size: int = 0  # With the weight files that are named after it.
    place: str = ""  # Its path below the folder that holds all of the exports.
    name: str = ""  # The file's name, or its place where that alone tells it from the others.
    odd_suffix: bool = False  # Its name goes on past a model's, in a way that names no precision.
    reduced: bool = field(default=False, compare=False)  # It was read, and has less than float32's precision.

    def fetch(self) -> Case:
        if isinstance(self.source, Path):
            return Case(relative_text(self.source), self.source)
        return Case(str(self.source), hub.download(self.source))

    @property
    def needs_download(self) -> bool:
        return isinstance(self.source, hub.HubName) and not hub.is_cached(self.source)

    @property
    def path(self) -> PurePath:
        return self.source if isinstance(self.source, Path) else PurePath("/", self.source.repository, self.source.path)


def find_exports(given: Sequence[str | os.PathLike[str]]) -> list[ExportFile]:
    """The exports in files, folders, globs and names on Hugging Face. Nothing is downloaded or read."""
    found = list({export.source: export for each in given for export in _named_by(each)}.values())
    if not found:
        raise UsageError("Give the exports to compare: files, a folder, or hf:OWNER/REPO.")
    shared_folders = _common_start(*(export.path.parts[:-1] for export in found))
    places = ["/".join(export.path.parts[shared_folders:]) for export in found]
    names = _distinct_names(found, places)
    return [
        replace(export, place=place, name=name, odd_suffix=has_unknown_suffix(place, places))
        for export, place, name in zip(found, places, names, strict=True)
    ]


def _distinct_names(exports: Sequence[ExportFile], places: Sequence[str]) -> list[str]:
    """For each export the shortest name that no other has: its file name, its place, or its whole source."""
    file_names = Counter(export.path.name for export in exports)
    names = [
        export.path.name if file_names[export.path.name] == 1 else place
        for export, place in zip(exports, places, strict=True)
    ]
    # Two revisions of one file differ in nothing but their sources.
    return [name if names.count(name) == 1 else str(export.source) for export, name in zip(exports, names, strict=True)]


def find_original(given: str) -> ExportFile:
    first, *others = find_exports([given])
    if others:
        raise UsageError(f"The reference {given} holds {len(others) + 1} models. Name one file.")
    return first


def original_beside(source: Path | hub.HubName) -> ExportFile | None:
    """The float32 file that an export is named after, as model_q4.onnx is after model.onnx."""
    name = ExportFile(source).path.name
    siblings = _siblings(source)
    if is_original(name):
        return None
    for sibling in siblings:
        if is_original(sibling.path.name) and part_of(sibling.path.name) == part_of(name):
            return replace(sibling, name=sibling.path.name, place=sibling.path.name)
    return None


def _siblings(source: Path | hub.HubName) -> list[ExportFile]:
    """The models in the same folder."""
    if isinstance(source, Path):
        return [_local(each) for each in sorted(source.parent.iterdir()) if is_model(each)]
    folder = replace(source, path=source.path.rpartition("/")[0])
    return [each for each in _on_the_hub(folder) if each.path.parent == ExportFile(source).path.parent]


def originals_for(exports: Sequence[ExportFile], reference: str | None) -> list[ExportFile]:
    """The originals that the exports will be compared with, as far as names tell before anything is read."""
    if reference:
        return [find_original(reference)]
    parts = into_parts(exports, {each: each for each in exports}).values()
    originals = (original_among(part) or original_beside(part[0].source) for part in parts)
    return list(filter(None, originals))


def filtered(exports: Sequence[ExportFile], patterns: Sequence[str]) -> list[ExportFile]:
    """The exports that fit any pattern, which is a dtype of transformers.js or else a part of a name."""
    kept: set[ExportFile] = set()
    for pattern in patterns:
        by_dtype = [each for each in exports if dtype_of(each.place) == pattern and not each.odd_suffix]
        fitting = by_dtype or [each for each in exports if fnmatch(each.place, f"*{pattern}*")]
        if not fitting:
            raise UsageError(f"--only {pattern} fits none of: {', '.join(each.name for each in exports)}.")
        kept.update(fitting)
    return [each for each in exports if each in kept or not patterns]


def into_parts(exports: Sequence[ExportFile], signatures: Mapping[ExportFile, object]) -> dict[str, list[ExportFile]]:
    """Groups the exports by the part of the model, such as an encoder, that their names give.

    A group with only one file, or with no original, joins the most similarly named group that has the same inputs
    and outputs. `signatures` has those for each file that can be read.
    """
    parts: dict[str, list[ExportFile]] = {}
    for export in exports:
        parts.setdefault(part_of(export.place), []).append(export)

    def fits(export: ExportFile, name: str) -> bool:
        alike = export not in signatures or signatures[export] in map(signatures.get, parts[name])
        return alike and roles_in(name) == roles_in(export.place)

    loose = [name for name, own in parts.items() if len(own) == 1 or not original_among(own)]
    for name in sorted(loose, key=lambda name: (name == "model", -len(name))):
        fitting = [other for other in parts if other != name and fits(parts[name][0], other)]
        if fitting:
            nearest = max(fitting, key=lambda other: _common_start(other, name))
            parts[nearest] += parts.pop(name)
    return parts


def original_among(exports: Sequence[ExportFile]) -> ExportFile | None:
    """The float32 export that the others are named after; where the names do not tell, the largest."""

    def rank(export: ExportFile) -> tuple[bool, bool, int, bool, int]:
        part = part_of(export.place)
        named_after_it = sum(part_of(other.place).startswith(part) for other in exports)
        return not export.reduced, "original" in part.lower(), named_after_it, part == "model", export.size

    named_so = (each for each in exports if is_original(each.place))
    return max((each for each in named_so if not (each.odd_suffix and each.reduced)), key=rank, default=None)


def _common_start(*sequences: Sequence[str]) -> int:
    """The length of the prefix that all the sequences share."""
    return sum(1 for _ in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False)))


def _named_by(given: str | os.PathLike[str]) -> Iterator[ExportFile]:
    if name := hub.parse(given):
        yield from _on_the_hub(name)
        return
    path = Path(given)
    if path.is_file():
        yield _local(path)
        return
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - the user's own pattern, which may be absolute
    models = [Path(each) for each in matches if is_model(each) and not Path(each).is_dir()]
    if not models:
        raise UsageError(f"{path} holds no .onnx file." if path.is_dir() else f"{path}: no such file or folder.")
    yield from map(_local, models)


def _local(path: Path) -> ExportFile:
    path = Path(os.path.abspath(path))  # noqa: PTH100 - links keep their name
    own = path.parent.glob(f"{glob.escape(path.name)}*")
    return ExportFile(path, sum(each.stat().st_size for each in own if each.is_file()))


def _on_the_hub(name: hub.HubName) -> Iterator[ExportFile]:
    sizes = hub.sizes(name)
    for path in hub.models_below(name, sizes):
        yield ExportFile(replace(name, path=path), sum(size for each, size in sizes.items() if each.startswith(path)))
