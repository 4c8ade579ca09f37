"""The worker of the target `genai`: `python genai_worker.py SETTINGS_JSON`. It also needs onnxruntime-genai."""

from __future__ import annotations

import json
import sys

from serving import WorkerUnavailableError, require_runtime, serve


def start() -> object:
    require_runtime()
    try:
        from genai_loops import GenaiLoops
    except ImportError as error:
        fix = f'{sys.executable} -m pip install "webgpu-parity[genai]"'
        raise WorkerUnavailableError("no-provider", f"onnxruntime-genai cannot be imported: {error}.", fix) from error
    return GenaiLoops(json.loads(sys.argv[1]))


if __name__ == "__main__":
    serve(start)
