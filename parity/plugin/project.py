"""What the flags and the project's settings ask of one pytest run. Nothing is read until it is needed."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from parity.records.files import relative_text

if TYPE_CHECKING:
    from parity.workflows.suites.baseline import Baseline
    from parity.workflows.suites.settings import Layer, Settings
    from parity.workflows.suites.shards import Shard

PROJECT = pytest.StashKey["Project"]()
UNREPORTED = pytest.StashKey[list[str]]()  # A test's results as JSON, until its next report takes them along.


class Project:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.start = config.invocation_params.dir
        self.shard_is_empty = False  # There are tests, and none falls to this shard.
        # Without an ini file, pytest's rootdir moves with the paths on the command line, and names must not.
        self.root = config.rootpath if config.inipath and self.start.is_relative_to(config.rootpath) else self.start

    def check_flags(self) -> None:
        """Raises UsageError for a wrong flag, so that the run ends before any test."""
        option = self.config.option
        if option.parity_target:
            from parity.targets.spec import parse_spec

            for spec in option.parity_target:
                parse_spec(spec)
        if option.parity_as:
            from parity.records.profiles import read_profiles

            read_profiles(self.typed["as_"])
        if option.parity_shard:
            _ = self.shard
        if option.parity_baseline or option.parity_update_baseline:
            _ = self.baseline

    @cached_property
    def settings(self) -> Settings:
        from parity.workflows.suites.settings import Settings, find_settings

        found = find_settings(self.start)
        return found if found != Settings(self.start) else find_settings(self.config.rootpath)

    @cached_property
    def typed(self) -> Layer:
        from parity.records.profiles import anchored_device
        from parity.workflows.suites.settings import read_layer

        option = self.config.option
        devices = [anchored_device(each, self.start) for each in option.parity_as or ()]  # A test may change folder.
        return read_layer({"targets": option.parity_target, "as": devices or None})

    @property
    def targets(self) -> tuple[str, ...]:
        from parity.records.options import Options

        return Options(**{**self.settings.shared, **self.typed}).targets

    @cached_property
    def shard(self) -> Shard:
        from parity.workflows.suites.shards import Shard

        return Shard.parse(self.config.option.parity_shard)

    @cached_property
    def baseline(self) -> Baseline | None:
        from parity.workflows.suites import baseline_file
        from parity.workflows.suites.baseline import Baseline

        given = self.config.option.parity_baseline
        update = self.config.option.parity_update_baseline
        if sent := getattr(self.config, "workerinput", {}).get("parity_baseline"):
            return Baseline(Path(given), baseline_file.parse(sent, given), update, self.start)
        found = Baseline.open(self.start / given if given else self.settings.baseline, update=update, flag="--parity-")
        return found and replace(found, start=self.start)

    def for_worker(self) -> dict[str, Any]:
        if not (self.config.option.parity_baseline and self.baseline):
            return {}
        from parity.workflows.suites import baseline_file

        return {"parity_baseline": baseline_file.render(self.baseline.entries.values(), self.baseline.adapters)}

    def relative(self, path: Path) -> str:
        return relative_text(path, self.root)
