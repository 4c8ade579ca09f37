"""Makes targets load edited models while kernels are planted."""

import weakref
from dataclasses import asdict, replace
from pathlib import Path

import onnx

from parity.model import walk
from parity.targets.base import Target
from support.planted import Kernel, active_kernels
from support.planted.edits import PREFIX, with_wrong_kernel

# The key in a session's options. With it a warm worker keeps the edited session and the sound one apart.
_OPTION = "planted"
_operators_run = weakref.WeakKeyDictionary()  # By worker.


def _proto_of(model):
    if isinstance(model.source, Path):
        return onnx.load(model.source, format="protobuf", load_external_data=False)
    return onnx.load_from_string(model.source)


_operators_by_key = {}


def _operators_in(model):
    if model.key not in _operators_by_key:
        proto = _proto_of(model)
        bodies = [proto.graph, *proto.functions]
        _operators_by_key[model.key] = {node.op_type for body in bodies for node in walk.nested(body.node)}
    return _operators_by_key[model.key]


def _kernels_of(target, model, options):
    """The planted kernels that this model would meet on this target."""
    if options.on_cpu:
        return []
    kernels = [kernel for kernel in active_kernels() if target.id.startswith(tuple(kernel.on))]
    kernels = [kernel for kernel in kernels if not kernel.only_at_levels or options.opt_level in kernel.only_at_levels]
    return [kernel for kernel in kernels if kernel.op in _operators_in(model)]


def _with_kernels(target, model, options):
    already_run = _operators_run.get(target._worker, ()) if target._worker else ()
    kernels = _kernels_of(target, model, options)
    wrong_now = [asdict(kernel) for kernel in kernels if not kernel.only_second_run or kernel.op in already_run]
    return replace(options, extra={**options.extra, _OPTION: wrong_now}) if wrong_now else options


def _edited(target, model, options):
    proto = _proto_of(model)
    forced = options.forced_to_cpu if target.can_force_cpu else ()
    for fields in options.extra[_OPTION]:
        proto = with_wrong_kernel(proto, Kernel(**fields), () if fields["only_at_levels"] else forced)
    return replace(model, source=proto.SerializeToString())


def install():
    if Target.load.__module__ == __name__:  # No cache would do, as pytester has this module imported anew.
        return
    real_load, real_run, real_load_job, real_session = Target.load, Target.run, Target._load_job, Target._load

    def load(target, model, options):
        return real_load(target, model, _with_kernels(target, model, options))

    def run(target, job):
        answer = real_run(target, replace(job, options=_with_kernels(target, job.model, job.options)))
        if target._worker:
            operators = _operators_run.setdefault(target._worker, set())
            operators.update(kernel.op for kernel in _kernels_of(target, job.model, job.options))
        return answer

    def load_job(target, number, model, options):
        if _OPTION in options.extra:
            model = _edited(target, model, options)
        return real_load_job(target, number, model, options)

    def session(target, model, options):
        """The added nodes are left out of the placement, where the runtime lists them by name."""
        made = real_session(target, model, options)
        if _OPTION not in options.extra or made.loaded.nodes is None:
            return made
        own_nodes = tuple(node for node in made.loaded.nodes if not node.name.startswith(PREFIX))
        return replace(made, loaded=replace(made.loaded, nodes=own_nodes))

    Target.load, Target.run, Target._load_job, Target._load = load, run, load_job, session
