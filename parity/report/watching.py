"""The reports of `parity watch`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.text import Text

from parity.records.codes import Property, codes_with
from parity.records.lists import first_few
from parity.records.results import Adapter, Finding, Source
from parity.records.status import EXIT_CODES, Status, passes, worst
from parity.records.watching import PAGE_VALUES, JudgedModel, Watched, WatchedSession
from parity.report import junit, markdown, problems, wording
from parity.report.case_brief import LINES_OF_A_FAILURE, LINES_OF_A_PASS
from parity.report.case_view import CaseView
from parity.report.devices import PLAYED
from parity.report.next_steps import NextStep, steps_from
from parity.report.sections import notes_section, section, what_to_do
from parity.report.text import (
    Cell,
    finding_lines,
    finding_message,
    key_lines,
    line,
    marked,
    paragraph,
    source_lines,
    spaced,
    squeezed,
    table,
)
from parity.report.watched_rows import as_result, with_cures
from parity.report.wording import plural

SESSIONS = ("session", "provider", "nodes placed on GPU", "runs", "dispatches", "in")
DEVICES = ("as", "status", "why")
VALUES = ("values of", "sampled runs", "computed by", "status", "rel. error")
_RERUNS = "parity ran your page's inputs again, outside it. Each row is compared with the CPU."
_SOURCES_SHOWN = 3


def headline(watched: Watched) -> tuple[Status, str, str]:
    """The status whose colour it takes, a word, and what happened."""
    errors = [finding.code for finding in watched.findings if finding.severity == "error"]
    if watched.known:
        return "match", "passed", "every failure is known to the baseline"
    if "wrong-values" in errors:
        return "mismatch", "mismatch", _at_fault(watched) or "the page computed wrong values"
    if watched.exit_code == EXIT_CODES["untestable"]:
        return "untestable", "untestable", f"{_where(watched)}, and its values could not be judged"
    if errors:
        return "error", "error", _at_fault(watched) or _failure(watched)
    summary = _where(watched) + _values_clause(watched)
    if _warnings(watched):
        return "fallback", "warning", summary
    return ("untestable", "idle", summary) if watched.ran_on_gpu is None else ("match", "ok", summary)


def _warnings(watched: Watched) -> list[Finding]:
    return [finding for finding in watched.findings if finding.severity == "warning"]


def _at_fault(watched: Watched) -> str:
    return f"{problems.at_fault(watched.culprits, named=1)} in the page" if watched.culprits else ""


def _sources(watched: Watched) -> list[Source]:
    """Those of the first few culprits."""
    return list(dict.fromkeys(each.source for each in watched.culprits if each.source))[:_SOURCES_SHOWN]


def _failure(watched: Watched) -> str:
    if watched.ran_on_gpu is None:
        return "no inference was seen to finish"
    return "inference began on WebGPU, and met an error" if watched.ran_on_gpu else _where(watched)


def _where(watched: Watched) -> str:
    if watched.ran_on_gpu is None:
        return "no inference was seen"
    return "inference ran on WebGPU" if watched.ran_on_gpu else "no inference ran on the GPU"


def _values_clause(watched: Watched) -> str:
    if watched.ran_on_gpu is None:
        return ""
    cases = [case for model in watched.judged for case in model.result.cases]
    statuses = [target.status for case in cases for target in case.targets if target.id == PAGE_VALUES]
    if not any(map(passes, statuses)):
        return ", and its values were not judged"
    if all(map(passes, statuses)) and not any(each.code == "values-not-judged" for each in watched.findings):
        return ", and its values are right"
    return ", and the values that could be judged are right"


def steps(watched: Watched) -> list[NextStep]:
    """A tested way around comes first. Warnings get their steps only once nothing fails."""
    ways_out = [finding for finding in watched.findings if finding.code == "way-out"]
    errors = [finding for finding in with_cures(watched) if finding.severity == "error"]
    if watched.ok:
        advised = _warnings(watched) + [each for each in watched.findings if each.code == "no-inference"]
    else:
        advised = ways_out + errors
    found = [step for finding in advised for step in steps_from(finding.fix)]
    if watched.captured:
        folder = Path(watched.captured[0].path).parent.as_posix()
        found.append(NextStep("Check what was captured:", f"parity check {shlex.quote(folder)}"))
    return list(dict.fromkeys(found))


def facts(watched: Watched) -> dict[str, str]:
    told = {
        "runtime": "; ".join(watched.runtimes),
        "adapter": _adapter_text(watched.adapter) if watched.adapter else "",
        "played": f"{watched.played_as}. {PLAYED}" if watched.played_as else "",
        "shaders": f"{watched.dispatches} dispatched",
    }
    return {name: text for name, text in told.items() if text}


def _facts_in_short(watched: Watched) -> list[Text]:
    told = facts(watched)
    shaders = plural(watched.dispatches, "shader run")
    if "adapter" in told:
        shaders += f" on {told['adapter']}"
    lines = paragraph("; ".join(filter(None, (told.get("runtime"), shaders))))
    return lines + paragraph("As ", told["played"]) if "played" in told else lines


def _adapter_text(adapter: Adapter) -> str:
    if adapter.software:
        return f"{wording.short_adapter_text(adapter)}, which emulates a GPU on the CPU"
    return adapter.description


def device_rows(watched: Watched) -> list[tuple[str, ...]]:
    """For a page that was opened as several devices."""
    if not watched.other_devices:
        return []
    return [_device_row(replace(visit, known=False)) for visit in (watched, *watched.other_devices)]


def _device_row(visit: Watched) -> tuple[str, ...]:
    errors = (finding.message for finding in visit.findings if finding.severity == "error")
    return visit.played_as or "", headline(visit)[1], wording.cut(next(errors, "").removesuffix("."), 72)


def session_rows(watched: Watched) -> list[tuple[str, ...]]:
    return [_session_row(number, session) for number, session in enumerate(watched.sessions, 1)]


def _session_row(number: int, session: WatchedSession) -> tuple[str, ...]:
    counts = ("-", "-") if session.runs is None else (str(session.runs), str(session.dispatches))
    provider = wording.provider_text(session.provider)
    nodes = "none" if provider == "CPU" else wording.placement_text(session.placement)
    return (str(number), provider, nodes, *counts, session.scope)


def _value_rows(judged: JudgedModel) -> Iterator[tuple[Cell, ...]]:
    """The page first, and then each target that ran the same inputs."""
    labels = (wording.shortened_path(judged.name, 32), first_few([f"#{run}" for run in judged.runs], 4))
    columns = zip(*(case.targets for case in judged.result.cases), strict=True)
    for runs in sorted(columns, key=lambda runs: runs[0].id != PAGE_VALUES):
        errors = [each.worst_error for each in runs if each.worst_error is not None]
        who = "your page" if runs[0].id == PAGE_VALUES else f"parity, on {runs[0].id.partition('@')[0]}"
        defects = (output.note for each in runs for output in each.outputs if output.defect)
        error = next(defects, wording.number(max(errors, default=None)))
        yield (*labels, who, marked(worst(each.status for each in runs)), error)
        labels = ("", "")


def _values(watched: Watched, *, verbose: bool) -> Iterator[Text]:
    if not watched.judged:
        return
    yield from table(VALUES, (row for each in watched.judged for row in _value_rows(each)))
    if verbose or not all(passes(each.result.verdict) for each in watched.judged):
        builds = [target.id for each in watched.judged for target in each.result.targets]
        yield from key_lines([_RERUNS, wording.ERROR_IN_SHORT, *wording.key(builds)])


def lines(watched: Watched, *, verbose: bool = False) -> list[Text]:
    report = spaced(_body(watched, verbose=verbose), what_to_do(steps(watched)))
    return report if verbose else squeezed(report, LINES_OF_A_PASS if watched.ok else LINES_OF_A_FAILURE)


def _heading(watched: Watched) -> list[Text]:
    """The headline, and the source lines of the first few culprits."""
    tone, word, summary = headline(watched)
    top = paragraph(marked(tone, word.upper()), "  ", (watched.url, "bold"), f": {summary}", indent=0, hanging=2)
    for source in _sources(watched):
        top += source_lines(source)
    return top


def _body(watched: Watched, *, verbose: bool) -> list[Text]:
    errors = [finding for finding in watched.findings if finding.severity == "error"]
    others = [finding for finding in watched.findings if finding.severity != "error"]
    in_full = (text for name, fact in facts(watched).items() for text in paragraph((f"{name}  ", "dim"), fact))
    body = spaced(
        [*_heading(watched), *_findings(errors, verbose=verbose)],
        in_full if verbose else _facts_in_short(watched),
        table(DEVICES, device_rows(watched)) if watched.other_devices else (),
        table(SESSIONS, session_rows(watched)) if watched.sessions else (),
        _values(watched, verbose=verbose),
        [*_findings(others, verbose=verbose), *_cpu_sources(watched)],
    )
    body += section("Captured", (line(f"  {case.path}: {plural(case.data_sets, 'run')}") for case in watched.captured))
    return [*body, *notes_section(watched.notes)]


def _findings(findings: list[Finding], *, verbose: bool) -> Iterator[Text]:
    for finding in findings:
        if verbose:
            yield from finding_lines(finding)
        elif finding.severity == "error":
            yield from finding_lines(replace(finding, fix="", evidence=finding.evidence[:1], echoes=()))
        elif finding.severity == "warning" or finding.code in codes_with(Property.WORTH_TELLING, Property.WAY_OUT):
            yield from finding_message(finding)


def _cpu_sources(watched: Watched) -> Iterator[Text]:
    placements = (session.placement for session in watched.sessions if session.placement)
    for node in wording.one_for_each_line(node for each in placements for node in each.beyond_shapes)[:_SOURCES_SHOWN]:
        yield line("  on the CPU: ", (f"{node.op} '{node.node}'", "bold"))
        yield from source_lines(node.source, indent=4)


def as_markdown(watched: Watched) -> str:
    report = "\n".join(each.plain for each in _body(watched, verbose=False))
    title = f"## parity watch: {headline(watched)[1]}"
    return markdown.document(title, markdown.fenced(report), markdown.what_to_do(steps(watched)))


def as_html(watched: Watched) -> str:
    from parity.report.html import page

    return page(
        "watch.html",
        watched=watched,
        headline=headline(watched),
        sources=_sources(watched),
        steps=steps(watched),
        facts=facts(watched),
        devices=(DEVICES, device_rows(watched)),
        sessions=(SESSIONS, session_rows(watched)),
        models=[(model, CaseView(model.name, model.result.cases)) for model in watched.judged],
    )


def as_junit(watched: Watched) -> str:
    return junit.render(as_result(watched))


RENDERERS = {"html": as_html, "markdown": as_markdown, "junit": as_junit}
