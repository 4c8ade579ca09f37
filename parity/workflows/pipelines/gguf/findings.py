"""The findings of a run on a .gguf, by llama.cpp natively or by wllama, its build for browsers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from parity.diagnose.findings import diagnose
from parity.diagnose.placement import fallback_severity
from parity.judge.facts import failure_status
from parity.judge.logprobs import Limits
from parity.records.jobs import Run
from parity.records.results import Finding, OutputDiff, Placement
from parity.records.status import Status

_OUT_OF_MEMORY = re.compile(r"failed to allocate|unable to allocate|bad_alloc|out of memory|\bOOM\b", re.IGNORECASE)


def of_failure(run: Run, *, in_browser: bool) -> tuple[Status, list[Finding]]:
    """Return the status and the findings for a job that failed."""
    if in_browser and _OUT_OF_MEMORY.search(run.failure):
        message = "The model is too big for the browser: wllama ran out of memory."
        fix = "Quantise it further, shorten the prompt, or check it natively: -t native"
        return "untestable", [Finding("wasm-memory", "error", message, fix, (run.failure,))]
    findings = diagnose(run.evidence, None)
    status = failure_status(findings, unavailable=any(event.kind == "unavailable" for event in run.evidence))
    return status or "error", [_with_end_of_log(finding, run) for finding in findings]


def _with_end_of_log(finding: Finding, run: Run) -> Finding:
    """Give a crash that has no evidence the last lines of the log."""
    if finding.code != "crash" or finding.evidence:
        return finding
    log = tuple(event.text for event in run.evidence if event.kind == "log")
    return replace(finding, evidence=log[-2:])


def of_no_reference(failure: Run | None) -> list[Finding]:
    """Say why a target was not run. `failure` is the reference's, or None if it ran and gave NaN."""
    if failure is None:
        message = "The reference's probabilities are NaN, so there is nothing to compare with."
        return [Finding("no-reference", "error", message, "The weights may be damaged: convert the model again.")]
    status, findings = of_failure(failure, in_browser=False)
    if status == "untestable":
        return findings
    return [*findings, Finding("no-reference", "warning", "That was the reference, so this target was not run.")]


def of_layers(placement: Placement, *, exceeds: bool, allowed: str) -> list[Finding]:
    """Report layers on the CPU. `exceeds` is True if there are more than --allow-fallback, `allowed`, lets pass."""
    if not placement.on_cpu:
        return []
    message = f"{placement.on_cpu} of {placement.on_cpu + placement.on_provider} layers ran on the CPU."
    fix = "Use a smaller model or a GPU with more memory."
    return [Finding("cpu-fallback", fallback_severity(exceeds, allowed), message, fix)]


def of_steps(diffs: Sequence[OutputDiff]) -> Finding:
    wrong = [number for number, diff in enumerate(diffs, 1) if diff.status == "mismatch"]
    user_gave_a_limit = diffs[0].within_tolerance is not None
    beyond = "your limit allows" if user_gave_a_limit else "rounding explains"
    message = (
        f"From the same tokens, the next token's log-probabilities differ by more than {beyond} "
        f"in {len(wrong)} of {len(diffs)} steps, first at step {wrong[0]}."
    )
    fix = "Try the model in float16, and other builds of llama.cpp or wllama, to find the one at fault."
    return Finding("unexplained", "error", message, fix)


def of_loose_limits(weight_type: str, limits: Limits) -> Finding:
    message = (
        f"The weights are quantised ({weight_type}), so the limits are loose: a log-probability may differ by "
        f"{limits.worst:.2g}, and a small fault can pass."
    )
    return Finding("loose-limits", "warning", message, "Check the model's float16 file too, whose limits are tight.")


def of_tokeniser(difference: str) -> Finding:
    message = f"The two sides tokenise the prompt differently: {difference}."
    return Finding("tokeniser-differs", "error", message, "Use builds of llama.cpp and wllama that are closer in age.")
