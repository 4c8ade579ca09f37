"""A worker that lists every provider and device: `python inventory.py SETTINGS_JSON`, with the one job `list`."""

from __future__ import annotations

import json
import platform
import sys
from dataclasses import asdict
from typing import Any

from serving import require_runtime, serve
from wire import Frame

_NAMING = ("description", "vendor", "id")


class Inventory:
    def __init__(self) -> None:
        require_runtime()
        import onnxruntime as ort
        import providers
        from adapters import Adapters
        from sources import WEBGPU, Sources

        settings, sources = json.loads(sys.argv[1]), Sources()
        providers.add_all(settings, sources)
        adapters = Adapters(settings, sources.offers)
        offers = []
        for offer in (providers.as_really_run(each, adapters) for each in sources.offers):
            device = offer.described()
            if offer.provider == WEBGPU and adapters.on_vulkan({}):
                found = adapters.found({})
                device = {"type": offer.kind} | {key: found[0][key] for key in _NAMING} if found else {}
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


if __name__ == "__main__":
    serve(Inventory)
