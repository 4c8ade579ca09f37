"""Runs the user's function once, and records each call that it makes."""

from __future__ import annotations

import signal
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from parity.model.fitting import fit_inputs
from parity.records.errors import UsageError
from parity.records.file_list import FileClashError
from parity.records.files import PACKAGE_FOLDER
from parity.records.jobs import Array, Run, Tensors
from parity.records.pipeline import FUNCTION
from parity.workflows.pipelines.function.flat_values import FlatValues, flatten
from parity.workflows.pipelines.function.stages import PipelineContext, Stage

Function = Callable[..., Any]
# Serves a call: it takes the stage, the feeds and the job's extras. It returns the run, or None to end the function.
Answer = Callable[[Stage, Tensors, Mapping[str, Any]], Run | None]
# The codes of the SystemExit that parity's own signal handlers raise, wherever the function happens to be.
_EXITS_ON_SIGNALS = [128 + number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_PACKAGE = str(PACKAGE_FOLDER)
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Call:
    """One call of `run`."""

    stage: Stage  # The model, and the device that it was to run on.
    step: int  # Its number among the calls of that stage, from 1.
    feeds: Tensors
    run: Run
    converted_from: Mapping[str, str]  # For each feed that was not of the model's type, the type that it had.
    notes: tuple[str, ...]
    bytes_in_by_source: Mapping[str, int]  # A source is a stage whose output was passed on, or the function itself.
    bytes_out: int

    @property
    def name(self) -> str:
        return f"{self.stage.name} step {self.step}"


@dataclass(frozen=True)
class Raised:
    """An exception that ended the function."""

    where: str  # Such as "after decoder step 3".
    traceback: str
    error: BaseException


@dataclass
class Trace:
    """One run of the function. `returned` is None if it raised, one of its calls failed, or it was stopped."""

    calls: list[Call] = field(default_factory=list)
    returned: FlatValues | None = None
    raised: Raised | None = None
    kept: bool = False  # Some outputs stayed on the device, so its calls lack them.

    @property
    def failed_call(self) -> Call | None:
        if self.calls and self.calls[-1].run.sound_outputs is None:
            return self.calls[-1]
        return None

    @property
    def position(self) -> str:
        """Words for how far the function got."""
        return f"after {self.calls[-1].name}" if self.calls else "before its first step"


@dataclass(frozen=True)
class Flattened:
    """A return value that is already flattened, as one from a page is."""

    flat_values: FlatValues


class RemoteError(Exception):
    """The function raised in another interpreter. The message is its traceback there."""


@dataclass(frozen=True)
class _Kept:
    """Stands for an output that stayed on the device."""

    output: str


class _Stop(BaseException):
    """Unwinds the user's function, past any `except Exception` in it. `fault` is an error of parity's own."""

    def __init__(self, fault: Exception | None = None) -> None:
        self.fault = fault


def stages_of(calls: Iterable[Call]) -> list[Stage]:
    """Return each stage once, in the order of their first calls."""
    return list(dict.fromkeys(call.stage for call in calls))


def trace_function(function: Function, context: PipelineContext, answer: Answer, *, may_keep: bool = False) -> Trace:
    """Call `function(run)` with a `run` that `answer` serves. With `may_keep`, that `run` honours `keep`."""
    run = _RecordingRun(context, answer, may_keep)
    trace = run.trace
    try:
        value = function(run)
    except _Stop as stop:
        if stop.fault:
            raise stop.fault from stop.fault.__cause__
        return trace
    except FileClashError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code in _EXITS_ON_SIGNALS:
            raise
        trace.raised = Raised(run.position(), user_traceback(error), error)
        return trace
    if not run.stopped:  # A function that caught the stop has no result.
        trace.returned = _flat_values(value)
    return trace


def _flat_values(value: Any) -> FlatValues:
    if isinstance(value, Flattened):
        return value.flat_values
    try:
        return flatten(value)
    except TypeError as error:
        message = f"The function must return arrays, strings, numbers, or lists and dicts of them, but {error}."
        raise UsageError(message) from None


def user_traceback(error: BaseException) -> str:
    """Format the traceback without the frames of this package and of the import system."""
    if isinstance(error, RemoteError):
        return str(error).rstrip()
    summary = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in summary.stack if not frame.filename.startswith((_PACKAGE, "<frozen importlib"))]
    summary.stack = traceback.StackSummary.from_list(frames)
    return "".join(summary.format(chain=not isinstance(error, UsageError))).rstrip()


def playback(calls: Sequence[Call]) -> Answer:
    """Make an answer that gives the recorded outputs, for as long as the same stages are called in the same order."""
    remaining = iter(calls)

    def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run | None:
        call = next(remaining, None)
        return call.run if call and call.stage is stage else None

    return answer


class _RecordingRun:
    """The `run` that the function gets. It works on copies, as the function may change its arrays in place."""

    def __init__(self, context: PipelineContext, answer: Answer, may_keep: bool) -> None:
        self.trace = Trace()
        self.stopped = False
        self._context = context
        self._answer = answer
        self._may_keep = may_keep
        self._step_counts: Counter[Stage] = Counter()
        # The arrays that each stage has returned, by id, to recognise them when they are fed to another.
        self._returned_arrays: dict[Stage, weakref.WeakValueDictionary[int, Array]] = {}
        self._refused_step: str | None = None  # Set if the last call's feeds did not fit its model.
        self._lock = threading.Lock()

    def position(self) -> str:
        if self._refused_step:
            return f"at {self._refused_step}"
        return self.trace.position

    def __call__(
        self, model_path: Any, feeds: Mapping[str, Any], device: str | None = None, *, keep: Collection[str] = ()
    ) -> dict[str, Any]:
        """Run a model. `keep` names outputs that only this stage's next call reads, so they may stay on the device."""
        with self._lock:
            if self.stopped:
                raise _Stop
            self._refused_step = None
            stage = self._context.stage(model_path, device, list(keep))
            fitted, notes = self._fit(stage, feeds)
            keep = list(keep) if self._may_keep else []
            run = self._ask(stage, fitted, _job_extra(feeds, keep))
            outputs = {name: np.array(array) for name, array in (run.sound_outputs or {}).items()}
            bytes_out = sum(array.nbytes for array in outputs.values())
            self._record_call(stage, feeds, fitted, notes, run, bytes_out)
            if keep:
                self.trace.kept = True
            if run.sound_outputs is None:
                self.stopped = True
                raise _Stop
            returned_arrays = self._returned_arrays.setdefault(stage, weakref.WeakValueDictionary())
            for array in outputs.values():
                returned_arrays[id(array)] = array
            return {**outputs, **{name: _Kept(name) for name in keep}}

    def _fit(self, stage: Stage, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], list[str]]:
        try:
            return _fit_feeds(stage, feeds)
        except BaseException:
            self._refused_step = f"{stage.name} step {self._step_counts[stage] + 1}"
            raise

    def _ask(self, stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        self.stopped = True  # It stays so unless a run comes back.
        try:
            run = self._answer(stage, feeds, extra)
        except Exception as fault:  # Not the function's doing, so not for it to catch or be blamed for.
            raise _Stop(fault) from None
        if run is None:
            raise _Stop
        self.stopped = False
        return run

    def _record_call(
        self, stage: Stage, given: Mapping[str, Any], feeds: Tensors, notes: list[str], run: Run, bytes_out: int
    ) -> None:
        """Add a call to the trace. `given` is what the function passed, and `feeds` is that, fitted to the model."""
        bytes_in: Counter[str] = Counter()
        converted_from = {}
        for name, array in feeds.items():
            bytes_in[self._source_of(given[name])] += array.nbytes
            given_type = np.asarray(given[name]).dtype.name
            if given_type != array.dtype.name:
                converted_from[name] = given_type
        try:  # A long run's tensors go to a temporary file.
            feeds = self._context.spool.keep(feeds)
            if run.outputs:
                run = replace(run, outputs=self._context.spool.keep(run.outputs))
        except OSError as fault:
            raise _Stop(fault) from None
        self._step_counts[stage] += 1
        step = self._step_counts[stage]
        self.trace.calls.append(Call(stage, step, feeds, run, converted_from, tuple(notes), bytes_in, bytes_out))

    def _source_of(self, value: Any) -> str:
        """Name the stage whose output this is, or is a view of. Any other value was made by the function."""
        is_view = isinstance(value, np.ndarray) and value.base is not None
        owner = value.base if is_view else value
        for stage, arrays in self._returned_arrays.items():
            if arrays.get(id(owner)) is owner:
                return stage.name
        return FUNCTION


def _job_extra(feeds: Mapping[str, Any], keep: list[str]) -> dict[str, Any]:
    """Tell the worker which outputs to leave on the device, and which inputs to take from those it left last time."""
    feed_kept = {name: value.output for name, value in feeds.items() if isinstance(value, _Kept)}
    if keep or feed_kept:
        return {"keep": keep, "feed_kept": feed_kept}
    return {}


def _fit_feeds(stage: Stage, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], list[str]]:
    """Return copies of the feeds in the model's own types, and notes on what was converted."""
    if not isinstance(feeds, Mapping):
        raise UsageError(f"`run` takes its feeds as a dict of arrays by input name, not {type(feeds).__name__}.")
    model = stage.model
    arrays = {name: value for name, value in feeds.items() if not isinstance(value, _Kept)}
    fitted, notes = fit_inputs(arrays, (*model.inputs, *model.overridable))
    missing = [spec.name for spec in model.inputs if spec.name not in feeds]
    if missing:
        shown = missing[:_NAMES_SHOWN]
        if len(missing) > _NAMES_SHOWN:
            shown.append("...")
        raise UsageError(f"{stage.name} also needs {', '.join(shown)}.")
    return {name: array.copy() for name, array in fitted.items()}, notes
