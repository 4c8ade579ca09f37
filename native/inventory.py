"""A worker that lists every provider and device: `python inventory.py SETTINGS_JSON`, with the one job `list`."""

from __future__ import annotations

import json
import platform
import sys
from dataclasses import asdict
from typing import Any

from serving import require_runtime, serve
from wire import Frame


class InventoryJobs:
    def __init__(self) -> None:
        require_runtime()
        import onnxruntime as ort
        import providers
        from adapters import Adapters
        from sources import WEBGPU, Sources

        settings = json.loads(sys.argv[1])
        sources = Sources()
        providers.add_all(settings, sources)
        adapters = Adapters(settings, sources.offers)
        offers = []
        for listed in sources.offers:
            offer = providers.as_really_run(listed, adapters)
            device = offer.described()
            if offer.provider == WEBGPU and adapters.on_vulkan({}):
                device = _first_adapter(offer.kind, adapters.found({}))
            names = {"name": offer.provider, "source": offer.source, "package": offer.package}
            offers.append({**names, "version": offer.version, "device": device})
        self._listing: dict[str, Any] = {
            "offers": offers,
            "absences": [asdict(absence) for absence in sources.absences],
            "catalog": sources.catalog,
            "versions": {"onnxruntime": ort.__version__, "native python": platform.python_version()},
        }
        sources.unregister()

    def list(self, job: Frame) -> Frame:
        return Frame({"extra": self._listing})


def _first_adapter(kind: str, adapters: list[dict[str, Any]]) -> dict[str, Any]:
    """The adapter that WebGPU will use, as a device. Empty if there is none."""
    if not adapters:
        return {}
    return {"type": kind, **{key: adapters[0][key] for key in ("description", "vendor", "id")}}


if __name__ == "__main__":
    serve(InventoryJobs)
