"""The pytest plugin. pytest loads it in every run, so all that is heavy is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from parity.plugin.cases import CaseFolder
from parity.plugin.project import PROJECT, UNREPORTED, Project
from parity.plugin.summary import Summary
from parity.records.errors import ParityError, UsageError

if TYPE_CHECKING:
    from parity.checker import Checker
    from parity.plugin.checks import Checks
    from parity.records.comparison import Comparison
    from parity.records.results import Result
    from parity.records.watching import Watched


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity", "ONNX models on WebGPU, in the browser and natively").addoption
    add("--parity-target", action="append", metavar="SPEC", help="Where to run, such as web:jsep. Repeatable.")
    add("--parity-as", action="append", metavar="NAME|FILE", help="Also run as this device, or as all. Repeatable.")
    add("--parity-cases", action="append", metavar="DIR", help="Collect the case folders in DIR as tests.")
    add("--parity-report", metavar="DIR", help="Write all results there, as JSON, HTML, JUnit XML and Markdown.")
    add("--parity-baseline", metavar="FILE", help="Known failures. Only what is new then fails.")
    add("--parity-update-baseline", action="store_true", help="Record this run's failures in the baseline.")
    add("--parity-shard", metavar="I/N", help="Run the I-th of N equal parts of the tests, from 1.")
    add(
        "--parity-untestable",
        choices=("fail", "skip"),
        default="fail",
        help="What becomes of a check that this machine cannot make. Default: fail.",
    )


def pytest_configure(config: pytest.Config) -> None:
    project = config.stash[PROJECT] = Project(config)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(project), "parity-summary")


def pytest_sessionstart(session: pytest.Session) -> None:
    try:
        session.config.stash[PROJECT].check_flags()
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Sends the baseline to a worker of pytest-xdist, whose machine may lack the file."""
    try:
        node.workerinput.update(node.config.stash[PROJECT].for_worker())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session):
        folders = dict.fromkeys(collector.config.getoption("parity_cases") or ())
        report.result += [CaseFolder.given(collector, folder) for folder in folders]
    return report


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "parity_target" not in metafunc.fixturenames or _lists_its_targets(metafunc):
        return
    try:
        targets = metafunc.config.stash[PROJECT].targets
    except UsageError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    metafunc.parametrize("parity_target", targets)


def _lists_its_targets(metafunc: pytest.Metafunc) -> bool:
    given = (
        mark.args[0] if mark.args else mark.kwargs["argnames"]
        for mark in metafunc.definition.iter_markers("parametrize")
    )
    return any(
        "parity_target" in (names.replace(",", " ").split() if isinstance(names, str) else names) for names in given
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("parity_shard"):
        # By id, since another plugin may shuffle each machine's tests differently.
        own = set(config.stash[PROJECT].shard.of(sorted(items, key=lambda item: item.nodeid)))
        config.stash[PROJECT].shard_is_empty = bool(items) and not own
        config.hook.pytest_deselected(items=[item for item in items if item not in own])
        items[:] = [item for item in items if item in own]


def pytest_collection_finish(session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["parity_shard_is_empty"] = session.config.stash[PROJECT].shard_is_empty


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Learns from a worker of pytest-xdist what it collected, since the controller collects nothing."""
    node.config.stash[PROJECT].shard_is_empty |= getattr(node, "workeroutput", {}).get("parity_shard_is_empty", False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if "parity_checker" in getattr(item, "fixturenames", ()):
        vars(report)["parity_used"] = True
    if results := item.stash.get(UNREPORTED, None):
        vars(report)["parity_results"] = results  # pytest-xdist carries a report's attributes to the controller.
        del item.stash[UNREPORTED]
    if report.failed and call.excinfo and call.excinfo.errisinstance(ParityError):
        report.longrepr = _as_report(item, call.excinfo)
        vars(report)["parity_check_failed"] = call.excinfo.errisinstance(AssertionError)
    return report


def _as_report(item: pytest.Item, caught: pytest.ExceptionInfo[BaseException]) -> Any:
    """A failure as pytest shows it: parity's message and the line of the test, with no traceback."""
    shown: Any = caught.getrepr(style="value", chain=False)
    shown.reprcrash = shown.reprcrash or caught.getrepr(style="no", chain=False).reprcrash  # pytest 7.0 leaves it out.
    failed_check = caught.errisinstance(AssertionError)
    shown.reprcrash.message = str(caught.value) if failed_check else f"parity: {caught.value}"
    for entry in reversed(caught.traceback):
        if entry.path == item.path:
            shown.reprcrash.path = str(item.path)
            shown.reprcrash.lineno = entry.lineno + 1
            shown.addsection("checked at", f"{item.location[0]}:{entry.lineno + 1}")
            break
    return shown


@pytest.fixture(scope="session")
def parity_checker(pytestconfig: pytest.Config) -> Iterator[Checker]:
    """The one Checker of this process, whose workers stay warm. Override it to set options in Python."""
    from parity.checker import Checker

    project = pytestconfig.stash[PROJECT]
    with Checker(**{**project.settings.shared, **project.typed}) as checker:
        yield checker


def _checks_of(request: pytest.FixtureRequest, checker: Checker) -> Checks:
    from parity.plugin.checks import Checks

    target = request.getfixturevalue("parity_target") if "parity_target" in request.fixturenames else None
    return Checks(request.node, checker, target)


@pytest.fixture
def parity_check(request: pytest.FixtureRequest, parity_checker: Checker) -> Callable[..., Result]:
    """parity_check(model, inputs=None, **options) asserts that the targets are right, and returns the result."""
    return _checks_of(request, parity_checker).check


@pytest.fixture
def parity_check_pipeline(request: pytest.FixtureRequest, parity_checker: Checker) -> Callable[..., Result]:
    """parity_check_pipeline(function, **options) does the same for a function that runs several models."""
    return _checks_of(request, parity_checker).check_pipeline


@pytest.fixture
def parity_compare(request: pytest.FixtureRequest, parity_checker: Checker) -> Callable[..., Comparison]:
    """parity_compare(exports, inputs=None, **options) asserts that each export is faithful, and runs rightly."""
    return _checks_of(request, parity_checker).compare


@pytest.fixture
def parity_watch(request: pytest.FixtureRequest, parity_checker: Checker) -> Callable[..., Watched]:
    """parity_watch(url_or_folder, click=...) asserts that an app runs, and computes the right values."""
    return _checks_of(request, parity_checker).watch
