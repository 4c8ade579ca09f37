"""What llama.cpp's log says about a model that it loaded, in the browser and natively."""

from __future__ import annotations

import re
from collections.abc import Iterable

from parity.records.jobs import Event
from parity.records.results import Adapter, CpuNode, Placement

_OFFLOADED = re.compile(r"offloaded (\d+)/(\d+) layers to GPU")
_BUFFER = re.compile(r"(\S+) model buffer size")
_HOST_BUFFER = re.compile(r"CPU\w*|\w+_Host|AMX|BLAS")
_DEVICE = re.compile(r"using device (\S+) \((.*?)\)(?: \([^()]*\))? - \d+ MiB free")
_SOFTWARE = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)
_LOAD_ERROR = re.compile(r"error loading model: (.*)|gguf_init_from_\w+: (.*)")


def layer_placement(events: Iterable[Event], layers: int, provider: str) -> Placement:
    """How many layers llama.cpp put on the GPU, and which it left on the CPU."""
    log = _text(events)
    counts = _OFFLOADED.findall(log)
    on_gpu, total = map(int, counts[-1]) if counts else (0, layers)
    # Some builds say "offloaded" with no GPU at all, so it counts only if weights lie in a GPU's buffer.
    if all(_HOST_BUFFER.fullmatch(name) for name in _BUFFER.findall(log)):
        on_gpu = 0
    # llama.cpp fills the GPU from the last layer down.
    left = tuple(CpuNode(f"layer {number}", "layer", "forced") for number in range(total - on_gpu))
    return Placement(on_gpu, len(left), left, provider)


def device_in_log(events: Iterable[Event]) -> Adapter | None:
    names = [description for _, description in _DEVICE.findall(_text(events))]
    description = ", ".join(dict.fromkeys(names))
    return Adapter(description, bool(_SOFTWARE.search(description))) if names else None


def load_error(events: Iterable[Event]) -> str | None:
    """Why llama.cpp refused the file."""
    match = _LOAD_ERROR.search(_text(events))
    return match and (match[1] or match[2]).strip()


def _text(events: Iterable[Event]) -> str:
    return "\n".join(event.text for event in events)
