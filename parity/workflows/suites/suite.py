"""Checks under a project's settings, as the command and the pytest plugin both run them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from parity.checking.engine import Engine
from parity.records.files import relative_text
from parity.records.jobs import Case
from parity.records.options import OPTIONS, Options
from parity.records.results import Interrupted, Result
from parity.workflows.suites.settings import Layer, Settings, merge
from parity.workflows.suites.shards import Shard

if TYPE_CHECKING:
    from parity.model.cases import Inputs, ModelLike

_PER_MODEL = [name for name, option in OPTIONS.items() if option.per_model]


@dataclass(frozen=True)
class Suite:
    """From weakest to strongest: the engine's own options, the settings for a model, and what was typed."""

    engine: Engine
    settings: Settings
    typed: Layer

    def options_for(self, case: Case) -> Options:
        return self.options_at(case.model if isinstance(case.model, Path) else None, case.name)

    def options_at(self, path: Path | None, name: str = "") -> Options:
        base = self.engine.options
        return replace(base, **merge(vars(base), *self.settings.for_model(path, name), self.typed))

    def named(self, options: Options) -> Options:
        """A name that was typed must be the model's, while the settings speak of many models."""
        return replace(options, **{name: self.typed.get(name, getattr(Options(), name)) for name in _PER_MODEL})

    def check(
        self,
        models: Sequence[ModelLike],
        inputs: Inputs | None = None,
        choose: Callable[[list[Case]], Sequence[Case]] = list,
        expected: Inputs | None = None,
        save: str | os.PathLike[str] | None = None,
    ) -> Result:
        first = self.options_at(Path(models[0]) if isinstance(models[0], str | Path) else None)
        return self.engine.check(
            models, inputs, self.named(first), choose=choose, options_for=self.options_for, expected=expected, save=save
        )

    def check_shard(
        self,
        models: Sequence[str],
        inputs: Inputs | None,
        shard: Shard,
        expected: Inputs | None = None,
        save: str | None = None,
    ) -> Result:
        own: list[Case] = []

        def choose(cases: list[Case]) -> list[Case]:
            own.extend(shard.of(cases))
            return own

        def placed(result: Result) -> Result:
            return shard.noted_in(with_paths(result, own, Path.cwd()))

        try:
            return placed(self.check(models, inputs, choose, expected, save))
        except Interrupted as stop:
            stop.result = placed(stop.result)
            raise


def with_paths(result: Result, cases: Sequence[Case], start: Path) -> Result:
    """Says where each case lies, by which a baseline knows it under another name."""
    paths = {
        case.name: relative_text(case.folder or case.model, start)
        for case in cases
        if isinstance(case.model, Path) and not case.name.startswith("hf:")
    }
    located = (each.with_details(path=paths.get(each.name)) for each in result.cases)
    return replace(result, cases=tuple(located))
