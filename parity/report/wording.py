"""The words and numbers that every kind of report shares."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from parity.records.fidelity import EXPORT, Fidelity, cosine_text
from parity.records.lists import first_few
from parity.records.results import Adapter, CaseResult, Culprit, Finding, OutputDiff, Placement, Result, TargetResult
from parity.records.status import WORST_FIRST, Status, passes

MEANINGS: dict[Status, str] = {
    "error": "a target threw, hung or crashed",
    "mismatch": "outputs differ, and rounding does not explain it",
    "fallback": "outputs are right, but more ran on the CPU than allowed",
    "untestable": "this machine could not test it",
    "rounding": "outputs differ, and precision explains it",
    "match": "outputs agree",
}
_NO_TARGETS_FAULT = {"invalid-model": "the model is not valid ONNX", "unreadable-case": "the case cannot be read"}
FIDELITY_HEAD = ("output", "cosine", "same top class", "relative size", "relative spread", "correlation")
ERROR_MEANS = "the largest |got - expected| / (|expected| + the output's RMS); below 1e-4 is mere rounding"
# A name in quotes is the user's, and stays as it is.
_PIECES = re.compile(
    r"(?<!\w)'[^']*'(?!\w)"
    r"|`(?P<quoted>[^`]+)`"
    r"|(?<!\S)(?P<flag>--[a-z][a-z-]+(?: [A-Z]{3,}\b)?|-[a-z] \S*\w)"
    r"|(?<!\S)(?P<url>https?://[^\s<>\"']*[\w/])"
)
_COLOUR_CODES = re.compile(r"\x1b\[[\d;]*m")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """On one line, with control characters spelt out, so that a name can neither forge nor hide a line."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], _COLOUR_CODES.sub("", text))


def number(value: float | None) -> str:
    if value is None or value != value:
        return "-"
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:.3g}" if value == 0 or 0.01 <= abs(value) < 100 else f"{value:.1e}"


def pieces(sentence: str) -> Iterator[tuple[str, str]]:
    """A sentence of ours cut into its "text", the "code" to be typed, and each "url"."""
    done = 0
    for found in _PIECES.finditer(sentence):
        if found.lastgroup:
            yield "text", sentence[done : found.start()]
            yield "url" if found["url"] else "code", found[found.lastgroup]
            done = found.end()
    yield "text", sentence[done:]


def cut(sentence: str, width: int) -> str:
    """Between words, where there are any."""
    return sentence if len(sentence) <= width else f"{sentence[:width].rsplit(' ', 1)[0]} ..."


def listed(items: Sequence[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def counted(statuses: Iterable[Status]) -> dict[Status, int]:
    """Worst first."""
    counts = Counter(statuses)
    return {status: counts[status] for status in WORST_FIRST if counts[status]}


def counts_text(statuses: Iterable[Status], cases: Sequence[CaseResult] = ()) -> str:
    return ", ".join(f"{count:,} {verdict_word(status, cases)}" for status, count in counted(statuses).items())


def status_word(status: Status, targets: Iterable[TargetResult]) -> str:
    """The word for a status that these rows have. What an export loses is not rounding."""
    specs = {target.spec for target in targets if target.status == status}
    return "faithful" if status == "rounding" and specs == {EXPORT} else status


def verdict_word(verdict: Status, cases: Iterable[CaseResult]) -> str:
    return status_word(verdict, (target for case in cases for target in case.targets))


def status_text(target: TargetResult) -> str:
    word = status_word(target.status, [target])
    return f"{word} (known)" if target.known else word


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def adapter_text(adapter: Adapter | None) -> str:
    return "-" if adapter is None else adapter.description + " (software)" * adapter.software


def device_word(targets: Iterable[TargetResult]) -> str:
    """What nodes are on when they are not on the CPU."""
    providers = {target.placement.provider for target in targets if target.placement}
    known = {"WebGpuExecutionProvider", "JsExecutionProvider", "CPUExecutionProvider"}
    return "GPU" if providers <= known else "provider"


def placement_text(placement: Placement | None) -> str:
    if placement is None:
        return "-"
    if placement.provider == "CPUExecutionProvider":
        return "none: the CPU was chosen" if placement.on_cpu else "CPU, as asked"
    return f"{placement.on_provider} of {placement.on_provider + placement.on_cpu}"


def output_text(output: OutputDiff) -> str:
    """What follows an output's name."""
    parts = [output.note] if output.note else []
    if output.error is not None:
        parts.append(f"error {number(output.error)}, {output.share_off:.1%} of elements off")
    if output.envelope is not None:
        parts.append(
            f"relative L2 error {number(output.relative_l2)}, where rounding can cause {number(output.envelope)}"
        )
    if output.worst:
        parts.append(f"at {list(output.worst[0].index)} {output.worst[0].text}")
    if output.cosine is not None:
        parts.append(f"cosine {output.cosine:.6f}")
    if output.top_class_agrees is not None:
        parts.append(f"top class {'agrees' if output.top_class_agrees else 'differs'}")
    if output.within_tolerance is False:
        parts.append("past your limit")
    return "; ".join(parts)


def culprit_name(culprit: Culprit) -> str:
    return f"{culprit.op} '{culprit.node}'" + "".join(f" inside '{outer}'" for outer in reversed(culprit.within))


def culprit_names(culprits: Sequence[Culprit], shown: int) -> str:
    names = list(dict.fromkeys(map(culprit_name, culprits)))
    return first_few(names, shown) if len(names) > shown + 1 else listed(names)


def culprit_lines(culprit: Culprit) -> list[str]:
    """What follows a culprit's name."""
    fault = culprit.reason
    if culprit.worst:
        fault += f" in {culprit.share_off:.1%} of '{culprit.output}'; "
        fault += f"at {list(culprit.worst.index)} {culprit.worst.text}"
    inputs = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in culprit.inputs)
    settings = ", ".join(f"{name}={value}" for name, value in culprit.attributes.items())
    return [fault, f"inputs {inputs or 'none'}" + (f"; {settings}" if settings else "")]


def fidelity_rows(fidelity: Fidelity) -> list[list[str]]:
    """The worst output first."""
    return [
        [
            each.name,
            each.defect or cosine_text(each.cosine),
            f"{each.top1:.1%} of {plural(each.rows, 'row')}" if each.classes and each.top1 is not None else "-",
            f"{each.magnitude:.2f}",
            "-" if each.spread is None else f"{each.spread:.2f}",
            cosine_text(each.correlation),
        ]
        for each in sorted(fidelity.outputs, key=lambda each: each.cosine)
    ]


def fidelity_on_targets(fidelity: Fidelity) -> str:
    cosines = [f"{cosine_text(cosine)} on {spec}" for spec, cosine in fidelity.targets.items()]
    return f"As it runs, its cosine to the original is {listed(cosines)}." * bool(cosines)


def case_title(case: CaseResult, *, numbered: bool = True) -> str:
    return f"{case.name}, data set {case.data_set}" if numbered else case.name


def cause_of(target: TargetResult) -> Finding | None:
    return next((finding for finding in target.findings if finding.severity == "error"), None)


def meaning(verdict: Status, cases: Sequence[CaseResult]) -> str:
    """What a verdict says. It blames no target where the fault is the model's."""

    def of(target: TargetResult) -> str:
        if target.spec == EXPORT and verdict == "mismatch":
            return "the export is not faithful to its original"
        if target.spec == EXPORT and verdict == "rounding":
            return "the export differs from its original, within the limits"
        if verdict == "rounding" and any(finding.code == "random-operator" for finding in target.findings):
            return "outputs are random, and every node is right"
        cause = cause_of(target)
        return _NO_TARGETS_FAULT.get(cause.code if cause else "", MEANINGS[verdict])

    meanings = {of(target) for case in cases for target in case.targets if target.status == verdict}
    return meanings.pop() if len(meanings) == 1 else MEANINGS[verdict]


def proviso(result: Result) -> str:
    """What follows a count of cases, where their statuses alone do not give the exit code."""
    if result.missing:
        return "; others are missing"
    return "; every failure is known" * (result.ok and not passes(result.verdict))


def next_steps(result: Result) -> list[str]:
    """Advice for the run as a whole. A finding carries its own fix."""
    targets = [target for case in result.cases for target in case.targets]
    codes = {finding.code for target in targets for finding in target.findings}
    steps = []
    if not result.ok and codes & {"way-out", "no-way-out"}:
        steps.append("To try rewriting the model, so that it needs no option: `parity fix MODEL --out FILE`")
    if (any(case.culprits for case in result.cases) or "needs-context" in codes) and "repro" not in codes:
        steps.append("Add --repro DIR to the check, for a small failing model and the text of a bug report.")
    if result.ok and any(each.source == "made-up" for case in result.cases for each in case.inputs):
        alone = len({case.name for case in result.cases}) == 1
        how = "-i inputs.npz" if alone else "store them in each case, as test_data_set_0/input_0.pb"
        steps.append(f"Inputs were made up; real ones test more: {how}")
    default_web = any(target.spec == "web" and "onnxruntime-web" in target.runtime for target in targets)
    if default_web and "invalid-model" not in codes and not any(target.id.startswith("web:jsep") for target in targets):
        steps.append('A plain import "onnxruntime-web" has other kernels; check those with -t web:jsep')
    return steps
