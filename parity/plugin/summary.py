"""The end of a run: all tests' results as one, the baseline's update, and the report files.

Under pytest-xdist this lives in the controller alone, so each file has one writer.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from parity.plugin.project import Project
from parity.records.errors import UsageError
from parity.records.lists import first_few

if TYPE_CHECKING:
    from parity.records.results import Result

_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Summary:
    """The plugin that collects every test's results, and settles them when the run ends."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._results: dict[tuple[str, str], list[str]] = {}  # A test that runs again replaces its first try.
        self._users: set[str] = set()  # The tests that take a fixture of ours.
        self._broken: set[str] = set()  # What failed, other than by a check, and so may have left checks out.
        self._lines: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._broken.add(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if results := getattr(report, "parity_results", None):
            worker = getattr(report, "worker_id", "")
            self._results[f"{report.nodeid} {report.when}", worker] = results
        if getattr(report, "parity_used", False):
            self._users.add(report.nodeid)
        if report.failed and report.nodeid in self._users and not getattr(report, "parity_check_failed", False):
            self._broken.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        if self._project.shard_is_empty and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        if not (self._results or (option.parity_report and not option.collectonly)):
            return
        try:
            self._conclude(session)
        except UsageError as error:
            self._lines.append(str(error))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            from parity.report.wording import printable

            terminalreporter.section("parity")
            for line in self._lines:
                terminalreporter.line(printable(line))

    def _gaps(self, session: pytest.Session) -> Iterator[str]:
        if broken := sorted(self._broken):
            yield f"{first_few(broken, 5)} failed outside a check, so checks may be missing."
        elif session.shouldstop or session.shouldfail or session.exitstatus not in _RAN_TO_THE_END:
            yield "pytest stopped early."
        elif not (self._results or self._project.config.option.parity_shard):
            yield "no check ran."

    def _conclude(self, session: pytest.Session) -> None:
        from parity.records.files import each_on_its_own
        from parity.report.formats import SUFFIXES, write_reports
        from parity.workflows.suites.shards import incomplete

        project = self._project
        result = incomplete(project.shard.noted_in(self._merged()), self._gaps(session))

        def settle() -> None:
            nonlocal result
            result = project.baseline.settle(result) if project.baseline else result

        def report() -> None:
            self._lines += [*_counts(result), *result.notes]
            if folder := project.config.option.parity_report:
                files = {kind: project.start / folder / f"parity{suffix}" for kind, suffix in SUFFIXES.items()}
                command = ("pytest", *map(str, project.config.invocation_params.args))
                write_reports(replace(result, command=command), files)
                self._lines.append(f"Report: {files['html']}")

        each_on_its_own([settle, report])

    def _merged(self) -> Result:
        from parity.records.results import Result
        from parity.records.serial import from_plain
        from parity.workflows.suites.shards import merge_results

        texts = (text for key in sorted(self._results) for text in self._results[key])
        return merge_results([from_plain(Result, json.loads(text)) for text in texts])


def _counts(result: Result) -> list[str]:
    """A line for each target, with how often it had each status."""
    counts: dict[str, Counter[str]] = {}
    for target in (target for case in result.cases for target in case.targets):
        status = f"{target.status} (known)" if target.known else target.status
        counts.setdefault(target.spec, Counter())[status] += 1
    return [f"{spec}: {', '.join(f'{n} {name}' for name, n in each.most_common())}" for spec, each in counts.items()]
