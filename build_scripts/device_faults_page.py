"""Writes the last section of docs/reference/faults.md: the faults that `parity fuzz` finds only as another device.

usage: device_faults_page.py [SECONDS]
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from faults_page import DEVICES_HEADING, PATH, describe

from parity.checker import Checker, engine_of
from parity.checking.engine import Engine
from parity.records.files import write_atomically
from parity.records.results import CaseResult
from parity.records.status import passes
from parity.report.wording import short_adapter_text
from parity.workflows.faults.fix import fix_model
from parity.workflows.faults.fuzz import fuzz

_DEVICES = ("minimum", "intel")
# Those whose kernels depend on the vendor, or bind many buffers.
_OPERATORS = "Attention Concat GRU GroupQueryAttention LSTM MatMul MatMulNBits MultiHeadAttention Split Transpose"
_INTRODUCTION = """
What {seconds:g} s of `fuzz` found on {build} [as {devices}](../guides/playing.md), on {adapter}, in cases that pass
when no device is played. It drew only operators that bind many buffers or have kernels for a vendor.
The list is not complete: `python build_scripts/device_faults_page.py SECONDS` searches longer, and writes it anew.

| Operator | As | Fault |
| --- | --- | --- |
"""


def rows(engine: Engine, faults: list[CaseResult], folder: Path) -> Iterator[str]:
    for case in faults:
        cause = case.details.cause
        (played,) = case.targets
        assert cause is not None
        plain = engine.check([folder / case.name], None, engine.options.updated(replay="never"))
        if not plain.ok:
            continue
        options = engine.options.updated(as_=played.played_as)
        fixed = fix_model(engine, folder / case.name, folder / f"{case.name}.onnx", None, options)
        mended = bool(fixed.changed or fixed.twin) and passes(fixed.after)
        yield f"| {' + '.join(cause.operators)} | {played.played_as} | {describe(cause, mended)} |\n"


def main(seconds: float, folder: Path) -> None:
    """The section is written after each fix, so that an interrupted run leaves a true one."""
    result = fuzz(seconds, folder, targets=[f"web as {name}" for name in _DEVICES], ops=_OPERATORS.split())
    first = result.cases[0].targets[0]
    assert first.adapter is not None
    text = PATH.read_text("utf-8").partition(DEVICES_HEADING)[0] + DEVICES_HEADING
    text += _INTRODUCTION.format(
        seconds=seconds,
        build=first.id.partition(" ")[0],
        devices=" and ".join(_DEVICES),
        adapter=short_adapter_text(first.adapter),
    )
    with Checker("web", allow_fallback="all") as checker:
        for row in rows(engine_of(checker), [case for case in result.cases if case.details.saved], folder):
            text += row
            write_atomically(PATH, text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 300, Path(scratch))
