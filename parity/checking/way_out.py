"""The mildest cure that was tried and passed: nodes on the CPU, less optimisation, or the other web build."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.checking.session import Session
from parity.graph import derive
from parity.judge.facts import Answer
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.reference import lenient
from parity.locate.thrower import named_in
from parity.model import walk
from parity.records.jobs import SessionOptions, Tensors
from parity.records.options import CHOICES
from parity.records.results import Finding, WayOut
from parity.targets import snippets


def with_way_out(session: Session, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
    """Each try runs the data sets up to this one again, and counts only if this one then passes."""
    case, target = session.case, session.target
    said: list[str] = []
    for way in _ways(session, outcome):
        name = _name(way, outcome)
        case.progress(f"{target.id}: trying a way out")
        oracle = (
            Oracle(case.reference, case.spare(way.target, target), session.options, case.options)
            if way.target
            else session.oracle
        )
        if not outcome.culprits:  # What a fault of context left in the worker's caches can hide it, too.
            oracle.target.refresh()
        answer = oracle.ask(case.model, *sequence, session=_options(session.options, way), expected=outcome.expected)
        if way.target and answer is Answer.FAILS and not oracle.works():
            answer = Answer.CANNOT_TELL
        if answer is Answer.PASSES:
            message = f"{name} cures it: this was run and passed."
            if case.model.unnamed.intersection(way.cpu_nodes):
                message += " Your model leaves them unnamed, so give them these names first."
            if way.target:  # It is another runtime, and no cure for this one.
                return replace(outcome, way_out=way).noting(
                    _none(session, [*said, message], snippets.snippet(target, way))
                )
            finding = Finding(
                "way-out",
                "info",
                message,
                snippets.snippet(target, way, session.options, case.model.files.source),
            )
            return replace(outcome, way_out=way).noting(finding)
        said.append(f"{name} was tried, and {'does not cure it' if answer is Answer.FAILS else 'gave no answer'}.")
    return outcome.noting(_none(session, said, ""))


def _none(session: Session, said: Sequence[str], fix: str) -> Finding:
    cannot = ["This runtime cannot be told to keep single nodes on the CPU."] * (not session.target.can_force_cpu)
    return Finding("no-way-out", "info", " ".join([*cannot, *dict.fromkeys(said)]) or "No option could be tried.", fix)


def _ways(session: Session, outcome: Outcome) -> Iterator[WayOut]:
    model, options, placement = session.case.model, session.options, outcome.facts.placement
    on_cpu = {each.node for each in placement.cpu_nodes} if placement else set()

    def forcing(names: Sequence[str]) -> Iterator[WayOut]:
        # The option holds one name to a line.
        if session.target.can_force_cpu and not on_cpu.issuperset(names) and not any("\n" in name for name in names):
            yield WayOut(cpu_nodes=tuple(dict.fromkeys([*options.forced_to_cpu, *names])))

    if outcome.culprits:
        # The runtime inlines a local function's nodes under names of its own.
        functions = {node.name: each.name for each in model.proto.functions for node in walk.nested(each.node)}
        names = [each.node for each in outcome.culprits]
        yield from forcing([*names, *(f"_inlfunc_{functions[name]}_{name}" for name in names if name in functions)])
        # So it does those of an If whose condition it can fold.
        ifs = {node.name for node in walk.nested(model.nodes) if node.op_type == "If"}
        if ops := [each.op for each in outcome.culprits if ifs.intersection(each.within)]:
            yield from forcing([*names, *(f"_if_{side}_branch_{op}" for op in ops for side in ("then", "else"))])
    else:
        named = named_in(outcome.run, list(walk.nested(model.nodes))[::-1])
        suspects = [named.name] if named else [node.name for node in outcome.proofs]
        yield from forcing(suspects)
    levels = CHOICES["opt_level"]
    lower = [level for level in ("basic", "disabled") if levels.index(level) < levels.index(options.opt_level)]
    if lower and _optimiser_may_be_at_fault(session, outcome):
        yield from (WayOut(opt_level=level) for level in lower)
    if not outcome.culprits and set(outcome.subgraph) != set(suspects) and len(outcome.subgraph) < len(model.nodes):
        yield from forcing(outcome.subgraph)
    if spec := snippets.other_build(session.target):
        yield WayOut(target=spec)


def _optimiser_may_be_at_fault(session: Session, outcome: Outcome) -> bool:
    """Not where a culprit is as wrong without it, which one small run tells."""
    if not outcome.culprits or outcome.replayed is None:
        return True
    proof = outcome.proofs[outcome.decision.culprits[0]]
    part = derive.cut_out(outcome.replayed.model, [proof.sighting.node], proof.sighting.inputs)
    unoptimised = replace(lenient(session.options), opt_level="disabled")
    return not session.oracle.judge(part.model, part.feeds, session=unoptimised, confirm=False).wrong


def _options(options: SessionOptions, way: WayOut) -> SessionOptions:
    if way.cpu_nodes:
        return replace(lenient(options), io=options.io).with_ep_option("forceCpuNodeNames", "\n".join(way.cpu_nodes))
    return replace(options, opt_level=way.opt_level or options.opt_level, placement=False)


def _name(way: WayOut, outcome: Outcome) -> str:
    if way.target:
        return f"The other build (-t {way.target})"
    if way.opt_level:
        return "Switching graph optimisation off" if way.opt_level == "disabled" else "Graph optimisation at `basic`"
    return f"Forcing {'the culprits' if outcome.culprits else 'some nodes'} to the CPU"
