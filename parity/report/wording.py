"""The words and numbers that every kind of report shares."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from parity.records.fidelity import EXPORT, Fidelity, cosine_text
from parity.records.lists import first_few
from parity.records.profiles import split_row_name
from parity.records.results import (
    Adapter,
    CaseResult,
    CpuNode,
    Culprit,
    Finding,
    OutputDiff,
    Placement,
    Result,
    Source,
    TargetResult,
)
from parity.records.status import WORST_FIRST, Status, passes

MEANINGS: dict[Status, str] = {
    "error": "a target threw, hung or crashed",
    "mismatch": "outputs differ, and rounding does not explain it",
    "fallback": "outputs are right, but more ran on the CPU than allowed",
    "untestable": "this machine could not test it",
    "rounding": "outputs differ, and precision explains it",
    "match": "outputs agree",
}
CPU_PROVIDER = "CPUExecutionProvider"
_NO_TARGETS_FAULT = {"invalid-model": "the model is not valid ONNX", "unreadable-case": "the case cannot be read"}
FIDELITY_HEAD = ("output", "cosine", "same top class", "relative size", "relative std", "correlation")
ERROR_MEANS = "the largest |got - expected| / (|expected| + the output's RMS); below 1e-4 is mere rounding"
ERROR_IN_SHORT = "Rel. error is max |got - expected| / (|expected| + RMS)."
# A command that ends a sentence of advice, after a colon or "then".
TRAILING_COMMAND = r"(?:(?<=: )|(?<=then ))(?:parity|pytest|playwright|pip|npm|python) [^`]*(?<!\.)$"
# A name in quotes is the user's, and stays as it is.
_PIECES = re.compile(
    r"(?<!\w)'[^']*'(?!\w)"
    r"|`(?P<quoted>[^`]+)`"
    rf"|(?P<command>{TRAILING_COMMAND})"
    r"|(?<!\S)(?P<flag>--[a-z][a-z-]+(?: [A-Z]{3,}\b)?|-[a-z] \S*\w)"
    r"|(?<!\S)(?P<url>https?://[^\s<>\"']*[\w/])"
)
# What a runtime puts before its own words: error codes, source paths and signatures.
_PREAMBLES = re.compile(
    r"ERROR_MESSAGE:|Status Message:|was false\.|failed\. Error:|^Error:|\[ONNXRuntimeError\] : \d+ : \w+ :"
)
_COLOUR_CODES = re.compile(r"\x1b\[[\d;]*m")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out, so that a name can neither forge nor hide a line."""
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
    """The start of a long sentence, cut between words where there are any."""
    return sentence if len(sentence) <= width else f"{sentence[:width].rsplit(' ', 1)[0]} ..."


def is_code(fix: str) -> bool:
    """Whether a fix is to be pasted. Advice is a sentence, which starts with a capital or ends with a full stop."""
    return not fix[:1].isupper() and not fix.endswith(".")


def shortened_path(path: str, width: int) -> str:
    """The end of a long path, from the start of a folder's name."""
    if len(path) <= width:
        return path
    end = path[-(width - 3) :]
    return "..." + end[max(end.find("/"), 0) :]


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def listed(items: Sequence[str]) -> str:
    """The items as `a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def rows_text(specs: Sequence[str], *, in_full: bool = False) -> str:
    """Targets in a sentence, as `web and native as minimum and mac`. `in_full` says that those are devices."""
    devices_of: dict[str, list[str]] = {}
    for target, device in map(split_row_name, specs):
        devices_of.setdefault(target, []).append(device or "itself")
    targets_of: dict[str, list[str]] = {}
    for target, devices in devices_of.items():
        targets_of.setdefault(_as_devices(devices, in_full=in_full), []).append(target)
    return ", and ".join(listed(targets) + devices for devices, targets in targets_of.items())


def _as_devices(devices: list[str], *, in_full: bool) -> str:
    if devices == ["itself"]:
        return ""
    if "itself" in devices or not in_full:
        return f" as {listed(devices)}"
    quoted = listed([f"'{device}'" for device in devices])
    return f" as the simulated device{'s' if len(devices) > 1 else ''} {quoted}"


def counted(statuses: Iterable[Status]) -> dict[Status, int]:
    """How often each status occurs, worst first."""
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


def outcome(verdict: Status, cases: Iterable[CaseResult], *, ok: bool) -> tuple[Status, str]:
    """The status whose colour a headline takes, and its word. Failures that a baseline knows are no alarm."""
    if ok and not passes(verdict):
        return "match", "passed"
    return verdict, verdict_word(verdict, cases)


def status_text(target: TargetResult) -> str:
    word = status_word(target.status, [target])
    return f"{word} (known)" if target.known else word


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def adapter_text(adapter: Adapter | None) -> str:
    if adapter is None:
        return "-"
    return f"{adapter.description} (software)" if adapter.software else adapter.description


def short_adapter_text(adapter: Adapter) -> str:
    """A software adapter's driver, or a GPU's name."""
    name = adapter.description.lower()
    if "swiftshader" in name:
        return "SwiftShader"
    return "lavapipe" if "llvmpipe" in name or "lavapipe" in name else adapter.description


def runs_on(target: TargetResult) -> str:
    """The runtime, the browser and the adapter, in short."""
    adapter = short_adapter_text(target.adapter) if target.adapter else ""
    browser = target.browser.partition(" ")[0]
    return ", ".join(filter(None, (target.runs_on or target.runtime, browser, adapter))) or "-"


def key(specs: Iterable[str], adapters: Iterable[Adapter | None] = ()) -> list[str]:
    """A sentence for each name that a newcomer cannot guess."""
    sentences = []
    if any(spec.startswith("web:jsep") for spec in specs):
        sentences.append('web:jsep is what a plain import "onnxruntime-web" loads.')
    emulators = list(dict.fromkeys(short_adapter_text(each) for each in adapters if each and each.software))
    if emulators:
        names = listed(emulators).replace("unnamed adapter", "The unnamed adapter")
        sentences.append(f"{names} emulate{'s' if len(emulators) == 1 else ''} a GPU on the CPU.")
    return sentences


def runtime_text(target: TargetResult) -> str:
    return f"{target.runtime}, in {target.browser}" if target.browser else target.runtime


def device_word(targets: Iterable[TargetResult]) -> str:
    """What nodes are on when they are not on the CPU."""
    providers = {target.placement.provider for target in targets if target.placement}
    known = {"WebGpuExecutionProvider", "JsExecutionProvider", CPU_PROVIDER}
    return "GPU" if providers <= known else "provider"


def provider_text(provider: str) -> str:
    """As "WebGPU" for WebGpuExecutionProvider."""
    short = provider.removesuffix("ExecutionProvider")
    return {"Js": "JSEP", "WebGpu": "WebGPU"}.get(short, short)


def counted_nodes(placement: Placement) -> int:
    """Shape arithmetic belongs on the CPU, so it is left out, as it is in the finding `cpu-fallback`."""
    shape_arithmetic = len(placement.cpu_nodes) - len(placement.beyond_shapes)
    all_nodes = placement.on_provider + placement.on_cpu
    return all_nodes if placement.all_on_cpu else all_nodes - shape_arithmetic


def placement_text(placement: Placement | None) -> str:
    if placement is None:
        return "-"
    if placement.provider == CPU_PROVIDER:
        return "none: the CPU was chosen" if placement.on_cpu else "CPU, as asked"
    return f"{placement.on_provider} of {counted_nodes(placement)}"


def nodes_text(target: TargetResult) -> str:
    """How many nodes ran on the GPU. Shape arithmetic counts where it alone fails the target."""
    placement = target.placement
    if placement and target.status == "fallback" and placement.on_provider and not placement.beyond_shapes:
        return f"{placement.on_provider} of {placement.on_provider + placement.on_cpu}"
    return placement_text(placement)


def error_text(target: TargetResult) -> str:
    return number(target.worst_error)


def runtime_words(finding: Finding) -> str:
    """What the runtime said, on one line and without its preamble. Empty where the finding has no evidence."""
    said = _PREAMBLES.split(finding.evidence[0])[-1] if finding.evidence else ""
    return " ".join(said.split())


def output_text(output: OutputDiff) -> str:
    """How an output differs. It follows the output's name."""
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
        parts.append(f"cosine similarity {output.cosine:.6f}")
    if output.top_class_agrees is not None:
        parts.append(f"top class {'agrees' if output.top_class_agrees else 'differs'}")
    if output.within_tolerance is False:
        parts.append("past your limit")
    return "; ".join(parts)


def culprit_name(culprit: Culprit) -> str:
    return f"{culprit.op} '{culprit.node}'" + "".join(f" inside '{outer}'" for outer in reversed(culprit.within))


def culprit_names(culprits: Sequence[Culprit], shown: int) -> str:
    """All the names, or past `shown` the first and a count."""
    names = list(dict.fromkeys(map(culprit_name, culprits)))
    return listed(names) if len(names) <= shown else first_few(names, 1)


def culprit_fault(culprit: Culprit) -> str:
    if culprit.worst is None:
        return culprit.reason
    share = f"{culprit.reason} in {culprit.share_off:.1%} of '{culprit.output}'"
    return f"{share}; at {list(culprit.worst.index)} {culprit.worst.text}"


def culprit_inputs(culprit: Culprit) -> str:
    """The types and shapes that it was given, and its attributes."""
    inputs = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in culprit.inputs)
    settings = ", ".join(f"{name}={value}" for name, value in culprit.attributes.items())
    return "; ".join(filter(None, (f"inputs {inputs or 'none'}", settings)))


def culprit_lines(culprit: Culprit) -> list[str]:
    """All that follows a culprit's name."""
    return list(filter(None, (source_text(culprit.source), culprit_fault(culprit), culprit_inputs(culprit))))


def one_for_each_line(nodes: Iterable[CpuNode]) -> list[CpuNode]:
    """The first node of each line of source code. Nodes without one are left out."""
    by_place: dict[tuple[str, int | None], CpuNode] = {}
    for node in nodes:
        if node.source and node.source.file:
            by_place.setdefault((node.source.file, node.source.line), node)
    return list(by_place.values())


def source_place(source: Source) -> str:
    """As `net/detector.py:46`, from the working folder where the file lies below it."""
    file = PurePath(source.file or "")
    if file.is_absolute() and file.is_relative_to(Path.cwd()):
        return f"{file.relative_to(Path.cwd()).as_posix()}:{source.line}"
    return f"{source.file}:{source.line}"


def source_text(source: Source | None) -> str:
    """The file, line and code on one line. Empty where the exporter left no file."""
    if source is None or source.file is None:
        return ""
    return f"{source_place(source)}  {source.code}" if source.code else source_place(source)


def fidelity_rows(fidelity: Fidelity) -> list[list[str]]:
    """A row of FIDELITY_HEAD for each output, the worst first."""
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
    return f"As it runs, its cosine to the original is {listed(cosines)}." if cosines else ""


def cause_of(target: TargetResult) -> Finding | None:
    return next((finding for finding in target.findings if finding.severity == "error"), None)


def no_targets_fault(target: TargetResult) -> str:
    """What is wrong where it is the model's or the export's doing. Else nothing."""
    if target.spec == EXPORT and target.status == "mismatch":
        return "the export is not faithful to its original"
    cause = cause_of(target)
    return _NO_TARGETS_FAULT.get(cause.code, "") if cause else ""


def meaning(verdict: Status, cases: Sequence[CaseResult]) -> str:
    """What a verdict says. It blames no target where the fault is the model's."""

    def of(target: TargetResult) -> str:
        if target.spec == EXPORT and verdict == "rounding":
            return "the export differs from its original, within the limits"
        if verdict == "rounding" and any(finding.code == "random-operator" for finding in target.findings):
            return "outputs are random, and every node is right"
        return no_targets_fault(target) or MEANINGS[verdict]

    meanings = {of(target) for case in cases for target in case.targets if target.status == verdict}
    return meanings.pop() if len(meanings) == 1 else MEANINGS[verdict]


def proviso(result: Result) -> str:
    """What follows a count of cases, where their statuses alone do not give the exit code."""
    if result.missing:
        return "; others are missing"
    return "; every failure is known" if result.ok and not passes(result.verdict) else ""
