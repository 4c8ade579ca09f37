"""The HTML report: one file that loads nothing. The live page and the exported site show its body too."""

from __future__ import annotations

import re
import shlex
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from parity.records.files import data_folder
from parity.records.generation import Generation, generation_of
from parity.records.limits import size_text
from parity.records.pipeline import Pipeline, pipeline_of
from parity.records.results import Result
from parity.records.status import WORST_FIRST, passes
from parity.report import charts, wording
from parity.report.case_view import CaseView, case_views
from parity.report.headline import headline, is_code
from parity.report.matrix import Matrix, packed

_TYPED = re.compile(r"(`[^`]+`|(?<!\S)--[a-z][a-z-]+(?: [A-Z]{3,}\b)?|(?<!\S)-[a-z] \S*\w)")


def render(result: Result) -> str:
    return page("report/page.html", **_values(result))


def render_body(result: Result) -> str:
    """The report alone, for a page that extends report/frame.html."""
    return page("report/body.html", **_values(result))


def page(template: str, **values: Any) -> str:
    """Any template of web/templates, with the reports' look and their care for users' text."""
    return _environment().get_template(template).render(**values)


def _values(result: Result) -> dict[str, Any]:
    cases = case_views(result)
    # A test run can hold several pipelines, so each is shown with the case that tells of it.
    ends = [case for case in result.cases if case.details.keys() & {"pipeline", "generation"}]
    return {
        "result": result,
        "cases": cases,
        "headline": headline(result, cases),
        "matrix": Matrix(cases) if len(cases) > 1 else None,
        "loops": [(case.details.get("test"), *_loop_of(Result((case,)))) for case in ends],
    }


def _loop_of(result: Result) -> tuple[Generation | None, Pipeline | None]:
    return generation_of(result), pipeline_of(result)


def _packed_details(cases: list[CaseView]) -> Markup:
    template = _environment().get_template("report/case.html")
    return Markup(packed([template.render(case=case, level=4) for case in cases]))


def _as_text(value: Any) -> Any:
    """Escaping keeps a name from being markup. This keeps it from hiding or reordering the text around it."""
    return wording.printable(value) if type(value) is str else value


def _lines(text: str) -> Markup:
    return Markup("\n").join(wording.printable(line.expandtabs(4)) for line in text.split("\n"))


def _prose(text: str) -> Markup:
    """With flags, and what stands between backticks, set as code."""
    parts = _TYPED.split(wording.printable(text))
    code = Markup('<code class="inline">{}</code>')
    return Markup().join(code.format(part.strip("`")) if odd % 2 else part for odd, part in enumerate(parts))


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
    environment.globals |= {"wording": wording, "charts": charts, "asset": _asset, "STATUSES": WORST_FIRST}
    environment.filters |= {
        "number": wording.number,
        "plural": wording.plural,
        "grouped": "{:,}".format,
        "share": charts.share_text,
        "duration": charts.duration_text,
        "size": size_text,
        "prose": _prose,
        "lines": _lines,
        "command": shlex.join,
        "packed_details": _packed_details,
    }
    environment.tests |= {"passing": passes, "code": is_code}
    return environment
