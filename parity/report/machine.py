"""The terminal report of `parity doctor`."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from parity.records.limits import size_text
from parity.records.machine import Device, Examination, PlayableDevice
from parity.records.profiles import STORAGE_BUFFERS
from parity.records.results import Adapter
from parity.report.devices import PLAYED
from parity.report.sections import findings_section, section
from parity.report.text import line, marked, paragraph, table
from parity.report.wording import adapter_text

_FEATURES = ("shader-f16", "subgroups", "timestamp-query")
_LIMITS = ("maxBufferSize", "maxStorageBufferBindingSize")


def lines(found: Examination) -> Iterator[Text]:
    yield line(("This machine " + ("is ready." if found.exit_code == 0 else "is not ready."), "bold"))
    rows = ((t.id, marked(t.status), *_adapter_cells(t.adapter)) for t in found.targets)
    yield from section("A tiny model on each side", table(("target", "status", *_ADAPTER_HEAD), rows))
    browsers = [
        (
            f"{b.name} (in use)" if b.default else b.name,
            b.version or "-",
            marked(b.status or "-"),
            *_adapter_cells(b.adapter),
            b.path,
        )
        for b in found.browsers
    ]
    head = ("browser", "version", "status", *_ADAPTER_HEAD, "path")
    yield from section("Browsers", table(head, browsers) if browsers else [line("  none found")])
    yield from section("Devices that --as plays", _profile_lines(found))
    yield from section("Native providers", provider_lines(found))
    yield from section("Native devices", device_lines(found))
    versions = ", ".join(f"{name} {version}" for name, version in found.versions.items())
    yield from section(
        "Versions", [line("  ", versions), line(f"  cache: {found.cache} ({size_text(found.cache_bytes)})")]
    )
    yield from findings_section(found.findings)


def _profile_lines(found: Examination) -> Iterator[Text]:
    if not found.profiles:
        return
    head = ("name", "is", "largest buffer, binding", "buffers", "without")
    title, *rows = table(head, map(_profile_cells, found.profiles))
    yield title
    for row, device in zip(rows, found.profiles, strict=True):
        yield row
        gaps = f"cannot play {', '.join(device.cannot_play)}" if device.cannot_play else "plays all of it"
        yield from paragraph((f"this adapter {gaps}", "dim"), indent=4, hanging=6)
    yield line((f"  {PLAYED}", "dim"))


def _profile_cells(device: PlayableDevice) -> tuple[str, ...]:
    sizes = ", ".join(size_text(device.limits[name]) if name in device.limits else "-" for name in _LIMITS)
    buffers = str(device.limits.get(STORAGE_BUFFERS, "-"))
    return device.name, device.about, sizes, buffers, ", ".join(device.without) or "-"


def provider_lines(found: Examination) -> Iterator[Text]:
    rows = (
        (p.name, p.source, p.package or "-", p.version or "-", ", ".join(d.type for d in p.devices) or "none")
        for p in found.providers
    )
    return table(("provider", "source", "package", "version", "devices"), rows)


def device_lines(found: Examination) -> Iterator[Text]:
    offered: dict[Device, list[str]] = {}
    for provider in found.providers:
        for device in provider.devices:
            offered.setdefault(device, []).append(f"{provider.name}@{provider.source}")
    rows = (
        (d.type, d.vendor or "-", d.id, d.luid or "-", d.description or "-", ", ".join(names))
        for d, names in offered.items()
    )
    return table(("type", "vendor", "id", "LUID", "description", "providers"), rows)


_ADAPTER_HEAD = ("adapter", "features", "largest buffer, binding")


def _adapter_cells(adapter: Adapter | None) -> tuple[str, str, str]:
    """The features and limits that matter to models. The JSON has all."""
    if adapter is None:
        return "-", "-", "-"
    features = ", ".join(name for name in _FEATURES if name in adapter.features)
    limits = ", ".join(size_text(adapter.limits[name]) for name in _LIMITS if name in adapter.limits)
    return adapter_text(adapter), features or "-", limits or "-"
