"""The fixture `parity_watch`: an app's build as a test."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pytest

from parity.checker import Checker, engine_of
from parity.records.errors import UnavailableError
from parity.records.results import ParityAssertionError
from parity.records.status import EXIT_CODES
from parity.records.watching import Watched
from parity.report.watching import lines
from parity.workflows.apps.watch import plan_for, watch, watch_as


class PageWatcher:
    """What the fixture `parity_watch` calls."""

    def __init__(self, item: pytest.Item, checker: Checker) -> None:
        self._item = item
        self._engine = engine_of(checker)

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
        """Watches a page, and fails the test if it has an error or ran nothing."""
        __tracebackhide__ = True
        engine = self._engine
        options = engine.options
        limit = None if timeout is None else options.updated(timeout=timeout).timeout
        clicks = [click] if isinstance(click, str) else click
        plan = plan_for(clicks, wait, limit, headed=False, allow_no_sandbox=allow_no_sandbox)
        folder = Path(capture) if capture else None
        judge = engine if check else None
        try:
            visit = partial(watch, engine.pool.shared, os.fspath(where), options.machine, plan, folder, judge)
            watched = watch_as(options.as_, visit)
        except UnavailableError as error:
            if self._item.config.option.parity_untestable == "skip":
                pytest.skip(f"untestable: {error}")
            raise
        if watched.exit_code == EXIT_CODES["untestable"] and self._item.config.option.parity_untestable == "skip":
            pytest.skip(f"untestable: {watched.findings[0].message}")
        if not watched.ok or watched.ran_on_gpu is None:
            raise ParityAssertionError("\n".join(each.plain for each in lines(watched)))
        return watched
