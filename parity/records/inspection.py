"""What `parity inspect` gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from parity.records.results import Finding
from parity.records.serial import Document

BuildProvider = Literal["webgpu", "jsep", "cpu"]


@dataclass(frozen=True)
class Inspection(Document):
    kind: ClassVar = "inspect"

    path: str
    size: int
    asyncify: bool
    jspi: bool
    threads: bool
    simd: bool
    providers: tuple[BuildProvider, ...]
    findings: tuple[Finding, ...]
    version: str | None = None  # Of ONNX Runtime.
    glue: str | None = None  # The script that was read with it.
