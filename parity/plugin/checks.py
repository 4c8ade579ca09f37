"""The checks of one test: run, hold against the baseline, keep for the report, and assert."""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from parity.checker import Checker, engine_of, require_ok
from parity.plugin.project import PROJECT, UNREPORTED
from parity.records.errors import UnavailableError
from parity.records.jobs import Case
from parity.records.results import ParityAssertionError, Result
from parity.records.status import EXIT_CODES
from parity.report.junit import gist
from parity.workflows.suites.settings import merge, read_layer
from parity.workflows.suites.suite import Suite, with_paths

if TYPE_CHECKING:
    from parity.model.cases import Inputs, ModelLike
    from parity.records.comparison import Comparison
    from parity.records.watching import Watched
    from parity.workflows.shipping.compare import Paths

_LOOPBACK_PORT = re.compile(r"(localhost|127\.0\.0\.1|\[::1\]):\d+")


class Checks:
    """What the fixtures of one test call."""

    def __init__(self, item: pytest.Item, checker: Checker, target: str | None = None) -> None:
        """`target` is the test's `parity_target`."""
        self._item = item
        self._engine = engine_of(checker)
        self._project = item.config.stash[PROJECT]
        self._typed = merge(self._project.typed, read_layer({"targets": target}))
        self._target = target
        self._baseline = self._project.baseline
        self._seen: Counter[str] = Counter()

    def check(
        self,
        model: ModelLike,
        inputs: Inputs | None = None,
        *,
        expected: Inputs | None = None,
        save: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Result:
        __tracebackhide__ = True
        named: list[Case] = []

        def choose(cases: list[Case]) -> list[Case]:
            named.extend(map(self._named, cases))
            return named

        result = self._suite(options).check([model], inputs, choose, expected, save)
        notes = self._targets_left_out(named) if self._target and not options.get("targets") else []
        return self._conclude(replace(result, notes=(*result.notes, *notes)))

    def check_collected(self, case: Case, notes: Sequence[str]) -> Result:
        results = self._engine.check_suite([case], self._suite({}).options_for)
        return self._conclude(with_paths(self._engine.result(results, notes), [case], self._project.start))

    def check_pipeline(
        self,
        function: Callable[..., Any],
        *,
        save: str | os.PathLike[str] | None = None,
        pyodide: bool = False,
        **options: Any,
    ) -> Result:
        __tracebackhide__ = True
        from parity.workflows.pipelines.function import run_pipeline

        laid = self._suite(options).options_at(None)
        return self._conclude(run_pipeline(self._engine, function, laid, save=save, pyodide=pyodide, typed=options))

    def compare(
        self, models: Paths, inputs: Inputs | None = None, *, only: Sequence[str] | str = (), **options: Any
    ) -> Comparison:
        __tracebackhide__ = True
        from parity.report.comparison import lines
        from parity.workflows.shipping.compare import compare_exports, exports_named

        found = compare_exports(self._suite(options), exports_named(models, only), inputs)
        if found.ok:
            return found
        report = "\n".join(line.plain for line in lines(found))
        if self._skips(found.exit_code):
            pytest.skip(report)
        raise ParityAssertionError(report)

    def watch(
        self,
        where: str | os.PathLike[str],
        *,
        click: str | Sequence[str] = (),
        wait: float | None = None,
        timeout: float | None = None,
        capture: str | os.PathLike[str] | None = None,
        check: bool = True,
        allow_no_sandbox: bool = False,
    ) -> Watched:
        """Watches a page, and fails the test if it has an error that no baseline knows, or ran nothing."""
        __tracebackhide__ = True
        from parity.report import watched_rows, watching
        from parity.workflows.apps.watch import plan_for, watch, watch_as

        options = self._suite({}).options_at(None)
        limit = None if timeout is None else options.updated(timeout=timeout).timeout
        clicks = [click] if isinstance(click, str) else click
        plan = plan_for(clicks, wait, limit, headed=False, allow_no_sandbox=allow_no_sandbox)
        folder = Path(capture) if capture else None
        judge = self._engine if check else None
        visit = partial(watch, self._engine.pool.shared, os.fspath(where), options.machine, plan, folder, judge)
        try:
            watched = watch_as(options.as_, visit)
        except UnavailableError as error:
            if self._skips(EXIT_CODES["untestable"]):
                pytest.skip(f"untestable: {error}")
            raise
        is_idle = watched.ok and watched.ran_on_gpu is None
        name = self._name_of(Path(where)) if Path(where).exists() else None
        rows = self._recorded(_without_ports(watched_rows.as_result(watched, name)))
        if self._baseline:
            watched = watched_rows.under_baseline(watched, rows)
        if self._skips(watched.exit_code):
            pytest.skip(f"untestable: {watched.findings[0].message}")
        if is_idle or not watched.ok:
            report = watching.lines(watched, verbose=self._verbose)
            raise ParityAssertionError("\n".join(each.plain for each in report))
        return watched

    @property
    def _verbose(self) -> bool:
        return bool(self._item.config.option.verbose > 1)

    def _skips(self, exit_code: int) -> bool:
        return bool(exit_code == EXIT_CODES["untestable"] and self._item.config.option.parity_untestable == "skip")

    def _suite(self, options: dict[str, Any]) -> Suite:
        return Suite(self._engine, self._project.settings, merge(self._typed, read_layer(options)))

    def _targets_left_out(self, cases: Sequence[Case]) -> list[str]:
        """A note for each target that `parity_target` misses, as tests are parametrised before models are known."""
        unparametrised = Suite(self._engine, self._project.settings, self._project.typed)
        wanted = dict.fromkeys(spec for case in cases for spec in unparametrised.options_for(case).targets)
        return [
            f"parity_target does not go through {spec}, which is set for a model or in parity_checker. "
            f"Add it to the shared targets, or run with --parity-target={spec}."
            for spec in wanted
            if spec not in (*self._project.targets, self._target)
        ]

    def _named(self, case: Case) -> Case:
        """The case under a name that depends neither on where pytest starts nor on a temporary folder."""
        if not isinstance(case.model, Path) or case.folder or case.name.startswith("hf:"):
            return case
        return replace(case, name=self._name_of(case.model))

    def _name_of(self, given: Path) -> str:
        path = given.absolute()
        temporary = self._item.config.option.basetemp or tempfile.gettempdir()
        base = (self._project.start / temporary).resolve()
        in_project = path.is_relative_to(self._project.root) and not base.is_relative_to(self._project.root)
        made_now = path.parent.resolve().is_relative_to(base) and not in_project
        return path.name if made_now else self._project.relative(path)

    def _recorded(self, result: Result) -> Result:
        """The result under the baseline. It is kept for the run's report, and for the baseline's update."""
        result = self._with_test_id(result)
        result = self._baseline.judge(result) if self._baseline else result
        self._item.stash.setdefault(UNREPORTED, []).append(result.to_json())
        return result

    def _conclude(self, result: Result) -> Result:
        __tracebackhide__ = True
        result = self._recorded(result)
        if self._skips(result.exit_code):
            untested = ((c, t) for c in result.cases for t in c.targets if t.status == "untestable" and not t.known)
            case, target = next(untested)
            pytest.skip(f"untestable on {target.spec}: {gist(case, target)}")
        return require_ok(result, verbose=self._verbose)

    def _with_test_id(self, result: Result) -> Result:
        """The result with the test's id in each case. A name that the test checks again gets `#2` after the id."""
        self._seen.update({case.name for case in result.cases})
        test = f"{self._project.relative(self._item.path)}::{self._item.nodeid.partition('::')[2]}"
        ids = {name: f"{test}#{count}" if count > 1 else test for name, count in self._seen.items()}
        cases = (case.with_details(test=ids[case.name]) for case in result.cases)
        return replace(result, cases=tuple(cases))


def _without_ports(result: Result) -> Result:
    """A test's own server has another port in each run, and a baseline knows a case by its name."""
    cases = (replace(case, name=_LOOPBACK_PORT.sub(r"\1", case.name)) for case in result.cases)
    return replace(result, cases=tuple(cases))
