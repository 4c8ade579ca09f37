"""One run of the user's function, with each call that it made written down."""

from __future__ import annotations

import signal
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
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
from parity.workflows.pipelines.function.stages import Setting, Stage

Function = Callable[..., Any]
# Gives the outputs for a stage's feeds and the job's extras, or None to end the function there.
Answer = Callable[[Stage, Tensors, Mapping[str, Any]], Run | None]
_EXITS_ON_SIGNALS = [128 + number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_PACKAGE = str(PACKAGE_FOLDER)


@dataclass(frozen=True)
class Call:
    stage: Stage
    step: int  # Among the calls of its stage, from 1.
    feeds: Tensors
    run: Run
    given_types: Mapping[str, str]  # Of the feeds that had to be converted.
    notes: tuple[str, ...]
    sources: Mapping[str, int]  # How many of the bytes fed came from which stage.
    bytes_out: int

    @property
    def name(self) -> str:
        return f"{self.stage.name} step {self.step}"


@dataclass(frozen=True)
class Raised:
    """An exception of the function's own."""

    where: str
    traceback: str
    error: BaseException


@dataclass
class Trace:
    """`returned` is None where the function raised, a call failed, or it was stopped."""

    calls: list[Call] = field(default_factory=list)
    returned: FlatValues | None = None
    raised: Raised | None = None
    kept: bool = False  # Some outputs stayed on the device, so its calls lack them.

    @property
    def failed_call(self) -> Call | None:
        return self.calls[-1] if self.calls and self.calls[-1].run.sound_outputs is None else None


@dataclass(frozen=True)
class Flattened:
    """What a function returns that has made the leaves itself, as one in a page has."""

    flat_values: FlatValues


class RemoteError(Exception):
    """The function raised in another interpreter. The message is its traceback there."""


@dataclass(frozen=True)
class _Kept:
    """Stands for an output that stayed on the device."""

    output: str


class _Stop(BaseException):
    """Unwinds the user's function, past any `except Exception` in it."""

    def __init__(self, fault: Exception | None = None) -> None:
        self.fault = fault


def follow(function: Function, setting: Setting, answer: Answer, *, may_keep: bool = False) -> Trace:
    run = _Run(setting, answer, may_keep)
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
        trace.raised = Raised(run.position(), own_traceback(error), error)
        return trace
    try:
        trace.returned = None if run.stopped else value.flat_values if isinstance(value, Flattened) else flatten(value)
    except TypeError as error:
        raise unfit_result(str(error)) from None
    return trace


def unfit_result(why: str) -> UsageError:
    return UsageError(f"The function must return arrays, strings, numbers, or lists and dicts of them, but {why}.")


def own_traceback(error: BaseException) -> str:
    """Without this package's frames, and those of the import system."""
    if isinstance(error, RemoteError):
        return str(error).rstrip()
    summary = traceback.TracebackException.from_exception(error)
    own = (frame for frame in summary.stack if not frame.filename.startswith((_PACKAGE, "<frozen importlib")))
    summary.stack = traceback.StackSummary.from_list(list(own))
    return "".join(summary.format(chain=not isinstance(error, UsageError))).rstrip()


def playback(calls: Sequence[Call]) -> Answer:
    """Answers with recorded outputs, for as long as the same stages are called."""
    left = iter(calls)

    def answer(stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run | None:
        call = next(left, None)
        return call.run if call and call.stage is stage else None

    return answer


class _Run:
    """The `run` that the function gets. It works on copies, as the function may change its arrays in place."""

    def __init__(self, setting: Setting, answer: Answer, may_keep: bool) -> None:
        self.trace, self.stopped = Trace(), False
        self._setting, self._answer, self._may_keep = setting, answer, may_keep
        self._steps: Counter[Stage] = Counter()
        self._handed_out: dict[Stage, weakref.WeakValueDictionary[int, Array]] = {}
        self._refused: str | None = None
        self._lock = threading.Lock()

    def position(self) -> str:
        if self._refused:
            return f"at {self._refused}"
        return f"after {self.trace.calls[-1].name}" if self.trace.calls else "before its first step"

    def __call__(
        self, model_path: Any, feeds: Mapping[str, Any], device: str | None = None, *, keep: Collection[str] = ()
    ) -> dict[str, Any]:
        """`keep` names outputs that only this stage's next call reads, so that they may stay on the device."""
        with self._lock:
            if self.stopped:
                raise _Stop
            self._refused = None
            stage = self._setting.stage(model_path, device, list(keep))
            self._refused = f"{stage.name} step {self._steps[stage] + 1}"
            fitted, notes = _fitted(stage, feeds)
            self._refused = None
            keep = list(keep) if self._may_keep else []
            fed_kept = {name: value.output for name, value in feeds.items() if isinstance(value, _Kept)}
            run = self._ask(stage, fitted, {"keep": keep, "feed_kept": fed_kept} if keep or fed_kept else {})
            outputs = {name: np.array(array) for name, array in (run.sound_outputs or {}).items()}
            self._write_down(stage, feeds, fitted, notes, run, sum(array.nbytes for array in outputs.values()))
            self.trace.kept |= bool(keep)
            if run.sound_outputs is None:
                self.stopped = True
                raise _Stop
            self._handed_out.setdefault(stage, weakref.WeakValueDictionary()).update(
                {id(array): array for array in outputs.values()}
            )
            return {**outputs, **{name: _Kept(name) for name in keep}}

    def _ask(self, stage: Stage, feeds: Tensors, extra: Mapping[str, Any]) -> Run:
        self.stopped = True
        try:
            run = self._answer(stage, feeds, extra)
        except Exception as fault:  # Not the function's doing, so not for it to catch or be blamed for.
            raise _Stop(fault) from None
        if run is None:
            raise _Stop
        self.stopped = False
        return run

    def _write_down(
        self, stage: Stage, given: Mapping[str, Any], feeds: Tensors, notes: list[str], run: Run, bytes_out: int
    ) -> None:
        sources: Counter[str] = Counter()
        for name, array in feeds.items():
            sources[self._source(given[name])] += array.nbytes
        types = {name: np.asarray(given[name]).dtype.name for name in feeds}
        converted = {name: dtype for name, dtype in types.items() if dtype != feeds[name].dtype.name}
        try:
            feeds, outputs = self._setting.spool.keep(feeds), run.outputs and self._setting.spool.keep(run.outputs)
        except OSError as fault:
            raise _Stop(fault) from None
        self._steps[stage] += 1
        run = replace(run, outputs=outputs)
        self.trace.calls.append(
            Call(stage, self._steps[stage], feeds, run, converted, tuple(notes), sources, bytes_out)
        )

    def _source(self, value: Any) -> str:
        """The stage whose output this is, or is a view of."""
        owner = value.base if isinstance(value, np.ndarray) and value.base is not None else value
        return next((stage.name for stage, out in self._handed_out.items() if out.get(id(owner)) is owner), FUNCTION)


def _fitted(stage: Stage, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], list[str]]:
    if not isinstance(feeds, Mapping):
        raise UsageError(f"`run` takes its feeds as a dict of arrays by input name, not {type(feeds).__name__}.")
    model = stage.model
    arrays = {name: value for name, value in feeds.items() if not isinstance(value, _Kept)}
    fitted, notes = fit_inputs(arrays, (*model.inputs, *model.overridable))
    if missing := [spec.name for spec in model.inputs if spec.name not in feeds]:
        raise UsageError(f"{stage.name} also needs {', '.join(missing[:8])}{', ...' * (len(missing) > 8)}.")
    return {name: array.copy() for name, array in fitted.items()}, notes
