"""The terminal report of `parity watch`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from parity.records.lists import first_few
from parity.records.status import EXIT_CODES, worst
from parity.records.watching import JudgedModel, Watched, WatchedSession
from parity.report import wording
from parity.report.text import finding_lines, line, marked, table
from parity.report.wording import plural

_WHERE = {True: "inference ran on the GPU", False: "no inference ran on the GPU", None: "no inference was seen"}


def lines(watched: Watched) -> Iterator[Text]:
    yield line(_verdict(watched), "  ", (watched.url, "bold"), f": {_where(watched)}")
    yield Text()
    facts = {
        "runtime": "; ".join(watched.runtimes),
        "adapter": wording.adapter_text(watched.adapter) if watched.adapter else "",
        "shaders": f"{watched.dispatches} dispatched",
    }
    yield from (line((f"  {name}  ", "dim"), value) for name, value in facts.items() if value)
    if watched.sessions:
        yield Text()
        head = ("session", "provider", "nodes on GPU", "runs", "dispatches", "in")
        yield from table(head, (_row(number, each) for number, each in enumerate(watched.sessions, 1)))
    if watched.judged:
        yield Text()
        titles = ("values of", "runs judged", "computed by", "status", "worst error")
        yield from table(titles, (row for each in watched.judged for row in _judged_rows(each)))
    if watched.findings:
        yield Text()
    for finding in watched.findings:
        yield from finding_lines(finding)
    saved = [f"{case.path}: {plural(case.data_sets, 'run')}" for case in watched.captured]
    then = [f"Check them: parity check {shlex.quote(Path(c.path).parent.as_posix())}" for c in watched.captured[:1]]
    for heading, items in (("Captured", saved + then), ("Notes", watched.notes)):
        if items:
            yield from (Text(), line((heading, "bold")), *(line("  ", item) for item in items))


def _verdict(watched: Watched) -> tuple[str, str]:
    if watched.exit_code == EXIT_CODES["untestable"]:
        return marked("untestable", "UNTESTABLE")
    if not watched.ok:
        return marked("error", "ERROR")
    if any(finding.severity == "warning" for finding in watched.findings):
        return marked("fallback", "WARNING")
    return marked("untestable", "IDLE") if watched.ran_on_gpu is None else marked("match", "OK")


def _where(watched: Watched) -> str:
    if watched.ran_on_gpu is None and not watched.ok:
        return "no inference was seen to finish"
    software = watched.ran_on_gpu and watched.adapter and watched.adapter.software
    return "inference ran on WebGPU, on a software adapter" if software else _WHERE[watched.ran_on_gpu]


def _row(number: int, session: WatchedSession) -> tuple[str, ...]:
    counts = ("-", "-") if session.runs is None else (str(session.runs), str(session.dispatches))
    provider = session.provider.removesuffix("ExecutionProvider").replace("Js", "JSEP").replace("Gpu", "GPU")
    nodes = "none" if provider == "CPU" else wording.placement_text(session.placement)
    return (str(number), provider, nodes, *counts, session.scope)


def _judged_rows(judged: JudgedModel) -> Iterator[tuple[str | tuple[str, str], ...]]:
    """The page first, and then each target that ran the same inputs."""
    labels = (judged.name, first_few(list(map(str, judged.runs)), 6))
    columns = zip(*(case.targets for case in judged.result.cases), strict=True)
    for runs in sorted(columns, key=lambda runs: runs[0].id != "captured"):
        errors = [each.worst_error for each in runs if each.worst_error is not None]
        who = "the page" if runs[0].id == "captured" else runs[0].id
        defects = (output.note for each in runs for output in each.outputs if output.defect)
        error = next(defects, wording.number(max(errors, default=None)))
        yield (*labels, who, marked(worst(each.status for each in runs)), error)
        labels = ("", "")
