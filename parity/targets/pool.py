"""The warm targets of one Checker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from parity.records import file_list
from parity.records.options import Machine, Options
from parity.targets.base import Target
from parity.targets.cpu.reference import CpuReference
from parity.targets.selection import require_consistent
from parity.targets.shared import Shared
from parity.targets.spec import Spec, parse_spec

_KEPT_IDLE = 6  # A browser takes most of a gigabyte, and a test suite may go through many releases.


class Pool:
    """Makes each target once, and keeps its worker warm between checks."""

    def __init__(self) -> None:
        self.shared = Shared()
        self._targets: dict[tuple[Spec, Machine, str], Target] = {}  # The one asked for last comes last.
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

    def builds_meant(self, text: str) -> dict[str, str]:
        """The project's builds that a bare `web` stands for, and why. Empty for any other spec."""
        spec = parse_spec(text)
        if spec.kind != "web" or spec.variant:
            return {}
        from parity.targets.web.runtime import builds_meant

        key = (Path.cwd(), spec.source)
        if key not in self._builds:
            self._builds[key] = builds_meant(spec.source)
        return self._builds[key]

    def get(self, spec: str, options: Options) -> Target:
        require_consistent(options)
        spec = options.web_build if spec == "web" and options.web_build else spec
        target = self._get(parse_spec(spec), options.machine, "target", options.timeout)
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
        """A worker for the follow-ups of one target, which run on its lane."""
        return self._get(parse_spec(spec), options.machine, f"beside {beside.id}", options.timeout)

    def _get(self, spec: Spec, machine: Machine, role: str, timeout: float) -> Target:
        key = (spec, machine, role)
        if key not in self._targets:
            provider_source = (machine.ep or "").partition("@")[2]
            for program in (spec.source, provider_source, machine.browser, machine.native_python):
                file_list.reads(program, "a program that runs the model")
            kind: type[Target] = import_module(f"parity.targets.{spec.kind}").TARGET
            if spec.kind == "cpu" and role.endswith("reference"):
                kind = CpuReference
            self._targets[key] = kind(spec, machine, self.shared)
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

    def adopt(self, name: str, options: Options, target: Target) -> None:
        """Makes the spec `name` stand for a target that the caller built."""
        self._targets[parse_spec(name), options.machine, "target"] = target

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
