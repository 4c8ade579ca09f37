"""Change one condition, and run again. Every cause that the verdict names is shown this way."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

from parity.graph import derive
from parity.locate.reference import Reference, lenient
from parity.locate.retry import NoAnswerError, attempt, retry_if_lost
from parity.model.model import Model
from parity.records.jobs import Job, Run, SessionOptions, Tensors
from parity.records.options import Options
from parity.targets.base import Target

_session_numbers = count()


@dataclass(frozen=True)
class Condition:
    """What is to differ from the run that is in doubt."""

    fresh_worker: bool = False  # One that has run nothing: kernel caches carry faults from run to run.
    new_session: bool = False  # In the same worker, which has its shaders compiled.
    exposed: Collection[str] = ()  # Inner tensors to make outputs, which undoes fusions and the reuse of buffers.
    session: SessionOptions | None = None  # Other options.
    target: Target | None = None  # Another build, or another adapter.


UNCHANGED = Condition()
FRESH_WORKER = Condition(fresh_worker=True)
NEW_SESSION = Condition(new_session=True)


@dataclass(frozen=True)
class Setup:
    """Where and how a model runs, and what it is held against."""

    reference: Reference
    target: Target
    session: SessionOptions
    options: Options

    def under(self, condition: Condition) -> Setup:
        """This setup with the condition applied. A used worker is replaced now, if the condition asks for that."""
        target = condition.target or self.target
        session = condition.session or self.session
        if condition.exposed:
            session = lenient(session)
        if condition.new_session:  # A worker keeps one session for each model and options.
            session = replace(session, extra={**session.extra, "alone": next(_session_numbers)})
        if condition.fresh_worker:
            target.refresh()
        return replace(self, target=target, session=session)

    def rerun(self, model: Model, sequence: Sequence[Tensors], condition: Condition = UNCHANGED) -> Run:
        """Runs the inputs in order, and gives the last run. A node alone is just another model.

        A worker's death is the model's doing only if it comes three times, with a healthy run in between.
        Any other worker that is lost twice raises NoAnswerError.
        """
        changed = self.under(condition)
        if condition.exposed:
            model = derive.expose(model, condition.exposed)
        files = self.reference.hold(changed.target, model)

        def run_in_order() -> Run:
            runs = [changed.target.run(Job(files, feeds, changed.session)) for feeds in sequence]
            return runs[-1]

        run = retry_if_lost(run_in_order, lambda run: run.lost)[-1]
        if not run.lost:
            return run
        if run.saw("crash") and changed.runs_something_else(model):
            run = run_in_order()
            if run.saw("crash"):
                return run
        raise NoAnswerError(f"{changed.target.id}: {run.failure or 'the worker died only at times'}")

    def runs_something_else(self, model: Model) -> bool:
        """The control: whether a trivial model of this one's versions runs, under the same options.

        A runtime or an option that breaks every model says nothing of this one. Raises NoAnswerError.
        """
        for op in ("Neg", "Abs"):  # Two, as the kernel of one may be the very fault.
            control = derive.trivial_like(model, op)
            outputs = attempt(self.target, Job(control.model.files, control.feeds, lenient(self.session))).sound_outputs
            self.target.release(control.model.files)
            if outputs and outputs["y"].any():  # A device that runs nothing can give zeros, and no error.
                return True
        return False
