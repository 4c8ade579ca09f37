"""Which npm package a spec's source means: the one that a project resolves, or one that parity fetches."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from parity.records.errors import UsageError
from parity.records.results import Finding
from parity.targets import npm

# Where a package came from, unless from a project's node_modules.
DEFAULT = "parity's default"
FETCHED = "npm"
OWN_BUILD = "own build"
_WRAPPERS = ("@huggingface/transformers", "@xenova/transformers")
_NOT_PROJECTS = {"node_modules", "site-packages", "test", "tests", "fixtures"}
_DEPTH = 4
_MOST_FOLDERS = 2000


@dataclass(frozen=True)
class Package:
    folder: Path
    origin: str
    wrapper: Path | None = None  # The package that imports it for the project.

    @property
    def version(self) -> str:
        return version_of(self.folder)

    @property
    def through_transformers(self) -> bool:
        return self.wrapper is not None and self.wrapper.name == "transformers"

    @property
    def installed(self) -> bool:
        return self.origin not in (DEFAULT, FETCHED, OWN_BUILD)


@dataclass(frozen=True)
class Runtime:
    """A runtime on npm, and how to tell and get its builds."""

    name: str
    default_version: str
    fetch: Callable[[str], Path]
    is_build: Callable[[Path], bool]

    def find(self, source: str | None) -> Package:
        if source is None:
            return self.installed_at(Path.cwd()) or Package(self.fetch(self.default_version), DEFAULT)
        if not npm.EXACT_VERSION.fullmatch(source):
            folder = Path(source).expanduser().absolute()
            if folder.is_dir():
                return self._in_folder(folder, source)
            if found := self._through(source, Path.cwd()):
                return found
        return Package(self.fetch(source), FETCHED)

    def mend(self, origin: str, version: str) -> None:
        """Fetches one in parity's cache again, if it was damaged since it was found."""
        if origin in (DEFAULT, FETCHED):
            self.fetch(version)

    def _in_folder(self, folder: Path, source: str) -> Package:
        if self.is_build(folder) or not any((folder / name).exists() for name in ("package.json", "node_modules")):
            return Package(folder, OWN_BUILD)
        if found := self.installed_at(folder.resolve(), f"node_modules of {source}"):
            return found
        raise UsageError(f"{folder} holds no build of {self.name}, nor does its node_modules. Run npm install there.")

    def installed_at(self, start: Path, origin: str = "node_modules") -> Package | None:
        """What the project declares comes first, as a monorepo's node_modules also holds its neighbours' packages."""
        names = (*self._declared(project_at(start)), *_WRAPPERS, self.name)
        return next(filter(None, (self._through(name, start, origin) for name in names)), None)

    def _through(self, name: str, start: Path, origin: str = "node_modules") -> Package | None:
        """The runtime that a package in node_modules is, or would import."""
        package = node_module(start, name)
        if package is None:
            return None
        if name == self.name or (name not in _WRAPPERS and self.is_build(package)):
            return Package(package, origin)
        inner = node_module(package, self.name)
        return Package(inner, f"{origin}, through {name}", package) if inner else None

    def _declared(self, project: Path) -> dict[str, str]:
        declared = dependencies_of(project)
        return {name: declared[name] for name in (*_WRAPPERS, self.name) if name in declared}

    def passed_over(self, taken: Package, kind: str) -> list[Finding]:
        """A warning, if packages in the working directory or below it use another version than the one taken."""
        others: dict[str, str] = {}
        for project in _projects_below(Path.cwd()):
            declared = self._declared(project)
            shown = f"./{project.relative_to(Path.cwd()).as_posix()}".rstrip(".")
            found = self.installed_at(project) if declared or (project / "node_modules").is_dir() else None
            if found and found.version != taken.version:
                others[shown] = f"has {found.version}"
            elif not found and declared and declared.get(self.name) != taken.version:
                others[shown] = "asks for {} {}, which is not installed".format(*next(iter(declared.items())))
        if not others:
            return []
        listed = "; ".join(f"{folder} {uses}" for folder, uses in islice(others.items(), 5))
        message = f"This is {self.name} {taken.version} ({taken.origin}), but {listed}."
        spec = f"{kind}@{next(iter(others))}"
        fix = f"Check the one that you ship, once it is installed: -t {json.dumps(spec) if ' ' in spec else spec}"
        return [Finding("other-version", "warning", message, fix)]


def project_at(start: Path) -> Path:
    """The nearest folder with a package.json, at or above `start`; else `start` itself."""
    return next((folder for folder in (start, *start.parents) if (folder / "package.json").is_file()), start)


def dependencies_of(project: Path) -> dict[str, str]:
    """The version range that package.json asks for, by package."""
    tables = [_manifest(project).get(key) for key in ("peerDependencies", "devDependencies", "dependencies")]
    return {name: str(wanted) for table in tables if isinstance(table, dict) for name, wanted in table.items()}


def node_module(start: Path, name: str) -> Path | None:
    """Node's own rule. Links are followed, since pnpm keeps a package's dependencies beside its real folder."""
    found = (folder / "node_modules" / name for folder in (start, *start.parents))
    return next((package.resolve() for package in found if (package / "package.json").is_file()), None)


def version_of(package: Path) -> str:
    return str(_manifest(package).get("version", "unknown"))


def _manifest(package: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((package / "package.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _projects_below(root: Path) -> Iterator[Path]:
    """The nearest first, and within bounds, since the working directory may be a whole home."""
    waiting = deque([(root, 0)])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        _, inside, files = next(os.walk(folder), ("", [], []))
        if "package.json" in files or "node_modules" in inside:
            yield folder
        if depth < _DEPTH:
            wanted = (name for name in sorted(inside) if name not in _NOT_PROJECTS and not name.startswith("."))
            waiting.extend((folder / name, depth + 1) for name in wanted)
