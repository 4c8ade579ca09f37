"""The public face of the main job, which checking/job.py does."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, Unpack

from parity.checking.engine import Engine
from parity.records.keywords import CheckerOptions, CheckOptions
from parity.records.options import Options
from parity.records.results import Interrupted, ParityAssertionError, Result

if TYPE_CHECKING:
    from parity.model.cases import Inputs, ModelLike


class Checker:
    """Checks models on workers that stay warm. Each check can override its options (docs/reference/api.md)."""

    def __init__(
        self,
        targets: Sequence[str] | str | None = None,
        *,
        progress: Callable[[str], None] | None = None,
        **options: Unpack[CheckerOptions],
    ) -> None:
        self._engine = Engine(Options().updated(targets=targets, **options), progress)

    def check(
        self,
        model: ModelLike,
        inputs: Inputs | None = None,
        *,
        expected: Inputs | None = None,
        save: str | os.PathLike[str] | None = None,
        **options: Unpack[CheckOptions],
    ) -> Result:
        """Checks a model, a case folder or a folder of cases. Inputs that are not given are made up.

        `expected` has the right outputs, in any form that `inputs` takes. `save` is a new or empty folder, to which
        the model, its inputs and the reference's outputs are written as a case.
        """
        try:
            return self._engine.check(
                [model], inputs, self._engine.options.updated(**options), expected=expected, save=save
            )
        except Interrupted as stop:
            if isinstance(stop.__cause__, SystemExit):  # The caller's own way of ending stays what it was.
                raise stop.__cause__ from None
            raise

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def check(
    model: ModelLike,
    inputs: Inputs | None = None,
    *,
    expected: Inputs | None = None,
    save: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Unpack[CheckOptions],
) -> Result:
    """One check, on workers of its own."""
    with Checker(progress=progress, **options) as checker:
        return checker.check(model, inputs, expected=expected, save=save)


def assert_parity(
    model: ModelLike,
    inputs: Inputs | None = None,
    *,
    expected: Inputs | None = None,
    save: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Unpack[CheckOptions],
) -> Result:
    """As `check`, but raises an AssertionError with the report unless the result is ok."""
    __tracebackhide__ = True
    return require_ok(check(model, inputs, expected=expected, save=save, progress=progress, **options))


def require_ok(result: Result, *, verbose: bool = False) -> Result:
    __tracebackhide__ = True
    from parity.report.terminal import plain_text

    if not result.ok:
        raise ParityAssertionError(plain_text(_as_tests(result), verbose=verbose), result)
    return result


def _as_tests(result: Result) -> Result:
    """A test's report advises keywords, and no flags. Outside the plugin, no case knows that it is a test's."""
    cases = (case.with_details(test=case.details.test or "test") for case in result.cases)
    return replace(result, cases=tuple(cases))


def engine_of(checker: Checker) -> Engine:
    """For this package's workflows, which need more than `check`. Not part of the public API."""
    return checker._engine
