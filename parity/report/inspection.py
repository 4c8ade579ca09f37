"""The terminal report of `parity inspect`."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from parity.records.inspection import Inspection
from parity.report.text import finding_lines, line

_PROVIDERS = {"webgpu": "webgpu (the C++ provider)", "jsep": "jsep (WebGPU kernels in JavaScript)", "cpu": "cpu"}


def lines(inspection: Inspection) -> Iterator[Text]:
    yield line((inspection.path, "bold"), f" ({inspection.size / 1e6:.1f} MB)")
    yield Text()
    features = {
        "Asyncify": inspection.asyncify,
        "JSPI": inspection.jspi,
        "threads": inspection.threads,
        "SIMD": inspection.simd,
    }
    facts = {
        "ONNX Runtime": inspection.version or ("of an unknown version" if inspection.providers else "not found in it"),
        "providers": ", ".join(_PROVIDERS[name] for name in inspection.providers) or "none",
        **{name: "yes" if present else "no" for name, present in features.items()},
        "glue script": inspection.glue or "none beside it",
    }
    yield from (line((f"  {name:<14}", "dim"), value) for name, value in facts.items())
    if inspection.findings:
        yield Text()
    for finding in inspection.findings:
        yield from finding_lines(finding)
