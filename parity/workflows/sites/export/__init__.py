"""A static site that checks a model on whatever device opens it."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from parity.checking.engine import NOTHING_NAMED, Engine
from parity.model.cases import Inputs, find_cases, left_out
from parity.records.errors import UsageError
from parity.records.files import data_folder
from parity.records.options import Options
from parity.records.serial import to_plain
from parity.records.site import Export, Plan
from parity.report import html, wording
from parity.targets.spec import parse_spec
from parity.targets.web import pyodide
from parity.workflows.sites.export.builder import SiteBuilder
from parity.workflows.sites.export.folder import SiteFolder, site_folder
from parity.workflows.suites.suite import Suite


def export(suite: Suite, path: str, inputs: Inputs | None, out: Path, *, precompile: bool = False) -> Export:
    """Write the site for the cases at `path` into `out`. `precompile` byte-compiles the page's Python."""
    engine = suite.engine
    cases = find_cases(path)
    if inputs is not None and len(cases) > 1:
        raise UsageError("Inputs can be given for one model only, and this is a folder of cases.")
    options = suite.options_for(cases[0])
    web_specs = _web_specs(engine, options)
    with site_folder(out) as site:
        engine.progress("building the Pyodide bundle")
        python_folder = _copy_python(site, precompile=precompile)
        _copy_scripts(site)
        builder = SiteBuilder(engine, site, {spec: engine.pool.get(spec, options) for spec in web_specs})
        targets = builder.add_targets()
        must_fit = replace(Options(), **suite.typed) if len(cases) == 1 else NOTHING_NAMED
        site_cases = []
        for case in cases:
            prepared = engine.prepare(case, suite.options_for(case), inputs, must_fit=must_fit)
            site_cases.append(builder.add_case(prepared))
        notes = (*builder.notes(), *left_out(path))
        plan = Plan(python_folder, targets, tuple(site_cases), dict(engine.versions), notes)
        subject = cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")
        page = html.page("site.html", plan=to_plain(plan), subject=subject, sizes=site.sizes())
        site.place("index.html").write_text(page, "utf-8", "backslashreplace")
        sizes = site.sizes()
    return Export(
        path=str(out),
        cases=tuple(case.name for case in cases),
        targets=tuple(target.id for target in targets),
        files=len(sizes),
        bytes=sum(sizes.values()),
        precompiled=precompile,
        notes=notes,
    )


def _web_specs(engine: Engine, options: Options) -> tuple[str, ...]:
    asked = [spec for spec in options.targets if parse_spec(spec).kind == "web"] or ["web"]
    return engine.pool.with_project_builds(replace(options, targets=tuple(asked))).targets


def _copy_python(site: SiteFolder, *, precompile: bool) -> str:
    """Copy Pyodide and parity's judge, which compares the outputs in the page, and return their folder's name."""
    bundle = pyodide.bundle(precompiled=precompile)
    folder = f"python-{bundle.name}"
    shutil.copytree(bundle, site.place(folder))
    return folder


def _copy_scripts(site: SiteFolder) -> None:
    web = data_folder("web")
    for script in web.rglob("*.js"):
        relative = script.relative_to(web)
        if "templates" not in relative.parts:
            shutil.copyfile(script, site.place(f"scripts/{relative.as_posix()}"))
