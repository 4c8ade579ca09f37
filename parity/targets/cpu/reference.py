"""The CPU provider as the reference. Unlike the target `cpu`, it also computes what only the GPU has kernels for."""

from __future__ import annotations

import psutil

from parity.records.jobs import ModelFiles, SessionOptions
from parity.targets.cpu import CpuTarget
from parity.targets.frames import wire


class CpuReference(CpuTarget):
    # Each step of a text takes the plain model, the exposed one, and its nodes side by side. All three should stay.
    session_bytes = max(CpuTarget.session_bytes, min(4 * 2**30, psutil.virtual_memory().total // 4))
    has_arena = False  # Replay has a session for each slice, and together they would keep all of the model's tensors.

    def _load_job(self, number: int, model: ModelFiles, options: SessionOptions) -> wire.Frame:
        return super()._load_job(number, _as_the_cpu_can_run_it(model), options)


def _as_the_cpu_can_run_it(files: ModelFiles) -> ModelFiles:
    if not files.contrib_operators:
        return files
    from parity.graph.stand_ins import needs_stand_ins, with_stand_ins
    from parity.model.reading import model_in

    model = model_in(files)
    return with_stand_ins(model).files if needs_stand_ins(model.proto) else files
