"""Puts the probe into every frame and worker of a browser, and keeps what they tell."""

from __future__ import annotations

import base64
import json
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parity.diagnose.findings import FAULTS
from parity.records.files import data_folder
from parity.records.jobs import Event
from parity.targets.web.devtools import DevTools
from parity.targets.web.server import templates

if TYPE_CHECKING:
    from playwright.async_api import Browser

# Each after those whose values it reads while it loads.
_MODULES = "hooks gpu wasm errors faults play outlet usage builds runtime raised start capture watch"
_FRAMES = ("page", "iframe")
_WORKERS = ("worker", "shared_worker", "service_worker")
_AUTO_ATTACH = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
_BLOB_NAME = re.compile(r"[\d-]{1,64}")
_WANTED_FILE = re.compile(r"(\.onnx|\.ort|/ort[\w.]*\.mjs)(\?|$)")  # A model, or a bundle of the runtime.
_NEEDED_FILE = re.compile(r"(\.onnx(_data\w*|\.data)?|\.ort|/ort[\w.-]*\.(mjs|wasm))(\?|$)")
_BLOCKED_SECONDS = 1.0  # Several missed beats.
_SLOW_SERVER_SECONDS = 15  # A request that waits longer is taken for a long poll.


def probe_script(settings: Mapping[str, Any]) -> str:
    texts = ((data_folder("web") / "probe" / f"{name}.js").read_text("utf-8") for name in _MODULES.split())
    sources = [re.sub(r"^(import .*|export )", "", text, flags=re.MULTILINE) for text in texts]
    return templates().get_template("watch.js.jinja").render(sources=sources, settings=settings)


@dataclass(frozen=True)
class PendingCall:
    what: str  # As the subject of a sentence.
    began: float


@dataclass
class Thread:
    """A page or worker in which the probe runs."""

    worker: bool
    heard: float = field(default_factory=time.monotonic)
    calls: list[PendingCall] = field(default_factory=list)  # The oldest first.

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self.heard

    @property
    def blocked(self) -> bool:
        return self.silent_for > _BLOCKED_SECONDS


class Observer:
    """Used on the loop's thread only. Bytes that the page sends become files in `blobs`."""

    def __init__(self, blobs: Path, settings: Mapping[str, Any]) -> None:
        self.events: list[Event] = []
        self.threads: dict[str, Thread] = {}
        self.active = time.monotonic()
        self.write_error: OSError | None = None
        self._blobs = blobs
        self._binding = f"parity_{secrets.token_hex(8)}"
        self._script = probe_script({**settings, "binding": self._binding})
        self._requests: dict[str, tuple[str, float]] = {}
        # Of a model or of the runtime's files: by request, each with the session that asked.
        self._downloads: dict[str, tuple[str, PendingCall]] = {}
        self._has_session = False
        self._targets: dict[str, str] = {}  # By session.
        self._usage: dict[str, tuple[int, ...]] = {}
        self._failed = False

    async def attach(self, browser: Browser) -> None:
        self._tools = await DevTools.connect(browser, self._on_event)
        await self._tools.send("Target.setAutoAttach", "", **_AUTO_ATTACH)

    async def detach(self) -> None:
        await self._tools.close()

    @property
    def quiet_for(self) -> float:
        now = time.monotonic()
        asking = any(now - since < _SLOW_SERVER_SECONDS for _, since in self._requests.values())
        if asking or self._awaited_downloads or any(thread.blocked for thread in self.threads.values()):
            self.active = now
        # Only up to each thread's last beat: one that has just frozen is not quiet.
        return min([now, *(thread.heard for thread in self.threads.values())]) - self.active

    @property
    def pending_calls(self) -> list[PendingCall]:
        """What the runtime is waiting for. After a failure it may wait for ever, and that says no more."""
        calls = [call for thread in self.threads.values() for call in thread.calls]
        return [] if self._failed else [*self._awaited_downloads, *calls]

    @property
    def _awaited_downloads(self) -> list[PendingCall]:
        """Once there is a session, a page may fetch files ahead of need, and leave them unread."""
        return [] if self._has_session or self._failed else [call for _, call in self._downloads.values()]

    def note(self, event: Event) -> None:
        self.events.append(event)
        self._has_session |= event.kind in ("create-end", "usage")
        self._failed |= event.kind in FAULTS

    def _on_event(self, name: str, told: dict[str, Any], session: str) -> None:
        if name == "Target.attachedToTarget":
            target = told["targetInfo"]
            # What was open before is not this page's, and a service worker is announced twice.
            if (session or told["waitingForDebugger"]) and target["targetId"] not in self._targets.values():
                self._targets[told["sessionId"]] = target["targetId"]
                self._prepare(told["sessionId"], target["type"])
            self._tools.send("Runtime.runIfWaitingForDebugger", told["sessionId"])
        elif name == "Target.detachedFromTarget":
            self.threads.pop(told["sessionId"], None)
            self._targets.pop(told["sessionId"], None)
            self._downloads = {key: each for key, each in self._downloads.items() if each[0] != told["sessionId"]}
        elif name == "Debugger.paused":
            self._tools.send("Runtime.evaluate", session, expression=self._script, disableBreaks=True)
            self._tools.send("Debugger.disable", session)  # This resumes it. A debugger would also slow wasm down.
        elif name == "Runtime.bindingCalled" and told["name"] == self._binding:
            self._from_probe(told["payload"], session)
        elif name == "Log.entryAdded":
            entry = told["entry"]
            if entry["level"] in ("error", "warning") and entry["source"] not in ("network", "worker"):
                self.note(Event("note", entry["text"]))
        elif name.startswith("Network."):
            self._follow_download(name.removeprefix("Network."), told, session)
            self._from_network(name.removeprefix("Network."), told)

    def _prepare(self, session: str, kind: str) -> None:
        send = self._tools.send
        if kind in (*_FRAMES, *_WORKERS):
            send("Runtime.enable", session)
            send("Runtime.addBinding", session, name=self._binding)
            send("Log.enable", session)
            send("Network.enable", session, maxTotalBufferSize=1, maxResourceBufferSize=1)
            send("Target.setAutoAttach", session, **_AUTO_ATTACH)
        if kind in _FRAMES:
            send("Page.enable", session)
            send("Page.addScriptToEvaluateOnNewDocument", session, source=self._script, runImmediately=True)
        elif kind in _WORKERS:
            # Its global scope is only half made yet, and touching it now crashes the page.
            send("Debugger.enable", session)
            send("Debugger.setInstrumentationBreakpoint", session, instrumentation="beforeScriptExecution")

    def _from_probe(self, payload: str, session: str) -> None:
        now = time.monotonic()
        if thread := self.threads.get(session):
            thread.heard = now
        if not payload.startswith("{"):
            name, _, data = payload.partition(" ")
            if _BLOB_NAME.fullmatch(name):
                self._keep(name, base64.b64decode(data))
            self.active = now
            return
        event = Event(**json.loads(payload))
        if event.kind == "beat":
            self._beat(event)
            return
        self.note(event)
        if event.kind != "console":  # A page may log for ever.
            self.active = now
        self._follow_thread(event, session, now)

    def _follow_thread(self, event: Event, session: str, now: float) -> None:
        """Keeps, for each of the page's threads, the calls into the runtime that have not come back."""
        thread = self.threads.get(session)
        # A frame of another process may have no timers to beat with, so it counts only once it uses the runtime.
        starts = event.kind == "scope" and (event.data["top"] or (event.data["worker"] and not event.data["pooled"]))
        if starts or (event.kind in ("wait", "runtime") and not thread):
            thread = self.threads[session] = Thread(worker=event.data.get("worker", False))
        if thread and event.kind in ("create", "run", "wait"):
            thread.calls.append(PendingCall(event.text or "A call into the runtime", now))
        elif thread and event.kind in ("create-end", "run-end", "wait-end"):
            del thread.calls[:1]

    def _keep(self, name: str, data: bytes) -> None:
        """An error must not leave here, as Playwright would print it and go on."""
        try:
            with (self._blobs / name).open("ab") as file:
                file.write(data)
        except OSError as error:
            self.write_error = self.write_error or error

    def _beat(self, beat: Event) -> None:
        before = self._usage.get(beat.data["scope"], (0, 0, 0))
        self._usage[beat.data["scope"]] = used = tuple(beat.data[key] for key in ("dispatches", "bytes", "tensors"))
        if used != before and used[0]:
            self.note(Event("usage", data=beat.data))
        # After a failure the runtime may leave a promise pending for ever.
        if used[0] != before[0] or (beat.data["waiting"] and not self._failed):
            self.active = time.monotonic()

    def _follow_download(self, name: str, told: dict[str, Any], session: str) -> None:
        if name == "requestWillBeSent" and _NEEDED_FILE.search(url := told["request"]["url"]):
            what = f"The download of {url.partition('?')[0]}"
            self._downloads[told["requestId"]] = (session, PendingCall(what, time.monotonic()))
        elif name in ("loadingFinished", "loadingFailed") or (name == "responseReceived" and _end_is_untold(told)):
            self._downloads.pop(told["requestId"], None)

    def _from_network(self, name: str, told: dict[str, Any]) -> None:
        if name == "requestWillBeSent" and told["request"]["url"].startswith("http"):
            self._requests[told["requestId"]] = (told["request"]["url"], time.monotonic())
        elif name == "dataReceived":
            self.active = time.monotonic()
        elif name in ("responseReceived", "loadingFailed", "loadingFinished") and told["requestId"] in self._requests:
            url, _ = self._requests.pop(told["requestId"])
            self.active = time.monotonic()
            if problem := _download_problem(told):
                self.note(Event("download", f"GET {url.partition('?')[0]} {problem}"))
            elif "response" in told and _WANTED_FILE.search(url):
                size = {key.lower(): value for key, value in told["response"]["headers"].items()}.get("content-length")
                self.note(Event("fetched", url.partition("?")[0], {"size": size}))


def _end_is_untold(told: Mapping[str, Any]) -> bool:
    """True for a response whose end may never be told: an error's, or a script's, which a new worker takes over."""
    return bool(told["response"]["status"] >= 400 or "javascript" in told["response"].get("mimeType", ""))


def _download_problem(told: Mapping[str, Any]) -> str | None:
    if "errorText" in told:
        reason = told.get("corsErrorStatus", {}).get("corsError") or told.get("blockedReason") or told["errorText"]
        return None if told.get("canceled") and reason == "net::ERR_ABORTED" else f"failed: {reason}"
    response = told.get("response", {})
    if response.get("status", 0) >= 400:
        return f"failed with status {response['status']}"
    return "was answered with text/html" if response.get("mimeType") == "text/html" else None
