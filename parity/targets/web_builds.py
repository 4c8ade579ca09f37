"""Which builds of onnxruntime-web a project imports. A bare `web` stands for those."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from parity.records.files import relative_text
from parity.targets import packages
from parity.targets.sources import Import, imports_below

PACKAGE = "onnxruntime-web"
TRANSFORMERS = "@huggingface/transformers"
_WORDS = re.compile(rf"{PACKAGE}|{TRANSFORMERS}|\bort\.[\w.]+\.m?js")
# A package is named alone, after `npm:`, or in the URL of a CDN.
_ENTRY_POINT = re.compile(rf"(?:^|npm:|//.*/){PACKAGE}(?:@[^/]+)?(?:/(?P<entry>[a-z]+))?(?:/\+esm)?$")
_TRANSFORMERS_IMPORT = re.compile(
    rf"(?:^|npm:|//.*/){TRANSFORMERS}(?:@(?P<version>[^/]+))?(?:$|/\+esm|/dist/transformers)"
)
_BUNDLE = re.compile(r"(?:^|/)ort(?:\.(?!min\.|bundle\.)(?P<entry>[a-z]+))?(?:\.bundle)?(?:\.min)?\.m?js$")
# By entry point of the package. `webgl` and `training` have no variant.
_VARIANTS = {"": "jsep", "all": "jsep", "experimental": "jsep", "webgpu": "webgpu", "jspi": "jspi", "wasm": "wasm"}
_BOTH = ("webgpu", "jsep")


@dataclass(frozen=True)
class ImportedBuild:
    variant: str
    reason: str
    through_transformers: bool = False


def imported_builds(project: Path, installed: packages.Package | None) -> list[ImportedBuild]:
    """The builds that the project imports: none if it does not use the runtime, and both if it is unclear.

    `installed` is the runtime that the project's node_modules resolves.
    """
    imports = imports_below(project, _WORDS)
    builds = [build for each in imports.found for build in _direct_builds(each)]
    builds += _builds_through_transformers(
        imports.found, project, resolved=bool(installed and installed.through_transformers)
    )
    uses_runtime = PACKAGE in packages.dependencies_of(project) or installed is not None
    if uses_runtime and not builds:
        return list(_both(f"No source tells which build of {PACKAGE} the project imports"))
    if uses_runtime and not imports.complete:
        builds += _both("The project is too large for all its imports to be read")
    return builds


def _both(reason: str, *, through_transformers: bool = False) -> Iterator[ImportedBuild]:
    return (ImportedBuild(variant, reason, through_transformers) for variant in _BOTH)


def _direct_builds(found: Import) -> Iterator[ImportedBuild]:
    specifier = found.specifier.partition("?")[0]
    if specifier == PACKAGE and not found.certain:  # The package's name stands in many a setting.
        return
    where = relative_text(found.file)
    if named := _ENTRY_POINT.search(specifier) or _BUNDLE.search(specifier):
        if variant := _VARIANTS.get(named["entry"] or ""):
            yield ImportedBuild(variant, f'{where} imports "{found.specifier}"')
    elif found.certain and PACKAGE in specifier and (specifier.endswith("/") or "${" in specifier):
        yield from _both(f"{where} picks its build of {PACKAGE} as it runs")


def _builds_through_transformers(
    imports: Sequence[Import], project: Path, *, resolved: bool
) -> Iterator[ImportedBuild]:
    """The builds that transformers.js imports: JSEP up to its release 3, and `webgpu` after it.

    `resolved` says that the project's runtime is the one of its transformers.js.
    """
    versions = []
    for each in imports:
        if named := _TRANSFORMERS_IMPORT.search(each.specifier):
            versions.append(named["version"] or _transformers_version(each.file.parent))
    if not versions and (resolved or TRANSFORMERS in packages.dependencies_of(project)):
        versions.append(_transformers_version(project))
    for version in dict.fromkeys(versions):
        major = re.match(r"[~^v]?(\d+)", version)
        if major is None:
            yield from _both("The project's release of transformers.js cannot be told", through_transformers=True)
        elif int(major[1]) <= 3:
            yield ImportedBuild("jsep", f"transformers.js {version} imports the JSEP build", through_transformers=True)
        else:
            reason = f"transformers.js {version} imports the webgpu build"
            yield ImportedBuild("webgpu", reason, through_transformers=True)


def _transformers_version(folder: Path) -> str:
    """The version that is installed, else the range that package.json asks for."""
    if installed := packages.node_module(folder, TRANSFORMERS):
        return packages.version_of(installed)
    return packages.dependencies_of(packages.project_at(folder)).get(TRANSFORMERS, "")
