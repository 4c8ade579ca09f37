"""The table of devices that a case was played as: which of them work, and what stops each of the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.text import Text

from parity.records.limits import size_text
from parity.records.results import Finding, Needs, TargetResult
from parity.records.status import passes
from parity.report import wording
from parity.report.case_view import CaseView
from parity.report.text import WIDTH, Cell, marked, paragraph, table

PLAYED = "A device's limits, features and choice of kernels are simulated, never its driver or speed."
_LIMIT_NAMED = "; this device "


@dataclass(frozen=True)
class DeviceRow:
    name: str
    targets: dict[str, TargetResult]  # By the spec of the target that played it.
    why: str  # Empty for a device that works.


def device_rows(case: CaseView) -> list[DeviceRow]:
    by_device: dict[str, dict[str, TargetResult]] = {}
    for row in (seen.what for seen in case.targets.values()):
        if row.played_as:
            by_device.setdefault(row.played_as, {})[_player(row)] = row
    return [DeviceRow(name, rows, _why(case, rows.values())) for name, rows in by_device.items()]


def _player(row: TargetResult) -> str:
    return row.spec.replace(f" as {row.played_as}", "", 1)


def _why(case: CaseView, rows: Iterable[TargetResult]) -> str:
    reasons = (_reason(case, row) for row in rows if not passes(row.status))
    return "; ".join(dict.fromkeys(filter(None, reasons)))


def _reason(case: CaseView, row: TargetResult) -> str:
    cause = wording.cause_of(row)
    culprits = case.culprits_of(row.spec)
    if culprits and not (cause and names_a_limit(cause)):
        verb = "throws" if any(each.throws for each in culprits) else "wrong values"
        return f"{verb} in {wording.culprit_names(culprits, 2)}"
    return wording.cut(cause.message, 160).removesuffix(".") if cause else wording.MEANINGS[row.status]


def names_a_limit(finding: Finding) -> bool:
    """Whether the table of devices says all that this finding does."""
    return _LIMIT_NAMED in finding.message


def only_limits_fail(case: CaseView) -> bool:
    """Whether every row that fails has run into a limit, which says nothing of this machine's adapter."""
    causes = (wording.cause_of(seen.what) for seen in case.targets.values() if not passes(seen.what.status))
    return all(cause and names_a_limit(cause) for cause in causes)


def was_shown(case: CaseView, warning: Finding) -> bool:
    """Whether a device that was played failed in the way that a warning foretells."""
    causes = (wording.cause_of(seen.what) for seen in case.targets.values() if seen.what.played_as)
    return any(cause and cause.code == warning.code for cause in causes)


def device_table(case: CaseView) -> tuple[list[str], list[list[str]]]:
    """The head and the rows, as plain text. No rows where no device was played."""
    devices = device_rows(case)
    players = _players(devices)
    rows = [
        [
            device.name,
            *(wording.status_text(device.targets[each]) if each in device.targets else "-" for each in players),
            device.why,
        ]
        for device in devices
    ]
    return ["as device", *players, "why" if any(device.why for device in devices) else ""], rows


def _players(devices: Iterable[DeviceRow]) -> list[str]:
    return list(dict.fromkeys(player for device in devices for player in device.targets))


def device_lines(case: CaseView, *, with_remarks: bool = True) -> list[Text]:
    """A reason that has no room in its row goes under it."""
    head, rows = device_table(case)
    if not rows:
        return []
    lines = list(table(head, map(_styled, rows)))
    if any(each.cell_len > WIDTH for each in lines):
        lines = list(_with_reasons_below(head, rows))
    return [*lines, *remark_lines([case])] if with_remarks else lines


def _styled(row: list[str]) -> list[Cell]:
    name, *statuses, why = row
    return [name, *map(marked, statuses), why]


def _with_reasons_below(head: list[str], rows: list[list[str]]) -> Iterator[Text]:
    title, *drawn = table(head[:-1], (_styled(row)[:-1] for row in rows))
    yield title
    for text, row in zip(drawn, rows, strict=True):
        yield text
        yield from paragraph(row[-1], indent=4)


def remarks(cases: Iterable[CaseView]) -> list[str]:
    """What playing shows, said once, and the two ways in which this run played less."""
    rows = [seen.what for case in cases for seen in case.targets.values() if seen.what.played_as]
    if not rows:
        return []
    gaps = [(row, each) for row in rows for each in row.findings if each.code == "not-played"]
    said = [PLAYED]
    if any(row.played_as == "minimum" and not passes(row.status) for row in rows):
        said.append("minimum is a device with only what the WebGPU standard guarantees.")
    other_width = [row.played_as or "" for row, finding in gaps if "through subgroups" in finding.message]
    if other_width:
        devices = wording.listed(list(dict.fromkeys(other_width)))
        said.append(f"Kernels for the subgroup sizes of {devices} could not be tried here.")
    if any(row.id.startswith("native") for row, _ in gaps):
        said.append("On native, only the size of a binding and the number of buffers in a shader are simulated.")
    return said


def remark_lines(cases: Iterable[CaseView]) -> list[Text]:
    return [text for remark in remarks(cases) for text in paragraph((remark, "dim"))]


def needs_text(needs: Needs) -> str:
    """As "float16, a buffer of 45 MiB, 5 buffers in a shader, 90 MiB in all"."""
    parts = [feature.replace("shader-f16", "float16") for feature in needs.features]
    parts.append(f"a buffer of {size_text(needs.largest_buffer)}")
    if needs.largest_binding != needs.largest_buffer:
        parts.append(f"a binding of {size_text(needs.largest_binding)}")
    if needs.storage_buffers:
        parts.append(f"{wording.plural(needs.storage_buffers, 'buffer')} in a shader")
    parts.append(f"{size_text(needs.peak_bytes)} in all")
    return ", ".join(parts)


def needs_lines(case: CaseView) -> Iterator[Text]:
    """Of each target that plays no device, on the data set that took the most memory."""
    for spec in case.targets:
        measured = [row.needs for row in case.rows_of(spec) if row.needs and not row.played_as]
        if measured:
            most = max(measured, key=lambda needs: needs.peak_bytes)
            yield from paragraph((f"used on {spec}: {needs_text(most)}", "dim"))
