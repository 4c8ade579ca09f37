"""Opens the user's own page with the probe in it, and explains what it did."""

from __future__ import annotations

import math
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path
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
    """With a window, the user says when it is over."""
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
    """`shared` keeps the browser, which may serve many calls, one at a time. `judge` checks the page's values."""
    require_fault(machine.fault)
    page = _locate(where)
    if isinstance(page, Path):
        file_list.reads(page, "the page")
    file_list.reads(machine.browser, "the browser")
    installed.require_known(machine.browser)
    if installed.wants_firefox(machine.browser):
        raise UsageError("watch needs Chromium, Chrome or Edge, as only those let it into a page's workers.")
    if capture:
        require_writable(capture)
        file_list.writes_into(capture, "--capture")
    judge = None if machine.fault else judge
    if judge:  # Its workers start while the page loads.
        judge.start(replace(judge.options, targets=("native",)))
    settings = {
        "fault": machine.fault,
        "capture": CAPTURED_RUNS if capture else 0,
        "judge": judge is not None,
        "room": sys.maxsize if capture else MAX_JUDGED_BYTES if judge else 0,
        "raised": RUNTIME_ERRORS,
        "profile": profile.for_page() if profile else None,
    }

    def visit_on(setup: AdapterSetup, blobs: Path) -> tuple[PageLog, Watched]:
        chromium = Chromium.for_watching(machine, setup, shared)
        observer = Observer(blobs, settings)
        visit = Visit(observer, plan)
        origin = _visit(shared.get(Loop, Loop), visit, chromium, page, headed=machine.headed)
        page_log = PageLog([_without(origin, event) for event in observer.events], blobs)
        seen = judge_page(where, page_log, _read_graph)
        versions = {"parity": VERSION, "browser": chromium.version}
        return page_log, replace(seen, notes=(*seen.notes, *visit.notes), versions=versions)

    adapters = adapter_choice(machine)
    with tempfile.TemporaryDirectory(prefix="parity-") as scratch:
        blobs = Path(scratch)
        story, watched = visit_on(adapters.current, blobs)
        lack = _lack_of_adapter(watched, adapters)
        if lack and profile and playing.as_devices_failure(profile, lack):
            lack = None
        if lack and not machine.headed and (other := adapters.other_than(watched.adapter, fetch=True)):
            adapters.move(other, lack, watched.adapter)
            blobs = Path(tempfile.mkdtemp(dir=scratch))
            story, watched = visit_on(other, blobs)
        models = models_that_ran(story)
        if capture:
            watched = _with_cases(watched, story, [save_case(each, blobs, capture) for each in models])
        if judge:
            site = page.parent if isinstance(page, Path) else None
            watched = ValueJudge(judge, story, blobs, site, profile).judged(watched, models)
    watched = replace(watched, findings=(*watched.findings, *adapters.findings(watched.adapter)))
    if watched.adapter and (evidence := refusal(machine.adapter, adapters.current, watched.adapter)):
        watched = replace(watched, findings=(CATALOGUE["no-adapter"].finding(evidence), *watched.findings))
    if profile:
        watched = _as_played(watched, profile)
    return _with_fault_checked(watched, machine.fault)


def _as_played(watched: Watched, profile: Profile) -> Watched:
    findings = [playing.as_devices_failure(profile, each) or each for each in watched.findings]
    if watched.adapter:
        findings += playing.not_played_in_browser(profile, watched.adapter)
    return replace(watched, findings=tuple(findings), played_as=profile.name)


def _lack_of_adapter(watched: Watched, adapters: AdapterChoice) -> Finding | None:
    """The page's failure, if it comes of a software adapter's own limit."""
    on_jsep = any(session.placement and session.placement.provider == JSEP for session in watched.sessions)
    codes = adapters.lacks(watched.adapter, JSEP if on_jsep else WEBGPU)
    return next((each for each in watched.findings if each.severity == "error" and each.code in codes), None)


def _locate(where: str) -> str | Path:
    """A URL, or the file of a page."""
    path = Path(url2pathname(urlsplit(where).path) if where.startswith("file://") else where).expanduser()
    if re.match(r"https?://", where, re.IGNORECASE):
        return _valid(where)
    if path.is_dir():
        pages = [path / "index.html"] if (path / "index.html").is_file() else sorted(path.glob("*.htm*"))
        if len(pages) == 1:
            return pages[0]
        built = next((each for name in ("dist", "build") if (each := path / name / "index.html").is_file()), None)
        hint = f"Name one, such as {pages[0]}." if pages else f"Did you mean {built.parent}?" if built else ""
        raise UsageError(f"{where} has no page to open: there is no index.html in it. {hint}".strip())
    if path.is_file():
        if path.suffix.lower() in (".html", ".htm"):
            return path
        raise UsageError(f"{where} is not a page. Give a URL, a folder with index.html in it, or an .html file.")
    if re.match(r"(localhost|[\w.-]+:\d+)(/|$)", where):
        return _valid(f"http://{where}")
    raise UsageError(f"{where}: no such folder, and not a URL that starts with http:// or https://.")


def _valid(url: str) -> str:
    try:
        if urlsplit(url).hostname and urlsplit(url).port != 0:
            return url
    except ValueError as error:
        raise UsageError(f"{url} is not a valid URL: {error}.") from error
    raise UsageError(f"{url} is not a valid URL.")


def _visit(loop: Loop, visit: Visit, chromium: Chromium, page: str | Path, *, headed: bool) -> str:
    """Returns the origin that a folder was served at."""
    site = Site(page.parent.absolute()) if isinstance(page, Path) else None
    origin = loop.call(site.start()) if site else ""
    url = page if isinstance(page, str) else f"{origin}/{quote(page.name) * (page.name != 'index.html')}"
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


def _without(origin: str, event: Event) -> Event:
    """Our own origin holds a token, and says nothing to the user."""
    return replace(event, text=event.text.replace(origin, "")) if origin else event


def _read_graph(path: Path) -> Mapping[str, NodeFacts]:
    try:
        proto = read_skeleton(path)
        name_nodes(proto)
        return node_facts(Model(proto, {OWN_FILE: path}))
    except (DecodeError, KeyError, UsageError):  # An .ort file, or constants that lie in an external file.
        return {}


def _with_cases(watched: Watched, story: PageLog, cases: Sequence[CapturedCase]) -> Watched:
    why = "no run was seen" if story.of("runtime") or not story.builds else "only onnxruntime-web's runs can be read"
    notes = () if cases else (f"Nothing was captured: {why}.",)
    return replace(watched, captured=tuple(cases), notes=(*watched.notes, *notes))


def _with_fault_checked(watched: Watched, fault: str | None) -> Watched:
    """Only now is the fault looked at: the diagnosis was made without it."""
    if fault is None or not watched.ok or fault in (finding.code for finding in watched.findings):
        return watched
    finding = CATALOGUE["fault-not-provoked"].finding(f"--fault {fault}")
    return replace(watched, findings=(finding, *watched.findings))
