"""The warm targets of one Checker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.options import Machine, Options
from parity.records.profiles import Profile, read_profiles, row_name, split_row_name
from parity.targets.base import Target
from parity.targets.selection import require_consistent
from parity.targets.shared import Shared
from parity.targets.spec import Spec, parse_spec

if TYPE_CHECKING:
    from parity.targets.web.page import Opener

_KEPT_IDLE = 6  # A browser takes most of a gigabyte, and a test suite may go through many releases.


class Pool:
    """Makes each target once, and keeps its worker warm between checks."""

    def __init__(self) -> None:
        self.shared = Shared()
        self._targets: dict[tuple[Spec, Machine, str, Opener | None], Target] = {}  # The latest asked for is last.
        self._visitor: Opener | None = None
        self._builds: dict[tuple[Path, str | None], dict[str, str]] = {}  # By working directory and source.

    def with_project_builds(self, options: Options) -> Options:
        """The options, with a bare `web` replaced by the project's builds if it imports several."""
        targets: list[str] = []
        reasons = dict(options.project_builds)
        for spec in options.targets:
            builds = {} if spec == "web" and options.web_build else self.builds_meant(spec)
            if len(builds) > 1:
                targets += builds
                reasons |= {each: why for each, why in builds.items() if each not in options.targets}
            else:
                targets.append(spec)
        return replace(options, targets=tuple(dict.fromkeys(targets)), project_builds=reasons)

    def with_all_rows(self, options: Options) -> Options:
        """As `with_project_builds`. Each target that can play another device then has a row for each of `--as`."""
        options = self.with_project_builds(options)
        if not options.as_:
            return options
        profiles = options.profiles or read_profiles(options.as_)
        players = [spec for spec in options.targets if self.get(spec, options).can_play]
        rows = [row_name(spec, profile) for profile in profiles.values() for spec in players]
        return replace(options, targets=tuple(dict.fromkeys([*options.targets, *rows])), profiles=profiles)

    def builds_meant(self, text: str) -> dict[str, str]:
        """The project's builds that a bare `web` stands for, and why. Empty for any other spec."""
        spec = parse_spec(text)
        if spec.kind != "web" or spec.variant or spec.played_as:
            return {}
        from parity.targets.web.runtime import builds_meant

        key = (Path.cwd(), spec.source)
        if key not in self._builds:
            self._builds[key] = builds_meant(spec.source)
        return self._builds[key]

    def get(self, spec: str, options: Options) -> Target:
        require_consistent(options)
        spec, played_as = split_row_name(spec)
        profile = (options.profiles.get(played_as) or _only_profile(played_as)) if played_as else None
        spec = options.web_build if spec == "web" and options.web_build else spec
        target = self._get(parse_spec(spec), options.machine, "target", options.timeout, profile)
        target.why_chosen = options.project_builds.get(spec)
        return target

    def cpu_reference(self, options: Options) -> Target:
        """The CPU reference. It has its own worker, on this interpreter, whatever the targets use."""
        require_consistent(options)
        return self._get(Spec("cpu"), Machine(), "reference", options.timeout)

    def reference(self, spec: str, options: Options) -> Target:
        """The reference that the user chose. Its worker is its own, so that no target's runs disturb it."""
        return self._get(parse_spec(spec), options.machine, "chosen reference", options.timeout)

    def spare(self, spec: str, options: Options, beside: Target) -> Target:
        """A worker for the follow-ups of one target, which run on its lane. It plays the same device."""
        return self._get(parse_spec(spec), options.machine, f"beside {beside.id}", options.timeout, beside.profile)

    def _get(self, spec: Spec, machine: Machine, role: str, timeout: float, profile: Profile | None = None) -> Target:
        visitor = self._visitor if spec.kind == "web" and not role.endswith("reference") else None
        key = (spec, machine, f"{role} as {profile!r}" if profile else role, visitor)
        if visitor and key not in self._targets:
            self._targets[key] = _in_visitors_browser(spec, machine, self.shared, visitor)
        if key not in self._targets:
            provider_source = (machine.ep or "").partition("@")[2]
            for program in (spec.source, provider_source, machine.browser, machine.native_python):
                file_list.reads(program, "a program that runs the model")
            kind: type[Target] = import_module(f"parity.targets.{spec.kind}").TARGET
            if spec.kind == "cpu" and role.endswith("reference"):
                kind = import_module("parity.targets.cpu.reference").CpuReference
            made = kind(spec, machine, self.shared)
            if profile:
                made.play(profile, self._get(spec, machine, role, timeout))
            self._targets[key] = made
        target = self._targets.pop(key)
        self._targets[key] = target
        target.timeout = timeout
        return target

    def make_room(self, in_use: int) -> None:
        """Ends the workers of the targets that have been idle longest. Each starts anew when it is next used."""
        for target in list(self._targets.values())[: -(in_use + _KEPT_IDLE)]:
            target.renew()

    @contextmanager
    def at_true_speed(self) -> Iterator[None]:
        """Runs browsers with users' own flags, for timing. They then spend minutes optimising the runtime."""
        self._set_true_speed(True)
        try:
            yield
        finally:
            self._set_true_speed(False)

    def _set_true_speed(self, true_speed: bool) -> None:
        self.shared.true_speed = true_speed
        for target in self._targets.values():
            if target.spec.kind == "web":  # A browser keeps the flags that it was launched with.
                target.renew()

    @contextmanager
    def in_browser_of(self, visitor: Opener) -> Iterator[None]:
        """Meanwhile every web target runs in the visitor's browser, those of follow-ups too. A reference does not."""
        self._visitor = visitor
        try:
            yield
        finally:
            self._visitor = None

    def targets_of(self, visitor: Opener) -> list[Target]:
        """Any thread may ask."""
        return [target for (*_, opener), target in list(self._targets.items()) if opener is visitor]

    def discard(self, target: Target) -> None:
        self._targets = {key: each for key, each in self._targets.items() if each is not target}
        target.close()

    def abandon(self) -> None:
        """Ends every worker, and with it whatever still waits for one. Later checks start new ones."""
        targets = self._targets
        self._targets = {}
        for target in targets.values():
            target.close()

    def close(self) -> None:
        self.abandon()
        self.shared.close()


def _only_profile(name: str) -> Profile:
    """For a row that was asked for by its own name, as `-t "web as intel"`."""
    profile, *others = read_profiles([name]).values()
    if others:
        raise UsageError(f"A target plays one device. For several, write --as {name}")
    return profile


def _in_visitors_browser(spec: Spec, machine: Machine, shared: Shared, visitor: Opener) -> Target:
    from parity.targets.web.target import WebTarget

    return WebTarget(spec, replace(machine, headed=True), shared, visitor)  # So its log shows in the page's console.
