"""Rules that need both the judge and the diagnosis, and no worker. An exported page runs them under Pyodide."""

from __future__ import annotations

from collections.abc import Callable

from parity.diagnose.placement import CPU, fallback_finding
from parity.judge.compare import Tolerance, compare_all
from parity.judge.decide import exceeds_allowance, pair_outputs
from parity.records.graph import Traits
from parity.records.jobs import Tensors
from parity.records.results import Finding, Pair, Placement
from parity.records.status import Status, passes, worst


def judge_placement(
    placement: Placement | None, provider: str, allowed: str, *, refused: bool = False
) -> tuple[Status, tuple[Finding, ...]]:
    """`refused`: the runtime would not load the model with CPU fallback switched off."""
    if placement is None:
        if allowed == "all" or provider == CPU:
            return "match", ()
        message = "This runtime does not tell where the nodes ran, so it may have been the CPU."
        return "untestable", (Finding("no-placement", "error", message, "Use a newer build, or --allow-fallback all."),)
    exceeds = refused or exceeds_allowance(placement, allowed)
    finding = fallback_finding(placement, exceeds, allowed)
    return "fallback" if exceeds else "match", (finding,) if finding else ()


def judge_pair(
    ids: tuple[str, str],
    outputs: tuple[Tensors, Tensors],
    statuses: tuple[Status, ...],
    traits: Traits,
    tolerance: Callable[[str], Tolerance | None] = lambda name: None,
) -> Pair:
    """`statuses` are those of the two sides' outputs against the reference, or none where there is no reference."""
    ours, theirs = outputs
    diffs = compare_all(ours, {name: theirs[name] for name in theirs if name in ours}, tolerance)
    judged = pair_outputs(diffs, traits, both_pass=bool(statuses) and all(map(passes, statuses)))
    status = worst(output.status for output in judged)
    return Pair(*ids, "mismatch" if status == "untestable" and "mismatch" in statuses else status, judged)
