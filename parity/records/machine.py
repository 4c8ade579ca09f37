"""What `parity doctor` finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from parity.records.results import Adapter, Finding
from parity.records.serial import Document
from parity.records.status import EXIT_CODES, Status, worst


@dataclass(frozen=True)
class Device:
    type: str  # cpu, gpu or npu.
    vendor: str = ""
    id: str = ""  # The PCI vendor and device, in hexadecimal.
    description: str = ""
    luid: str | None = None


@dataclass(frozen=True)
class ProviderInfo:
    """One provider from one source. With no devices, `note` says why."""

    name: str
    devices: tuple[Device, ...]
    source: str
    package: str = ""
    version: str = ""
    note: str = ""


@dataclass(frozen=True)
class Trial:
    """A tiny model on one target."""

    id: str
    status: Status
    adapter: Adapter | None = None
    runtime: str = ""


@dataclass(frozen=True)
class BrowserInfo:
    name: str
    path: str
    version: str = ""
    adapter: Adapter | None = None
    status: Status | None = None  # Of the tiny model.
    default: bool = False  # Whether checks use it.


@dataclass(frozen=True)
class PlayableDevice:
    """A device that `--as` takes."""

    name: str
    about: str
    limits: dict[str, int]
    without: tuple[str, ...]
    info: dict[str, str]
    cannot_play: tuple[str, ...]  # What of it the browser's adapter lacks, in words.


@dataclass(frozen=True)
class Examination(Document):
    kind: ClassVar = "doctor"

    providers: tuple[ProviderInfo, ...]
    findings: tuple[Finding, ...] = ()
    browsers: tuple[BrowserInfo, ...] = ()
    targets: tuple[Trial, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    cache: str = ""
    cache_bytes: int = 0
    profiles: tuple[PlayableDevice, ...] = ()

    @property
    def exit_code(self) -> int:
        if self.targets:
            return EXIT_CODES[worst(target.status for target in self.targets)]
        return EXIT_CODES["match" if self.providers else "untestable"]
