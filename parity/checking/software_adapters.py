"""A failure on a software adapter is held against the other one, and against lavapipe without its cache of shaders."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace

from parity.checking.devices import fails_on_device
from parity.checking.session import Session
from parity.graph import derive
from parity.judge.facts import Answer
from parity.locate.outcome import Outcome
from parity.locate.reference import lenient
from parity.records.lists import first_few
from parity.records.results import Finding
from parity.targets import lavapipe
from parity.targets.software import LAVAPIPE, TITLES, AdapterSetup, software_name

SPOILT_CACHE = Finding(
    "flaky",
    "warning",
    "It failed with shaders from lavapipe's cache, and not with new ones. The cache was emptied, and it ran again.",
)
_MOST_CULPRITS = 4  # One of each operator is run again, up to so many.
_SHOWN = {
    Answer.FAILS: "On a second emulator, {other}, {nodes} failed too, so neither is likely to be the cause.",
    Answer.PASSES: "On a second emulator, {other}, {nodes} came out right, so a real GPU may differ.",
    Answer.CANNOT_TELL: "On a second emulator, {other}, {nodes} could not be run.",
}


class SoftwareCheck:
    """For the first wrong outcome of a session. Each other adapter costs a worker, so later ones share its answer."""

    def __init__(self, session: Session, outcomes: Sequence[Outcome]) -> None:
        self._session = session
        self._outcomes = list(outcomes)
        self._position = next((at for at, each in enumerate(outcomes) if _may_be_a_shaders_fault(each)), None)
        self._fails_on_other = False

    def with_other_adapter_told(self) -> list[Outcome]:
        """The outcomes, whose note on the software adapter says how the culprits do on the other one."""
        choice = self._session.target.adapters
        blamed = self._first_blamed()
        if choice is None or blamed is None:
            return self._outcomes
        adapter = blamed.run.loaded.adapter
        other = choice.other_than(adapter, fetch=False)
        if adapter is None or other is None:
            return self._outcomes
        answers = self._culprits_alone(blamed, other)
        self._fails_on_other = set(answers.values()) == {Answer.FAILS}
        sentences = [f"This ran on {TITLES[software_name(adapter) or '']}, a GPU emulator."]
        for answer, sentence in _SHOWN.items():
            if nodes := [f"'{node}'" for node in answers if answers[node] is answer]:
                sentences.append(sentence.format(other=TITLES[other.name], nodes=first_few(nodes, _MOST_CULPRITS)))
        return [_with_adapter_note(each, " ".join(sentences)) if each.culprits else each for each in self._outcomes]

    def _first_blamed(self) -> Outcome | None:
        """None too where a node met the limit of the device that is played, which any adapter would give it."""
        blamed = next((outcome for outcome in self._outcomes if outcome.culprits), None)
        return None if blamed and fails_on_device(self._session.target, blamed) else blamed

    def cache_is_at_fault(self) -> bool:
        """Whether the failure goes when lavapipe compiles its shaders anew. Then its cache is emptied."""
        if self._position is None or self._fails_on_other:
            return False
        cached = self._session.target.adapter_setup
        if cached.name != LAVAPIPE.name:
            return False
        uncached = replace(cached, cache_shaders=False)
        wrong = self._outcomes[self._position]
        if wrong.culprits:
            cured = Answer.PASSES in self._culprits_alone(wrong, uncached).values()
        else:
            cured = self._whole_model(uncached) is Answer.PASSES and self._whole_model(cached) is Answer.FAILS
        if cured:
            shutil.rmtree(lavapipe.shader_cache(), ignore_errors=True)
        return cured

    def _culprits_alone(self, outcome: Outcome, setup: AdapterSetup) -> dict[str, Answer]:
        if outcome.replayed is None:
            return {}
        session = self._session
        session.case.progress(f"{session.target.id}: confirming on {TITLES[setup.name]}")
        one_of_each = {node.op: node for node in reversed(outcome.decision.culprits)}
        answers = {}
        with session.target.on_adapter(setup):
            for node in list(one_of_each.values())[:_MOST_CULPRITS]:
                suspect = outcome.proofs[node].suspect
                part = derive.cut_out(outcome.replayed.model, [suspect.node], suspect.inputs)
                alone = session.oracle.judge(part.model, part.feeds, session=lenient(session.options), confirm=False)
                answers[node.name] = alone.answer
        return answers

    def _whole_model(self, setup: AdapterSetup) -> Answer:
        assert self._position is not None
        session = self._session
        session.case.progress(f"{session.target.id}: confirming on {TITLES[setup.name]}")
        sequence = [outcome.feeds for outcome in self._outcomes[: self._position + 1]]
        expected = self._outcomes[self._position].expected
        with session.target.on_adapter(setup):
            return session.oracle.judge(session.case.model, *sequence, expected=expected, confirm=False).answer


def _may_be_a_shaders_fault(outcome: Outcome) -> bool:
    """Wrong values or a crash. A kernel that throws does so before any shader has run."""
    if outcome.expected.outputs is None or outcome.expected.contradicted:
        return False
    return outcome.values == "mismatch" or outcome.run.saw("crash", "device-lost")


def _with_adapter_note(outcome: Outcome, message: str) -> Outcome:
    notes = [replace(each, message=message) for each in outcome.findings if each.code == "software-adapter"]
    return outcome.with_notes(*notes)
