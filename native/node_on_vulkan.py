"""`python node_on_vulkan.py SETTINGS_JSON` settles the Vulkan driver, as for the native worker, and becomes Node's."""

from __future__ import annotations

import ctypes.util
import json
import os
import sys
from pathlib import Path

import vulkan

if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    settings["replies"] = os.dup(1)
    os.set_inheritable(settings["replies"], True)
    os.dup2(2, 1)  # Libraries print, and must not write into the protocol.
    settings["adapters"] = sorted(
        vulkan.prepare(settings["swiftshader"], settings["adapter"]), key=lambda each: each["software"]
    )
    if settings["swiftshader"] and not ctypes.util.find_library("vulkan"):
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(Path(settings["swiftshader"]).parent)]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    worker = Path(__file__).with_name("node_worker.mjs")
    os.execv(settings["node"], [settings["node"], worker, json.dumps(settings)])
