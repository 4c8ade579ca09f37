"""The mildest cure that was tried and passed: nodes on the CPU, less optimisation, or the other web build."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from parity.checking.session import Session
from parity.checking.upgrade import with_upgrade
from parity.diagnose.placement import read_placement
from parity.graph import derive
from parity.judge.facts import Answer
from parity.locate.outcome import Outcome
from parity.locate.reference import lenient
from parity.locate.rerun import Condition
from parity.locate.thrower import named_in
from parity.model import naming, walk
from parity.model.model import Model
from parity.model.traits import node_facts
from parity.records.jobs import SessionOptions, Tensors
from parity.records.options import CHOICES
from parity.records.results import Culprit, Finding, WayOut
from parity.targets import snippets

_TRIED_SINGLY = 6  # Nodes. Each try runs the whole model in a fresh worker.


def with_way_out(session: Session, outcome: Outcome, sequence: Sequence[Tensors]) -> Outcome:
    """Each try runs the data sets up to this one again, and counts only if this one then passes."""
    case = session.case
    target = session.target
    outcome = with_upgrade(session, outcome, sequence)
    tried: list[str] = []
    for way in _ways(session, outcome):
        case.progress(f"{target.id}: trying a way out")
        name = _name(way, outcome)
        answer = _tried(session, outcome, sequence, way)
        if answer is not Answer.PASSES:
            tried.append(f"{name} was tried, and {_why_no_cure(session, outcome, way, answer)}.")
            continue
        way_out = replace(way, naming=naming.naming_command(case.model, way.cpu_nodes))
        return replace(outcome, way_out=way_out).with_notes(_cure(session, way_out, name, tried))
    message = " ".join(_what_failed(session, tried)) or "No option could be tried."
    return outcome.with_notes(Finding("no-way-out", "info", message))


def _cure(session: Session, way: WayOut, name: str, tried: Sequence[str]) -> Finding:
    model = session.case.model
    message = f"{name} cures it: this was run and passed."
    if way.target:
        message = " ".join([*_what_failed(session, tried), message])
        return Finding("way-out", "info", message, snippets.snippet(session.target, way))
    source = model.path or model.files.source
    if way.naming:
        message += f" Your model leaves them unnamed, so first write one that names them: {way.naming}"
        source = naming.named_copy(model)
    return Finding("way-out", "info", message, snippets.snippet(session.target, way, session.options, source))


def _tried(session: Session, outcome: Outcome, sequence: Sequence[Tensors], way: WayOut) -> Answer:
    other_build = session.case.spare(way.target, session.target) if way.target else None
    condition = Condition(
        fresh_worker=not outcome.culprits,  # What a fault of context left in the worker's caches can hide it, too.
        session=_options(session.options, way),
        target=other_build,
    )
    answer = session.oracle.rerun(outcome, condition, after=sequence[:-1]).answer
    if other_build and answer is Answer.FAILS and not session.oracle.works(Condition(target=other_build)):
        return Answer.CANNOT_TELL
    return answer


def _why_no_cure(session: Session, outcome: Outcome, way: WayOut, answer: Answer) -> str:
    if answer is not Answer.FAILS:
        return "gave no answer"
    if way.cpu_nodes and _moves_no_node(session, outcome, way):
        return "took no effect: the runtime moved no node"
    return "does not cure it"


def _moves_no_node(session: Session, outcome: Outcome, way: WayOut) -> bool:
    """The runtime passes over a name that it does not know, as that of a node which it has fused or renamed."""
    model = session.case.model
    target = session.target
    loaded = target.load(model.files, replace(_options(session.options, way), placement=True))
    before = outcome.facts.placement
    after = read_placement(loaded, target.provider, lambda: node_facts(model)) if loaded.ok else None
    return before is not None and after is not None and after.on_cpu == before.on_cpu


def _what_failed(session: Session, tried: Sequence[str]) -> list[str]:
    sentences = list(dict.fromkeys(tried))
    if not session.target.can_force_cpu:
        sentences.insert(0, "This runtime cannot be told to keep single nodes on the CPU.")
    return sentences


def _ways(session: Session, outcome: Outcome) -> Iterator[WayOut]:
    """Mildest first."""
    model = session.case.model
    at_fault = _nodes_at_fault(model, outcome)
    for names in at_fault:
        yield from _forcing(session, outcome, names)
    levels = CHOICES["opt_level"]
    lower = [level for level in ("basic", "disabled") if levels.index(level) < levels.index(session.options.opt_level)]
    if lower and _optimiser_may_be_at_fault(session, outcome):
        yield from (WayOut(opt_level=level) for level in lower)
    for names in _parts_of_the_subgraph(model, outcome):
        if set(names) != set(at_fault[0]):
            yield from _forcing(session, outcome, names)
    if spec := snippets.other_build(session.target):
        yield WayOut(target=spec)


def _nodes_at_fault(model: Model, outcome: Outcome) -> list[list[str]]:
    """The sets of node names that are worth forcing to the CPU."""
    if outcome.culprits:
        return _names_at_run_time(model, outcome.culprits)
    if named := named_in(outcome.run, list(walk.nested(model.nodes))[::-1]):
        return [[named.name]]
    return [[node.name for node in outcome.proofs]]


def _parts_of_the_subgraph(model: Model, outcome: Outcome) -> list[list[str]]:
    """For a fault with no culprit, more sets of node names to force to the CPU, the smallest first.

    The optimiser merges a chain of like nodes, such as casts. So where the model throws, the node that it keeps may
    lie next to the smallest failing subgraph.
    """
    subgraph = list(outcome.subgraph)
    parts = [subgraph]
    if outcome.facts.failure:
        chain = _with_like_neighbours(model, subgraph)
        if len(chain) <= _TRIED_SINGLY:
            parts = [*([name] for name in reversed(chain)), subgraph, chain]
    distinct = dict.fromkeys(map(tuple, parts))
    return [list(names) for names in distinct if 0 < len(names) < len(model.nodes)]


def _with_like_neighbours(model: Model, names: Sequence[str]) -> list[str]:
    """These nodes, and those of the same operators that follow directly from them."""
    ops = {node.op_type for node in model.nodes if node.name in names}
    chain = []
    written: set[str] = set()
    for node in model.nodes:
        if node.name in names or (node.op_type in ops and written.intersection(walk.reads(node))):
            chain.append(node.name)
            written.update(walk.writes(node))
    return chain


def _names_at_run_time(model: Model, culprits: Sequence[Culprit]) -> list[list[str]]:
    """The runtime inlines local functions, and an If whose condition it can fold, under names of its own."""
    names = [each.node for each in culprits]
    functions = {node.name: each.name for each in model.proto.functions for node in walk.nested(each.node)}
    in_functions = [f"_inlfunc_{functions[name]}_{name}" for name in names if name in functions]
    ifs = {node.name for node in walk.nested(model.nodes) if node.op_type == "If"}
    ops_in_ifs = [each.op for each in culprits if ifs.intersection(each.within)]
    in_branches = [f"_if_{side}_branch_{op}" for op in ops_in_ifs for side in ("then", "else")]
    if in_branches:
        return [names + in_functions, names + in_branches]
    return [names + in_functions]


def _forcing(session: Session, outcome: Outcome, names: Sequence[str]) -> Iterator[WayOut]:
    """The way out that forces these nodes to the CPU, if that can be said and would change something."""
    placement = outcome.facts.placement
    on_cpu = {each.node for each in placement.cpu_nodes} if placement else set()
    one_to_a_line = not any("\n" in name for name in names)
    if session.target.can_force_cpu and one_to_a_line and not on_cpu.issuperset(names):
        yield WayOut(cpu_nodes=tuple(dict.fromkeys([*session.options.forced_to_cpu, *names])))


def _optimiser_may_be_at_fault(session: Session, outcome: Outcome) -> bool:
    """Not where a culprit is as wrong without it, which one small run tells."""
    if not outcome.culprits or outcome.replayed is None:
        return True
    proof = outcome.proofs[outcome.decision.culprits[0]]
    part = derive.cut_out(outcome.replayed.model, [proof.suspect.node], proof.suspect.inputs)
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
