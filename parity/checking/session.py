"""A case's model, loaded on one target as the user asked."""

from __future__ import annotations

from dataclasses import replace

from parity.checking.case import PreparedCase
from parity.judge.facts import Facts, with_placement
from parity.locate.oracle import Oracle
from parity.locate.outcome import NOTHING_EXPECTED, Outcome
from parity.model.traits import node_facts
from parity.records.jobs import DataSet, Expected, Job, Loaded, Run, SessionOptions
from parity.records.results import Finding
from parity.targets.base import CPU_PROVIDER, Target

_STRICT = "session.disable_cpu_ep_fallback"
_REFUSAL = "fallback to CPU EP has been explicitly disabled"


class Session:
    def __init__(self, case: PreparedCase, target: Target, options: SessionOptions, *, refused: bool = False) -> None:
        """`refused`: the runtime would not load the model with CPU fallback switched off."""
        self.case = case
        self.target = target
        self.options = options
        self.refused = refused
        self.oracle = Oracle(case.reference, target, options, case.options, case.progress)
        self.first_load: Loaded | None = None

    @classmethod
    def as_asked(cls, case: PreparedCase, target: Target) -> Session:
        options = case.session
        files = case.model.files
        strict = case.options.allow_fallback == "none" and target.provider != CPU_PROVIDER and not options.on_cpu
        lenient = replace(options, session_config={k: v for k, v in options.session_config.items() if k != _STRICT})
        if strict or options != lenient:
            options = replace(options, session_config={_STRICT: "1", **options.session_config})
        loaded = target.load(files, options)
        refused = _REFUSAL in Run(loaded).failure
        session = cls(case, target, lenient if refused else options, refused=refused)
        # If refused, it is loaded again without that, to name the nodes and judge the outputs.
        session.first_load = target.load(files, lenient) if refused else loaded
        return session

    def run_all(self) -> list[Outcome]:
        """A first look at each data set."""
        case = self.case
        target = self.target
        runs = []
        stopped = Run(self.first_load) if self.first_load and not self.first_load.ok else None
        fresh = not target.runs
        for data_set in case.data_sets:
            runs.append(stopped or case.keep(target.run(Job(case.model.files, data_set.feeds, self.options))))
            if runs[-1].saw("timeout", "crash"):
                stopped = runs[-1]  # One hang is waited for, and the sequence is broken in any case.
        first, *later = map(self.first_look, case.data_sets, runs)
        return [replace(first, first_run=fresh), *later]

    def first_look(self, data_set: DataSet, run: Run) -> Outcome:
        """All that can be said without running the target again."""
        case = self.case
        expected = case.expected(data_set)
        outcome = self.oracle.examiner.compare(data_set.feeds, expected, run)
        if outcome.facts.failure == "error" and not run.loaded.ok and not run.lost and (invalid := case.invalid):
            return outcome.with_facts(findings=(replace(invalid, evidence=(run.failure,)),))
        provider = CPU_PROVIDER if self.options.on_cpu else self.target.provider
        facts = with_placement(
            outcome.facts,
            run,
            provider,
            lambda: node_facts(case.model),
            self.options.forced_to_cpu,
            case.options.allow_fallback,
            refused=self.refused,
        )
        return replace(outcome, facts=replace(facts, is_reference=self._is_source_of(expected)))

    def _is_source_of(self, expected: Expected) -> bool:
        """Whether the expected outputs come from this very build. Another level of optimisation runs another graph."""
        if expected.outputs is None or expected.name == "stored":
            return False
        reference = self.case.reference
        same_graph = (self.options.opt_level or "all") == (reference.session.opt_level or "all")
        return same_graph and self.target.computes_as(reference.runtime)


def unfed_outcome(case: PreparedCase, target: Target) -> Outcome | None:
    finding = target.why_it_cannot_run(case.model.files)
    if unfed := case.unfed_by(target):
        message = f"{unfed}, which this target cannot be fed or give back."
        finding = Finding("unsupported-type", "error", message, "Cast it to another type inside the model.")
    if finding is None:
        return None
    return Outcome({}, NOTHING_EXPECTED, Run(Loaded()), Facts(None, failure="untestable", findings=(finding,)))
