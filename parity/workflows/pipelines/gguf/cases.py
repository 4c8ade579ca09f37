"""What the reference and the targets did, judged and laid out as the cases of a Result."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from parity.diagnose.findings import diagnose
from parity.diagnose.layers import layer_placement
from parity.judge import logprobs
from parity.judge.compare import compare
from parity.judge.facts import Facts, exceeds_allowance
from parity.judge.status import status_of
from parity.records.details import Details
from parity.records.options import Options
from parity.records.results import CaseResult, InputInfo, OutputDiff, Pair, Placement, TargetResult
from parity.records.status import passes, worst
from parity.workflows.pipelines.gguf import findings, texts
from parity.workflows.pipelines.gguf.reference import Reference
from parity.workflows.pipelines.gguf.target_run import TargetRun

STAGE = "model"
_ONNX_ONLY = ("ep", "device", "device_luid", "policy", "ep_options", "session_config", "opt_level", "io", "repro")


class Verdicts:
    def __init__(self, reference: Reference, target_runs: Sequence[TargetRun], options: Options) -> None:
        self._reference, self._target_runs, self._options = reference, target_runs, options
        self._model = reference.model
        self._expected = [step.scores for step in reference.steps]
        self._tolerance = options.tolerance(logprobs.OUTPUT)

    def cases(self) -> list[CaseResult]:
        if not (self._expected and all(scores.sound for scores in self._expected)):
            return [CaseResult(self._model.path.name, 0, "none", (), tuple(map(self._untried, self._target_runs)))]
        return [self._prompt_case(), *self._step_cases(), self._free_run()]

    def _limits(self, target_run: TargetRun) -> logprobs.Limits:
        on_gpu = target_run.target.on_gpu or self._reference.target.on_gpu
        return logprobs.limits_for(self._model.weight_types, self._expected, on_gpu=on_gpu)

    def _prompt_case(self) -> CaseResult:
        def result(target_run: TargetRun) -> TargetResult:
            if target_run.tokenised is None:
                return self._failed(target_run)
            literal, count = target_run.tokenised["literal"], target_run.tokenised["count"]
            diffs = (
                compare("prompt tokens", np.array(literal, np.int32), np.array(self._reference.literal_ids, np.int32)),
                compare("prompt length", np.array([count]), np.array([len(self._reference.prompt_ids)])),
            )
            judged = self._judged(target_run, *diffs)
            if all(diff.status == "match" for diff in diffs):
                return judged
            return replace(
                judged, findings=(findings.of_tokeniser(self._token_difference(literal, count)), *judged.findings)
            )

        return CaseResult("prompt tokens", 0, self._reference.target.id, (), tuple(map(result, self._target_runs)))

    def _token_difference(self, literal: list[int], count: int) -> str:
        expected = self._reference.literal_ids
        if literal == expected:
            return f"with special tokens there are {count}, and {len(self._reference.prompt_ids)} on the reference"
        at = next(n for n, (ours, theirs) in enumerate(itertools.zip_longest(literal, expected)) if ours != theirs)
        return f"from token {at + 1} there are {literal[at : at + 4]}, and {expected[at : at + 4]} on the reference"

    def _step_cases(self) -> Iterator[CaseResult]:
        columns = [self._step_results(target_run) for target_run in self._target_runs]
        pairs = [self._pairs(a, b) for a, b in itertools.combinations(zip(self._target_runs, columns, strict=True), 2)]
        for position, results in enumerate(zip(*columns, strict=True)):
            fed = np.array(self._reference.prompt_ids + self._reference.tokens[:position], np.int32)
            yield CaseResult(
                name=f"{STAGE} step {position + 1}",
                data_set=position,
                reference=self._reference.target.id,
                inputs=(InputInfo("tokens", "int32", fed.shape, "caller", hashlib.sha256(fed.data).hexdigest()),),
                targets=results,
                pairs=tuple(each[position] for each in pairs if position < len(each)),
                details=Details(stage=STAGE, step=position + 1),
            )

    def _step_results(self, target_run: TargetRun) -> list[TargetResult]:
        diffs = self._diffs(target_run, self._expected)
        loose = logprobs.is_quantised(self._model.weight_types) and not self._tolerance
        notes = (findings.of_loose_limits(self._model.weight_types[0], self._limits(target_run)),) if loose else ()
        results = []
        for diff, step in zip(diffs, target_run.steps, strict=True):
            judged = self._judged(target_run, diff)
            reasons = (findings.of_steps(diffs),) if diff.status == "mismatch" else ()
            results.append(replace(judged, findings=(*reasons, *notes, *judged.findings), run_ms=step.ms))
        missing = len(self._expected) - len(results)
        return results + ([self._failed(target_run)] * missing if missing else [])

    def _diffs(self, target_run: TargetRun, against: Sequence[logprobs.Scores]) -> list[OutputDiff]:
        return logprobs.judge_steps(
            [step.scores for step in target_run.steps], against, self._limits(target_run), self._tolerance
        )

    def _pairs(self, a: tuple[TargetRun, list[TargetResult]], b: tuple[TargetRun, list[TargetResult]]) -> list[Pair]:
        """Where each passed against the reference, what parts them is rounding."""
        pairs = []
        for position, diff in enumerate(self._diffs(a[0], [step.scores for step in b[0].steps])):
            both_pass = all(passes(results[position].outputs[0].status) for _, results in (a, b))
            shown = replace(diff, status="rounding", note="") if both_pass and diff.status == "mismatch" else diff
            pairs.append(Pair(a[0].target.id, b[0].target.id, shown.status, (shown,)))
        return pairs

    def _free_run(self) -> CaseResult:
        def result(target_run: TargetRun) -> TargetResult:
            if target_run.own_tokens is None:
                return self._failed(target_run)
            judged = self._judged(target_run)
            if target_run.parted_at is None:
                return judged
            # Another choice is as good or as bad as the scores that led to it.
            cause = self._diffs(target_run, self._expected)[target_run.parted_at]
            return replace(judged, status=worst((judged.status, "rounding", cause.status)))

        return CaseResult(
            name="free run",
            data_set=0,
            reference=self._reference.target.id,
            inputs=(),
            targets=tuple(map(result, self._target_runs)),
            notes=tuple(self._notes()),
            details=Details(generation=texts.generation(self._reference, self._target_runs)),
        )

    def _notes(self) -> Iterator[str]:
        if self._reference.length < self._reference.wanted:
            yield f"The context has room for {self._reference.length} of the {self._reference.wanted} tokens asked for."
        if ignored := [name for name in _ONNX_ONLY if getattr(self._options, name) != getattr(Options(), name)]:
            yield f"Ignored for a .gguf: {', '.join('--' + name.replace('_', '-') for name in ignored)}."

    def _row(self, target_run: TargetRun) -> TargetResult:
        target = target_run.target
        return TargetResult(
            target_run.spec, target.id, "match", adapter=target_run.loaded.adapter, runtime=target.runtime
        )

    def _judged(self, target_run: TargetRun, *outputs: OutputDiff) -> TargetResult:
        placement, allowed = self._placement(target_run), self._options.allow_fallback
        exceeds = exceeds_allowance(placement, allowed)
        return replace(
            self._row(target_run),
            status=status_of(Facts(None, outputs, placed="fallback" if exceeds else "match")).status,
            placement=placement,
            outputs=outputs,
            findings=(
                *findings.of_layers(placement, exceeds=exceeds, allowed=allowed),
                *diagnose((), target_run.loaded.adapter),
            ),
        )

    def _placement(self, target_run: TargetRun) -> Placement:
        if not target_run.target.on_gpu:
            return Placement(self._model.layers, 0, (), target_run.target.provider)
        return layer_placement(target_run.loaded.events, self._model.layers, target_run.target.provider)

    def _failed(self, target_run: TargetRun) -> TargetResult:
        assert target_run.failure is not None
        status, found = findings.of_failure(target_run.failure, in_browser=target_run.target.spec.kind == "web")
        return replace(self._row(target_run), status=status, findings=tuple(found))

    def _untried(self, target_run: TargetRun) -> TargetResult:
        if target_run.failure:
            return self._failed(target_run)
        found = findings.of_no_reference(self._reference.failure)
        return replace(self._row(target_run), status="untestable", findings=tuple(found))
