"""Apps for `parity watch`, on a server that can be told to misbehave."""

import json
import shutil
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from parity.checker import engine_of
from parity.records.options import Machine
from parity.targets.web.runtime import PINNED_VERSION, resolve
from parity.targets.web.visit import Plan
from parity.workflows.apps.watch import watch
from support import RELU, TESTS, build
from support.planted import wrong_shaders

APPS = TESTS / "apps"
WASM, GLUE = "ort/ort-wasm-simd-threaded.asyncify.wasm", "ort/ort-wasm-simd-threaded.asyncify.mjs"
BUNDLE = "ort/ort.webgpu.min.mjs"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}


@dataclass(frozen=True)
class Typed:
    """A file that is served under another type than its name asks for."""

    content: Path | bytes
    type: str


def dist(version=PINNED_VERSION):
    return resolve("wasm", version).bundle.parent


def app_files(model=RELU, **app):
    """By path: the app of apps/plain, with the runtime under ort/."""
    proto = build(model) if isinstance(model, str) else model
    return {
        **{path.name: path for path in (APPS / "plain").iterdir()},
        **{f"ort/{path.name}": path for path in dist().iterdir()},
        "app.json": json.dumps(app).encode(),
        "model.onnx": proto.SerializeToString(),
    }


def way_files(way, model=RELU, release=PINNED_VERSION, **app):
    """The app of apps/ways, which goes the way of that name."""
    runtime = {f"ort/{path.name}": path for path in dist(release).iterdir()}
    return app_files(model, way=way, **app) | {path.name: path for path in (APPS / "ways").iterdir()} | runtime


def wrong_files(model):
    """An app that runs the model once, with the options of options.js, on a runtime with the planted kernels."""
    files = way_files("runWithOptions", model) | {"options.js": options_file()}
    return files | {BUNDLE: wrong_shaders(files[BUNDLE]).encode()}


def options_file(*options):
    return f"export default {{ {', '.join(options)} }};".encode()


def wrong_build(folder):
    """A build of onnxruntime-web that has the planted kernels."""
    folder.mkdir()
    for name in (WASM, GLUE):
        shutil.copy(dist() / Path(name).name, folder)
    (folder / Path(BUNDLE).name).write_text(wrong_shaders(dist() / Path(BUNDLE).name), "utf-8")
    return folder


def write_folder(folder, files):
    """Of the runtime, only the default bundle's files."""
    for name, content in files.items():
        if not name.startswith("ort/") or name in (WASM, GLUE, BUNDLE):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    return folder


@contextmanager
def serving(files, headers=None, status=200):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/") or "index.html"
            entry = files.get(name)
            if entry is None:
                return self.send_error(404)
            if not isinstance(entry, Typed):
                entry = Typed(entry, _TYPES.get(Path(name).suffix, "application/octet-stream"))
            body = entry.content.read_bytes() if isinstance(entry.content, Path) else entry.content
            self.send_response(status)
            for key, value in {"Content-Type": entry.type, "Content-Length": len(body), **(headers or {})}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # A browser drops downloads that it has given up on.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def watched(shared, files, *, headers=None, fault=None, adapter="auto", capture=None, judge=None, **plan):
    """These apps never pause, so a short quiet is enough."""
    with serving(files, headers) as url:
        machine = Machine(fault=fault, adapter=adapter)
        return watch(shared, url, machine, Plan(**{"quiet": 0.6, **plan}), capture, judge and engine_of(judge))


def flagged(result):
    """The code and severity of each warning and error."""
    return [(finding.code, finding.severity) for finding in result.findings if finding.severity != "info"]


def browser(checker):
    """What holds the session's warm browser."""
    return engine_of(checker).pool.shared
