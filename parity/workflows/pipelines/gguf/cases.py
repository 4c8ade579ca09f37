"""Turns the runs of the reference and the targets into the cases of a Result."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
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
from parity.workflows.pipelines.gguf.reference import ReferenceRun
from parity.workflows.pipelines.gguf.target_run import TargetRun

STAGE = "model"  # The steps are named like those of a pipeline with this one stage.
_ONNX_ONLY = ("ep", "device", "device_luid", "policy", "ep_options", "session_config", "opt_level", "io", "repro")


class CaseBuilder:
    """Judges each target's run against the reference's."""

    def __init__(self, reference: ReferenceRun, target_runs: Sequence[TargetRun], options: Options) -> None:
        self._reference = reference
        self._target_runs = target_runs
        self._options = options
        self._model = reference.model
        self._expected = [step.scores for step in reference.steps]
        self._tolerance = options.tolerance(logprobs.OUTPUT)

    def cases(self) -> list[CaseResult]:
        if self._expected and all(scores.sound for scores in self._expected):
            return [self._prompt_case(), *self._step_cases(), self._free_run_case()]
        results = tuple(self._result_without_reference(target_run) for target_run in self._target_runs)
        return [CaseResult(self._model.path.name, 0, "none", (), results)]

    def _limits(self, target_run: TargetRun) -> logprobs.Limits:
        on_gpu = target_run.target.on_gpu or self._reference.target.on_gpu
        return logprobs.limits_for(self._model.weight_types, self._expected, on_gpu=on_gpu)

    def _prompt_case(self) -> CaseResult:
        results = tuple(self._prompt_result(target_run) for target_run in self._target_runs)
        return CaseResult("prompt tokens", 0, self._reference.target.id, (), results)

    def _prompt_result(self, target_run: TargetRun) -> TargetResult:
        """Compare the tokens of the prompt's own text, and how many there are with the special ones added."""
        if target_run.tokenised is None:
            return self._failed_result(target_run)
        literal_ids = target_run.tokenised["literal"]
        count = target_run.tokenised["count"]
        diffs = (
            compare("prompt tokens", np.array(literal_ids, np.int32), np.array(self._reference.literal_ids, np.int32)),
            compare("prompt length", np.array([count]), np.array([len(self._reference.prompt_ids)])),
        )
        result = self._judged_result(target_run, *diffs)
        if all(diff.status == "match" for diff in diffs):
            return result
        finding = findings.of_tokeniser(self._token_difference(literal_ids, count))
        return replace(result, findings=(finding, *result.findings))

    def _token_difference(self, got: list[int], count: int) -> str:
        expected = self._reference.literal_ids
        if got == expected:
            return f"with special tokens there are {count}, and {len(self._reference.prompt_ids)} on the reference"
        index = next(index for index, (a, b) in enumerate(itertools.zip_longest(got, expected)) if a != b)
        shown = slice(index, index + 4)
        return f"from token {index + 1} there are {got[shown]}, and {expected[shown]} on the reference"

    def _step_cases(self) -> Iterator[CaseResult]:
        results = {target_run: self._step_results(target_run) for target_run in self._target_runs}
        pairs = [self._step_pairs(a, b, results) for a, b in itertools.combinations(self._target_runs, 2)]
        for position, step_results in enumerate(zip(*results.values(), strict=True)):
            fed = np.array(self._reference.tokens_before(position), np.int32)
            yield CaseResult(
                name=f"{STAGE} step {position + 1}",
                data_set=position,
                reference=self._reference.target.id,
                inputs=(InputInfo("tokens", "int32", fed.shape, "caller", hashlib.sha256(fed.data).hexdigest()),),
                targets=step_results,
                pairs=tuple(by_step[position] for by_step in pairs if position < len(by_step)),
                details=Details(stage=STAGE, step=position + 1),
            )

    def _step_results(self, target_run: TargetRun) -> list[TargetResult]:
        """Return a result for each of the reference's steps, also for those that the target did not reach."""
        diffs = self._diffs(target_run, self._expected)
        warnings = []
        if logprobs.is_quantised(self._model.weight_types) and not self._tolerance:
            warnings.append(findings.of_loose_limits(self._model.weight_types[0], self._limits(target_run)))
        results = []
        for diff, step in zip(diffs, target_run.steps, strict=True):
            result = self._judged_result(target_run, diff)
            errors = [findings.of_steps(diffs)] if diff.status == "mismatch" else []
            results.append(replace(result, findings=(*errors, *warnings, *result.findings), run_ms=step.ms))
        while len(results) < len(self._expected):
            results.append(self._failed_result(target_run))
        return results

    def _diffs(self, target_run: TargetRun, against: Sequence[logprobs.Scores]) -> list[OutputDiff]:
        scores = [step.scores for step in target_run.steps]
        return logprobs.judge_steps(scores, against, self._limits(target_run), self._tolerance)

    def _step_pairs(self, a: TargetRun, b: TargetRun, results: Mapping[TargetRun, list[TargetResult]]) -> list[Pair]:
        """Compare two targets step by step. Where both passed against the reference, a difference is rounding."""
        pairs = []
        for position, diff in enumerate(self._diffs(a, [step.scores for step in b.steps])):
            both_pass = all(passes(results[each][position].outputs[0].status) for each in (a, b))
            if both_pass and diff.status == "mismatch":
                diff = replace(diff, status="rounding", note="")
            pairs.append(Pair(a.target.id, b.target.id, diff.status, (diff,)))
        return pairs

    def _free_run_case(self) -> CaseResult:
        return CaseResult(
            name="free run",
            data_set=0,
            reference=self._reference.target.id,
            inputs=(),
            targets=tuple(self._free_run_result(target_run) for target_run in self._target_runs),
            notes=tuple(self._notes()),
            details=Details(generation=texts.generation(self._reference, self._target_runs)),
        )

    def _free_run_result(self, target_run: TargetRun) -> TargetResult:
        if target_run.own_tokens is None:
            return self._failed_result(target_run)
        result = self._judged_result(target_run)
        if target_run.diverged_at is None:
            return result
        # A different token is at least rounding, and a mismatch if the scores that chose it were one.
        cause = self._diffs(target_run, self._expected)[target_run.diverged_at]
        return replace(result, status=worst((result.status, "rounding", cause.status)))

    def _notes(self) -> Iterator[str]:
        reference = self._reference
        if reference.length < reference.wanted:
            yield f"The context has room for {reference.length} of the {reference.wanted} tokens asked for."
        defaults = Options()
        ignored = [name for name in _ONNX_ONLY if getattr(self._options, name) != getattr(defaults, name)]
        if ignored:
            flags = ["--" + name.replace("_", "-") for name in ignored]
            yield f"Ignored for a .gguf: {', '.join(flags)}."

    def _blank_result(self, target_run: TargetRun) -> TargetResult:
        target = target_run.target
        return TargetResult(
            target_run.spec, target.id, "match", adapter=target_run.loaded.adapter, runtime=target.runtime
        )

    def _judged_result(self, target_run: TargetRun, *outputs: OutputDiff) -> TargetResult:
        """Return the result that follows from these outputs, and from where the layers ran."""
        placement = self._placement(target_run)
        allowed = self._options.allow_fallback
        exceeds = exceeds_allowance(placement, allowed)
        is_reference = target_run.target.id == self._reference.target.id
        decision = status_of(Facts(None, outputs, placed="fallback" if exceeds else "match", is_reference=is_reference))
        return replace(
            self._blank_result(target_run),
            status=decision.status,
            placement=placement,
            outputs=outputs,
            findings=(
                *decision.findings,
                *findings.of_layers(placement, exceeds=exceeds, allowed=allowed),
                *diagnose((), target_run.loaded.adapter),
            ),
        )

    def _placement(self, target_run: TargetRun) -> Placement:
        if not target_run.target.on_gpu:
            return Placement(self._model.layers, 0, (), target_run.target.provider)
        return layer_placement(target_run.loaded.events, self._model.layers, target_run.target.provider)

    def _failed_result(self, target_run: TargetRun) -> TargetResult:
        assert target_run.failure is not None
        status, found = findings.of_failure(target_run.failure, in_browser=target_run.target.spec.kind == "web")
        return replace(self._blank_result(target_run), status=status, findings=tuple(found))

    def _result_without_reference(self, target_run: TargetRun) -> TargetResult:
        if target_run.failure:
            return self._failed_result(target_run)
        found = findings.of_no_reference(self._reference.failure)
        return replace(self._blank_result(target_run), status="untestable", findings=tuple(found))
