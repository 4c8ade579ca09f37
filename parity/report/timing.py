"""The terminal report of `parity perf`."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from parity.records.limits import size_text
from parity.records.timing import TargetTiming, Timing
from parity.report.changes import change_lines
from parity.report.sections import findings_section, section
from parity.report.text import line, marked, table
from parity.report.wording import adapter_text, placement_text

_SHOWN_OPERATORS = 12


def lines(timing: Timing) -> Iterator[Text]:
    shapes = ", ".join(f"{each.name} {'x'.join(map(str, each.shape)) or 'scalar'}" for each in timing.inputs[:4])
    yield line((timing.name, "bold"), f": milliseconds, with the result read back. Inputs: {shapes or 'none'}")
    if timing.download_bytes:
        yield line(f"Download: {size_text(timing.download_bytes)}")
    yield Text()
    yield from table(
        (
            "target",
            "verdict",
            "creation",
            "first run",
            "median",
            "p95",
            "runs",
            "GPU memory",
            "nodes on provider",
            "adapter",
        ),
        (
            (
                t.spec,
                marked(t.status),
                *map(_ms, (t.create_ms, t.first_run_ms, t.median_ms, t.p95_ms)),
                str(t.iterations),
                size_text(t.peak_gpu_bytes) if t.peak_gpu_bytes else "-",
                placement_text(t.placement),
                adapter_text(t.adapter),
            )
            for t in timing.targets
        ),
    )
    for target in timing.targets:
        yield from section(f"Time by operator, for one run: {target.spec}", _profile(target))
    yield from section("Since the baseline", change_lines(timing.changes))
    yield from findings_section((), ((t.spec, finding) for t in timing.targets for finding in t.findings))
    if timing.verdict == "mismatch":
        yield from section("Next", [line("  A fast wrong answer is worth nothing: `parity check` names the node.")])


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _profile(target: TargetTiming) -> Iterator[Text]:
    if not target.profile:
        return
    shown, rest = target.profile[:_SHOWN_OPERATORS], target.profile[_SHOWN_OPERATORS:]
    rows = (
        (each.op, each.provider.removesuffix("ExecutionProvider"), str(each.nodes), _ms(each.gpu_ms), _ms(each.host_ms))
        for each in shown
    )
    yield from table(("operator", "provider", "nodes", "on the GPU", "on the host"), rows)
    if rest:
        yield line((f"  and {len(rest)} more in --json", "dim"))
    if target.adapter and all(each.gpu_ms is None for each in target.profile):
        yield line(
            (
                "  This runtime gives no GPU timestamps. For a GPU node, the host's time is only that of queueing it.",
                "dim",
            )
        )
