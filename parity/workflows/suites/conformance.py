"""ONNX's operator tests on each target, kept case by case so that an interrupted sweep can go on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

from parity.checking.engine import Engine
from parity.records.errors import UsageError, unknown_name
from parity.records.files import write_atomically
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import CaseResult, Result
from parity.report.wording import plural
from parity.targets.cache import cache_folder
from parity.workflows.suites.baseline_changes import machine_failed
from parity.workflows.suites.keywords import matcher
from parity.workflows.suites.onnx_cases import OperatorTest, operator_tests
from parity.workflows.suites.shards import incomplete

# One run, so that a case whose inputs cannot be stored, such as sequences, still counts once.
DEFAULTS: dict[str, Any] = {"allow_fallback": "shape", "timeout": 60, "runs": 1}
_CASES_AHEAD = 32  # While one target compiles a shader or gets a fresh worker, the others go on by up to this many.


def select_tests(operators: Sequence[str] = (), keywords: str | None = None, *, expanded: bool) -> list[OperatorTest]:
    """Return the tests of these operators, or of all, whose names match the `-k` expression."""
    matches = matcher(keywords or "")
    tests = operator_tests()
    chosen = _read_operators(operators, tests)
    if chosen:
        tests = [test for test in tests if test.operator in chosen]
    matching = [test for test in tests if matches(test.case.name)]
    selected = [test for test in matching if expanded or not test.expanded]
    if not selected:
        message = f"No operator test of onnx {version('onnx')} fits these filters."
        if matching:
            message += " Those that do are _expanded twins: add --expanded."
        raise UsageError(message)
    return selected


def _read_operators(lists: Sequence[str], tests: Sequence[OperatorTest]) -> set[str]:
    """Read comma-separated names of operators, in any case, and return them as ONNX spells them."""
    known = {test.operator.lower(): test.operator for test in tests}
    names = [name.strip() for text in lists for name in text.split(",")]
    for name in names:
        if name.lower() not in known:
            raise unknown_name("operator", name, sorted(known.values()))
    return {known[name.lower()] for name in names}


class Sweep:
    """Runs operator tests, and writes each result to a journal in the cache, from which `resume` goes on.

    `result` may be read at any time, also after an interrupt. It holds the cases that have finished.
    """

    def __init__(self, engine: Engine, tests: Sequence[OperatorTest], *, resume: bool) -> None:
        self._engine = engine
        self._tests = {test.case.name: test for test in tests}
        self._journal = _journal_folder(engine, engine.options)
        self._done: dict[str, tuple[CaseResult, ...]] = {}
        self._versions = {"onnx": version("onnx")}
        if resume:
            self._read_journal()
        else:
            self._clear_journal()
        self._resumed_count = len(self._done)

    def run(self) -> None:
        engine = self._engine
        remaining = [test.case for name, test in self._tests.items() if name not in self._done]
        engine.check_suite(
            remaining,
            lambda case: engine.options,
            ahead=_CASES_AHEAD,
            # A runtime refuses hundreds of these, and a way out for each would take longer than all the rest.
            explain_refusals=engine.options.repro is not None,
            finished=self._on_finished,
        )
        self._clear_journal()

    def _on_finished(self, case: Case, results: Sequence[CaseResult]) -> None:
        operator = self._tests[case.name].operator
        cases = tuple(each.with_details(operator=operator) for each in results)
        # A failure of the machine is not journalled, so that a resumed sweep tries the case again.
        if not any(machine_failed(target) for each in cases for target in each.targets):
            write_atomically(self._journal_file(case.name), self._engine.result(cases).to_json())
        self._done[case.name] = cases

    @property
    def result(self) -> Result:
        notes = []
        if self._resumed_count:
            notes.append(f"Resumed: {plural(self._resumed_count, 'case')} came from the interrupted run.")
        cases = tuple(case for name in self._tests for case in self._done.get(name, ()))
        result = Result(cases, self._versions | self._engine.versions, notes=tuple(notes))
        if len(self._done) < len(self._tests):
            reason = f"stopped after {len(self._done):,} of {len(self._tests):,} cases. --resume goes on."
            return incomplete(result, [reason])
        return result

    def _journal_file(self, name: str) -> Path:
        return self._journal / f"{name}.json"

    def _read_journal(self) -> None:
        for name in self._tests:
            try:
                earlier = Result.load(self._journal_file(name))
            except UsageError:  # The test was not reached, or its file is damaged: it runs again.
                continue
            self._done[name] = earlier.cases
            self._versions |= earlier.versions

    def _clear_journal(self) -> None:
        for name in self._tests:
            self._journal_file(name).unlink(missing_ok=True)


def _journal_folder(engine: Engine, options: Options) -> Path:
    """Return a folder that is specific to the targets, options and installed runtimes, so that sweeps never mix."""
    ids = [target.id for target in engine.start(options)]
    packages = sorted(f"{each.name} {each.version}" for each in distributions() if "onnx" in (each.name or ""))
    without_timeout = replace(
        engine.pool.with_all_rows(options), timeout=0
    )  # A sweep may be resumed with a longer one.
    setup = json.dumps([ids, vars(without_timeout), packages, engine.versions["parity"]], sort_keys=True, default=repr)
    return cache_folder() / "conformance" / "unfinished" / hashlib.sha256(setup.encode()).hexdigest()[:16]
