"""The node at fault when a run throws."""

from __future__ import annotations

import re
from bisect import bisect_left

import onnx

from parity.diagnose.placement import own_name
from parity.graph import derive
from parity.judge.nodes import Fault
from parity.locate.bench import Bench
from parity.locate.replay import Replayed, describe, for_replay, replay_part
from parity.model import walk
from parity.records.jobs import Job, Run, SessionOptions, Tensors
from parity.targets.base import Target

_NAMED = (r"node\. Name:'(.*?)' Status", r'Kernel "\[\w+\] (.*?)" failed', r"node with name '(.*?)'")


def find_thrower(bench: Bench, target: Target, run: Run, feeds: Tensors, options: SessionOptions) -> Replayed:
    """The node that threw; or an earlier one that is wrong, since a wrong shape often makes the next one throw."""
    found, model = Replayed(bench.model), bench.model
    node = _named_in(run, bench) or (_first_to_throw(bench, target, feeds, options) if run.loaded.ok else None)
    if node is None:
        return found
    if run.loaded.ok and (earlier := walk.upstream(model.nodes, walk.reads(node))):
        before = replay_part(bench, earlier, target, feeds, options)
        if isinstance(before, Replayed) and before.culprits:
            return before
    tensors = bench.inner(bench.around([node]), feeds)
    found.culprits.append(describe(model, node, tensors, target.id, "", Fault(f"throws: {_gist(run.failure)}")))
    if all(name in tensors or name in model.constants for name in walk.reads(node)):
        found.culprit_inputs[node.name] = {name: tensors[name] for name in walk.reads(node) if name in tensors}
    return found


def _named_in(run: Run, bench: Bench) -> onnx.NodeProto | None:
    """The top-level node that the runtime's message names, or that holds the one it names."""
    owners = {inner.name: node for node in bench.model.nodes for inner in walk.nested([node])}
    names = (own_name(name, owners) for pattern in _NAMED for name in re.findall(pattern, run.failure))
    return next((owners[name] for name in names if name in owners), None)


def _first_to_throw(bench: Bench, target: Target, feeds: Tensors, options: SessionOptions) -> onnx.NodeProto | None:
    """Bisects for the shortest start of the graph that fails."""
    nodes = bench.model.nodes

    def throws(count: int) -> bool:
        start, start_feeds = derive.cut_out(bench.model, nodes[: count + 1], feeds)
        return bool(target.run_once(Job(start.files, start_feeds, for_replay(options))).failure)

    if not nodes or not throws(len(nodes) - 1):
        return None
    return nodes[bisect_left(range(len(nodes) - 1), True, key=throws)]


def _gist(message: str) -> str:
    """The runtime's own words come last, after its source paths and signatures."""
    words = " ".join(message.partition("Status Message:")[2].split() or message.split())
    return words if len(words) <= 240 else "..." + words[-240:]
