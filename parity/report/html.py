"""The HTML report: one file that loads nothing. The live page and the exported site show its body too."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from parity.records.files import data_folder
from parity.records.limits import size_text
from parity.records.results import Result
from parity.records.status import WORST_FIRST, passes
from parity.report import charts, devices, next_tokens, problems, stages, wording
from parity.report.case_view import CaseView, case_views
from parity.report.headline import headline
from parity.report.matrix import Matrix, packed
from parity.report.next_steps import steps_for
from parity.report.origins import told_apart, versions_by_origin

_PIECES = {
    "text": Markup("{0}"),
    "code": Markup('<code class="inline">{0}</code>'),
    "url": Markup('<a class="url" href="{0}" rel="noreferrer">{0}</a>'),
}


def render(result: Result) -> str:
    return page("report/page.html", **_values(result))


def render_body(result: Result) -> str:
    """The report alone, for a page that extends report/frame.html."""
    return page("report/body.html", **_values(result))


def page(template: str, **values: Any) -> str:
    """Any template of web/templates, with the reports' look and their care for users' text."""
    return _environment().get_template(template).render(**values)


def _values(result: Result) -> dict[str, Any]:
    versions = versions_by_origin(result)
    result = told_apart(result)
    cases = case_views(result.cases)
    return {
        "result": result,
        "versions": versions,
        "cases": cases,
        "headline": headline(result, cases),
        "matrix": Matrix(cases) if len(cases) > 1 else None,
        "pipelines": list(_pipelines(result)),
    }


def _pipelines(result: Result) -> Iterator[tuple[object, ...]]:
    """Each pipeline of the result, with its last case and its own steps. A test run can hold several."""
    for last in filter(stages.is_last_case, result.cases):
        own = (case for case in result.cases if case.details.test == last.details.test)
        steps = (case for case in own if case.details.step or case is last)
        yield last, last.details.generation, last.details.pipeline, stages.by_stage(steps)


def _packed_details(cases: list[CaseView]) -> Markup:
    template = _environment().get_template("report/case.html")
    return Markup(packed([template.render(case=case, level=4, with_steps=True) for case in cases]))


def _as_text(value: Any) -> Any:
    """Escaping keeps a name from being markup. This keeps it from hiding or reordering the text around it."""
    return wording.printable(value) if type(value) is str else value


def _lines(text: str) -> Markup:
    return Markup("\n").join(wording.printable(line.expandtabs(4)) for line in text.split("\n"))


def _prose(text: str) -> Markup:
    return Markup().join(_PIECES[kind].format(piece) for kind, piece in wording.pieces(wording.printable(text)))


def _advice(text: str) -> Markup:
    return Markup("<br>").join(map(_prose, text.split("\n")))


def _asset(name: str) -> Markup:
    return Markup((data_folder("web") / "templates/report" / name).read_text("utf-8"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("web") / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"wording": wording, "charts": charts, "stages": stages, "problems": problems}
    environment.globals |= {"next_tokens": next_tokens, "played": devices}
    environment.globals |= {"asset": _asset, "steps_for": steps_for, "STATUSES": WORST_FIRST}
    environment.filters |= {
        "number": wording.number,
        "plural": wording.plural,
        "grouped": "{:,}".format,
        "share": charts.share_text,
        "duration": charts.duration_text,
        "size": size_text,
        "prose": _prose,
        "advice": _advice,
        "lines": _lines,
        "command": shlex.join,
        "packed_details": _packed_details,
    }
    environment.tests |= {"passing": passes, "code": wording.is_code}
    return environment
