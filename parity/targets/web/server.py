"""The loopback server. It needs its token, checks `Host`, and serves only what was registered.

aiohttp takes as long to import as a browser to start, so the port is opened at once and answered a moment later.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from parity.records.errors import UsageError
from parity.records.files import data_folder
from parity.targets.shared import Shared
from parity.targets.web.loop import Loop

if TYPE_CHECKING:
    from aiohttp import web

Handler = Callable[["web.Request", str], Awaitable["web.StreamResponse"]]
_ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LASTING = {"Cache-Control": "private, max-age=86400, immutable"}
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_TYPES |= {".css": "text/css", ".html": "text/html", ".json": "application/json"}
# A page that is closed in the middle of a request is routine here.
_log = logging.getLogger("parity.server")
_log.addHandler(logging.NullHandler())


class Server:
    """Each `add_` method returns the path of what it registered. Any thread may call them."""

    def __init__(self, loop: Loop, port: int = 0) -> None:
        self.loop = loop
        self._token = secrets.token_urlsafe(24)
        self._handlers: dict[str, Handler] = {}
        self._tickets: dict[str, str] = {}
        self._paths: dict[Path, str] = {}
        self._numbers = itertools.count()
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.") from error
        self._started = loop.submit(self._start())
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.web = self.add_folder(data_folder("web"), lasting=True)

    @staticmethod
    def of(shared: Shared) -> Server:
        return shared.get(Server, lambda: Server(shared.get(Loop, Loop)))

    def add_handler(self, handler: Handler) -> str:
        """The handler gets the request, and the rest of its path."""
        name = str(next(self._numbers))
        self._handlers[name] = handler
        return f"/{self._token}/{name}"

    def add_ticket(self, path: str) -> str:
        """Leads to `path` once. For a command line, which other users of the machine can read."""
        ticket = secrets.token_urlsafe(24)
        self._tickets[ticket] = path
        return f"/{ticket}"

    def remove(self, path: str) -> None:
        self._handlers.pop(path.rpartition("/")[2], None)

    def add_file(self, path: Path) -> str:
        return self._add_files(path, lambda: {"": path}, {})

    def add_folder(self, folder: Path, *, lasting: bool = False) -> str:
        """The files that are in it now. If they are `lasting`, a browser need not ask for them again."""
        headers = _LASTING if lasting else {}
        return self._add_files(folder, lambda: _files_in(folder), headers)

    def add_page(self, template: str, **values: Any) -> str:
        return self.add_html(templates().get_template(template).render(web=self.web, **values))

    def add_html(self, text: str) -> str:
        async def handle(request: web.Request, rest: str) -> web.StreamResponse:
            from aiohttp import web

            if rest:
                raise web.HTTPNotFound
            return web.Response(text=text, content_type="text/html")

        return self.add_handler(handle)

    def _add_files(self, key: Path, list_files: Callable[[], dict[str, Path]], headers: dict[str, str]) -> str:
        if key not in self._paths:
            files = list_files()

            async def handle(request: web.Request, rest: str) -> web.StreamResponse:
                from aiohttp import web

                if rest not in files or not files[rest].is_file():
                    raise web.HTTPNotFound
                content_type = _TYPES.get(files[rest].suffix, "application/octet-stream")
                return web.FileResponse(files[rest], headers={**headers, "Content-Type": content_type})

            self._paths[key] = self.add_handler(handle)
        return self._paths[key]

    async def _start(self) -> web.AppRunner:
        await asyncio.to_thread(import_module, "aiohttp.web")
        from aiohttp import web

        application = web.Application(client_max_size=2**28)
        application.router.add_route("*", "/{path:.*}", self._dispatch)
        application.on_response_prepare.append(_isolate)
        runner = web.AppRunner(
            application,
            access_log=None,
            logger=_log,
            shutdown_timeout=0.1,
            handler_cancellation=True,
            read_bufsize=2**22,
        )
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        return runner

    async def _dispatch(self, request: web.Request) -> web.StreamResponse:
        from aiohttp import web

        token, name, rest = [*request.match_info["path"].split("/", 2), "", ""][:3]
        host = request.headers.get("Host", "")
        # Any port passes, since a tunnel may come in on another.
        if host.rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(text="Foreign Host.")
        # Browsers let any site open a WebSocket, and only say which it is.
        if "Upgrade" in request.headers and request.headers.get("Origin", f"//{host}").partition("//")[2] != host:
            raise web.HTTPForbidden(text="Foreign Origin.")
        if path := self._tickets.pop(token, None):
            raise web.HTTPFound(path)
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the whole URL that parity printed.")
        if name not in self._handlers:
            raise web.HTTPNotFound
        return await self._handlers[name](request, rest)

    def close(self) -> None:
        self.loop.call(self._started.result().cleanup())


def _files_in(folder: Path) -> dict[str, Path]:
    return {file.relative_to(folder).as_posix(): file for file in folder.rglob("*")}


async def _isolate(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_ISOLATION)
    response.headers.setdefault("Cache-Control", "no-store")


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(data_folder("web") / "templates")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
