"""One rule on one model, and the CPU provider in this process to hold it against."""

import onnxruntime as ort

from parity.graph.rewrites import RULES, Draft
from parity.model.reading import read_model


def on_cpu(proto, feeds):
    """None where the CPU refuses the model."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession(proto.SerializeToString(), options)
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))
    except Exception:
        return None


def rewritten(proto, rule, ops=None):
    """None where the rule has nothing to offer."""
    model = read_model(proto.SerializeToString())
    draft = Draft(model, lambda constant: on_cpu(constant.proto, {}))
    ops = ops or RULES[rule].ops
    applied = [draft.apply(RULES[rule], node.name) for node in model.nodes if node.op_type in ops or not ops]
    return draft.model().proto if any(applied) else None
