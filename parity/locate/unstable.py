"""The reference is a witness, and can be wrong: its graph has copies and reused buffers too."""

from __future__ import annotations

from dataclasses import replace

import onnx

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.judge import limits
from parity.judge.blocks import identical
from parity.judge.compare import compare_all, spread
from parity.locate.reference import Reference
from parity.locate.replay import Replayed, replay
from parity.locate.retry import NoAnswerError, attempt, run_twice_if_lost
from parity.model import walk
from parity.model.model import Model
from parity.model.traits import traits_of
from parity.records.jobs import Array, Expected, Job, Run, SessionOptions, Tensors
from parity.records.lists import first_few
from parity.records.results import Finding

_HALF = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_WIDE = "::wide"
_FOLDING_CASTS = SessionOptions(opt_level="basic", placement=False)  # MatMulNBits needs its scales to be constants.


def with_stable_reference(reference: Reference, feeds: Tensors, expected: Expected) -> Expected:
    """`expected`, with each output that the reference computed wrongly replaced by that of its exposed run.

    Raises NoAnswerError.
    """
    wrong, right = reference.once_for("unstable", feeds, lambda: _wrong_and_right(reference, feeds))
    outputs = expected.outputs or {}
    replaced = {name: right[name] for name in right if name in outputs and identical(outputs[name], wrong[name])}
    if not replaced:
        return expected
    names = first_few([f"'{name}'" for name in replaced], 3)
    message = (
        f"The reference ({reference.runtime.id}) gives another {names} with its inner tensors exposed. "
        "That run agrees with its nodes taken singly, so it counts."
    )
    finding = Finding(
        "reference-unstable", "warning", message, "Nothing needs doing for the targets. The fault is the reference's."
    )
    return replace(expected, outputs={**outputs, **replaced}, findings=(*expected.findings, finding))


def stable_outputs(reference: Reference, feeds: Tensors, outputs: Tensors) -> Tensors:
    """The same arrays, but for those that the reference is shown to have computed wrongly. Raises NoAnswerError."""
    return with_stable_reference(reference, feeds, Expected(reference.runtime.id, outputs)).outputs or outputs


class SteadyRuns:
    """The reference's runs, for where later inputs are made of its outputs, which must be right from the start.

    The first is held against its exposed run. If the plain graph is plainly wrong, all are made with tensors exposed.
    """

    def __init__(self, reference: Reference, session: SessionOptions | None = None) -> None:
        self.findings: tuple[Finding, ...] = ()
        self._reference = reference
        self._session = session or reference.session
        self._was_tried = False

    def run(self, feeds: Tensors) -> Run:
        if not self._reference.exposed_to_be_right:
            run = run_twice_if_lost(self._reference.runtime, Job(self._reference.model.files, feeds, self._session))
            if not self.is_wrong(feeds, run):
                return run
        reference = self._reference
        files = reference.hold(reference.runtime, reference.exposed(reference.exposed_to_be_right))
        run = run_twice_if_lost(reference.runtime, Job(files, feeds, reference.session))
        own = run.outputs and {spec.name: run.outputs[spec.name].copy() for spec in reference.model.outputs}
        return replace(run, outputs=own)

    def is_wrong(self, feeds: Tensors, run: Run) -> bool:
        """Whether this plain run, if it is the first, is shown to be wrong."""
        plain = run.sound_outputs
        if self._was_tried or not plain or not traits_of(self._reference.model).half_precision:
            return False
        self._was_tried = True
        try:
            if _is_plainly_apart(self._reference, feeds, plain):
                expected = Expected(self._reference.runtime.id, plain)
                self.findings = with_stable_reference(self._reference, feeds, expected).findings
        except NoAnswerError:  # The verdict asks again, of each run that needs the answer.
            return False
        return bool(self.findings)


def _is_plainly_apart(reference: Reference, feeds: Tensors, plain: Tensors) -> bool:
    """Layers are alike, so the first slice of a large model stands for all."""
    if not reference.model.has_graph:
        return False
    inner = reference.around(reference.slices(feeds)[0], reference.runtime)
    exposed = reference.run(reference.exposed(inner), feeds) or plain
    return not all(map(limits.PLAINLY_APART.holds, compare_all(exposed, plain)))


def _wrong_and_right(reference: Reference, feeds: Tensors) -> tuple[Tensors, Tensors]:
    """The plain run's outputs, and the exposed run's where those are shown to be the right ones."""
    model = reference.model
    plain = reference.plain_outputs(feeds) if len(model.nodes) > 1 else None
    if not plain:
        return {}, {}
    inner, exposed = _parting_run(reference, feeds, plain)
    if not exposed or not _agrees_with_single_nodes(reference, feeds):
        return {}, {}
    # The CPU computes half precision wider until tensors are exposed, so its exposed run may be the one that lost
    # something. That loss is a GPU's too, and must stay a mismatch. Float32 tells which run it is.
    in_half = exposed.keys() & traits_of(model).half_outputs
    wide = _in_float32(reference, feeds) if in_half else {}
    for name in in_half:
        if name not in wide or not _is_nearer(exposed[name], plain[name], wide[name]):
            del exposed[name]
    if exposed:
        reference.distrust_plain_runs(inner)
    return plain, exposed


def _is_nearer(one: Array, other: Array, right: Array) -> bool:
    return spread(one, right)[0] * limits.NEARER < spread(other, right)[0]


def _parting_run(reference: Reference, feeds: Tensors, plain: Tensors) -> tuple[set[str], dict[str, Array]]:
    """Of the first exposed run that parts from the plain one: its exposed tensors, and the outputs that part."""
    traits = traits_of(reference.model)
    slices = reference.slices(feeds)
    for nodes in slices:
        inner = reference.around(nodes, reference.runtime)
        model = reference.exposed(inner)
        outputs = reference.run(model, feeds) or plain
        if len(slices) > 1:
            reference.runtime.release(model.files)
        diffs = [diff for diff in compare_all(outputs, plain) if diff.name not in traits.random_outputs]
        if parting := [diff.name for diff in diffs if not limits.narrow_budget(traits, diff.name).holds(diff)]:
            return inner, {name: outputs[name].copy() for name in parting}
    return set(), {}


def _agrees_with_single_nodes(reference: Reference, feeds: Tensors) -> bool:
    found = Replayed(Inlined(reference.model, feeds))
    thrown = replay(reference, reference.runtime, feeds, reference.session, found)
    return thrown is None and found.judged > 0 and not found.suspects


def _in_float32(reference: Reference, feeds: Tensors) -> Tensors:
    """The outputs with no tensor in half precision. Empty where the model cannot be run so."""
    _, flat = reference.inlined(feeds)
    part = _widened(flat.model, flat.feeds)
    try:
        return attempt(reference.cpu, Job(part.model.files, part.feeds, _FOLDING_CASTS)).sound_outputs or {}
    finally:
        reference.cpu.release(part.model.files)


def _widened(model: Model, feeds: Tensors) -> derive.ModelWithFeeds:
    half = {name for name, tensor in model.constants.items() if tensor.data_type in _HALF}
    half |= {name for name, array in feeds.items() if array.dtype.name in ("float16", "bfloat16")}
    half &= {name for node in model.nodes for name in walk.reads(node)}
    nodes = [
        onnx.helper.make_node("Cast", [name], [name + _WIDE], name + _WIDE, to=onnx.TensorProto.FLOAT)
        for name in sorted(half)
    ]
    nodes += [_widened_node(node, half) for node in model.nodes]
    return derive.cut_out(model, nodes, feeds, [spec.name for spec in model.outputs], embed=False)


def _widened_node(original: onnx.NodeProto, half: set[str]) -> onnx.NodeProto:
    """A copy that reads the casts of the `half` tensors, and makes float32 where the node made half precision."""
    node = onnx.NodeProto()
    node.CopyFrom(original)
    node.input[:] = [name + _WIDE if name in half else name for name in node.input]
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i in _HALF:
            attribute.i = onnx.TensorProto.FLOAT
        if attribute.t.data_type in _HALF:
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(attribute.t).astype("f4")))
    return node
