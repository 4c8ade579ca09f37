"""Every native provider and device, listed by a worker that does nothing else."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from parity.records.errors import UnavailableError
from parity.records.jobs import Event
from parity.records.machine import Device, ProviderInfo
from parity.records.options import Options
from parity.records.serial import from_plain
from parity.targets.frames import wire
from parity.targets.native.target import start_native
from parity.targets.software import SYSTEM, AdapterChoice


@dataclass(frozen=True)
class Inventory:
    """The providers and devices of this machine. If the worker could list nothing, `events` says why."""

    providers: tuple[ProviderInfo, ...] = ()
    absences: tuple[dict[str, str], ...] = ()  # As native/sources.py words them.
    catalog: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    events: tuple[Event, ...] = ()


def take_inventory(options: Options) -> Inventory:
    try:
        setup = AdapterChoice(options.adapter).current  # So that it lists the adapter that a check takes.
    except UnavailableError:  # The other providers can still be listed.
        setup = SYSTEM
    worker = start_native("inventory.py", options.machine, setup)
    try:
        reply = worker.exchange(wire.Frame({"job": "list"}), options.timeout).header
    finally:
        worker.stop()
    if not reply["ok"]:
        return Inventory(events=tuple(Event(**event) for event in reply["events"]))
    found = reply["extra"]
    devices: dict[tuple[str, str, str, str], list[Device]] = {}
    for offer in found["offers"]:
        listed = devices.setdefault((offer["name"], offer["source"], offer["package"], offer["version"]), [])
        if offer["device"]:
            listed.append(from_plain(Device, offer["device"]))
    providers = [
        ProviderInfo(name, tuple(listed), source, package, version, "" if listed else "It finds no adapter.")
        for (name, source, package, version), listed in devices.items()
    ]
    absent = (each for each in found["absences"] if each["provider"])
    providers += [ProviderInfo(each["provider"], (), each["source"], note=each["why"]) for each in absent]
    return Inventory(tuple(providers), tuple(found["absences"]), found["catalog"], found["versions"])
