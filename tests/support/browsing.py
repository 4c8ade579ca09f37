"""A real browser for the tests of pages. Every page fails its test on a console error or a request elsewhere."""

import contextlib
import functools
import http.server
import subprocess
import sys
import threading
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
    extensions_map = {".mjs": "application/octet-stream", ".js": "text/javascript"}  # noqa: RUF012


@contextlib.contextmanager
def static_host(folder, *, poor=True):
    """A `poor` one knows as few types as the poorest hosts do."""
    handler = functools.partial(_PoorHost if poor else _Host, directory=folder)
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
