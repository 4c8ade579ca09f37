"""The float32 model for devices without float16. It is a file of its own, so that no other device pays for them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.diagnose.playing import lacks_float16
from parity.graph.rewrites import saving
from parity.graph.rewrites.widening import in_float32
from parity.judge.likeness import likeness
from parity.locate.reference import lenient
from parity.records.fixing import Fix, FixedTarget, Left, Standing, Twin
from parity.records.jobs import DataSet, Job, Tensors
from parity.records.options import EVERY_OUTPUT, Options
from parity.records.profiles import FLOAT16, split_row_name
from parity.records.status import worst
from parity.targets.base import Target
from parity.workflows.faults.fix import provenance
from parity.workflows.faults.fix.original import LEAST_COSINE


def twin_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}_fp32{out.suffix}")


def devices_that_need_one(case: PreparedCase, targets: Sequence[Target]) -> list[str]:
    """Those on which the model fails for want of float16. One that only stores its weights so does not."""
    if not case.traits.half_precision:
        return []
    without = [target for target in targets if target.profile and FLOAT16 in target.profile.without]
    job = Job(case.model.files, case.data_sets[0].feeds, lenient(case.session)) if without else None
    failing = (target for target in without if job and lacks_float16(target.run_once(job)))
    return list(dict.fromkeys(target.played_as or "" for target in failing))


def given_float16(engine: Engine, case: PreparedCase, devices: Sequence[str]) -> PreparedCase:
    """For the first file. An app picks it wherever there is float16, so it must meet these devices' other limits."""
    profiles = dict(case.options.profiles)
    for name in devices:
        without = tuple(feature for feature in profiles[name].without if feature != FLOAT16)
        profiles[name] = replace(profiles[name], without=without)
    options = replace(case.options, profiles=profiles)
    return PreparedCase(case.name, case.model, case.data_sets, options, engine.pool, case.progress)


def widened_case(engine: Engine, old: PreparedCase, devices: Sequence[str], path: Path) -> PreparedCase:
    """The case in float32, for the rows of these devices. Its model is written to `path`."""
    old.progress("making the float32 model")
    scratch = path.with_name("widened")
    saving.save(in_float32(provenance.without_record(old.model), scratch), path, {})
    scratch.unlink()
    rows = tuple(spec for spec in old.options.targets if split_row_name(spec)[1] in devices)
    options = replace(old.options, targets=rows)
    data_sets = [DataSet(each.number, _widened(each.feeds), each.sources) for each in old.data_sets]
    return PreparedCase(old.name, engine.read(path, options), data_sets, options, engine.pool, old.progress)


def _widened(tensors: Tensors) -> Tensors:
    return {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in tensors.items()}


def least_cosine(old: PreparedCase, new: PreparedCase) -> float | None:
    """Of the float32 model's outputs to the old one's, both on the CPU. None where that does not run them."""
    cpu = old.reference.cpu
    cosines = []
    for narrow, wide in zip(old.data_sets, new.data_sets, strict=True):
        before = old.reference.run(old.model, narrow.feeds, cpu)
        after = new.reference.run(new.model, wide.feeds, cpu)
        if before is None or after is None:
            return None
        # Where float16 overflowed, the wider model is the better one, and the two cannot be compared.
        sound = [name for name in before if name not in old.traits.random_outputs and _is_finite(before[name])]
        cosines += [likeness(name, after[name], _widened(before)[name]).cosine for name in sound]
    return min(cosines, default=None)


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def with_twin(first: Fix, second: Fix, devices: Sequence[str], cosine: float | None, options: Options) -> Fix:
    """Both files as one result. A device without float16 has the float32 model's status."""
    twin = Twin(
        path=second.path,
        devices=tuple(devices),
        status=second.after,
        choose=_choice(Path(first.path).name, Path(second.path).name),
        bytes=second.sizes.after if second.sizes else 0,
        cosine=cosine,
        rewrites=second.rewrites,
        weights=second.weights,
        written=second.written,
    )
    left = [*first.left, *second.left]
    least = options.min_cosine.get(EVERY_OUTPUT, LEAST_COSINE)
    if cosine is not None and not cosine >= least:
        twin = replace(twin, status=worst((twin.status, "mismatch")))
        reason = f"Its outputs have a cosine of {cosine:.4f} to the old model's, and --min-cosine is {least:g}."
        left.append(Left("", "", reason, second.path))
    twins_rows = {row.spec: row for row in second.targets}
    return replace(
        first,
        before="error",
        after=worst((first.after, twin.status)),
        targets=tuple(_as_served(row, twins_rows.get(row.spec)) for row in first.targets),
        left=tuple(left),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        twin=twin,
    )


def _as_served(row: FixedTarget, in_twin: FixedTarget | None) -> FixedTarget:
    if in_twin is None:
        return row
    hides_float16 = row.id.startswith("web")
    return replace(in_twin, before=Standing("error") if hides_float16 else row.before)


def _choice(half: str, full: str) -> str:
    has_float16 = f'(await navigator.gpu.requestAdapter()).features.has("{FLOAT16}")'
    return f"const model = {has_float16} ? {json.dumps(half)} : {json.dumps(full)};"
