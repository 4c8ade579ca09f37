"""Serves a folder of the user's at the root of an origin of its own, since built apps use absolute paths."""

from __future__ import annotations

import contextlib
import logging
import mimetypes
import secrets
from pathlib import Path, PureWindowsPath

from aiohttp import web

from parity.records import file_list

# Isolated, so that a build with threads starts. `credentialless` still lets the page load from other sites.
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "credentialless",
    "Cache-Control": "no-store",
}
# Python's own table: Windows' registry can give .js a type that browsers refuse.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".cjs": "text/javascript",
    ".wasm": "application/wasm",
}


class Site:
    """Its token is its host name. Chromium resolves every name under .localhost to loopback, as a secure context."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = file_list.current()
        self._host = f"{secrets.token_hex(16)}.localhost"
        application = web.Application()
        application.router.add_get("/{path:.*}", self._serve)
        log = logging.getLogger("parity.server")
        self._runner = web.AppRunner(application, access_log=None, logger=log, shutdown_timeout=0.1)

    async def start(self) -> str:
        """Returns the origin."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://{self._host}:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        host = request.headers.get("Host", "").rsplit(":", 1)[0]
        if not secrets.compare_digest(host.encode(errors="replace"), self._host.encode()):
            raise web.HTTPForbidden(text="Foreign Host.")
        # Judged as text, and by Windows' wider rules: node_modules holds its packages behind links.
        wanted = PureWindowsPath(request.match_info["path"])
        if wanted.anchor or ".." in wanted.parts:
            raise web.HTTPNotFound
        path = self._folder.joinpath(*wanted.parts)
        path = path / "index.html" if path.is_dir() else path
        if not path.is_file():
            raise web.HTTPNotFound(headers=_HEADERS)
        with contextlib.suppress(file_list.FileClashError):  # The output is refused when it is to be written.
            self._files.add_input(path, "a file that the page loads")
        content_type = _TYPES.get(path.suffix.lower(), "application/octet-stream")
        return web.FileResponse(path, headers={**_HEADERS, "Content-Type": content_type})
