"""--parity-cases: case folders as tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from parity.plugin.project import PROJECT
from parity.records.errors import UsageError

if TYPE_CHECKING:
    from parity.checker import Checker
    from parity.records.jobs import Case


class CaseFolder(pytest.Collector):
    @classmethod
    def given(cls, session: pytest.Session, folder: str) -> CaseFolder:
        project = session.config.stash[PROJECT]
        path = project.start / Path(folder).expanduser()
        name = project.relative(path)
        return cls.from_parent(session, name=name, path=path, nodeid=name)

    def collect(self) -> Iterator[pytest.Item]:
        from parity.model.cases import find_cases, left_out

        try:
            cases = find_cases(self.path)
            notes = left_out(self.path)
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            yield CaseTest.from_parent(self, name=case.name, callobj=_test_of(case, notes))


class CaseTest(pytest.Function):
    """The test of one case. It is a function, so that it gets the project's own `parity_checker`."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _test_of(case: Case, notes: list[str]) -> Callable[..., None]:
    def test(request: pytest.FixtureRequest, parity_checker: Checker) -> None:
        from parity.plugin.checks import Checks

        Checks(request.node, parity_checker).check_collected(case, notes)

    return test
