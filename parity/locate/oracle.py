"""The one question: does this model, on these inputs, fail on this target?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from parity.graph import derive
from parity.graph.inline import Inlined
from parity.judge.facts import Answer, Facts, NodeRef, ReplayFacts, facts_of
from parity.judge.nodes import Fault
from parity.locate.examine import NO_NODE, Examiner
from parity.locate.outcome import Outcome, Proof, incomplete
from parity.locate.reference import NoAnswerError, Reference, lenient
from parity.locate.replay import Replayed, Sighting, describe, judge_nodes, ref_of
from parity.locate.thrower import named_in
from parity.model.model import Model
from parity.model.traits import traits_of
from parity.records.jobs import Expected, Job, Loaded, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.records.results import Culprit, Finding
from parity.targets.base import Target

_NOTHING_EXPECTED = Expected("none", None)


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
        self.reference, self.target, self.session, self.options = reference, target, session, options
        self.examiner = Examiner(reference, target, session, options)
        self._progress = progress
        self._proven: dict[NodeRef, Proof] = {}  # A culprit of the reference's model stays one for later data sets.

    def ask(
        self, model: Model, *sequence: Tensors, session: SessionOptions | None = None, expected: Expected | None = None
    ) -> Answer:
        """For the last of the inputs, run after the others. A failure is one of a fresh worker."""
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
        """As `ask`, with the evidence. Where nodes ran does not count.

        For searches: without `confirm` a used worker's failure stands, and without `replay` it judges as
        `--replay never` does.
        """
        options = self.options if replay else replace(self.options, replay="never")
        with self.reference.of(model) as reference:
            examiner = Examiner(reference, self.target, session or replace(self.session, placement=False), options)
            try:
                expected = expected or _computed(reference, sequence[-1])
                used = self.target.runs > 0
                outcome = self._judged(examiner, sequence, expected, confirm=confirm)
                if confirm and used and outcome.wrong and not outcome.culprits and not outcome.run.lost:
                    self.target.refresh()
                    outcome = self._judged(examiner, sequence, expected, confirm=confirm)
            except NoAnswerError as error:
                facts = Facts(None, failure="untestable", findings=(incomplete("The run", error),))
                return Outcome(sequence[-1], _NOTHING_EXPECTED, Run(Loaded()), facts)
        return outcome

    def _judged(self, examiner: Examiner, sequence: Sequence[Tensors], expected: Expected, *, confirm: bool) -> Outcome:
        files = examiner.reference.hold(self.target, examiner.reference.model)
        first_run = len(sequence) == 1 and not self.target.runs
        run = self._settled(lambda: [self.target.run(Job(files, feeds, examiner.session)) for feeds in sequence][-1])
        outcome = replace(examiner.first_look(sequence[-1], expected, run), first_run=first_run)
        if expected.outputs is None:  # Then a failure may be the model's own, and outputs prove nothing.
            return outcome.knowing(failure="untestable")
        if outcome.facts.failure or not examiner.wants_replay(outcome):
            return examiner.with_noise(outcome)
        outcome = examiner.replayed(outcome)
        if outcome.replayed and outcome.replayed.sightings:
            alone = examiner.with_noise(outcome.knowing(replay=ReplayFacts()))
            if alone.wrong:  # Whichever of the suspects it is.
                return alone
            outcome = self._with_proofs(examiner, outcome, {}, confirm=confirm)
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
        return [self.examiner.weighed(self._with_proofs(self.examiner, each, self._proven)) for each in replayed]

    def is_the_models_fault(self, failure: Outcome) -> bool:
        """Whether a run that failed does so again, on a runtime that runs other models."""
        again = self.judge(self.reference.model, failure.feeds, expected=failure.expected)
        return again.values == "error" and self.works()

    def _with_proofs(
        self, examiner: Examiner, outcome: Outcome, proven: dict[NodeRef, Proof], *, confirm: bool = True
    ) -> Outcome:
        proofs: dict[NodeRef, Proof] = {}
        for sighting in outcome.replayed.sightings if outcome.replayed else ():
            node = ref_of(sighting.node)
            if node in proofs and proofs[node].answer is not Answer.PASSES:  # An earlier iteration of a loop did it.
                continue
            self._progress(f"running {node} alone on {self.target.id}")
            try:
                if self._rightly_throws(outcome, sighting):
                    outcome = outcome.noting(_bad_inputs(node))
                    continue
                again = sighting.fault and node in proven  # One that is only near a throw may be right on these inputs.
                alone = proven[node].culprit if again else self._alone(examiner, outcome, sighting, confirm)
            except NoAnswerError as error:  # The others would meet the same worker, and each wait as long.
                notes = [incomplete("Confirming a suspect node", error)] if error.lost or sighting.fault else []
                return replace(outcome, proofs=proofs).noting(*notes)
            proofs[node] = Proof(Answer.PASSES, sighting)
            if alone and outcome.replayed:
                seen = sighting.fault if sighting.fault and not alone.throws else alone
                culprit = replace(seen, within=outcome.replayed.flat.within.get(sighting.node.name, ()))
                proofs[node] = proven[node] = Proof(Answer.FAILS, sighting, culprit)
        return replace(outcome, proofs=proofs)

    def _rightly_throws(self, outcome: Outcome, sighting: Sighting) -> bool:
        """Stored outputs show that the inputs are valid, whatever the CPU makes of them."""
        if outcome.expected.outputs is not None or sighting.fault or outcome.replayed is None:
            return False
        with self.reference.of(outcome.replayed.model) as reference:
            return reference.throws_on(sighting.node, sighting.inputs)

    def _alone(self, examiner: Examiner, outcome: Outcome, sighting: Sighting, confirm: bool) -> Culprit | None:
        """As a model of its own, on the inputs it was given, in a fresh worker: a kept shader can mislead."""
        assert outcome.replayed is not None
        model, session = outcome.replayed.model, lenient(examiner.session, outcome.replayed.model)
        part, used = derive.cut_out(model, [sighting.node], sighting.inputs), self.target.runs > 0
        with self.reference.of(part.model) as reference:
            same = len(model.proto.graph.node) == 1 and session == replace(examiner.session, placement=False)
            if same and outcome.first_run and not outcome.run.lost:  # That very run has been made.
                return self._fault(reference, part, outcome.run)
            job = Job(reference.hold(self.target, part.model, always=True), part.feeds, session)
            run = self._settled(lambda: self.target.run(job))
            if used and confirm and not run.lost:
                if not (run.failure or self._fault(reference, part, run)):
                    return None
                with self.target.fresh():
                    run = self._settled(lambda: self.target.run(job))
            return self._fault(reference, part, run)

    def _fault(self, reference: Reference, part: derive.Part, run: Run) -> Culprit | None:
        (node,) = part.model.nodes
        if run.sound_outputs is not None:
            found = Replayed(Inlined(part.model, part.feeds))
            judge_nodes(reference, [node], {**part.feeds, **run.sound_outputs}, found, self.target.id)
            return next((each.fault for each in found.sightings), None)
        facts = facts_of(run, _NOTHING_EXPECTED, traits_of(part.model), self.options.tolerance)
        codes = {finding.code for finding in facts.findings}
        kernels_own = "kernel-error" in codes or run.lost  # A crash has had its control.
        if facts.failure != "error" or codes.intersection(NO_NODE) or not (kernels_own or self.works(part.model)):
            raise NoAnswerError(f"{self.target.id}: {run.failure}", lost=False)
        unfed = any(x.dtype.name.startswith((*self.target.unfed_types, "object")) for x in part.feeds.values())
        if (unfed or reference.out_of_reach(self.target) & part.model.live) and not named_in(run, [node]):
            return None  # Any node would throw, with such an input or output.
        fault = Fault(f"throws: {_gist(run.failure)}")
        return replace(describe(part.model, node, part.feeds, self.target.id, "", fault), throws=True)

    def _settled(self, run_it: Callable[[], Run]) -> Run:
        """A worker's death is the model's doing only if it comes three times, with a healthy run in between."""
        run = run_it()
        if run.lost:
            run = run_it()
        if run.lost and not (run.saw("crash") and self.works() and (run := run_it()).saw("crash")):
            raise NoAnswerError(f"{self.target.id}: {run.failure or 'the worker died only at times'}")
        return run

    def works(self, like: Model | None = None) -> bool:
        """The control: a runtime that runs nothing at all says nothing of a node."""
        control = derive.trivial_like(like or self.reference.model)
        run = self.target.run_once(Job(control.model.files, control.feeds, lenient(self.session)))
        return not run.failure


def _computed(reference: Reference, feeds: Tensors) -> Expected:
    outputs = reference.run(reference.model, feeds)
    return Expected(reference.runtime.id, outputs, "refused" if outputs is None else "known")


def _bad_inputs(node: NodeRef) -> Finding:
    message = f"{node} throws on the CPU too: the inputs do not fit the model, and no target is to blame."
    return Finding("no-reference", "warning", message, "Check their sizes and values against what that node takes.")


def _gist(message: str) -> str:
    """The runtime's own words come last, after its source paths and signatures."""
    words = " ".join(
        (message.partition("Status Message:")[2] or message.partition("was false.")[2]).split() or message.split()
    )
    return words if len(words) <= 240 else "..." + words[-240:]
