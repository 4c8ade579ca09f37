"""The nodes to suspect when a model throws or does not load."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx

from parity.diagnose.placement import own_name as unoptimised_name
from parity.diagnose.playing import lacks_float16
from parity.graph import derive
from parity.graph.inline import own_name
from parity.locate.reference import Reference, lenient
from parity.locate.replay import Replayed, replay
from parity.locate.retry import NoAnswerError
from parity.locate.suspect import SuspectNode
from parity.model import walk
from parity.model.model import attributes
from parity.records.jobs import Job, Run, SessionOptions, Tensors
from parity.targets.base import Target

_NAMED = (
    r"node\. Name:'(.*?)' Status",
    r'Kernel "\[\w+\] (.*?)" failed',
    r"node with name '(.*?)'",
    r"Node \((.*?)\) Op",
)
_ROUNDS = 8


def replay_around_throwers(
    reference: Reference, target: Target, failed: Run, options: SessionOptions, found: Replayed
) -> None:
    """Takes out each node that throws, feeds the reference's values in its place, and replays the rest.

    So a wrong node is found before or after one that throws, and a wrong shape though a later node throws on it.
    """
    feeds = found.flat.feeds
    hidden = reference.out_of_reach(target)
    nodes = reference.model.nodes
    part = derive.ModelWithFeeds(reference.model, feeds)
    failure = failed
    for _ in range(_ROUNDS):
        first = _named_and_throwing(reference, nodes, feeds, target, options, failure)
        first = first or _first_to_throw(part, hidden, target, options, failure)
        if first is None:
            if failure is failed:  # What threw may be gone with inlining: an If holds its results to their shapes.
                replay(reference, target, feeds, options, found)
            return
        if lacks_float16(failure):  # Every node of a float16 model throws then, and the first stands for all.
            found.suspects += _with_inputs(reference, [first], feeds)
            return
        # Its twins are likely to throw as well, and finding them one by one would take a round each.
        twins = [node for node in nodes if node.op_type == first.op_type and attributes(node) == attributes(first)]
        found.suspects += _with_inputs(reference, [node for node in twins if node.name not in found.flat.glue], feeds)
        nodes = list(_without(nodes, {node.name for node in twins}, hidden))
        rest = reference.cut(nodes, feeds, target)
        if rest is None:
            return
        with reference.of(rest.model) as own:
            thrown = replay(own, target, rest.feeds, options, found)
        if thrown is None:
            return
        part = rest
        failure = thrown


def _named_and_throwing(
    reference: Reference,
    nodes: Sequence[onnx.NodeProto],
    feeds: Tensors,
    target: Target,
    options: SessionOptions,
    failure: Run,
) -> onnx.NodeProto | None:
    """The only node, or the one that the message names, unless that is seen to run alone."""
    if len(nodes) == 1:
        return nodes[0]
    named = named_in(failure, nodes)
    alone = reference.cut([named], feeds, target) if named else None
    if alone and not _throws(alone, target, options, failure):
        return None
    return named


def _with_inputs(reference: Reference, nodes: Sequence[onnx.NodeProto], feeds: Tensors) -> Iterator[SuspectNode]:
    """Those of the nodes whose inputs the reference can compute, as suspects."""
    tensors = reference.inner((name for node in nodes for name in walk.reads(node)), feeds)
    for node in nodes:
        if all(name in tensors or name in reference.model.constants for name in walk.reads(node)):
            yield SuspectNode(node, {name: tensors[name] for name in walk.reads(node) if name in tensors})


def _without(nodes: Sequence[onnx.NodeProto], names: set[str], hidden: set[str]) -> Iterator[onnx.NodeProto]:
    """The nodes but for those named, and for those that would then need a hidden value fed."""
    lacking: set[str] = set()
    for node in nodes:
        if node.name in names or lacking.intersection(walk.reads(node)):
            lacking |= hidden.intersection(node.output)
        else:
            yield node


def named_in(run: Run, nodes: Sequence[onnx.NodeProto]) -> onnx.NodeProto | None:
    """The node that the runtime's message names, or that holds the one it names."""
    # A shader that does not compile is reported later, under whichever node runs then, but it has its operator's name.
    shaders = re.findall(r'Invalid ShaderModule "(\w+)"', run.failure)
    if makers := [node for node in nodes if any(shader.startswith(node.op_type) for shader in shaders)]:
        return max(makers, key=lambda node: len(node.op_type))
    inside = [(inner.name, node) for node in nodes for inner in walk.nested([node])]
    owners = {own_name(name): node for name, node in reversed(inside)} | dict(inside)
    names = (
        unoptimised_name(name, owners) for pattern in _NAMED for name in re.findall(pattern, run.failure, re.DOTALL)
    )
    return next((owners[name] for name in names if name in owners), None)


def _throws(part: derive.ModelWithFeeds, target: Target, options: SessionOptions, like: Run) -> bool:
    """Whether the part fails. One that does not load, where the whole did, says nothing of a failed run."""
    run = target.run_once(Job(part.model.files, part.feeds, lenient(options, part.model)))
    if run.saw("timeout"):
        raise NoAnswerError(f"{target.id}: {run.failure}")
    return bool(run.failure) and (run.loaded.ok or not like.loaded.ok)


def _first_to_throw(
    part: derive.ModelWithFeeds, hidden: set[str], target: Target, options: SessionOptions, like: Run
) -> onnx.NodeProto | None:
    """Bisects for the shortest start of the graph that fails. It is a hint, which the oracle must confirm."""
    nodes = part.model.nodes

    def throws(last: int) -> bool:
        # All that the rest reads is kept: the optimiser drops a node of whose result only the shape is taken.
        start = nodes[: last + 1]
        wanted = {spec.name for spec in part.model.outputs}
        readers = [*nodes[last + 1 :], *(node for node in start if hidden.intersection(node.output))]
        wanted = wanted.union(*map(walk.reads, readers)) - hidden
        outputs = [name for node in start for name in walk.writes(node) if name in wanted]
        cut = derive.cut_out(part.model, start, part.feeds, outputs)
        return bool(outputs) and _throws(
            replace(cut, model=derive.without_idle_dropout(cut.model)), target, options, like
        )

    if not nodes or not throws(len(nodes) - 1):
        return None
    return nodes[bisect_left(range(len(nodes) - 1), True, key=throws)]
