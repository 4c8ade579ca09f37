"""A real browser for the tests of pages. Every page fails its test on a console error or a request elsewhere."""

import contextlib
import functools
import http.server
import io
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from parity.targets.installed import find_browser
from parity.targets.software import SYSTEM
from parity.targets.web.chromium_flags import launch_flags

PATIENCE_MS = 300_000
# Ends a script, an attribute and a comment, and is markup that would make a request.
HOSTILE = "</script>\"'--><img src=x onerror=alert(1)>{{7*7}}"


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser(None), args=launch_flags(SYSTEM))


@contextlib.contextmanager
def opened(browser, url, **options):
    """A file may load nothing, and a served page only what lies under `url`'s origin."""
    context = browser.new_context(**options)
    context.set_default_timeout(PATIENCE_MS)
    problems, own = [], urlsplit(url)

    def on_request(request):
        where = urlsplit(request.url)
        allowed = request.url == url or (own.netloc and where[:2] == own[:2])
        if not allowed and where.scheme not in ("data", "blob"):
            problems.append(f"request: {request.url}")

    context.on("request", on_request)
    context.on("console", lambda message: message.type == "error" and problems.append(message.text))
    context.on("weberror", lambda error: problems.append(str(error.error)))
    page = context.new_page()
    page.goto(url)
    try:
        yield page
        assert page.locator("img").count() == 0
        assert problems == []
    finally:
        context.close()


def verdict_of(page):
    return page.wait_for_selector("#verdict[data-status]").get_attribute("data-status")


def downloaded(page, folder):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(folder / "downloaded.json")
    return folder / "downloaded.json"


class _Host(http.server.SimpleHTTPRequestHandler):
    """The handler of `python -m http.server`."""

    def log_message(self, *arguments):
        pass


class _PoorHost(_Host):
    def guess_type(self, path):
        return {".html": "text/html", ".js": "text/javascript"}.get(Path(path).suffix, "application/octet-stream")

    def translate_path(self, path):
        return super().translate_path("/hidden" if "/." in path else path)


def bad_link(*, drops=(), stalls=(), dead=(), bytes_per_second=2**23, poor=True):
    """A poor host behind a slow link. The first download of a file with one of these endings breaks off half way, or
    stops there. That of a `dead` one never begins. `asked` has each request's path and range.
    """
    host = _PoorHost if poor else _Host
    fates = {**dict.fromkeys(drops, "drop"), **dict.fromkeys(stalls, "stall")}

    class BadLink(host):
        asked = []  # noqa: RUF012

        def do_GET(self):
            self.asked.append((self.path, self.headers["Range"]))
            if self.path.endswith(dead):
                return
            if self.headers["Range"] and self.path.endswith(".wasm"):  # For other files it knows no ranges.
                start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
                rest = Path(self.translate_path(self.path)).read_bytes()[start:]
                self.send_response(206)
                self.send_header("Content-Length", str(len(rest)))
                self.send_header("Content-Range", f"bytes {start}-{start + len(rest) - 1}/{start + len(rest)}")
                self.end_headers()
                self.copyfile(io.BytesIO(rest), self.wfile)
            else:
                super().do_GET()

        def copyfile(self, source, sink):
            content = source.read()
            fate = next((fates.pop(ending) for ending in list(fates) if self.path.endswith(ending)), None)
            content = content[: len(content) // 2] if fate else content
            for start in range(0, len(content), bytes_per_second // 10):
                sink.write(content[start : start + bytes_per_second // 10])
                time.sleep(0.1)
            if fate == "stall":
                self.rfile.read(1)  # Until the browser hangs up.

    return BadLink


@contextlib.contextmanager
def static_host(folder, *, poor=True, host=None):
    """A `poor` one hides dotfiles, and knows as few types as the poorest hosts do."""
    handler = functools.partial(host or (_PoorHost if poor else _Host), directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "parity", "serve", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
