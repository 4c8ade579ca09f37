"""JUnit XML: a suite for each target, and in it a test for each data set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from xml.etree import ElementTree

from parity.records.results import CaseResult, Result, TargetResult
from parity.records.status import passes
from parity.report import stages, wording
from parity.report.case_view import CaseView, case_views, is_overtaken
from parity.report.next_steps import steps_for
from parity.report.origins import told_apart
from parity.report.sections import what_to_do
from parity.report.text import finding_lines
from parity.report.wording import printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(result: Result) -> str:
    root = ElementTree.Element("testsuites", name="parity")
    suites: dict[str, ElementTree.Element] = {}
    cases = told_apart(result).cases
    data_sets = {id(run): view.runs for view in case_views(cases) for run in view.runs}
    for case in cases:
        for target in case.targets:
            if target.spec not in suites:
                suites[target.spec] = _suite(root, target, case.versions or result.versions)
            _test(suites[target.spec], case, target, data_sets[id(case)])
    if result.missing:
        suite = _add(root, "testsuite", name="parity")
        test = _add(suite, "testcase", classname="parity", name="every case has a result", time="0")
        _add(test, "error", type="untestable", message=" ".join(result.missing))
    if result.notes and len(root):
        _add(root[0], "system-out").text = "\n".join(map(printable, result.notes))
    for element in (root, *root):
        tests = element.findall(".//testcase")
        element.set("tests", str(len(tests)))
        element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")
        for count, tag in _COUNTED.items():
            element.set(count, str(len(element.findall(f".//testcase/{tag}"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _add(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    """XML cannot hold control characters, even escaped."""
    return ElementTree.SubElement(parent, tag, {name: printable(text) for name, text in attributes.items()})


def _suite(root: ElementTree.Element, target: TargetResult, versions: dict[str, str]) -> ElementTree.Element:
    suite = _add(root, "testsuite", name=target.spec)
    properties = _add(suite, "properties")
    for name, value in {"target": target.id, **versions}.items():
        _add(properties, "property", name=name, value=value)
    return suite


def _test(suite: ElementTree.Element, case: CaseResult, target: TargetResult, runs: Sequence[CaseResult]) -> None:
    """`runs` are the case on all its data sets."""
    name = f"{stages.title_of(case)}, data set {case.data_set}" if case.data_set else stages.title_of(case)
    if case.details.test:
        name = f"{case.details.test}: {name}"
    test = _add(suite, "testcase", classname=target.spec, name=name, time=f"{(target.run_ms or 0) / 1000:.3f}")
    if passes(target.status):
        return
    status = f"known {target.status}" if target.known else target.status
    failure = _add(test, _tag(target), type=target.status, message=f"{status}: {gist(case, target)}")
    whole = CaseView(case.name, [_as_seen_by(target.spec, run) for run in runs])
    failure.text = "\n".join(map(printable, _details(case, target, whole)))


def _as_seen_by(spec: str, run: CaseResult) -> CaseResult:
    """Without the failures of other targets."""
    targets = tuple(each for each in run.targets if each.spec == spec or passes(each.status))
    ids = {each.id for each in targets if each.spec == spec}
    return replace(run, targets=targets, culprits=tuple(each for each in run.culprits if each.target in ids))


def _tag(target: TargetResult) -> str:
    """What could not be tested is an error: a skip would show as green."""
    if target.known:
        return "skipped"
    return "failure" if target.status in ("mismatch", "fallback") else "error"


def gist(case: CaseResult, target: TargetResult) -> str:
    """Why a target failed, in one line."""
    blamed = [each for each in case.culprits if each.target == target.id]
    if blamed:
        return f"culprit {wording.culprit_names(blamed, 4)}"
    cause = wording.cause_of(target)
    return f"{cause.code}: {cause.message}" if cause else wording.MEANINGS[target.status]


def _details(case: CaseResult, target: TargetResult, whole: CaseView) -> Iterator[str]:
    """A node is named and cures are tried on one data set, so the others take those from the `whole` case."""
    yield f"{target.id} on {wording.adapter_text(target.adapter)}"
    for output in target.outputs:
        if output.status != "match":
            yield f"  output {output.name}: {wording.output_text(output)}"
    own = [each for each in case.culprits if each.target == target.id]
    label = "culprit" if own else "on another data set, culprit"
    for culprit in own or whole.culprits_of(target.spec):
        yield f"  {label} {wording.culprit_name(culprit)}: {'; '.join(wording.culprit_lines(culprit))}"
    for finding in target.findings:
        if not is_overtaken(finding, target):
            yield from (each.plain for each in finding_lines(finding))
    if not target.known:
        yield from (each.plain for each in what_to_do(steps_for(whole)))
