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
_AHEAD = 32  # Cases. While one target compiles a shader or gets a fresh worker, the others go on.


def select_tests(operators: Sequence[str] = (), keywords: str | None = None, *, expanded: bool) -> list[OperatorTest]:
    matches = matcher(keywords or "")
    tests = operator_tests()
    known = {test.operator.lower(): test.operator for test in tests}
    wanted = [name.strip() for given in operators for name in given.split(",")]
    for name in wanted:
        if name.lower() not in known:
            raise unknown_name("operator", name, sorted(known.values()))
    chosen = {known[name.lower()] for name in wanted} or set(known.values())
    fitting = [test for test in tests if test.operator in chosen and matches(test.case.name)]
    selected = [test for test in fitting if expanded or not test.expanded]
    if not selected:
        hint = " Those that do are _expanded twins: add --expanded." * bool(fitting)
        raise UsageError(f"No operator test of onnx {version('onnx')} fits these filters.{hint}")
    return selected


class Sweep:
    """`result` holds what has finished, whenever it is asked for."""

    def __init__(self, engine: Engine, tests: Sequence[OperatorTest], *, resume: bool) -> None:
        self._engine, self._tests = engine, {test.case.name: test for test in tests}
        self._journal = _journal_folder(engine, engine.options)
        self._done: dict[str, tuple[CaseResult, ...]] = {}
        self._versions = {"onnx": version("onnx")}
        if resume:
            for name in self._tests:
                self._recall(name)
        else:
            self._forget()
        self._resumed = len(self._done)

    def run(self) -> None:
        left = [test.case for name, test in self._tests.items() if name not in self._done]
        self._engine.check_suite(left, lambda case: self._engine.options, ahead=_AHEAD, finished=self._keep)
        self._forget()

    def _keep(self, case: Case, results: Sequence[CaseResult]) -> None:
        operator = self._tests[case.name].operator
        cases = tuple(each.with_details(operator=operator) for each in results)
        if not any(machine_failed(target) for each in cases for target in each.targets):
            write_atomically(self._file(case.name), self._engine.result(cases).to_json())
        self._done[case.name] = cases

    @property
    def result(self) -> Result:
        notes = [f"Resumed: {plural(self._resumed, 'case')} came from the interrupted run."] * bool(self._resumed)
        cases = tuple(case for name in self._tests for case in self._done.get(name, ()))
        result = Result(cases, self._versions | self._engine.versions, notes=tuple(notes))
        stopped = f"stopped after {len(self._done):,} of {len(self._tests):,} cases. --resume goes on."
        return incomplete(result, [stopped] * (len(self._done) < len(self._tests)))

    def _file(self, name: str) -> Path:
        return self._journal / f"{name}.json"

    def _recall(self, name: str) -> None:
        try:
            earlier = Result.load(self._file(name))
        except UsageError:  # Not reached, or damaged: it runs again.
            return
        self._done[name] = earlier.cases
        self._versions |= earlier.versions

    def _forget(self) -> None:
        for name in self._tests:
            self._file(name).unlink(missing_ok=True)


def _journal_folder(engine: Engine, options: Options) -> Path:
    """One for each set of targets, options and installed runtimes, so that no result is taken for another's."""
    ids = [target.id for target in engine.start(options)]
    packages = sorted(f"{each.name} {each.version}" for each in distributions() if "onnx" in (each.name or ""))
    asked = json.dumps([ids, vars(replace(options, timeout=0)), packages, engine.versions["parity"]], sort_keys=True)
    return cache_folder() / "conformance" / "unfinished" / hashlib.sha256(asked.encode()).hexdigest()[:16]
