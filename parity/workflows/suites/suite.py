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
    """An engine with a project's settings.

    A model's options are the engine's own, overridden by the settings for that model, and then by what was `typed`.
    """

    engine: Engine
    settings: Settings
    typed: Layer  # The options that the user gave for this run, by name.

    def options_for(self, case: Case) -> Options:
        path = case.model if isinstance(case.model, Path) else None
        return self.options_at(path, case.name)

    def options_at(self, path: Path | None, name: str = "") -> Options:
        """Return the options for the model at `path`, or the case called `name`.

        With neither, only the settings for all models apply.
        """
        base = self.engine.options
        merged = merge(vars(base), *self.settings.for_model(path, name), self.typed)
        return replace(base, **merged)

    def must_fit(self, options: Options) -> Options:
        """Return the engine's `must_fit` argument: the options with only those names of tensors that were typed.

        It is an error if the model lacks one of those. The settings may name things that only other models have.
        """
        defaults = Options()
        typed_or_default = {name: self.typed.get(name, getattr(defaults, name)) for name in _PER_MODEL}
        return replace(options, **typed_or_default)

    def check(
        self,
        models: Sequence[ModelLike],
        inputs: Inputs | None = None,
        choose: Callable[[list[Case]], Sequence[Case]] = list,
        expected: Inputs | None = None,
        save: str | os.PathLike[str] | None = None,
    ) -> Result:
        """Check the models, each under its own settings. `choose` picks the cases to run from all that are found."""
        first_path = Path(models[0]) if isinstance(models[0], str | Path) else None
        first = self.options_at(first_path)
        return self.engine.check(
            models,
            inputs,
            self.must_fit(first),
            choose=choose,
            options_for=self.options_for,
            expected=expected,
            save=save,
        )

    def check_shard(
        self,
        models: Sequence[str],
        inputs: Inputs | None,
        shard: Shard,
        expected: Inputs | None = None,
        save: str | None = None,
    ) -> Result:
        """Check one shard's cases. The result names the shard and each case's path, also if it is interrupted."""
        chosen: list[Case] = []

        def choose(cases: list[Case]) -> list[Case]:
            chosen.extend(shard.of(cases))
            return chosen

        def labelled(result: Result) -> Result:
            return shard.noted_in(with_paths(result, chosen, Path.cwd()))

        try:
            return labelled(self.check(models, inputs, choose, expected, save))
        except Interrupted as stop:
            stop.result = labelled(stop.result)
            raise


def with_paths(result: Result, cases: Sequence[Case], start: Path) -> Result:
    """Add each case's path from `start` to its details. By that, a baseline knows a case that is named differently."""
    paths = {
        case.name: relative_text(case.folder or case.model, start)
        for case in cases
        if isinstance(case.model, Path) and not case.name.startswith("hf:")
    }
    located = (each.with_details(path=paths.get(each.name)) for each in result.cases)
    return replace(result, cases=tuple(located))
