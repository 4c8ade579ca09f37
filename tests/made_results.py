"""Results written out as records, for the tests of what only reads them."""

from parity.records.results import CaseResult, CpuNode, Culprit, Finding, Placement, Result, TargetResult


def case(status="match", name="model", spec="web", *, culprits=(), on_cpu=(), cause=None, known=False, **details):
    findings = [Finding(cause, "error", f"It was {cause}.")] if cause else []
    if on_cpu:
        findings.append(Finding("cpu-fallback", "error" if status == "fallback" else "warning", "Some ran on the CPU."))
    placement = Placement(1, len(on_cpu), tuple(CpuNode(node, "Hardmax", "no kernel") for node in on_cpu))
    target = TargetResult(spec, f"{spec}@1", status, known, placement=placement, findings=tuple(findings))
    blamed = tuple(Culprit(target.id, node, "Add") for node in culprits)
    return CaseResult(name, 0, "cpu", (), (target,), culprits=blamed, details=details)


def result(*cases):
    return Result(cases, {"parity": "0"})
