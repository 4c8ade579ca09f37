"""From a run's evidence to findings. It sees evidence alone."""

from __future__ import annotations

import re
from collections.abc import Iterable

from parity.diagnose.catalogue import CATALOGUE
from parity.records.jobs import Event
from parity.records.results import Adapter, Finding

_FAULTS = ("thrown", "gpu-error", "device-lost", "uncaught")


def diagnose(events: Iterable[Event], adapter: Adapter | None, *, half_precision: bool = False) -> list[Finding]:
    """The root cause first. Any finding of severity `error` means that the run does not count."""
    findings = _failure(list(events), adapter, half_precision)
    if adapter and adapter.software:
        message = f"{adapter.description} is a software adapter: shaders ran on the CPU, and a GPU may differ."
        findings.append(Finding("software-adapter", "info", message, "Run on a GPU too, and ignore these timings."))
    return findings


def _failure(events: list[Event], adapter: Adapter | None, half_precision: bool) -> list[Finding]:
    for event in events:
        if event.kind == "unavailable":
            return [Finding(event.data["code"], "error", event.text, event.data["fix"])]
    faults = [event.text for event in events if event.kind in _FAULTS]
    lacks_f16 = half_precision and adapter is not None and "shader-f16" not in adapter.features
    for known in CATALOGUE:
        matched = [text for text in faults if re.search(known.pattern, text)]
        if known.code == "shader-f16" and lacks_f16:
            matched = matched or [text for text in faults if "Aborted()" in text]
        if matched:
            return [Finding(known.code, "error", known.message, known.fix, (matched[0],))]
    for event in events:
        if event.kind in ("timeout", "crash"):
            fix = "Raise --timeout if the model is only slow." if event.kind == "timeout" else "Run it again."
            return [Finding(event.kind, "error", event.text, fix, tuple(faults[:3]))]
    return (
        [Finding("unknown", "error", "The run failed in a way that is not known.", "", (faults[0],))] if faults else []
    )
