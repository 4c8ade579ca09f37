"""Where each node would run on every target. Models are loaded, and never run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from parity.checking.case import session_options
from parity.checking.engine import Engine
from parity.diagnose import fallbacks
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.findings import diagnose
from parity.diagnose.placement import fallback_finding, nodes_in_log, read_placement
from parity.judge.facts import failure_status
from parity.model import hazards
from parity.model.cases import ModelLike, one_case
from parity.model.fitting import require_fit
from parity.model.model import Model
from parity.model.traits import node_facts, traits_of
from parity.records.analysis import Analysis, TargetAnalysis
from parity.records.errors import UsageError
from parity.records.jobs import Loaded
from parity.records.limits import size_text
from parity.records.options import Options
from parity.records.results import Adapter, Finding
from parity.targets import selection
from parity.targets.base import CPU_PROVIDER, Target
from parity.targets.ep_options import JSEP, WEBGPU
from parity.targets.lanes import side_by_side
from parity.targets.native.inventory import take_inventory
from parity.targets.spec import Spec, parse_spec


def analyze(engine: Engine, given: ModelLike, typed: Options | None = None) -> Analysis:
    options = engine.pool.with_project_builds(_with_every_provider(engine.options))
    targets = [engine.pool.get(spec, options) for spec in options.targets]
    for target in targets:
        target.warm_up()
    case = one_case(given)
    model = engine.read(case.model, options)
    require_fit(model, options, typed or options)
    sizes = hazards.tensor_sizes(model, options.shapes, options.dims) if model.has_graph else {}
    engine.progress(f"{case.name}: loading")
    found = side_by_side(
        lambda each: _on_target(*each, model, options, sizes), zip(options.targets, targets, strict=True)
    )
    placements = {t.id: t.placement for t in found if t.placement and t.placement.provider != CPU_PROVIDER}
    findings = [*_of_int8(model, targets), *(finding for target in found for finding in target.findings)]
    versions = engine.versions | {name: version for target in targets for name, version in target.versions.items()}
    return Analysis(case.name, tuple(found), fallbacks.differences(placements), (*dict.fromkeys(findings),), versions)


def _with_every_provider(options: Options) -> Options:
    """`--ep all` puts each provider that has a device here in the place of a bare `native`."""
    if (options.ep or "").lower() != selection.EVERY_PROVIDER:
        return options
    if options.policy:
        raise UsageError(f"--ep all contradicts --policy {options.policy}, which picks one provider.")
    options = replace(options, ep=None)
    selection.require_consistent(options)
    luid = selection.select(Spec("native"), options.machine).luid
    natives = [
        selection.spec_of(provider.name, provider.source)
        for provider in take_inventory(options).providers
        if provider.name.endswith("ExecutionProvider")  # And not one of its modes, such as .AUTO.
        if any(options.device in (None, "auto", each.type) and luid in (None, each.luid) for each in provider.devices)
    ]
    others = [spec for spec in options.targets if parse_spec(spec) != Spec("native")]
    return replace(options, targets=tuple(dict.fromkeys([*others, *(natives or ["native"])])))


def _on_target(spec: str, target: Target, model: Model, options: Options, sizes: Mapping[str, int]) -> TargetAnalysis:
    session = replace(session_options(options), extra={"log": True})
    loaded = target.load(model.files, session)
    findings = [each for each in diagnose(loaded.events, None) if each.code != "cpu-fallback"]
    failure = failure_status(findings, unavailable=any(event.kind == "unavailable" for event in loaded.events))
    findings = [replace(each, severity="warning") if each.code == "model-version" else each for each in findings]
    findings += [*_of_adapter(model, loaded.adapter, target.provider, sizes), *target.advice(session)]
    placement = None
    if loaded.ok:
        placement = read_placement(
            _as_finally_placed(loaded, target), target.provider, lambda: node_facts(model), session.forced_to_cpu
        )
        if placement is None and target.provider != CPU_PROVIDER:
            findings.append(Finding("no-placement", "error", "This runtime does not tell where the nodes run."))
            failure = "untestable"
    if placement and (finding := fallback_finding(placement, False, "some")):
        findings.append(
            replace(finding, message=finding.message.replace(" ran on the CPU", " would run on the CPU", 1))
        )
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
    )


def _as_finally_placed(loaded: Loaded, target: Target) -> Loaded:
    """The native API reports nodes before fusion, and the browser's log after it. Both sides must count alike."""
    logged = nodes_in_log(loaded.events) if target.provider == WEBGPU else None
    return loaded if logged is None else replace(loaded, nodes=logged)


def _of_adapter(model: Model, adapter: Adapter | None, provider: str, sizes: Mapping[str, int]) -> Iterator[Finding]:
    if adapter is None or not adapter.limits:  # Natively, only Vulkan tells an adapter's features and limits.
        return
    if traits_of(model).half_precision and "shader-f16" not in adapter.features:
        yield CATALOGUE["shader-f16"].finding(severity="warning")
    # The C++ provider can bind a large buffer in parts, and JSEP cannot.
    names = ("maxBufferSize", "maxStorageBufferBindingSize")[: 2 if provider == JSEP else 1]
    limit, name = min((adapter.limits[name], name) for name in names)
    if large := sorted((tensor for tensor in sizes if sizes[tensor] > limit), key=lambda tensor: -sizes[tensor]):
        message = f"The tensor '{large[0]}' takes {size_text(sizes[large[0]])}, past the adapter's {name} of "
        message += f"{size_text(limit)}." + f" So do {len(large) - 1} more." * (len(large) > 1)
        yield replace(CATALOGUE["buffer-limit"].finding(severity="warning"), message=message)


def _of_int8(model: Model, targets: list[Target]) -> Iterator[Finding]:
    operators = hazards.int8_operators(model) if model.has_graph else None
    if operators and not hazards.is_language_model(model) and any(t.provider in (WEBGPU, JSEP) for t in targets):
        listed = ", ".join(f"{count} {op}" for op, count in operators.most_common(4))
        message = f"This model is int8 ({listed}) and no language model: on WebGPU that is rarely faster than floats."
        yield Finding("int8-model", "warning", message, "Use its float16 or float32 export on the GPU.")
