"""A fault as a case folder that has the fault's own name."""

from __future__ import annotations

import shutil
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from parity.locate import repro
from parity.locate.oracle import Oracle
from parity.locate.retry import NoAnswerError
from parity.records.errors import UsageError
from parity.records.results import CaseResult, Culprit, Finding
from parity.workflows.faults.fuzz.search import Checked


def saved(fault: Checked, out: Path) -> tuple[CaseResult, ...]:
    """Its results, which say where it lies. One that cannot be saved is still reported."""
    *before, last = fault.results
    (target,) = last.targets
    culprits = last.culprits
    details = last.details
    try:
        folder = str(_write(fault, out))
    except (UsageError, NoAnswerError, OSError) as error:
        finding = Finding("repro", "warning", f"Not saved: {error}")
    else:
        finding = Finding("repro", "info", f"Saved as {folder}, with the bug report in report.md.")
        culprits = tuple(replace(each, repro=folder) for each in culprits)
        details = replace(details, saved=folder)
    targets = (replace(target, findings=(*target.findings, finding)),)
    return (*before, replace(last, targets=targets, culprits=culprits, details=details))


def _write(fault: Checked, out: Path) -> Path:
    """What an earlier run saved under this name stays, so another case of it gets a number."""
    case = fault.case
    operators = "+".join(dict.fromkeys(node.op_type for node in fault.case.model.nodes))
    culprit = next(
        iter(fault.results[-1].culprits), Culprit(fault.target.id, "subgraph", operators, "fails as a whole")
    )
    oracle = Oracle(case.reference, fault.target, case.session, case.options)
    written = repro.save(oracle, out, case.model, [each.feeds for each in case.data_sets], culprit)
    name = fault.results[-1].name
    folders = chain([out / name], (out / f"{name}_{number}" for number in count(2)))
    folder = next(each for each in folders if not each.exists() or _tensors(each) == _tensors(written))
    if folder.exists():
        shutil.rmtree(written)
        return folder
    return written.rename(folder)


def _tensors(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted([*folder.glob("model.onnx"), *folder.glob("*/input_*.pb")])]
