"""The one question: does this model, on these inputs, fail on this target?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from parity.judge.facts import Answer, Facts, ReplayFacts
from parity.locate.confirm import Confirmer
from parity.locate.examine import Examiner
from parity.locate.outcome import NOTHING_EXPECTED, Outcome, incomplete
from parity.locate.reference import Reference
from parity.locate.rerun import FRESH_WORKER, Condition, Setup
from parity.locate.retry import NoAnswerError
from parity.locate.thrower import named_in
from parity.model.model import Model
from parity.records.jobs import Expected, Loaded, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.targets.base import Target


class Oracle:
    """Answers by the verdict's own limits, for the reference's model or any other. It keeps nothing of the others."""

    def __init__(
        self,
        reference: Reference,
        target: Target,
        session: SessionOptions,
        options: Options,
        progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.reference = reference
        self.target = target
        self.session = session
        self.options = options
        self.setup = Setup(reference, target, session, options)
        self.examiner = Examiner(reference, target, session, options)
        self._confirmer = Confirmer(self.setup, progress)
        self._progress = progress

    def ask(
        self, model: Model, *sequence: Tensors, session: SessionOptions | None = None, expected: Expected | None = None
    ) -> Answer:
        """The answer for the last of the inputs, run after the others. A failure is one of a fresh worker."""
        return self.judge(model, *sequence, session=session, expected=expected).answer

    def judge(
        self,
        model: Model,
        *sequence: Tensors,
        session: SessionOptions | None = None,
        expected: Expected | None = None,
        confirm: bool = True,
        replay: bool = True,
    ) -> Outcome:
        """The outcome behind `ask`'s answer. Where nodes ran does not count.

        For searches: without `confirm` a used worker's failure stands, and without `replay` it judges as
        `--replay never` does.
        """
        options = self.options if replay else replace(self.options, replay="never")
        with self.reference.of(model) as reference:
            setup = Setup(reference, self.target, session or replace(self.session, placement=False), options)
            try:
                expected = expected or _computed(reference, sequence[-1])
                used = self.target.runs > 0
                outcome = self._judged(setup, sequence, expected, confirm=confirm)
                if confirm and used and outcome.wrong and not outcome.culprits and not outcome.run.lost:
                    outcome = self._judged(setup.under(FRESH_WORKER), sequence, expected, confirm=confirm)
            except NoAnswerError as error:
                facts = Facts(None, failure="untestable", findings=(incomplete("The run", error),))
                return Outcome(sequence[-1], NOTHING_EXPECTED, Run(Loaded()), facts)
        return outcome

    def rerun(self, outcome: Outcome, condition: Condition, after: Sequence[Tensors] = ()) -> Outcome:
        """Judges a run of the reference's own model again, with one condition changed."""
        changed = self.setup.under(condition)
        oracle = Oracle(self.reference, changed.target, changed.session, self.options, self._progress)
        return oracle.judge(self.reference.model, *after, outcome.feeds, expected=outcome.expected)

    def is_the_models_fault(self, failure: Outcome) -> bool:
        """Whether a run that failed does so again, on a runtime that runs other models."""
        again = self.judge(self.reference.model, failure.feeds, expected=failure.expected)
        return again.values == "error" and self.setup.runs_something_else(self.reference.model)

    def _judged(self, setup: Setup, sequence: Sequence[Tensors], expected: Expected, *, confirm: bool) -> Outcome:
        first_run = len(sequence) == 1 and not setup.target.runs
        run = setup.rerun(setup.reference.model, sequence)
        examiner = Examiner(setup.reference, setup.target, setup.session, setup.options)
        outcome = replace(examiner.first_look(sequence[-1], expected, run), first_run=first_run)
        if expected.outputs is None:  # Then a failure may be the model's own, and outputs prove nothing.
            return outcome.with_facts(failure="untestable")
        if outcome.facts.failure or not examiner.wants_replay(outcome):
            return examiner.with_noise(outcome)
        outcome = examiner.replayed(outcome)
        if outcome.replayed and outcome.replayed.suspects:
            alone = examiner.with_noise(outcome.with_facts(replay=ReplayFacts()))
            if alone.wrong:  # Whichever of the suspects it is.
                return alone
            outcome = Confirmer(setup, self._progress, fresh_worker=confirm).with_proofs(outcome, outcome.replayed)
        return examiner.weighed(outcome)

    def examine(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Finishes first looks at runs of the reference's own model, and names every node that fails alone."""
        replayed, searched = [], set[str]()  # The nodes that threw, or "" where a message names none.
        for outcome in outcomes:  # All before any proof, which replaces the worker and so its compiled shaders.
            named = [named_in(outcome.run, self.reference.model.nodes)] if outcome.facts.failure else []
            thrown_at = {node.name if node else "" for node in named}
            if self.examiner.wants_replay(outcome) and not thrown_at & searched:
                searched |= thrown_at
                self._progress(f"replaying nodes on {self.target.id}")
                outcome = self.examiner.replayed(outcome)
            replayed.append(outcome)
        proven = (self._confirmer.with_proofs(each, each.replayed) if each.replayed else each for each in replayed)
        return list(map(self.examiner.weighed, proven))


def _computed(reference: Reference, feeds: Tensors) -> Expected:
    outputs = reference.run(reference.model, feeds)
    return Expected(reference.runtime.id, outputs, "refused" if outputs is None else "known")
