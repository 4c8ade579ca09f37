"""The one question: does this model, on these inputs, fail on this target?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from parity.judge.facts import Answer, Facts
from parity.locate.examine import Examiner
from parity.locate.outcome import NOTHING_EXPECTED, Outcome, incomplete
from parity.locate.reference import Reference
from parity.locate.rerun import FRESH_WORKER, UNCHANGED, Condition, Setup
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
        self.examiner = Examiner(self.setup, progress)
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
        return again.values == "error" and self.works()

    def works(self, condition: Condition = UNCHANGED) -> bool:
        """Whether the target is shown to run other models."""
        try:
            return self.setup.under(condition).runs_something_else(self.reference.model)
        except NoAnswerError:
            return False

    def _judged(self, setup: Setup, sequence: Sequence[Tensors], expected: Expected, *, confirm: bool) -> Outcome:
        first_run = len(sequence) == 1 and not setup.target.runs
        run = setup.rerun(setup.reference.model, sequence)
        examiner = Examiner(setup, fresh_proofs=confirm)
        outcome = replace(examiner.compare(sequence[-1], expected, run), first_run=first_run)
        if expected.outputs is None:  # Then a failure may be the model's own, and outputs prove nothing.
            return outcome.with_facts(failure="untestable")
        return examiner.examine(outcome, name_nodes=False)

    def examine(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Finishes compared runs of the reference's own model, and names every node that fails alone."""
        examined = []
        searched: set[str] = set()  # The nodes that threw, or "" where a message names none.
        for outcome in outcomes:
            if outcome.facts.failure and self.examiner.wants_replay(outcome):
                thrower = named_in(outcome.run, self.reference.model.nodes)
                name = thrower.name if thrower else ""
                if name in searched:  # The same search would find the same.
                    examined.append(outcome)
                    continue
                searched.add(name)
            examined.append(self.examiner.examine(outcome))
        return examined


def _computed(reference: Reference, feeds: Tensors) -> Expected:
    outputs = reference.run(reference.model, feeds)
    return Expected(reference.runtime.id, outputs, "refused" if outputs is None else "known")
