"""Opens the user's own page with the probe in it, and explains what it did."""

from __future__ import annotations

import math
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from google.protobuf.message import DecodeError

from parity.checking.engine import Engine
from parity.diagnose import playing
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.page_log import PageLog
from parity.diagnose.watched import RUNTIME_ERRORS, judge_page
from parity.model.model import Model, name_nodes
from parity.model.skeleton import OWN_FILE, read_skeleton
from parity.model.traits import node_facts
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.graph import NodeFacts
from parity.records.jobs import Event
from parity.records.options import Machine
from parity.records.profiles import Profile, read_profiles
from parity.records.results import Finding
from parity.records.version import VERSION
from parity.records.watching import CapturedCase, Watched
from parity.targets import installed
from parity.targets.ep_options import JSEP, WEBGPU
from parity.targets.shared import Shared
from parity.targets.software import AdapterChoice, AdapterSetup, refusal
from parity.targets.web.chromium import Chromium, adapter_choice
from parity.targets.web.faults import require_fault
from parity.targets.web.loop import Loop
from parity.targets.web.observer import Observer
from parity.targets.web.site import Site
from parity.targets.web.visit import Plan, Visit
from parity.workflows.apps.capture import models_that_ran, require_writable, save_case
from parity.workflows.apps.values import MAX_JUDGED_BYTES, ValueJudge

CAPTURED_RUNS = 32  # Of each session. A decoder runs once for every token.
_TIMEOUT_SECONDS = 60.0


def plan_for(
    clicks: Sequence[str], seconds: float | None, timeout: float | None, *, headed: bool, allow_no_sandbox: bool = False
) -> Plan:
    """Plan a visit from the command's flags. With a window and no --wait, it lasts until the user ends it."""
    if seconds is not None and not 0 <= seconds <= 1e6:
        raise UsageError(f"Bad value for wait, {seconds:g}: expected seconds, from 0 up to a million.")
    plan = Plan(tuple(clicks), seconds, allow_no_sandbox=allow_no_sandbox)
    if headed and seconds is None:
        return replace(plan, timeout=timeout or math.inf, quiet=math.inf)
    return replace(plan, timeout=timeout or _TIMEOUT_SECONDS + (seconds or 0))


def watch_as(devices: Sequence[str], visit: Callable[..., Watched]) -> Watched:
    """Call `visit`, which is `watch` but for its `profile`, for each device of `--as`. With none, it plays none."""
    visits = [visit(profile=profile) for profile in read_profiles(devices).values()] or [visit()]
    worst = min(visits, key=lambda each: (each.exit_code != 1, each.ok, each.ran_on_gpu is not None))
    return replace(worst, other_devices=tuple(each for each in visits if each is not worst))


def watch(
    shared: Shared,
    where: str,
    machine: Machine,
    plan: Plan,
    capture: Path | None = None,
    judge: Engine | None = None,
    profile: Profile | None = None,
) -> Watched:
    """Open the page at `where`, which is a URL, a file or a folder, and judge what it does.

    `shared` keeps the browser, which may serve many calls, one at a time. What the page runs is saved as cases in
    `capture`. `judge` is the engine that checks the page's values; without one, they are not checked.
    `profile` is a device to play.
    """
    require_fault(machine.fault)
    page = _find_page(where)
    _require_inputs_and_outputs(page, machine, capture)
    if machine.fault:
        judge = None
    if judge:  # Its workers start while the page loads.
        judge.start(replace(judge.options, targets=("native",)))
    settings = _probe_settings(machine.fault, profile, capturing=bool(capture), judging=judge is not None)
    visitor = _PageVisitor(shared, where, page, machine, plan, profile, settings)
    adapters = adapter_choice(machine)
    with tempfile.TemporaryDirectory(prefix="parity-") as scratch:
        seen = visitor.visit_on_a_fit_adapter(adapters, Path(scratch))
        watched = seen.watched
        models = models_that_ran(seen.page_log)
        if capture:
            cases = [save_case(model, seen.blobs, capture) for model in models]
            watched = _with_cases(watched, seen.page_log, cases)
        if judge:
            site = page.parent if isinstance(page, Path) else None
            watched = ValueJudge(judge, seen.page_log, seen.blobs, site, profile).judged(watched, models)
    watched = _with_adapter_findings(watched, machine, adapters)
    if profile:
        watched = _as_played(watched, profile)
    return _with_fault_checked(watched, machine.fault)


def _require_inputs_and_outputs(page: str | Path, machine: Machine, capture: Path | None) -> None:
    """Refuse a wrong browser or capture folder, and put the files into the file list, before anything starts."""
    if isinstance(page, Path):
        file_list.reads(page, "the page")
    file_list.reads(machine.browser, "the browser")
    installed.require_known(machine.browser)
    if installed.wants_firefox(machine.browser):
        why = "watch needs Chromium, Chrome or Edge, as only those let it into a page's workers."
        raise UsageError(f"{why} Name one: --browser chromium")
    if capture:
        require_writable(capture)
        file_list.writes_into(capture, "--capture")


def _probe_settings(fault: str | None, profile: Profile | None, *, capturing: bool, judging: bool) -> dict[str, Any]:
    """Return the settings of web/probe/. `room` is the size of the largest model that it sends out of the page."""
    if capturing:
        room = sys.maxsize
    elif judging:
        room = MAX_JUDGED_BYTES
    else:
        room = 0
    return {
        "fault": fault,
        "capture": CAPTURED_RUNS if capturing else 0,
        "judge": judging,
        "room": room,
        "raised": RUNTIME_ERRORS,
        "profile": profile.for_page() if profile else None,
    }


@dataclass(frozen=True)
class _Observation:
    """One visit, judged by its events alone."""

    watched: Watched
    page_log: PageLog
    blobs: Path  # The folder of the models and tensors that the page sent out.


@dataclass(frozen=True)
class _PageVisitor:
    shared: Shared
    where: str  # As the user typed it.
    page: str | Path
    machine: Machine
    plan: Plan
    profile: Profile | None
    probe_settings: dict[str, Any]

    def visit_on_a_fit_adapter(self, adapters: AdapterChoice, scratch: Path) -> _Observation:
        """Visit the page. If it fails for a software adapter's own limit, visit it again on the other one."""
        seen = self._visit(adapters.current, scratch)
        lack = _lack_of_adapter(seen.watched, adapters)
        if not lack or self.machine.headed:
            return seen
        if self.profile and playing.as_devices_failure(self.profile, lack):  # The played device lacks it too.
            return seen
        other = adapters.other_than(seen.watched.adapter, fetch=True)
        if not other:
            return seen
        adapters.move(other, lack, seen.watched.adapter)
        return self._visit(other, Path(tempfile.mkdtemp(dir=scratch)))

    def _visit(self, setup: AdapterSetup, blobs: Path) -> _Observation:
        chromium = Chromium.for_watching(self.machine, setup, self.shared)
        observer = Observer(blobs, self.probe_settings)
        visit = Visit(observer, self.plan)
        origin = _run_visit(self.shared.get(Loop, Loop), visit, chromium, self.page, headed=self.machine.headed)
        page_log = PageLog([_without_origin(event, origin) for event in observer.events], blobs)
        watched = judge_page(self.where, page_log, _read_graph)
        versions = {"parity": VERSION, "browser": chromium.version}
        watched = replace(watched, notes=(*watched.notes, *visit.notes), versions=versions)
        return _Observation(watched, page_log, blobs)


def _with_adapter_findings(watched: Watched, machine: Machine, adapters: AdapterChoice) -> Watched:
    findings = [*watched.findings, *adapters.findings(watched.adapter)]
    if watched.adapter:
        evidence = refusal(machine.adapter, adapters.current, watched.adapter)
        if evidence:
            findings.insert(0, CATALOGUE["no-adapter"].finding(evidence))
    return replace(watched, findings=tuple(findings))


def _as_played(watched: Watched, profile: Profile) -> Watched:
    findings = [playing.as_devices_failure(profile, each) or each for each in watched.findings]
    if watched.adapter:
        findings += playing.not_played_in_browser(profile, watched.adapter)
    return replace(watched, findings=tuple(findings), played_as=profile.name)


def _lack_of_adapter(watched: Watched, adapters: AdapterChoice) -> Finding | None:
    """Return the page's failure if a software adapter's own limit caused it."""
    on_jsep = any(session.placement and session.placement.provider == JSEP for session in watched.sessions)
    codes = adapters.lacks(watched.adapter, JSEP if on_jsep else WEBGPU)
    return next((each for each in watched.findings if each.severity == "error" and each.code in codes), None)


def _find_page(where: str) -> str | Path:
    """Return the URL or the file that the user means."""
    if re.match(r"https?://", where, re.IGNORECASE):
        return _valid_url(where)
    local = url2pathname(urlsplit(where).path) if where.startswith("file://") else where
    path = Path(local).expanduser()
    if path.is_dir():
        return _page_in_folder(path, where)
    if path.is_file():
        if path.suffix.lower() in (".html", ".htm"):
            return path
        raise UsageError(f"{where} is not a page. Give a URL, a folder with index.html in it, or an .html file.")
    if re.match(r"(localhost|[\w.-]+:\d+)(/|$)", where):
        return _valid_url(f"http://{where}")
    raise UsageError(f"{where}: no such folder, and not a URL that starts with http:// or https://.")


def _page_in_folder(folder: Path, where: str) -> Path:
    """Return the folder's index.html, or else its only page."""
    if (folder / "index.html").is_file():
        return folder / "index.html"
    pages = sorted(folder.glob("*.htm*"))
    if len(pages) == 1:
        return pages[0]
    message = f"{where} has no page to open: there is no index.html in it."
    built = [folder / name for name in ("dist", "build") if (folder / name / "index.html").is_file()]
    if pages:
        message += f" Name one, such as {pages[0]}."
    elif built:
        message += f" Did you mean {built[0]}?"
    raise UsageError(message.strip())


def _valid_url(url: str) -> str:
    try:
        if urlsplit(url).hostname and urlsplit(url).port != 0:
            return url
    except ValueError as error:
        raise UsageError(f"{url} is not a valid URL: {error}.") from error
    raise UsageError(f"{url} is not a valid URL.")


def _run_visit(loop: Loop, visit: Visit, chromium: Chromium, page: str | Path, *, headed: bool) -> str:
    """Run the visit to its end. A file is served meanwhile, and its origin is returned; for a URL that is empty."""
    if isinstance(page, Path):
        site = Site(page.parent.absolute())
        origin = loop.call(site.start())
        url = f"{origin}/" if page.name == "index.html" else f"{origin}/{quote(page.name)}"
    else:
        site = None
        origin = ""
        url = page
    running = loop.submit(visit.run(chromium, url, headed=headed))
    try:
        while wait([running], timeout=0.5).not_done:  # On Windows a wait with no end cannot be interrupted.
            pass
        running.result()
    except KeyboardInterrupt:
        if not headed:  # With a window, it is one way to say that the visit is over.
            raise
    finally:
        visit.over = True
        wait([running], timeout=5)
        if site:
            loop.call(site.stop())
    return origin


def _without_origin(event: Event, origin: str) -> Event:
    """Take parity's own origin out of an event's text. It holds a token, and says nothing to the user."""
    return replace(event, text=event.text.replace(origin, "")) if origin else event


def _read_graph(path: Path) -> Mapping[str, NodeFacts]:
    try:
        proto = read_skeleton(path)
        name_nodes(proto)
        return node_facts(Model(proto, {OWN_FILE: path}))
    except (DecodeError, KeyError, UsageError):  # An .ort file, or constants that lie in an external file.
        return {}


def _with_cases(watched: Watched, page_log: PageLog, cases: Sequence[CapturedCase]) -> Watched:
    if cases:
        return replace(watched, captured=tuple(cases))
    has_only_other_runtimes = page_log.builds and not page_log.of("runtime")
    why = "only onnxruntime-web's runs can be read" if has_only_other_runtimes else "no run was seen"
    return replace(watched, notes=(*watched.notes, f"Nothing was captured: {why}."))


def _with_fault_checked(watched: Watched, fault: str | None) -> Watched:
    """Report a `--fault` that did not show. The diagnosis was made without knowing which fault was asked for."""
    if fault is None or not watched.ok or fault in (finding.code for finding in watched.findings):
        return watched
    finding = CATALOGUE["fault-not-provoked"].finding(f"--fault {fault}")
    return replace(watched, findings=(finding, *watched.findings))
