"""Takes this machine's paths out of a site's plan, since the site is published."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.records.options import Options
from parity.records.results import Finding
from parity.records.site import SiteCase, SiteDataSet, SitePlan, SiteTarget
from parity.targets.spec import parse_spec

_OWN_BUILD = "own-build"
_ABOUT_THE_PROJECTS_FILES = ("project-build", "other-version")


class PublicNames:
    """Calls each build that the options name by a path `own-build`, `own-build-2` and so on."""

    def __init__(self, options: Sequence[Options]) -> None:
        paths = dict.fromkeys(source for each in options for source in _sources(each) if _is_path(source))
        self._names = {path: f"{_OWN_BUILD}-{n}" if n > 1 else _OWN_BUILD for n, path in enumerate(paths, 1)}
        self._media_files = {Path(file) for each in options for file in (*each.image, *each.audio)}

    def plan(self, plan: SitePlan) -> SitePlan:
        return replace(
            plan,
            cases=tuple(map(self._case, plan.cases)),
            versions={self._text(package): version for package, version in plan.versions.items()},
            notes=tuple(map(self._text, plan.notes)),
        )

    def _case(self, case: SiteCase) -> SiteCase:
        name = Path(case.name)
        is_outside_the_project = name.is_absolute() or ".." in name.parts
        return replace(
            case,
            name=name.name if is_outside_the_project else case.name,
            targets=tuple(map(self._target, case.targets)),
            data_sets=tuple(map(self._data_set, case.data_sets)),
        )

    def _data_set(self, data_set: SiteDataSet) -> SiteDataSet:
        return replace(
            data_set,
            reference=self._text(data_set.reference),
            recorded=tuple(replace(run, target=self._target(run.target)) for run in data_set.recorded),
            # Their evidence is a runtime's own message, which names the files that it opened.
            findings=tuple(replace(self._finding(each), evidence=()) for each in data_set.findings),
            notes=tuple(map(self._input_note, data_set.notes)),
        )

    def _input_note(self, note: str) -> str:
        for file in self._media_files:
            note = note.replace(f" {file} ", f" {file.name} ")
        return note

    def _target(self, target: SiteTarget) -> SiteTarget:
        return replace(
            target,
            spec=self._text(target.spec),
            id=self._text(target.id),
            runtime=self._text(target.runtime),
            runs_on=self._text(target.runs_on),
            advice=tuple(self._finding(each) for each in target.advice if each.code not in _ABOUT_THE_PROJECTS_FILES),
        )

    def _finding(self, finding: Finding) -> Finding:
        return replace(finding, message=self._text(finding.message), fix=self._text(finding.fix))

    def _text(self, text: str) -> str:
        """A path may be as short as `dist` or `.`, so it is replaced only where a spec or a runtime's name has it."""
        if not self._names:
            return text
        paths = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        pattern = rf"(?:^|(?<=@)|(?<=node_modules of ))({paths})(?=$|[ ,)])"
        return re.sub(pattern, lambda found: self._names[found[1]], text)


def _sources(options: Options) -> list[str]:
    specs = filter(None, (*options.targets, options.reference, options.web_build))
    sources = [parse_spec(spec).source for spec in specs]
    sources.append((options.ep or "").partition("@")[2])
    return list(filter(None, sources))


def _is_path(source: str) -> bool:
    is_scoped_package = source.startswith("@")
    return Path(source).expanduser().exists() or (Path(source).name != source and not is_scoped_package)
