"""Without Chromium's sandbox, a page that breaks the browser has the user's rights. So it shows only local pages."""

from __future__ import annotations

import contextlib
import ipaddress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from playwright.async_api import Browser, CDPSession


def is_loopback(url: str) -> bool:
    parts = urlsplit(url)
    if "\\" in parts.netloc:  # A browser ends the host there, and Python does not.
        return False
    host = (parts.hostname or "").removesuffix(".")
    if host == "localhost" or host.endswith(".localhost"):  # Chromium asks no DNS server about these.
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified  # Development servers print 0.0.0.0.


def refusal(url: str, no_sandbox: str | None) -> str:
    return (
        f"{url} was not opened: it is not on this machine, and {no_sandbox}. "
        "Run as an ordinary user where the sandbox starts, or pass --allow-no-sandbox if you trust the page."
    )


class Fence:
    """Keeps other machines' pages out of every window and frame, by whatever redirect or link they come."""

    def __init__(self) -> None:
        self.kept_out: list[str] = []
        self._session: CDPSession | None = None

    async def put_up(self, browser: Browser) -> None:
        self._session = await browser.new_browser_cdp_session()
        self._session.on("Fetch.requestPaused", self._decide)
        await self._session.send("Fetch.enable", {"patterns": [{"urlPattern": "http*", "resourceType": "Document"}]})

    async def take_down(self) -> None:
        session = self._session
        self._session = None
        if session:
            await session.detach()

    async def _decide(self, paused: dict[str, Any]) -> None:
        from playwright.async_api import Error

        if self._session is None:
            return
        url = paused["request"]["url"]
        request = {"requestId": paused["requestId"]}
        with contextlib.suppress(Error):  # The page has gone meanwhile.
            if is_loopback(url):
                await self._session.send("Fetch.continueRequest", request)
            else:
                self.kept_out.append(url)
                await self._session.send("Fetch.failRequest", {**request, "errorReason": "Aborted"})
