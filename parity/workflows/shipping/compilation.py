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

_MODEL = "model.onnx"
_WEIGHTS = "model.onnx.data"


class _NotCompiledError(Exception):
    """Nothing was compiled, so the cache must keep nothing. If `run` did not fail, the provider never compiles."""

    def __init__(self, run: Run) -> None:
        self.run = run


def compile_model(
    engine: Engine, given: ModelLike, inputs: Inputs | None = None, typed: Options | None = None
) -> Compilation:
    """Compile the model into the cache, or find it there, and compare its outputs with the original's."""
    target = _only_target(engine)
    target.warm_up()
    case = one_case(given)
    prepared = engine.prepare(case, engine.options, inputs, must_fit=typed)
    if not (isinstance(case.model, Path) and prepared.model.has_graph):
        raise UsageError(f"{case.name} cannot be compiled: that needs an .onnx file.")
    session = replace(prepared.session, placement=False)
    described = target.describe()
    provider_facts = target.found  # The worker's answer to `describe`.
    outcome = Compilation(
        path=str(case.model),
        compiled=False,
        cached=False,
        target=target.id,
        provider=provider_facts.get("provider", ""),
        versions=engine.versions | provider_facts.get("versions", {}),
    )
    if described.failure:
        return _with_failure(outcome, described)
    try:
        path, was_cached = _compile_or_find(target, prepared, case.model.absolute(), session)
    except _NotCompiledError as stopped:
        if stopped.run.failure:
            return _with_failure(outcome, stopped.run)
        message = f"{outcome.provider} compiles nothing of this model ahead of time, so use the original."
        return replace(outcome, findings=(Finding("nothing-compiled", "info", message), *target.advice(session)))
    outcome = replace(outcome, path=str(path), compiled=True, cached=was_cached)
    prepared.progress("checking the compiled model against the original")
    outcome = _with_verdict(outcome, target, prepared, session)
    return replace(outcome, findings=(*outcome.findings, *target.advice(session)))


def _only_target(engine: Engine) -> NativeTarget:
    spec, *others = engine.options.targets
    if others or parse_spec(spec).kind not in ("native", "cpu"):
        raise UsageError("A model is compiled for one native provider, such as --ep openvino or -t native:qnn@winml.")
    if parse_spec(spec).kind == "cpu":
        spec = "native:cpu"
    target = engine.pool.get(spec, engine.options)
    assert isinstance(target, NativeTarget)
    return target


def _compile_or_find(
    target: NativeTarget, prepared: PreparedCase, original: Path, session: SessionOptions
) -> tuple[Path, bool]:
    """Return the path of the compiled model, and whether the cache already had it."""
    weights = [original.parent / location for location in weight_locations(original)]
    was_cached = True

    def compile_into(folder: Path) -> None:
        nonlocal was_cached
        was_cached = False
        prepared.progress(f"compiling for {target.id}")
        load = Run(target.load(prepared.model.files, session))
        if load.failure:
            raise _NotCompiledError(load)
        job = {
            "job": "compile",
            "options": dataclasses.asdict(replace(session, ep_options=target.provider_options(session))),
            "model": str(original),
            "output": str(folder / _MODEL),
            "weights_file": _WEIGHTS if weights else None,
        }
        answer = target.ask(job)
        if not answer.extra.get("compiled"):
            raise _NotCompiledError(answer)

    key = _cache_key([original, *weights], target, session)
    folder = cached(f"compiled/{key}", compile_into)
    return folder / _MODEL, was_cached


def _cache_key(files: list[Path], target: NativeTarget, session: SessionOptions) -> str:
    """Return a key that changes with the model's bytes, the provider, its version, the device and the options."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    library = target.selection.library
    options = [session.opt_level, dict(session.ep_options), dict(session.session_config)]
    facts = [digests, target.found, library and file_stamp(library), options]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    provider = re.sub(r"\W", "", target.found["provider"].removesuffix("ExecutionProvider")).lower()
    return f"{provider}-{digest[:24]}"


def _with_verdict(
    outcome: Compilation, target: NativeTarget, prepared: PreparedCase, session: SessionOptions
) -> Compilation:
    """Run the compiled model and the original on the same provider, and compare them.

    A model from the cache is checked too, since a new driver can break what the old one compiled.
    """
    path = Path(outcome.path)
    compiled = ModelFiles(file_stamp(path), path, size=path.stat().st_size)
    decisions = []
    for data_set in prepared.data_sets:
        original = target.run(Job(prepared.model.files, data_set.feeds, session))
        if original.sound_outputs is None:
            return _with_failure(outcome, original)
        run = target.run(Job(compiled, data_set.feeds, session))
        if run.sound_outputs is None:
            message = "The provider compiled the model, and cannot run what it compiled."
            fix = f"Ship the original, or try another release of the provider. To compile anew, delete {path.parent}."
            finding = Finding("compiled-unusable", "error", message, fix, (run.failure,))
            return replace(outcome, status="error", findings=(finding,))
        diffs = compare_all(run.sound_outputs, original.sound_outputs, prepared.options.tolerance)
        decisions.append(status_of(Facts(prepared.traits, diffs)))
    worst = min(decisions, key=lambda each: WORST_FIRST.index(each.status))
    return replace(outcome, status=worst.status, outputs=worst.outputs, findings=worst.findings)


def _with_failure(outcome: Compilation, run: Run) -> Compilation:
    findings = diagnose(run.evidence, None)
    status = failure_status(findings, unavailable=any(event.kind == "unavailable" for event in run.evidence))
    return replace(outcome, status=status or "error", findings=tuple(findings))
