"""From a watched page's story to the findings, and to whether it ran on the GPU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from parity.diagnose.builds import release_mismatch
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.fallbacks import Terms, advice
from parity.diagnose.findings import FAULTS, diagnose, explain
from parity.diagnose.growth import memory_growth
from parity.diagnose.page_log import GPU_PROVIDERS, PageLog, PageSession
from parity.diagnose.placement import CPU, read_placement, summarise
from parity.records.graph import NodeFacts
from parity.records.jobs import Event, Loaded
from parity.records.results import Adapter, Finding, Placement, Severity, worst_first
from parity.records.serial import from_plain
from parity.records.watching import Watched, WatchedSession

GraphReader = Callable[[Path], Mapping[str, NodeFacts]]  # Gives nothing for a model that it cannot read.

# How the errors begin that onnxruntime-web throws at its caller. The probe reports them even if the page catches them.
RUNTIME_ERRORS = (
    r"^(no available backend found|failed to call OrtRun|failed to load external data file"
    r"|Can't (create a session|create tensor|append execution provider|bind |initialize onnxruntime)"
    r"|External buffer must be provided|Not supported preferred output location|unsupported data type: "
    r"|Session already started|Session mismatch|another WebGPU EP inference session"
    r"|input '.*' is missing in 'feeds'|The device \(webgpu\) does not support fp16|Unsupported device: \S+ Should be"
    r"|An error occurred during model execution|The data is not (on CPU|stored as a Web)|The tensor is disposed"
    r"|The current tensor is |Cannot reshape a tensor that owns|invalid data location: |Tensor's size\("
    r"|A \w+ tensor's data must be|A tensor's dims must be|Unsupported tensor type: |dims\[\d+\] must be a"
    r"|Creating a \w+ tensor from number array|unsupported type \S+ to create tensor|'(feeds|fetches)' (must|c)"
    r"|cannot (run inference|release session)\. |.{0,60} is not supported for proxy\.|not supported execution provider"
    r"|unsupported (graph optimization level|execution mode)|Invalid GPU device set in|Can't set a (session|free))"
)
_NO_CONTEXT = re.compile(r"^\d+$|webgpu_context\.cc.*WebGpuContext::Initialize")
_LOGGED_FAILURE = re.compile(r"\[[EF]:onnxruntime|^Aborted\(|^ggml_webgpu: Device (lost|error)! Reason: (?!2\b)")


def judge_page(url: str, story: PageLog, read_graph: GraphReader) -> Watched:
    placed = [(session, *_placement(session, read_graph)) for session in story.sessions]
    sessions = tuple(
        WatchedSession(story.scope_name(each.scope), each.provider, placement, each.runs, each.dispatches)
        for each, placement, _ in placed
        if placement or each.runs
    )
    on_gpu = _ran_on_gpu(story, sessions)
    adapter = _adapter(story)
    worked = bool(on_gpu or any(each.runs for each in sessions))
    findings = explain([*_evidence(story, worked), *_mixed_releases(story)], idle=not worked and not sessions)
    findings = _after_release(story, findings)
    findings += _llama_drop(story)
    findings += _fallbacks(placed, on_gpu, story.library)
    findings += _missing_gpu(story, findings)
    failed = any(finding.severity == "error" for finding in findings)
    findings += [] if failed else _not_requested(story)
    findings += _advice(story)
    findings += diagnose((), adapter if story.of("adapter") else None)
    if on_gpu is None and not failed:
        findings.append(CATALOGUE["no-inference"].finding())
    first_of_each = {finding.code: finding for finding in reversed(findings)}
    ordered = worst_first(sorted(first_of_each.values(), key=findings.index))
    return Watched(
        url=url,
        findings=tuple(map(_in_transformers_terms, ordered)) if story.library == "transformers.js" else ordered,
        ran_on_gpu=on_gpu,
        dispatches=story.dispatches,
        adapter=adapter,
        runtimes=tuple(dict.fromkeys(build.name for build in story.builds)),
        sessions=sessions,
        notes=tuple(dict.fromkeys([*_layers(story), *(event.text for event in story.of("skipped"))])),
    )


def _in_transformers_terms(finding: Finding) -> Finding:
    return replace(finding, fix=CATALOGUE[finding.code].fix_in_transformers or finding.fix)


def _after_release(story: PageLog, findings: list[Finding]) -> list[Finding]:
    """An adapter that served a session is not missing for the next, whatever the runtime says."""
    alive: Counter[str] = Counter()
    emptied: set[str] = set()  # The scopes that have released every session that they made.
    for event in story.of("create-end", "released", *FAULTS):
        scope = event.data.get("scope", "")
        if event.kind in FAULTS:
            cause = findings[0] if findings else None
            if cause and scope in emptied and (cause.code == "no-adapter" or _NO_CONTEXT.search(event.text)):
                found = CATALOGUE["device-released"].finding(*cause.evidence)
                return [replace(found, echoes=cause.echoes), *findings[1:]]
            break
        elif event.data["session"]:
            alive[scope] += 1 if event.kind == "create-end" else -1
            emptied = emptied - {scope} if alive[scope] else emptied | {scope}
    return findings


def _evidence(story: PageLog, worked: bool) -> Iterator[Event]:
    """A page that got its work done has survived its failed downloads, and the errors that it caught."""
    failed = bool(story.of(*FAULTS))
    for event in story.events:
        if event.kind == "console":
            counts = _LOGGED_FAILURE.search(event.text) or (event.data.get("error") and not worked)
            yield replace(event, kind="thrown") if counts and not failed else event
        elif event.kind in (*FAULTS, "note") or (event.kind in ("download", "caught") and not worked):
            # Without a failure, another site's script that did not load is more likely analytics than a cause.
            script = re.search(r"^(?:GET|Content Security Policy).* (https?://[^/]+/)\S*\.m?js\b", event.text)
            if failed or not script or any(each.text.startswith(script[1]) for each in story.scopes.values()):
                yield event


def _mixed_releases(story: PageLog) -> Iterator[Event]:
    releases = sorted({event.text for event in story.of("release")})
    for build in story.builds:  # A page may hold several runtimes, each with a wasm file of its own.
        mismatches = [release_mismatch(release, build.version) for release in releases]
        if mismatches and mismatches[0] and all(mismatches):
            yield Event("note", mismatches[0].evidence[0])


def _adapter(story: PageLog) -> Adapter | None:
    """The one that a device was made on, else one that the page was offered."""
    offered = [event.data["adapter"] for event in story.of("adapter-request") if event.data["adapter"]]
    told = [*offered, *(event.data for event in story.of("adapter"))]
    return from_plain(Adapter, told[-1]) if told else None


def _placement(session: PageSession, read_graph: GraphReader) -> tuple[Placement | None, bool]:
    """And whether the graph was at hand, without which the reasons are guesses."""
    graph = read_graph(session.model) if session.model and session.provider != CPU else {}
    placement = read_placement(
        Loaded(tuple(session.log), ok=True), session.provider, lambda: graph, session.options.forced_to_cpu
    )
    if placement is None:
        return None, False
    # The runtime logs no name for a node that has none, so such a node is given the benefit of the doubt.
    shape_ops = {facts.op for facts in graph.values() if facts.shape_arithmetic}
    nodes = tuple(
        replace(node, reason="shape arithmetic") if not node.node and node.op in shape_ops else node
        for node in placement.cpu_nodes
    )
    return replace(placement, cpu_nodes=nodes), bool(graph)


def _ran_on_gpu(story: PageLog, sessions: Sequence[WatchedSession]) -> bool | None:
    ran = [each for each in sessions if each.runs]
    # A model that only reshapes dispatches nothing.
    placed = (each.provider in GPU_PROVIDERS and each.placement and each.placement.on_provider for each in ran)
    if any(each.dispatches for each in ran) or any(placed):
        return True
    # Beside a runtime whose runs are seen, other GPU work counts only if it may be another runtime's.
    seen = {event.data["scope"] for event in story.of("runtime")}
    computing = {event.data["scope"] for event in story.of("usage")} - seen
    if computing & {build.scope for build in story.builds} if seen else computing:
        return True
    if seen:
        return False if ran else None
    all_on_cpu = sessions and all(each.placement and each.placement.all_on_cpu for each in sessions)
    return False if all_on_cpu or (story.builds and not story.of("adapter", *FAULTS)) else None


def _fallbacks(
    placed: Sequence[tuple[PageSession, Placement | None, bool]], on_gpu: bool | None, terms: Terms
) -> list[Finding]:
    known = CATALOGUE["cpu-fallback"]
    asked = [each for each in placed if each[0].provider in GPU_PROVIDERS]
    elsewhere = on_gpu or any(placement and placement.on_provider for _, placement, _ in asked)
    findings = []
    for session, placement, explained in asked:
        if placement is None and session.runs and not session.dispatches:
            message = "WebGPU was asked for, but no shader was dispatched, so it is likely that all ran on the CPU."
            findings.append(Finding(known.code, "warning" if elsewhere else "error", message, known.fix))
        elif placement and (nodes := placement.beyond_shapes) and all(node.reason == "forced" for node in nodes):
            message = f"As the page asked, these ran on the CPU: {summarise(nodes)}."
            findings.append(Finding(known.code, "info", message))
        elif placement and placement.all_on_cpu:
            message = f"WebGPU was asked for, but every node ran on the CPU: {summarise(placement.cpu_nodes)}."
            findings.append(Finding(known.code, "warning" if elsewhere else "error", message, advice(placement, terms)))
        elif placement and (nodes := placement.beyond_shapes):
            message = f"{len(nodes)} node{'s' * (len(nodes) != 1)} ran on the CPU: {summarise(nodes)}."
            unsure = " They may be only shape arithmetic, which does no harm." * (not explained)
            severity: Severity = "warning" if explained else "info"
            findings.append(Finding(known.code, severity, message + unsure, advice(placement, terms)))
    return list(worst_first(findings))


def _llama_drop(story: PageLog) -> list[Finding]:
    """wllama looks at the adapter, finds no float16, and runs on wasm without a word."""
    for build in (build for build in story.builds if build.llama and not story.of("adapter", scope=build.scope)):
        for request in story.of("adapter-request", scope=build.scope):
            adapter = request.data["adapter"]
            if adapter and "shader-f16" not in adapter["features"]:
                message = "wllama needs the feature shader-f16, which the adapter lacks, so it ran on wasm silently."
                fix = "Use a GPU that has it. Check wasm with: parity generate MODEL.gguf --prompt TEXT -t web:wasm"
                evidence = f"It was offered {adapter['description']}, and made no device on it."
                return [Finding("shader-f16", "error", message, fix, (evidence,))]
    return []


def _layers(story: PageLog) -> Iterator[str]:
    for event in story.of("console"):
        if match := re.search(r"offloaded \d+/\d+ layers to GPU", event.text):
            yield f"llama.cpp {match[0]}."


def _missing_gpu(story: PageLog, found: Sequence[Finding]) -> list[Finding]:
    """Told by no error. A page that went on to choose the CPU has coped, which makes it a warning."""
    if story.of("adapter") or any(finding.severity == "error" for finding in found):
        return []
    coped = bool(story.of("run-end"))
    requests = story.of("adapter-request")
    if requests and not any(event.data["adapter"] for event in requests):
        return [
            CATALOGUE["no-adapter"].finding("requestAdapter() gave null.", severity="warning" if coped else "error")
        ]
    page = [event for event in story.scopes.values() if event.data["top"]][-1:]
    if page and not page[0].data["gpu"] and page[0].text != "about:blank":
        why = "navigator.gpu is undefined" + ", as this is not a secure context" * (not page[0].data["secure"])
        return [CATALOGUE["no-webgpu"].finding(f"{why}.", severity="warning" if coped else "error")]
    return []


def _not_requested(story: PageLog) -> list[Finding]:
    offering = [build for build in story.builds if build.offers_webgpu]
    if not offering:
        return []
    known = CATALOGUE["provider-not-requested"]
    if story.of("runtime"):
        if not story.sessions or story.of("provider"):
            return []
        return [known.finding(f"{offering[0].name} was loaded, and no session named a provider but the CPU.")]
    return [] if story.of("adapter") else [known.finding(f"{offering[0].name} was loaded, and made no GPU device.")]


def _advice(story: PageLog) -> list[Finding]:
    findings = memory_growth(story.of("run-end", "read-back", "usage"))
    if unseen := story.of("unseen"):
        findings.append(CATALOGUE["unseen-scope"].finding(*(event.text for event in unseen)))
    return findings
