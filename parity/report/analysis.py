"""The terminal report of `parity analyze`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from parity.records.analysis import Analysis, Crossing, Fallback, TargetAnalysis
from parity.records.lists import first_few
from parity.report.devices import PLAYED, needs_text
from parity.report.sections import findings_section, section
from parity.report.text import line, marked, paragraph, source_lines, table
from parity.report.wording import adapter_text, one_for_each_line, plural

_SHOWN = 3
_FUSED_COUNTS = ("WebGpuExecutionProvider", "JsExecutionProvider")


def lines(analysis: Analysis) -> Iterator[Text]:
    yield line((analysis.name, "bold"), ": where its nodes would run. Nothing was run or compared.")
    yield Text()
    head = ("target", "on provider", "on CPU", "copies to CPU", "copies back", "adapter", "runtime")
    yield from table(head, ((t.spec, *_counts(t), adapter_text(t.adapter), t.runtime) for t in analysis.targets))
    if any(t.placement and t.placement.provider not in _FUSED_COUNTS for t in analysis.targets):
        yield line(("  WebGPU's nodes are counted after fusion, and those of other native providers before it.", "dim"))
    yield from section("What it needs of a device, at least", _needs(analysis))
    alike: dict[tuple[tuple[Fallback, ...], frozenset[Crossing]], list[TargetAnalysis]] = {}
    for target in analysis.targets:
        alike.setdefault((_unordered(target.fallbacks), frozenset(target.crossings)), []).append(target)
    for targets in alike.values():
        yield from section(f"On the CPU: {', '.join(t.spec for t in targets)}", _on_cpu(targets[0]))
    yield from section("Where the targets differ", _differences(analysis))
    # The section above says all that this finding does.
    of_targets = [(t.spec, each) for t in analysis.targets for each in t.findings if each.code != "cpu-fallback"]
    yield from findings_section((each for each in analysis.findings if each.code != "cpu-fallback"), of_targets)


def _needs(analysis: Analysis) -> Iterator[Text]:
    specs_of: dict[str, list[str]] = {}
    for target in analysis.targets:
        if target.needs and not target.played_as:
            specs_of.setdefault(needs_text(target.needs), []).append(target.spec)
    for text, specs in specs_of.items():
        yield from paragraph(f"{', '.join(specs)}: {text}")
    if specs_of:
        yield line(
            ("  This is an estimate from the graph. A size that --dim or --shape does not give counts as 1.", "dim")
        )
    if any(target.played_as for target in analysis.targets):
        yield line((f"  {PLAYED}", "dim"))


def _unordered(fallbacks: Sequence[Fallback]) -> tuple[Fallback, ...]:
    each = (Fallback(group.op, group.reason, tuple(sorted(group.nodes)), group.fix) for group in fallbacks)
    return tuple(sorted(each, key=repr))


def _counts(target: TargetAnalysis) -> list[str | tuple[str, str]]:
    if target.placement is None:
        return [marked(target.failure or "-", "does not load" if target.failure == "error" else None), "-", "-", "-"]
    copies = [sum(crossing.to == side for crossing in target.crossings) for side in ("cpu", "provider")]
    return [str(count) for count in (target.placement.on_provider, target.placement.on_cpu, *copies)]


def _some(names: Sequence[str]) -> str:
    return first_few(names, _SHOWN, ", and")


def _on_cpu(target: TargetAnalysis) -> Iterator[Text]:
    by_fix: dict[str, list[Fallback]] = {}
    for group in target.fallbacks:
        by_fix.setdefault(group.fix, []).append(group)
    for fix, groups in by_fix.items():
        for group in groups:
            yield from paragraph((f"{len(group.nodes)} {group.op}", "bold"), f" ({group.reason}): {_some(group.nodes)}")
            if group.reason != "shape arithmetic":
                yield from _sources(target, group)
        yield from paragraph(("fix: ", "bold"), fix, indent=4, hanging=6)
    if waits := [crossing.tensor for crossing in target.crossings if crossing.to == "cpu"]:
        yield line(f"  The CPU waits for {plural(len(waits), 'tensor')} from the provider: {_some(waits)}")


def _sources(target: TargetAnalysis, group: Fallback) -> Iterator[Text]:
    """The first few lines of code that a group's nodes come from."""
    nodes = target.placement.cpu_nodes if target.placement else ()
    for node in one_for_each_line(node for node in nodes if node.node in group.nodes)[:_SHOWN]:
        yield from source_lines(node.source, indent=4)


def _differences(analysis: Analysis) -> Iterator[Text]:
    specs = {target.id: target.spec for target in analysis.targets}
    groups: dict[tuple[str, ...], list[str]] = {}
    for each in analysis.differences:
        sides = (", ".join(specs[name] for name in names) for names in (each.on_cpu, each.not_on_cpu))
        groups.setdefault((each.op, *sides), []).append(each.node)
    for (op, on_cpu, others), nodes in groups.items():
        yield line("  ", (f"{len(nodes)} {op}", "bold"), f" on the CPU for {on_cpu}, not for {others}: {_some(nodes)}")
    placed = [t for t in analysis.targets if t.placement and t.placement.provider != "CPUExecutionProvider"]
    if not groups and len(placed) > 1:
        yield line(
            "  Nowhere: the same nodes are on the CPU." if placed[0].fallbacks else "  Nowhere: no node is on the CPU."
        )
