"""The terminal report of `parity perf`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.limits import size_text
from parity.records.timing import ModuleTime, NodeTime, TargetTiming, Timing
from parity.report import wording
from parity.report.changes import change_lines
from parity.report.next_steps import NextStep, command_for
from parity.report.sections import findings_section, notes_section, section, what_to_do
from parity.report.text import Cell, line, marked, paragraph, source_lines, spaced, table

_OPERATORS_SHOWN = 12
_NODES_SHOWN = 8
_MODULES_SHOWN = 8
_LONGEST_NAME = 56
_TIMES = ("target", "verdict", "creation", "first run", "median", "p95", "runs", "GPU memory", "nodes on provider")


def lines(timing: Timing) -> list[Text]:
    report = spaced(_heading(timing), table(_TIMES, map(_row, timing.targets)), _adapters(timing))
    for target in timing.targets:
        report += section(f"Time by module, for one run: {target.spec}", _modules(target))
        report += section(f"Time by node, for one run: {target.spec}", _nodes(target))
        report += section(f"Time by operator, for one run: {target.spec}", _operators(target))
    report += section("Since the baseline", change_lines(timing.changes))
    report += notes_section(timing.untested, "Not tested")
    report += findings_section((), ((target.spec, each) for target in timing.targets for each in target.findings))
    return spaced(report, what_to_do(list(_steps(timing))))


def _heading(timing: Timing) -> Iterator[Text]:
    shapes = ", ".join(f"{each.name} {wording.shape_text(each.shape)}" for each in timing.inputs[:4])
    told = f": milliseconds, with the result read back. Inputs: {shapes or 'none'}"
    yield from paragraph((timing.name, "bold"), told, indent=0, hanging=2)
    if timing.download_bytes:
        yield line(f"Download: {size_text(timing.download_bytes)}")


def _row(target: TargetTiming) -> tuple[Cell, ...]:
    return (
        target.spec,
        marked(target.status),
        *map(_ms, (target.create_ms, target.first_run_ms, target.median_ms, target.p95_ms)),
        str(target.iterations),
        size_text(target.peak_gpu_bytes) if target.peak_gpu_bytes else "-",
        wording.placement_text(target.placement),
    )


def _adapters(timing: Timing) -> Iterator[Text]:
    for target in timing.targets:
        if target.adapter:
            yield line((f"  {target.spec} ran on {wording.adapter_text(target.adapter)}", "dim"))


def _steps(timing: Timing) -> Iterator[NextStep]:
    wrong = [target.spec for target in timing.targets if target.status in ("mismatch", "error")]
    if wrong and timing.arguments:
        text = "It is not right there, whatever its speed. Find the node at fault:"
        yield NextStep(text, command_for("check", timing.arguments, wrong))


def _ms(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _share(ms: float, nodes: Sequence[NodeTime]) -> str:
    total = sum(node.ms for node in nodes)
    return f"{ms / total:.0%}" if total else "-"


def _modules(target: TargetTiming) -> Iterator[Text]:
    shown = [module for module in target.modules if not _only_wraps(module, target.modules)][:_MODULES_SHOWN]
    if shown:
        rows = ((each.module, str(each.nodes), _ms(each.ms), _share(each.ms, target.nodes)) for each in shown)
        yield from table(("module, with all inside it", "nodes", "time", "share"), rows)


def _only_wraps(module: ModuleTime, modules: Sequence[ModuleTime]) -> bool:
    """Whether one module inside it has all its nodes."""
    return any(each.nodes == module.nodes and each.module.startswith(f"{module.module}.") for each in modules)


def _nodes(target: TargetTiming) -> Iterator[Text]:
    shown = target.nodes[:_NODES_SHOWN]
    if not shown:
        return
    rows = (
        (
            wording.shortened_path(node.node, _LONGEST_NAME),
            node.op,
            wording.provider_text(node.provider),
            _ms(node.ms),
            _share(node.ms, target.nodes),
        )
        for node in shown
    )
    head, *drawn = table(("node", "operator", "on", "time", "share"), rows)
    yield head
    for node, row in zip(shown, drawn, strict=True):
        yield row
        yield from source_lines(node.source, indent=4)


def _operators(target: TargetTiming) -> Iterator[Text]:
    if not target.profile:
        return
    rows = (
        (each.op, wording.provider_text(each.provider), str(each.nodes), _ms(each.gpu_ms), _ms(each.host_ms))
        for each in target.profile[:_OPERATORS_SHOWN]
    )
    yield from table(("operator", "provider", "nodes", "on the GPU", "on the host"), rows)
    if rest := target.profile[_OPERATORS_SHOWN:]:
        yield line((f"  and {len(rest)} more in --json", "dim"))
    if target.gpu_wait_ms is not None:
        waited = f"The CPU's nodes also waited {_ms(target.gpu_wait_ms)} ms for the GPU's results."
        yield line((f"  {waited}", "dim"))
    if target.adapter and all(each.gpu_ms is None for each in target.profile):
        told = "This runtime gives no GPU timestamps, so a GPU node's time is only that of queueing it."
        yield from paragraph((f"{told} The web builds give them: -t web", "dim"), hanging=2)
