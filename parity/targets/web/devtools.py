"""A DevTools connection of our own to Playwright's browser.

Playwright resumes each new worker at once, and cannot run a script in it first. A second client that also asks new
targets to wait holds them until it has done so. This one is tunnelled through Playwright's pipe, so no port is opened.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playwright.async_api import Browser, CDPSession

Listener = Callable[[str, dict[str, Any], str], None]  # Gets the event's name, its parameters and its session.


class DevTools:
    def __init__(self, pipe: CDPSession, tunnel: str, listener: Listener) -> None:
        self._pipe = pipe
        self._tunnel = tunnel
        self._listener = listener
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[None]] = {}
        self._sending: set[asyncio.Task[None]] = set()
        pipe.on("Target.receivedMessageFromTarget", self._receive)

    @classmethod
    async def connect(cls, browser: Browser, listener: Listener) -> DevTools:
        pipe = await browser.new_browser_cdp_session()
        own = (await pipe.send("Target.getTargetInfo"))["targetInfo"]["targetId"]
        attached = await pipe.send("Target.attachToTarget", {"targetId": own, "flatten": False})
        return cls(pipe, attached["sessionId"], listener)

    def send(self, method: str, session: str = "", **parameters: Any) -> asyncio.Future[None]:
        """Commands go out in order. The future is done when the target has answered, whatever it said."""
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **({"sessionId": session} if session else {})}
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._post(json.dumps(message)))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
        return answer

    async def _post(self, message: str) -> None:
        from playwright.async_api import Error

        with contextlib.suppress(Error):  # The browser is gone, which the page's own events tell.
            await self._pipe.send("Target.sendMessageToTarget", {"sessionId": self._tunnel, "message": message})

    def _receive(self, envelope: dict[str, Any]) -> None:
        message = json.loads(envelope["message"])
        if "method" in message:
            self._listener(message["method"], message.get("params", {}), message.get("sessionId", ""))
        elif (answer := self._answers.pop(message.get("id"), None)) and not answer.done():
            answer.set_result(None)

    async def close(self) -> None:
        await self._pipe.detach()
