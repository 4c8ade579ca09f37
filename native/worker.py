"""The native worker: `python worker.py SETTINGS_JSON`. It needs numpy and onnxruntime, and nothing of parity."""

from __future__ import annotations

import json
import os
import sys

from serving import Handler, UnavailableError, serve


def start() -> Handler:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import providers
        import sessions
    except ImportError as error:
        fix = f"{sys.executable} -m pip install numpy onnxruntime"
        raise UnavailableError("no-provider", f"The runtime cannot be imported: {error}.", fix) from error
    return sessions.Sessions(providers.choose(json.loads(sys.argv[1])))


if __name__ == "__main__":
    serve(start)
