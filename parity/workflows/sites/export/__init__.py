"""A static site that checks a model on whatever device opens it."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from parity.checking.engine import NOTHING_NAMED
from parity.model.cases import Inputs, find_cases, left_out
from parity.model.session_file import as_in_app
from parity.records.errors import UsageError
from parity.records.files import data_folder
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import Adapter, CaseResult, Result, TargetResult
from parity.records.serial import to_plain
from parity.records.site import Export, SitePlan
from parity.report import html, wording
from parity.targets.spec import parse_spec
from parity.targets.web import pyodide
from parity.workflows.sites.export.builder import SiteBuilder
from parity.workflows.sites.export.folder import SiteFolder, site_folder
from parity.workflows.sites.export.public_names import PublicNames
from parity.workflows.suites.suite import Suite


@dataclass(frozen=True)
class Invitation:
    """What the site's owner says to a visitor."""

    contact: str = ""  # Where to send the result: an address, a URL, or any words.
    message: str = ""

    @property
    def contact_url(self) -> str:
        """The contact as a link, or nothing if it is neither a web address nor one for mail."""
        contact = self.contact.strip()
        if re.fullmatch(r"https?://\S+", contact, re.IGNORECASE):
            return contact
        address = re.fullmatch(r"(?:mailto:)?([\w.+'-]+@[\w-]+(?:\.[\w-]+)+)", contact)
        return f"mailto:{quote(address[1], safe='@')}" if address else ""


def export(
    suite: Suite, path: str, inputs: Inputs | None, out: Path, invitation: Invitation, *, precompile: bool = False
) -> Export:
    """Write the site for the cases at `path` into `out`. `precompile` byte-compiles the page's Python."""
    engine = suite.engine
    cases = find_cases(path)
    if inputs is not None and len(cases) > 1:
        raise UsageError("Inputs can be given for one model only, and this is a folder of cases.")
    with site_folder(out) as site:
        engine.progress("building the Pyodide bundle")
        python_folder = _copy_python(site, precompile=precompile)
        _copy_scripts(site)
        builder = SiteBuilder(engine, site)
        must_fit = replace(Options(), **suite.typed) if len(cases) == 1 else NOTHING_NAMED
        options_by_case = [_options_of(suite, case) for case in cases]
        site_cases = []
        for case, options in zip(cases, options_by_case, strict=True):
            prepared = engine.prepare(case, options, inputs, must_fit=must_fit)
            site_cases.append(builder.add_case(prepared))
        notes = (*builder.notes(), *left_out(path))
        plan = SitePlan(python_folder, builder.add_cpu(), tuple(site_cases), engine.versions, notes)
        _write_page(site, PublicNames(options_by_case).plan(plan), invitation)
        sizes = site.sizes()
    return Export(
        path=str(out),
        cases=tuple(case.name for case in cases),
        targets=tuple(dict.fromkeys(target.id for case in site_cases for target in case.targets)),
        files=len(sizes),
        bytes=sum(sizes.values()),
        precompiled=precompile,
        notes=notes,
    )


def _options_of(suite: Suite, case: Case) -> Options:
    """Return the options that `check` would use for the case, with a web target if they name none."""
    options = as_in_app(case.folder, suite.options_for(case))
    if not any(parse_spec(spec).kind == "web" for spec in options.targets):
        options = replace(options, targets=("web", *options.targets))
    return suite.engine.pool.with_project_builds(options)


def _write_page(site: SiteFolder, plan: SitePlan, invitation: Invitation) -> None:
    page = html.page(
        "site.html",
        plan=to_plain(plan),
        blank=_untested(plan).to_dict(),
        sizes=site.sizes(),
        subject=plan.cases[0].name if len(plan.cases) == 1 else wording.plural(len(plan.cases), "case"),
        message=invitation.message,
        contact=invitation.contact,
        contact_url=invitation.contact_url,
    )
    site.place("index.html").write_text(page, "utf-8", "backslashreplace")


def _untested(plan: SitePlan) -> Result:
    """Return the result of a visit that ends with no verdict. The page fills in the cause and the adapter."""
    unknown = Adapter("", software=False)
    cases = []
    for case in plan.cases:
        rows = tuple(
            TargetResult(each.spec, each.id, "untestable", adapter=unknown, runtime=each.runtime, runs_on=each.runs_on)
            for each in case.targets
        )
        cases.append(CaseResult(case.name, 0, "none", (), rows))
    return Result(tuple(cases), plan.versions)


def _copy_python(site: SiteFolder, *, precompile: bool) -> str:
    """Copy Pyodide and parity's own check, which the page runs, and return their folder's name."""
    bundle = pyodide.bundle(precompiled=precompile)
    folder = f"python-{bundle.name}"
    shutil.copytree(bundle, site.place(folder), ignore=shutil.ignore_patterns(".*"))  # Many hosts hide those.
    return folder


def _copy_scripts(site: SiteFolder) -> None:
    web = data_folder("web")
    for script in web.rglob("*.js"):
        relative = script.relative_to(web)
        if "templates" not in relative.parts:
            shutil.copyfile(script, site.place(f"scripts/{relative.as_posix()}"))
