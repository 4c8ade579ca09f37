"""A server on the loopback that answers as Hugging Face does, and can be told to fail."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY = "owner/model"
_COMMIT = "c" * 40
GATED = (
    401,
    {
        "X-Error-Code": "GatedRepo",
        "X-Error-Message": f"Access to {REPOSITORY} is restricted. {'It needs a grant. ' * 20}Please log in.",
    },
)
ABSENT = (401, {"X-Error-Code": "RepoNotFound"})
DOWN = (503, {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self._answer()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self):
        files = self.server.files
        if self.server.failure:
            return *self.server.failure, b""
        if "/tree/" in self.path:
            listed = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            return 200, {}, json.dumps(listed).encode()
        if self.path.startswith("/api/"):
            about = {"id": REPOSITORY, "sha": _COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return 200, {}, json.dumps(about).encode()
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": _COMMIT}, b""
        return 200, {"X-Repo-Commit": _COMMIT, "ETag": hashlib.sha256(files[name]).hexdigest()}, files[name]

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_hub(files):
    """Set its `failure` to one of those above."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = files
        server.failure = None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
