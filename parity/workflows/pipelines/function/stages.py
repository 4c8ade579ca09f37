"""The stages of a pipeline, and what the passes over it share."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parity.checking.case import session_options
from parity.checking.engine import Engine
from parity.locate.reference import UNOPTIMISED
from parity.model.cases import find_cases
from parity.model.model import Model
from parity.model.spool import Spool
from parity.records.errors import UsageError, unknown_name
from parity.records.jobs import Case, SessionOptions
from parity.records.options import Options
from parity.targets.base import Target

DEVICES = ("gpu", "cpu")


@dataclass(frozen=True, eq=False)
class Stage:
    """One model on one device."""

    name: str
    source: Path | bytes
    model: Model
    device: str
    session: SessionOptions


class Setting:
    """One check of one pipeline: its options, its reference, and the stages that its function has named so far."""

    def __init__(self, engine: Engine, options: Options) -> None:
        self.engine, self.options = engine, options
        self.cpu = engine.pool.cpu_reference(options)
        self.chosen = engine.pool.reference(options.reference, options) if options.reference else None
        self.reference = self.chosen or self.cpu
        self.spool = Spool()
        self._cases: dict[str, Case] = {}
        self._stages: dict[tuple[Path | bytes, str], Stage] = {}
        self._pinned_in: set[Target] = set()

    def stage(self, model: Any, device: Any, keep: Sequence[str] = ()) -> Stage:
        device = DEVICES[0] if device is None else device
        if device not in DEVICES:
            raise unknown_name("device", str(device), DEVICES)
        case = self._case(model)
        key = (case.model.resolve() if isinstance(case.model, Path) else case.model, device)
        if key not in self._stages:
            taken = {stage.name.lower() for stage in self._stages.values()}
            name = next(name for name in _names(case, device) if name.lower() not in taken)
            read = self.engine.read(case.model, self.options)
            # A browser fixes where outputs go when it loads a model.
            session = replace(self._session(device), extra={"keep": list(keep)} if keep else {})
            self._stages[key] = Stage(name, case.model, read, device, session)
        return self._stages[key]

    def _case(self, model: Any) -> Case:
        """A path is looked up once, as `run` may be called thousands of times."""
        named = f"{Path.cwd()}\0{os.fspath(model)}" if isinstance(model, str | os.PathLike) else None
        if named in self._cases:
            return self._cases[named]
        first, *others = find_cases(model)
        if others:
            raise UsageError(f"`run` takes one model, and {model} is a folder of cases.")
        if named:
            self._cases[named] = first
        return first

    def _session(self, device: str) -> SessionOptions:
        asked = session_options(self.options)
        if device != "cpu":
            return asked
        config = {key: value for key, value in asked.session_config.items() if "cpu_ep_fallback" not in key}
        return SessionOptions(asked.opt_level, session_config=config, on_cpu=True)

    def reference_session(self, stage: Stage) -> SessionOptions:
        return UNOPTIMISED if self.reference.id == "cpu" else replace(stage.session, placement=False)

    def pin(self, stage: Stage, target: Target) -> None:
        """Keeps the stage loaded, however many others come after it."""
        target.pinned.add(stage.model.files.key)
        self._pinned_in.add(target)

    def unpin(self) -> None:
        for target in self._pinned_in:
            target.pinned.clear()


def _names(case: Case, device: str) -> Iterator[str]:
    """The shortest first. `model.onnx` says nothing without its folder."""
    if case.folder or isinstance(case.model, bytes):
        names = [case.name]
    else:
        parts = case.model.absolute().parts[1:]
        shortest = 2 if case.model.stem.lower() == "model" and len(parts) > 1 else 1
        names = ["/".join(parts[-count:]) for count in range(shortest, min(len(parts), shortest + 1) + 1)]
    yield names[0]
    yield from [f"{names[0]} ({device})"] * (device == "cpu")
    yield from names[1:]
    yield from (f"{names[0]} ({number})" for number in range(2, 2**31))
