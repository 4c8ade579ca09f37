"""One rule on one model, and the CPU provider in this process to hold it against."""

from functools import lru_cache

import onnxruntime as ort

from parity.graph.rewrites import RULES, Draft
from parity.model import walk
from parity.model.reading import read_model
from parity.records.options import Options
from parity.workflows.faults.fix.proof import RewriteProof


@lru_cache(maxsize=8)
def _session(data):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(data, options, enable_fallback=False)


def on_cpu(proto, feeds):
    """None where the CPU refuses the model."""
    try:
        session = _session(proto.SerializeToString())
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, dict(feeds)), strict=True))
    except Exception:
        return None


def changed(proto, rule, ops=None, seen=None):
    """The rule, or the one of that name, on every node that it has something to offer for."""
    rule = RULES[rule] if isinstance(rule, str) else rule
    model = read_model(proto.SerializeToString())
    draft = Draft(model, lambda constant: on_cpu(constant.proto, {}), seen)
    for name in dict.fromkeys(node.name for node in walk.nested(model.nodes) if not ops or node.op_type in ops):
        draft.apply(rule, name)
    return draft.finished()


def rewritten(proto, rule, ops=None):
    """None where the rule has nothing to offer."""
    change = changed(proto, rule, ops)
    return change.model.proto if change.rewrites else None


def objections(change, feeds, targets=None):
    """What the proof holds against a change. Without `targets`, the CPU stands in for one."""

    def cpu(model, fed):
        return on_cpu(model.proto, fed)

    if not change.replacements:
        return []
    proof = RewriteProof(
        change.replacements[0].source, [feeds], Options(), cpu, {"cpu": cpu} if targets is None else targets
    )
    return list(proof.objections(change.replacements).values())
