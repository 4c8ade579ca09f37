"""What repeats a failing stage on the command line, so that the report can print a `fix` for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.arguments import arguments_of, sizes_of
from parity.checking.case import PreparedCase
from parity.checking.engine import NOTHING_NAMED
from parity.checking.session import Session
from parity.locate.retry import NoAnswerError
from parity.records.codes import Property, codes_with
from parity.records.errors import UsageError
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import CaseResult
from parity.targets.base import Target
from parity.workflows.pipelines.function.stages import PipelineContext, Stage
from parity.workflows.pipelines.function.trace import Call


def with_arguments(
    context: PipelineContext, calls: Sequence[Call], cases: Sequence[CaseResult], saved: Mapping[Stage, Path]
) -> list[CaseResult]:
    """Give the steps of each stage the arguments that repeat its first failure. `saved` has the cases of --save."""
    of_stage: dict[Stage, tuple[str, ...]] = {}
    for call, case in zip(calls, cases, strict=True):
        if call.stage.device == "gpu" and call.stage not in of_stage and _has_work_for_fix(case):
            of_stage[call.stage] = _arguments(context, call, case, saved.get(call.stage))
    return [replace(case, arguments=of_stage.get(call.stage, ())) for call, case in zip(calls, cases, strict=True)]


def _has_work_for_fix(case: CaseResult) -> bool:
    """Any other failure is not worth more runs, least of all a hang."""
    errors = {each.code for row in case.targets for each in row.findings if each.severity == "error"}
    fail_together = any(row.replay and row.replay.subgraph for row in case.targets)
    return bool(case.culprits or fail_together or errors & {"cpu-fallback", *codes_with(Property.FIX_TRIES)})


def _arguments(context: PipelineContext, call: Call, failed: CaseResult, saved: Path | None) -> tuple[str, ...]:
    """Empty where only the step's own inputs show the failure, and they were not saved."""
    stage = call.stage
    if saved:
        return arguments_of(Case(stage.name, saved, folder=saved), None, context.options, stage.model, ())
    if not isinstance(stage.source, Path):
        return ()
    case = Case(stage.name, stage.source, folder=stage.source.parent if stage.model.genai else None)
    wrong = [row.spec for row in failed.targets if row.status in ("error", "mismatch")]
    targets = [context.engine.pool.get(spec, context.options) for spec in wrong]
    for options in _made_up_sizes(context.options, call):
        context.engine.progress(f"{stage.name}: trying made-up inputs")
        try:
            prepared = context.engine.prepare(case, options, must_fit=NOTHING_NAMED)
            if all(_fails(prepared, target) for target in targets):
                return prepared.arguments
        except (UsageError, NoAnswerError):
            continue
    return ()


def _made_up_sizes(options: Options, call: Call) -> Iterator[Options]:
    """The usual sizes, which make the shorter command, and then the step's."""
    yield options
    sizes = sizes_of(call.stage.model, call.feeds, options)
    if any(sizes.values()):
        yield replace(options, dims={**options.dims, **sizes["dims"]}, shapes={**options.shapes, **sizes["shapes"]})


def _fails(case: PreparedCase, target: Target) -> bool:
    oracle = Session(case, target, case.session).oracle
    try:
        return any(
            oracle.judge(case.model, each.feeds, expected=case.expected(each), confirm=False).wrong
            for each in case.data_sets
        )
    finally:
        case.reference.close()
