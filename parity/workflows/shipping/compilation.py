"""Compiling a model ahead of time for one provider and device, and checking what comes out."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.diagnose.findings import diagnose
from parity.judge.compare import compare_all
from parity.judge.facts import Facts, failure_status
from parity.judge.status import status_of
from parity.model.cases import Inputs, ModelLike, one_case
from parity.model.model import file_stamp
from parity.model.reading import weight_locations
from parity.records.compilation import Compilation
from parity.records.errors import UsageError
from parity.records.jobs import Job, ModelFiles, Run, SessionOptions
from parity.records.options import Options
from parity.records.results import Finding
from parity.records.status import WORST_FIRST
from parity.targets.cache import cached
from parity.targets.native.target import NativeTarget
from parity.targets.spec import parse_spec

_MODEL, _WEIGHTS = "model.onnx", "model.onnx.data"


class _NotCompiledError(Exception):
    """Keeps the cache from taking an empty folder. With no failure in `run`, the provider compiles nothing."""

    def __init__(self, run: Run) -> None:
        self.run = run


def compile_model(
    engine: Engine, given: ModelLike, inputs: Inputs | None = None, typed: Options | None = None
) -> Compilation:
    options, (spec, *others) = engine.options, engine.options.targets
    if others or parse_spec(spec).kind not in ("native", "cpu"):
        raise UsageError("A model is compiled for one native provider, such as --ep openvino or -t native:qnn@winml.")
    target = engine.pool.get("native:cpu" if parse_spec(spec).kind == "cpu" else spec, options)
    assert isinstance(target, NativeTarget)
    target.warm_up()
    case = one_case(given)
    prepared = engine.prepare(case, options, inputs, must_fit=typed)
    if not (isinstance(case.model, Path) and prepared.model.has_graph):
        raise UsageError(f"{case.name} cannot be compiled: that needs an .onnx file.")
    session = replace(prepared.session, placement=False)
    described = target.describe()
    outcome = Compilation(str(case.model), False, False, target.id, target.found.get("provider", ""))
    outcome = replace(outcome, versions=engine.versions | target.found.get("versions", {}))
    if described.failure:
        return _failed(outcome, described)
    try:
        path, was_cached = _compiled(target, prepared, case.model.absolute(), session)
    except _NotCompiledError as stopped:
        if stopped.run.failure:
            return _failed(outcome, stopped.run)
        message = f"{outcome.provider} compiles nothing of this model ahead of time, so use the original."
        return replace(outcome, findings=(Finding("nothing-compiled", "info", message), *target.advice(session)))
    prepared.progress("checking the compiled model against the original")
    outcome = _checked(replace(outcome, path=str(path), compiled=True, cached=was_cached), target, prepared, session)
    return replace(outcome, findings=(*outcome.findings, *target.advice(session)))


def _compiled(
    target: NativeTarget, prepared: PreparedCase, original: Path, session: SessionOptions
) -> tuple[Path, bool]:
    """The compiled model, and whether the cache had it."""
    weights = [original.parent / location for location in weight_locations(original)]
    made = False

    def fill(folder: Path) -> None:
        nonlocal made
        prepared.progress(f"compiling for {target.id}")
        answer = Run(target.load(prepared.model.files, session))
        if not answer.failure:
            asked = dataclasses.asdict(replace(session, ep_options=target.provider_options(session)))
            job = {
                "model": str(original),
                "output": str(folder / _MODEL),
                "weights_file": _WEIGHTS if weights else None,
            }
            answer = target.ask({"job": "compile", "options": asked, **job})
        if not answer.extra.get("compiled"):
            raise _NotCompiledError(answer)
        made = True

    return cached(f"compiled/{_key([original, *weights], target, session)}", fill) / _MODEL, not made


def _key(files: list[Path], target: NativeTarget, session: SessionOptions) -> str:
    """Of the model's bytes, the provider, its version, the device and the options."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    library = target.selection.library
    options = [session.opt_level, dict(session.ep_options), dict(session.session_config)]
    facts = [digests, target.found, library and file_stamp(library), options]
    name = re.sub(r"\W", "", target.found["provider"].removesuffix("ExecutionProvider")).lower()
    return f"{name}-{hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]}"


def _checked(
    outcome: Compilation, target: NativeTarget, prepared: PreparedCase, session: SessionOptions
) -> Compilation:
    """Both on the same provider, and also from the cache: a new driver can spoil what the old one compiled."""
    path = Path(outcome.path)
    compiled = ModelFiles(file_stamp(path), path, size=path.stat().st_size)
    decisions = []
    for data_set in prepared.data_sets:
        original = target.run(Job(prepared.model.files, data_set.feeds, session))
        if original.sound_outputs is None:
            return _failed(outcome, original)
        run = target.run(Job(compiled, data_set.feeds, session))
        if run.sound_outputs is None:
            message = "The provider compiled the model, and cannot run what it compiled."
            fix = f"Ship the original, or try another release of the provider. To compile anew, delete {path.parent}."
            finding = Finding("compiled-unusable", "error", message, fix, (run.failure,))
            return replace(outcome, status="error", findings=(finding,))
        diffs = compare_all(run.sound_outputs, original.sound_outputs, prepared.options.tolerance)
        decisions.append(status_of(Facts(prepared.traits, diffs)))
    decision = min(decisions, key=lambda each: WORST_FIRST.index(each.status))
    return replace(outcome, status=decision.status, outputs=decision.outputs, findings=decision.findings)


def _failed(outcome: Compilation, run: Run) -> Compilation:
    findings = diagnose(run.evidence, None)
    status = failure_status(findings, unavailable=any(event.kind == "unavailable" for event in run.evidence))
    return replace(outcome, status=status or "error", findings=tuple(findings))
