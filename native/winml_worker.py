"""The Windows ML worker: `python winml_worker.py SETTINGS_JSON`. It needs only numpy and windowsml."""

from __future__ import annotations

import json
import os
import sys

from serving import Handler, WorkerUnavailableError, serve


def start() -> Handler:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    settings = json.loads(sys.argv[1])
    try:
        import winml_stages
    except (ImportError, OSError) as error:
        if sys.platform != "win32":
            fix = "Run this target on Windows 11. Here, -t native runs the same ONNX Runtime."
            raise WorkerUnavailableError("no-provider", "Windows ML exists only on Windows.", fix) from error
        fix = f'{sys.executable} -m pip install numpy "windowsml[with-ort]=={settings["version"]}"'
        message = f"Windows ML's Runtime API cannot be imported: {error}."
        raise WorkerUnavailableError("no-provider", message, f"{fix}, in an environment for --native-python") from error
    return winml_stages.Stages(settings)


if __name__ == "__main__":
    serve(start)
