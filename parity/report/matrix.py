"""A suite as a table of cases by targets. In HTML each case's own report is packed until it is opened."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass

from parity.records.results import Adapter
from parity.records.status import Status
from parity.report.case_view import CaseView
from parity.report.wording import counted, runs_on, runtime_text


@dataclass(frozen=True)
class Column:
    spec: str
    id: str
    runtime: str
    runs_on: str
    adapter: Adapter | None
    counts: dict[Status, int]


class Matrix:
    PAGE = 50  # Rows shown at first, and added at a time.
    PACK = 100  # Cases packed together: they compress well, and still open at once.

    def __init__(self, cases: Sequence[CaseView]) -> None:
        self.rows = sorted(cases, key=lambda case: case.badness)
        self.counts = counted([case.verdict for case in cases])
        self.columns = [_column(spec, cases) for spec in dict.fromkeys(spec for case in cases for spec in case.targets)]
        self.operators = sorted({op for case in cases for op in case.operators})


def _column(spec: str, cases: Sequence[CaseView]) -> Column:
    rows = [case.targets[spec].what for case in cases if spec in case.targets]
    best_known = max(rows, key=lambda row: (row.adapter is not None, bool(row.runtime)))
    counts = counted([row.status for row in rows])
    return Column(spec, rows[0].id, runtime_text(best_known), runs_on(best_known), best_known.adapter, counts)


def packed(fragments: list[str]) -> str:
    """The twin of `unpack` in matrix.js."""
    return base64.b64encode(gzip.compress(json.dumps(fragments).encode(), 6, mtime=0)).decode()
