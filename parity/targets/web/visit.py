"""One visit to the user's page: open it, click, and wait until there is no more to see."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from parity.diagnose.findings import FAULTS
from parity.records.errors import UnavailableError, UsageError
from parity.records.jobs import Event
from parity.targets.web import sandbox
from parity.targets.web.chromium import Chromium, launch_seconds
from parity.targets.web.observer import Observer

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Page

_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 10
_STUCK_SECONDS = 5.0
_IDLE_FACTOR = 2.5  # A page that has done nothing yet may be about to, so it gets longer.
_WORK = ("run-end", "usage", *FAULTS)


@dataclass(frozen=True)
class Plan:
    clicks: tuple[str, ...] = ()
    wait: float | None = None  # Watch for so long, in place of until the page is quiet.
    timeout: float = 60.0
    quiet: float = 2.0  # So many seconds with no download, no call into the runtime and no GPU work. May be infinite.
    allow_no_sandbox: bool = False  # Pages of other machines may be opened without the sandbox.


class Visit:
    """The deadline is kept out here, since a frozen page stops its own timers and Playwright's waits."""

    def __init__(self, observer: Observer, plan: Plan) -> None:
        self._observer = observer
        self._plan = plan
        self._deadline = math.inf
        self._fence = sandbox.Fence()
        self.over = False  # The page is gone, or the user has seen enough.
        self.notes: list[str] = []

    async def run(self, chromium: Chromium, url: str, *, headed: bool) -> None:
        from playwright.async_api import Error

        self._require_safe(url, chromium.no_sandbox)
        browser = await chromium.browser(self._plan.timeout)
        self._require_safe(url, chromium.no_sandbox)  # Only the launch tells for certain.
        if chromium.no_sandbox and not self._plan.allow_no_sandbox:
            await self._fence.put_up(browser)
        await self._observer.attach(browser)
        # A development server's certificate is seldom signed.
        context = await browser.new_context(ignore_https_errors=sandbox.is_loopback(url), no_viewport=headed)
        try:
            page = await self._new_page(context)
            page.on("crash", lambda _: self._end("The page crashed."))
            page.on("close", lambda _: self._end(None if headed else "The page was closed, or the browser was killed."))
            if headed:
                page.on("dialog", lambda _: None)  # Left for the user to answer.
            self._deadline = time.monotonic() + self._plan.timeout
            await self._open(page, url, chromium.no_sandbox)
            await self._watch(page)
            if self._observer.write_error:
                raise self._observer.write_error
            if self._fence.kept_out:
                self.notes.append(sandbox.refusal(self._fence.kept_out[0], chromium.no_sandbox))
        finally:
            self.over = True
            for closing in (self._observer.detach, context.close, self._fence.take_down):
                with contextlib.suppress(Error, TimeoutError):
                    await asyncio.wait_for(closing(), _CLOSE_SECONDS)

    def _require_safe(self, url: str, no_sandbox: str | None) -> None:
        if no_sandbox and not (self._plan.allow_no_sandbox or sandbox.is_loopback(url)):
            raise UsageError(sandbox.refusal(url, no_sandbox))

    async def _new_page(self, context: BrowserContext) -> Page:
        """Playwright waits without end for a page whose renderer died as it started. So there is one more try."""
        from playwright.async_api import Error

        seconds = launch_seconds(self._plan.timeout)
        for _ in range(2):
            with contextlib.suppress(Error, TimeoutError):
                return await asyncio.wait_for(context.new_page(), seconds)
        message = "The browser started, and twice crashed or stalled as it opened a page."
        raise UnavailableError("no-browser", message, "See that it has enough memory, and room for temporary files.")

    def _end(self, crash: str | None) -> None:
        if crash and not self.over:
            self._observer.note(Event("crash", crash))
        self.over = True

    async def _open(self, page: Page, url: str, no_sandbox: str | None) -> None:
        from playwright.async_api import Error, TimeoutError

        patience = min(self._plan.timeout, 300)
        try:
            response = await page.goto(url, wait_until="commit", timeout=patience * 1e3)
        except TimeoutError as error:
            raise UsageError(f"{url} did not answer in {patience:g} s.") from error
        except Error as error:
            if self._fence.kept_out:  # It was redirected.
                raise UsageError(sandbox.refusal(self._fence.kept_out[0], no_sandbox)) from error
            reason = error.message.splitlines()[0].removeprefix("Page.goto: ").partition(" at http")[0]
            raise UsageError(f"{url} does not answer with a page: {reason}. Is its server running?") from error
        if response and response.status >= 400:
            raise UsageError(f"{url} answers with status {response.status}, not with a page.")

    async def _watch(self, page: Page) -> None:
        for selector in self._plan.clicks:
            if not await self._click(page, selector):
                break
        self._observer.active = time.monotonic()
        if self._plan.wait is None:
            ended = await self._until(self._is_quiet)
        else:
            end = time.monotonic() + self._plan.wait
            ended = await self._until(lambda: self._has_settled_since(end))
        if not ended:
            self._timed_out()

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """False if the deadline came first."""
        while not (self.over or self._observer.write_error or condition()):
            if time.monotonic() >= self._deadline:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True

    def _has_settled_since(self, moment: float) -> bool:
        """True once the moment has passed, the page answers, and all that the runtime began before it has ended."""
        frozen = any(thread.blocked and not thread.worker for thread in self._observer.threads.values())
        pending = any(call.began < moment for call in self._observer.pending_calls)
        return time.monotonic() >= moment and not frozen and not pending

    def _is_quiet(self) -> bool:
        quiet_for = self._observer.quiet_for
        needed = self._plan.quiet
        return quiet_for >= needed and (quiet_for >= needed * _IDLE_FACTOR or self._has_seen(*_WORK))

    def _has_seen(self, *kinds: str) -> bool:
        return any(event.kind in kinds for event in self._observer.events)

    async def _click(self, page: Page, selector: str) -> bool:
        # An app often adds its handler only once the model is loaded, and an earlier click would be lost.
        latest = time.monotonic() + min(self._plan.timeout / 3, 60)
        self._observer.active = time.monotonic()
        await self._until(lambda: self._observer.quiet_for >= min(self._plan.quiet, 1.5) or time.monotonic() > latest)
        click = asyncio.create_task(page.locator(selector).first.click(timeout=0))
        await self._until(lambda: click.done() or self._observer.quiet_for >= _STUCK_SECONDS)
        click.cancel()
        failure = (await asyncio.gather(click, return_exceptions=True))[0]
        if failure is None:
            return True
        if self._observer.write_error:
            return False
        frozen = any(thread.blocked for thread in self._observer.threads.values())
        if self.over or frozen or self._has_seen(*FAULTS):  # That is the cause, and the click only its effect.
            if not frozen:
                self.notes.append(f"--click {selector} did not complete.")
            return False
        reason = str(failure).partition("\n")[0] or "no such element became visible and enabled"
        raise UsageError(f"Cannot click '{selector}': {reason.removeprefix('Locator.click: ').rstrip('.')}.")

    def _timed_out(self) -> None:
        """A page that works without end, as on a camera's frames, has not failed."""
        limit = self._plan.timeout
        worked = self._has_seen("run-end", "usage")
        busy = self._observer.quiet_for < min(self._plan.quiet, limit / 4)
        why = self._what_is_stuck(min(_STUCK_SECONDS, limit / 4), worked=worked)
        if not why and busy and not worked and self._plan.quiet < math.inf:
            why = "The page was still loading"
        if why:
            self._observer.note(Event("timeout", f"{why} when the limit of {limit:g} s was reached."))
        elif busy:
            self.notes.append(f"The page was still at work after {limit:g} s. --wait SECONDS ends sooner.")

    def _what_is_stuck(self, seconds: float, *, worked: bool) -> str | None:
        """The thread that has been frozen, or else the call that has been pending, for longer than that."""
        for thread in self._observer.threads.values():
            if thread.silent_for > seconds and (thread.calls or not (thread.worker and worked)):
                return f"{'A worker' if thread.worker else 'The page'} had been frozen for {thread.silent_for:.0f} s"
        for call in self._observer.pending_calls:
            waited = time.monotonic() - call.began
            if waited > seconds:
                return f"{call.what} had been under way for {waited:.0f} s"
        return None
