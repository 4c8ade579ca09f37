"""The native worker: `python worker.py SETTINGS_JSON`. It needs numpy and onnxruntime, and nothing of parity."""

from __future__ import annotations

import json
import sys

from serving import require_runtime, serve


def start() -> object:
    settings = json.loads(sys.argv[1])
    sys.path[1:1] = settings.get("import_path", ())
    require_runtime()
    from sessions import Sessions

    return Sessions(settings)


if __name__ == "__main__":
    serve(start)
