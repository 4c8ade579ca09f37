"""Where each node would run on every target. Models are loaded, and never run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from parity.checking.case import session_options
from parity.checking.engine import Engine
from parity.diagnose import fallbacks
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.excess import Excess
from parity.diagnose.findings import diagnose
from parity.diagnose.needs import past_the_guarantee
from parity.diagnose.placement import fallback_finding, nodes_in_log, read_placement
from parity.judge.facts import failure_status
from parity.model import hazards
from parity.model.cases import ModelLike, one_case
from parity.model.fitting import require_fit
from parity.model.model import Model
from parity.model.needs import estimated_needs
from parity.model.traits import node_facts, traits_of
from parity.records.analysis import Analysis, TargetAnalysis
from parity.records.errors import UsageError
from parity.records.jobs import Loaded
from parity.records.limits import size_text
from parity.records.options import Options
from parity.records.profiles import STORAGE_BUFFERS, guaranteed
from parity.records.results import Adapter, Finding, Needs, Placement
from parity.records.status import Status
from parity.targets import selection
from parity.targets.base import CPU_PROVIDER, Target
from parity.targets.ep_options import JSEP, WEBGPU
from parity.targets.lanes import side_by_side
from parity.targets.native.inventory import take_inventory
from parity.targets.spec import Spec, parse_spec


def analyze(engine: Engine, given: ModelLike, typed: Options | None = None) -> Analysis:
    """Load the model on each target, and report where its nodes are placed.

    `typed` has the options that were given for this model, and not read from settings. Their names must be the model's.
    """
    options = engine.pool.with_all_rows(_with_every_provider(engine.options))
    targets = [engine.pool.get(spec, options) for spec in options.targets]
    for target in targets:
        if target.starts_early:
            target.warm_up()
    case = one_case(given)
    model = engine.read(case.model, options)
    require_fit(model, options, typed or options)
    sizes = hazards.tensor_sizes(model, options.shapes, options.dims) if model.has_graph else {}
    engine.progress(f"{case.name}: loading")

    def analyze_on(spec_and_target: tuple[str, Target]) -> TargetAnalysis:
        spec, target = spec_and_target
        return _analyze_target(spec, target, model, options, sizes)

    analyses = side_by_side(analyze_on, zip(options.targets, targets, strict=True))
    findings = list(_int8_findings(model, targets))
    placements = {}
    for analysis in analyses:
        findings += analysis.findings
        if analysis.placement and analysis.placement.provider != CPU_PROVIDER:
            placements[analysis.id] = analysis.placement
    versions = dict(engine.versions)
    for target in targets:
        versions |= target.versions
    differences = fallbacks.differences(placements)
    return Analysis(case.name, tuple(analyses), differences, tuple(dict.fromkeys(findings)), versions)


def _with_every_provider(options: Options) -> Options:
    """For `--ep all`, replace a bare `native` with a target for each provider that has a device here."""
    if (options.ep or "").lower() != selection.EVERY_PROVIDER:
        return options
    if options.policy:
        raise UsageError(f"--ep all contradicts --policy {options.policy}, which picks one provider.")
    options = replace(options, ep=None)
    selection.require_consistent(options)
    native_specs = list(_provider_specs(options)) or ["native"]
    other_specs = [spec for spec in options.targets if parse_spec(spec) != Spec("native")]
    return replace(options, targets=tuple(dict.fromkeys(other_specs + native_specs)))


def _provider_specs(options: Options) -> Iterator[str]:
    """Yield a spec for each provider that has a device of the type and the LUID that were asked for."""
    luid = selection.select(Spec("native"), options.machine).luid
    for provider in take_inventory(options).providers:
        if not provider.name.endswith("ExecutionProvider"):  # It is a mode of another, such as .AUTO.
            continue
        if any(options.device in (None, "auto", each.type) and luid in (None, each.luid) for each in provider.devices):
            yield selection.spec_of(provider.name, provider.source)


def _analyze_target(
    spec: str, target: Target, model: Model, options: Options, sizes: Mapping[str, int]
) -> TargetAnalysis:
    session = replace(session_options(options, model), extra={"log": True})
    loaded = target.load(model.files, session)
    failure, findings = _diagnose_load(loaded)
    findings += _adapter_findings(model, loaded.adapter, target.provider, sizes)
    findings += target.advice(session)
    placement = None
    if loaded.ok:
        after_fusion = _with_nodes_after_fusion(loaded, target)
        placement = read_placement(after_fusion, target.provider, lambda: node_facts(model), session.forced_to_cpu)
        if placement is None and target.provider != CPU_PROVIDER:
            findings.append(Finding("no-placement", "error", "This runtime does not tell where the nodes run."))
            failure = "untestable"
    if placement:
        findings += _fallback_findings(placement)
    needs = _needs(model, target, placement, sizes)
    if needs:
        foretold = {finding.code for finding in findings}
        findings += [each for each in _needs_findings(needs, target) if each.code not in foretold]
    return TargetAnalysis(
        spec=spec,
        id=target.id,
        placement=placement,
        failure=failure,
        adapter=loaded.adapter,
        fallbacks=fallbacks.fallbacks(placement) if placement else (),
        crossings=fallbacks.crossings_in_log(loaded.events),
        findings=tuple(findings),
        runtime=target.runtime,
        played_as=target.played_as,
        needs=needs,
    )


def _needs(model: Model, target: Target, placement: Placement | None, sizes: Mapping[str, int]) -> Needs | None:
    if not model.has_graph or target.provider not in (WEBGPU, JSEP):
        return None
    on_cpu = {node.node for node in placement.cpu_nodes} if placement else set()
    return estimated_needs(model, sizes, on_cpu, divides_concat=target.divides_concat)


def _needs_findings(needs: Needs, target: Target) -> Iterator[Finding]:
    """Hold the needs against the device that the target plays, or else against what WebGPU guarantees."""
    if target.profile is None:
        findings = past_the_guarantee(needs, binds_in_parts=target.binds_in_parts)
        yield from (finding for finding in findings if finding.severity == "warning")  # The needs say the rest.
        return
    allowed = target.profile.limits.get(STORAGE_BUFFERS, needs.storage_buffers)
    if target.provider == JSEP:  # It asks no adapter for more.
        allowed = guaranteed()[STORAGE_BUFFERS]
    if needs.storage_buffers > allowed:
        message = Excess(STORAGE_BUFFERS, allowed, needs.storage_buffers).sentence(needs.widest, allowed)
        yield replace(CATALOGUE["storage-buffers"].finding(severity="warning"), message=message)


def _diagnose_load(loaded: Loaded) -> tuple[Status | None, list[Finding]]:
    """Return the status of a load that failed, and the findings. Fallback is left to the placement."""
    findings = [each for each in diagnose(loaded.events, None) if each.code != "cpu-fallback"]
    unavailable = any(event.kind == "unavailable" for event in loaded.events)
    failure = failure_status(findings, loaded.adapter, unavailable=unavailable)
    findings = [replace(each, severity="warning") if each.code == "model-version" else each for each in findings]
    return failure, findings


def _fallback_findings(placement: Placement) -> Iterator[Finding]:
    finding = fallback_finding(placement, False, "some")
    if finding:
        yield replace(finding, message=finding.message.replace(" ran on the CPU", " would run on the CPU", 1))


def _with_nodes_after_fusion(loaded: Loaded, target: Target) -> Loaded:
    """Take the nodes from the log. The native API lists them before fusion, so its counts differ from a browser's."""
    logged = nodes_in_log(loaded.events) if target.provider == WEBGPU else None
    return loaded if logged is None else replace(loaded, nodes=logged)


def _adapter_findings(
    model: Model, adapter: Adapter | None, provider: str, sizes: Mapping[str, int]
) -> Iterator[Finding]:
    """Warn of what the model needs and the adapter lacks. `sizes` has each tensor's bytes."""
    if adapter is None or not adapter.limits:  # Natively, only Vulkan tells an adapter's features and limits.
        return
    if traits_of(model).half_precision and "shader-f16" not in adapter.features:
        yield CATALOGUE["shader-f16"].finding(severity="warning")
    limit_names = ["maxBufferSize"]
    if provider == JSEP:  # The C++ provider can bind a large buffer in parts, and JSEP cannot.
        limit_names.append("maxStorageBufferBindingSize")
    limit_name = min(limit_names, key=lambda name: adapter.limits[name])
    limit = adapter.limits[limit_name]
    too_large = [tensor for tensor, size in sizes.items() if size > limit]
    if not too_large:
        return
    largest = max(too_large, key=lambda tensor: sizes[tensor])
    message = (
        f"The tensor '{largest}' takes {size_text(sizes[largest])}, "
        f"past the adapter's {limit_name} of {size_text(limit)}."
    )
    if len(too_large) > 1:
        message += f" So do {len(too_large) - 1} more."
    yield replace(CATALOGUE["buffer-limit"].finding(severity="warning"), message=message)


def _int8_findings(model: Model, targets: list[Target]) -> Iterator[Finding]:
    operators = hazards.int8_operators(model) if model.has_graph else None
    if not operators or hazards.is_language_model(model):
        return
    if any(target.provider in (WEBGPU, JSEP) for target in targets):
        listed = ", ".join(f"{count} {op}" for op, count in operators.most_common(4))
        message = f"This model is int8 ({listed}) and no language model: on WebGPU that is rarely faster than floats."
        yield Finding("int8-model", "warning", message, "Use its float16 or float32 export on the GPU.")
