"""A program that stands in front of the real llama-server: `llama_wrapper.py SETTINGS_FILE ARGUMENTS...`.

model: the file that it loads instead. gpu_model: the same, only where layers were asked on a GPU.
gpu_layers: prints what a build with a GPU prints when it has put so many there; the CPU still computes.
mute_starts: so many starts lose their log, as the real server's can when it exits.
fate: "dies" or "hangs", when the server has been given its third completion. pids: a file for the processes' ids.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

settings, arguments = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2:]
wants_gpu = arguments[arguments.index("-ngl") + 1] != "0"
if model := settings.get("model") or (wants_gpu and settings.get("gpu_model")):
    arguments[arguments.index("-m") + 1] = model
if wants_gpu and "gpu_layers" in settings:
    print("llama_prepare_model_devices: using device Vulkan0 (Some GPU (rev 2)) (0000:01:00.0) - 8000 MiB free")
    print(f"load_tensors: offloaded {settings['gpu_layers']}/3 layers to GPU")
    print("load_tensors:      Vulkan0 model buffer size =     0.45 MiB", flush=True)
fate = settings.get("fate") if wants_gpu or "gpu_layers" not in settings else None
with subprocess.Popen([settings["server"], *arguments], stderr=subprocess.PIPE) as server:
    with Path(settings["pids"]).open("a") as pids:
        print(os.getpid(), server.pid, file=pids)
    is_mute = len(Path(settings["pids"]).read_text().splitlines()) <= settings.get("mute_starts", 0)
    completions = 0
    for line in server.stderr:
        if not is_mute:
            os.write(2, line)
        completions += b"processing task" in line
        if fate and completions == 3:
            (server.kill if fate == "dies" else psutil.Process(server.pid).suspend)()
sys.exit(abs(server.returncode))
