"""The findings of a watched page, and whether it ran on the GPU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parity.diagnose.builds import release_mismatch
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.fallbacks import Terms, advice
from parity.diagnose.findings import FAULTS, diagnose, explain
from parity.diagnose.growth import memory_growth, memory_kept
from parity.diagnose.page_log import GPU_PROVIDERS, PageLog, PageSession
from parity.diagnose.placement import CPU, ran_on_cpu_text, read_placement, summarise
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
_BEFORE_FLOAT16_ARRAY = re.compile(r"1\.(1?\d|20)\.")  # Later releases take a Uint16Array in every browser.
_SCRIPT_ORIGIN = re.compile(r"^(?:GET|Content Security Policy).* (https?://[^/]+/)\S*\.m?js\b")
_LOGGED_FAILURE = re.compile(r"\[[EF]:onnxruntime|^Aborted\(|^ggml_webgpu: Device (lost|error)! Reason: (?!2\b)")


@dataclass(frozen=True)
class _PlacedSession:
    session: PageSession
    placement: Placement | None
    has_graph: bool  # Without the model's graph, the reasons for CPU nodes are guesses.


def judge_page(url: str, page: PageLog, read_graph: GraphReader) -> Watched:
    placed = [_place(session, read_graph) for session in page.sessions]
    sessions = tuple(_record_of(page, each) for each in placed if each.placement or each.session.runs)
    on_gpu = _ran_on_gpu(page, sessions)
    adapter = _adapter(page)

    findings = _errors(page, sessions, on_gpu)
    findings += _llama_without_f16(page)
    findings += _fallbacks(placed, on_gpu, page.library)
    if not _has_error(findings):
        findings += _missing_gpu(page)
    failed = _has_error(findings)
    if not failed:
        findings += _not_requested(page)
    findings += _advice(page)
    if page.of("adapter"):
        findings += diagnose((), adapter)  # Notes a software adapter.
    if on_gpu is None and not failed:
        findings.append(CATALOGUE["no-inference"].finding())

    skipped = [event.text for event in page.of("skipped")]
    return Watched(
        url=url,
        findings=_for_report(findings, page.library),
        ran_on_gpu=on_gpu,
        dispatches=page.dispatches,
        adapter=adapter,
        runtimes=tuple(dict.fromkeys(build.name for build in page.builds)),
        sessions=sessions,
        notes=tuple(dict.fromkeys([*_layer_notes(page), *skipped])),
    )


def _record_of(page: PageLog, placed: _PlacedSession) -> WatchedSession:
    session = placed.session
    scope = page.scope_name(session.scope)
    return WatchedSession(scope, session.provider, placed.placement, session.runs, session.dispatches)


def _has_error(findings: Sequence[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def _errors(page: PageLog, sessions: Sequence[WatchedSession], on_gpu: bool | None) -> list[Finding]:
    """What the catalogue makes of the page's errors and warnings."""
    worked = bool(on_gpu or any(each.runs for each in sessions))
    evidence = [*_evidence(page, worked), *_mixed_releases(page)]
    findings = explain(evidence, idle=not worked and not sessions)
    if findings and (code := _cause_by_facts(page, findings[0])):
        findings[0] = replace(CATALOGUE[code].finding(*findings[0].evidence), echoes=findings[0].echoes)
    return findings


def _cause_by_facts(page: PageLog, cause: Finding) -> str | None:
    """The code of a cause that the error's words alone cannot tell from another."""
    if _failed_after_release(page, cause):
        return "device-released"
    wants_float16_array = any("must be type of function Float16Array" in text for text in cause.evidence)
    if wants_float16_array and any(_BEFORE_FLOAT16_ARRAY.match(event.text) for event in page.of("release")):
        return "runtime-too-old"
    return None


def _for_report(findings: Sequence[Finding], library: Terms) -> tuple[Finding, ...]:
    """The first finding of each code, the worst first, with fixes in the terms of the page's library."""
    by_code: dict[str, Finding] = {}
    for finding in findings:
        by_code.setdefault(finding.code, finding)
    ordered = worst_first(list(by_code.values()))
    if library == "transformers.js":
        return tuple(map(_in_transformers_terms, ordered))
    return ordered


def _in_transformers_terms(finding: Finding) -> Finding:
    return replace(finding, fix=CATALOGUE[finding.code].fix_in_transformers or finding.fix)


def _failed_after_release(page: PageLog, cause: Finding) -> bool:
    """True if the first fault is a missing device, in a scope that had sessions and released them all.

    The adapter served those sessions, so it is not missing, whatever the runtime says.
    """
    alive: Counter[str] = Counter()
    for event in page.of("create-end", "released", *FAULTS):
        scope = event.data.get("scope", "")
        if event.kind in FAULTS:
            released_all = scope in alive and alive[scope] == 0
            lacks_device = cause.code == "no-adapter" or _NO_CONTEXT.search(event.text) is not None
            return released_all and lacks_device
        if event.data["session"]:
            alive[scope] += 1 if event.kind == "create-end" else -1
    return False


def _evidence(page: PageLog, worked: bool) -> Iterator[Event]:
    """The events that may explain a failure."""
    failed = bool(page.of(*FAULTS))
    kinds = [*FAULTS, "note"]
    if not worked:  # A page that got its work done has survived its failed downloads, and the errors that it caught.
        kinds += ["download", "caught"]
    for event in page.events:
        if event.kind == "console":
            is_failure = _LOGGED_FAILURE.search(event.text) or (event.data.get("error") and not worked)
            yield replace(event, kind="thrown") if is_failure and not failed else event
        # Without a failure, another site's script that did not load is more likely analytics than a cause.
        elif event.kind in kinds and (failed or not _names_foreign_script(page, event)):
            yield event


def _names_foreign_script(page: PageLog, event: Event) -> bool:
    origin = _SCRIPT_ORIGIN.search(event.text)
    return origin is not None and not any(scope.text.startswith(origin[1]) for scope in page.scopes.values())


def _mixed_releases(page: PageLog) -> Iterator[Event]:
    """A note for each wasm file that fits none of the page's scripts. A page may hold several runtimes."""
    releases = sorted({event.text for event in page.of("release")})
    for build in page.builds:
        mismatches = [release_mismatch(release, build.version) for release in releases]
        if mismatches and mismatches[0] and all(mismatches):
            yield Event("note", mismatches[0].evidence[0])


def _adapter(page: PageLog) -> Adapter | None:
    """The adapter that a device was last made on, else the last that the page was offered."""
    used = [event.data for event in page.of("adapter")]
    offered = [event.data["adapter"] for event in page.of("adapter-request") if event.data["adapter"]]
    adapters = used or offered
    return from_plain(Adapter, adapters[-1]) if adapters else None


def _place(session: PageSession, read_graph: GraphReader) -> _PlacedSession:
    graph = read_graph(session.model) if session.model and session.provider != CPU else {}
    loaded = Loaded(tuple(session.log), ok=True)
    placement = read_placement(loaded, session.provider, lambda: graph, session.options.forced_to_cpu)
    if placement is None:
        return _PlacedSession(session, None, has_graph=False)
    # The runtime logs no name for a node that has none, so such a node is given the benefit of the doubt.
    shape_ops = {facts.op for facts in graph.values() if facts.shape_arithmetic}
    nodes = tuple(
        replace(node, reason="shape arithmetic") if not node.node and node.op in shape_ops else node
        for node in placement.cpu_nodes
    )
    return _PlacedSession(session, replace(placement, cpu_nodes=nodes), has_graph=bool(graph))


def _ran_on_gpu(page: PageLog, sessions: Sequence[WatchedSession]) -> bool | None:
    """Whether inference ran on the GPU, or None if none was seen."""
    ran = [each for each in sessions if each.runs]
    if any(map(_used_gpu, ran)) or _other_runtime_used_gpu(page):
        return True
    if page.of("runtime"):
        return False if ran else None
    if sessions and all(each.placement and each.placement.all_on_cpu for each in sessions):
        return False
    loaded_without_device = page.builds and not page.of("adapter", *FAULTS)
    return False if loaded_without_device else None


def _used_gpu(session: WatchedSession) -> bool:
    if session.dispatches:
        return True
    # A model that only reshapes dispatches nothing.
    return bool(session.provider in GPU_PROVIDERS and session.placement and session.placement.on_provider)


def _other_runtime_used_gpu(page: PageLog) -> bool:
    """True if a scope without onnxruntime-web, whose runs are seen, did GPU work that may be inference."""
    with_runtime = {event.data["scope"] for event in page.of("runtime")}
    computing = {event.data["scope"] for event in page.of("usage")} - with_runtime
    if with_runtime:  # Other GPU work then counts only in a scope that loaded a runtime's wasm file.
        computing &= {build.scope for build in page.builds}
    return bool(computing)


def _fallbacks(placed: Sequence[_PlacedSession], on_gpu: bool | None, terms: Terms) -> list[Finding]:
    asked_for_gpu = [each for each in placed if each.session.provider in GPU_PROVIDERS]
    gpu_was_used = on_gpu or any(each.placement and each.placement.on_provider for each in asked_for_gpu)
    if_all_on_cpu: Severity = "warning" if gpu_was_used else "error"
    findings = (_fallback(each, if_all_on_cpu, terms) for each in asked_for_gpu)
    return list(worst_first(list(filter(None, findings))))


def _fallback(placed: _PlacedSession, if_all_on_cpu: Severity, terms: Terms) -> Finding | None:
    known = CATALOGUE["cpu-fallback"]
    placement = placed.placement
    if placement is None:
        if not placed.session.runs or placed.session.dispatches:
            return None
        message = "WebGPU was asked for, but no shader was dispatched, so it is likely that all ran on the CPU."
        return Finding(known.code, if_all_on_cpu, message, known.fix)
    nodes = placement.beyond_shapes
    if nodes and all(node.reason == "forced" for node in nodes):
        return Finding(known.code, "info", f"As the page asked, these ran on the CPU: {summarise(nodes)}.")
    if placement.all_on_cpu:
        message = f"WebGPU was asked for, but every node ran on the CPU: {summarise(placement.cpu_nodes)}."
        return Finding(known.code, if_all_on_cpu, message, advice(placement, terms))
    if not nodes:
        return None
    if placed.has_graph:
        return Finding(known.code, "warning", ran_on_cpu_text(nodes), advice(placement, terms))
    message = f"{ran_on_cpu_text(nodes)} They may be only shape arithmetic, which does no harm."
    return Finding(known.code, "info", message, advice(placement, terms))


def _llama_without_f16(page: PageLog) -> list[Finding]:
    """An error if wllama looked at the adapter, found no float16, and silently ran on wasm."""
    for build in page.builds:
        if not build.llama or page.of("adapter", scope=build.scope):
            continue
        for request in page.of("adapter-request", scope=build.scope):
            adapter = request.data["adapter"]
            if adapter and "shader-f16" not in adapter["features"]:
                message = "wllama needs the feature shader-f16, which the adapter lacks, so it ran on wasm silently."
                fix = "Use a GPU that has it. Check wasm with: parity generate MODEL.gguf --prompt TEXT -t web:wasm"
                evidence = f"It was offered {adapter['description']}, and made no device on it."
                return [Finding("shader-f16", "error", message, fix, (evidence,))]
    return []


def _layer_notes(page: PageLog) -> Iterator[str]:
    for event in page.of("console"):
        if match := re.search(r"offloaded \d+/\d+ layers to GPU", event.text):
            yield f"llama.cpp {match[0]}."


def _missing_gpu(page: PageLog) -> list[Finding]:
    """A finding if the browser offered no adapter or no WebGPU, though nothing threw."""
    if page.of("adapter"):
        return []
    severity: Severity = "warning" if page.of("run-end") else "error"  # A page that went on to use the CPU has coped.
    requests = page.of("adapter-request")
    if requests and not any(event.data["adapter"] for event in requests):
        return [CATALOGUE["no-adapter"].finding("requestAdapter() gave null.", severity=severity)]
    pages = [event for event in page.scopes.values() if event.data["top"]]
    if not pages or pages[-1].data["gpu"] or pages[-1].text == "about:blank":
        return []
    evidence = "navigator.gpu is undefined"
    if not pages[-1].data["secure"]:
        evidence += ", as this is not a secure context"
    return [CATALOGUE["no-webgpu"].finding(f"{evidence}.", severity=severity)]


def _not_requested(page: PageLog) -> list[Finding]:
    """A warning if the page loaded a build with WebGPU, and never asked for it."""
    offering = [build for build in page.builds if build.offers_webgpu]
    if not offering:
        return []
    known = CATALOGUE["provider-not-requested"]
    if page.of("runtime"):
        if not page.sessions or page.of("provider"):
            return []
        return [known.finding(f"{offering[0].name} was loaded, and no session named a provider but the CPU.")]
    return [] if page.of("adapter") else [known.finding(f"{offering[0].name} was loaded, and made no GPU device.")]


def _advice(page: PageLog) -> list[Finding]:
    findings = memory_growth(page.of("run-end", "read-back", "usage"))
    findings += memory_kept(page.of("create-end", "released", "usage"))
    if unseen := page.of("unseen"):
        findings.append(CATALOGUE["unseen-scope"].finding(*(event.text for event in unseen)))
    return findings
