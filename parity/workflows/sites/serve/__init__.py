"""The live page: each browser that opens it is a web target, and is checked again whenever something changes."""

from __future__ import annotations

import argparse
import contextlib
import queue
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

from aiohttp import web

from parity.model.cases import find_cases
from parity.model.session_file import as_in_app
from parity.records.errors import ParityError, UnavailableError
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import Result
from parity.report import html, wording
from parity.targets.pool import Pool
from parity.targets.spec import parse_spec
from parity.targets.web.loop import Loop
from parity.targets.web.runtime import VARIANTS
from parity.targets.web.server import Server
from parity.workflows.sites.serve.files import FileWatcher
from parity.workflows.sites.serve.visitor import Visitor, VisitorChoice
from parity.workflows.suites.shards import incomplete
from parity.workflows.suites.suite import Suite

_POLL_SECONDS = 0.3


class Live:
    """Serves the live page at `url`, and checks the model for each visitor.

    Checks run one at a time, on the thread that calls `run`. Visitors come and go on the server's thread.
    """

    def __init__(self, suite: Suite, path: str, inputs: list[str] | None, port: int = 0) -> None:
        self._suite = suite
        self._path = path
        self._inputs = inputs
        self._engine = suite.engine
        cases = find_cases(path)
        options = suite.options_for(cases[0])
        if len(cases) == 1:
            options = as_in_app(cases[0].folder, options)
        options = self._engine.pool.with_project_builds(options)
        self._options = options
        if len(cases) == 1:  # A mistake in the command is reported now, and not to the first visitor.
            self._engine.prepare(cases[0], options, inputs, must_fit=replace(Options(), **suite.typed))
        self._offered_specs = _offered_specs(self._engine.pool, options)
        self._local_specs = tuple(spec for spec in options.targets if parse_spec(spec).kind != "web")
        shared = self._engine.pool.shared
        server = shared.get(Server, lambda: Server(shared.get(Loop, Loop), port))
        self._prepare_targets()
        self._visitors: set[Visitor] = set()
        self._last_specs: dict[Visitor, str] = {}
        self._waiting: queue.SimpleQueue[Visitor] = queue.SimpleQueue()  # Each is to be checked, or has left.
        self._watcher = FileWatcher(path, [*(inputs or ()), *_real_inputs(suite, cases)], options.repro)
        subject = cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")
        self.url = server.origin + server.add_html(self._page(server, subject))

    def _prepare_targets(self) -> None:
        """Resolve every target now, so that a bad spec ends the command, and start those that run on this machine."""
        for spec in (*self._options.targets, self._offered_specs[0]):
            target = self._engine.pool.get(spec, self._options)
            if spec in self._local_specs:
                target.warm_up()

    def _page(self, server: Server, subject: str) -> str:
        pool = self._engine.pool
        return html.page(
            "live.html",
            web=server.web,
            socket=server.add_handler(self._serve_visitor),
            subject=subject,
            variants={spec: VARIANTS[_variant_of(pool, spec)].import_name for spec in self._offered_specs},
            seed=self._options.seed,
        )

    def run(self, command: tuple[str, ...], on_result: Callable[[str, Result], None]) -> NoReturn:
        """Check for visitors until interrupted, and call `on_result` with each browser's name and result.

        If a check could not be made, its result has no cases, and `missing` says why.
        """
        while True:
            if self._watcher.changed():
                for visitor in list(self._visitors):
                    self._queue_check(visitor)
            with contextlib.suppress(queue.Empty):
                visitor = self._waiting.get(timeout=_POLL_SECONDS)
                if visitor.gone:
                    self._discard_targets(visitor)
                elif visitor.needs_check:
                    result = self._check_and_send(visitor, command)
                    if result:
                        on_result(visitor.version, result)

    async def _serve_visitor(self, request: web.Request, rest: str) -> web.StreamResponse:
        visitor = Visitor(self._offered_specs, self._queue_check)
        self._visitors.add(visitor)
        try:
            return await visitor.serve_socket(request)
        finally:
            self._visitors.discard(visitor)
            self._waiting.put(visitor)
            for target in self._engine.pool.targets_of(visitor):
                target.close()  # Ends its check, which would otherwise look for the cause of a crash.

    def _queue_check(self, visitor: Visitor) -> None:
        if visitor.choice:
            visitor.needs_check = True
            visitor.send(progress="Waiting for its turn")
            self._waiting.put(visitor)

    def _check_and_send(self, visitor: Visitor, command: tuple[str, ...]) -> Result | None:
        """Check, and send the report to the visitor. Return None if the result was out of date when it came."""
        visitor.needs_check = False
        choice = visitor.choice
        assert choice is not None
        self._engine.progress = lambda text: visitor.send(progress=text)
        problem = ""
        result = Result(())
        try:
            result = self._check(visitor, choice)
        except UnavailableError as error:
            problem = f"{error.message} {error.fix}"
        except ParityError as error:
            problem = str(error)
        except Exception:
            # Files that are rewritten during a check, or a page that leaves it, can break it in any way.
            if visitor.gone or self._watcher.changing():
                return None
            raise
        if visitor.needs_check or visitor.gone or self._watcher.changing():
            return None
        targets = (choice.spec, *self._local_specs)
        result = replace(result, command=_command_with(command, targets, choice.seed))
        if problem:
            visitor.send(problem=problem)
            return incomplete(result, [problem])
        _send_report(visitor, result)
        return result

    def _check(self, visitor: Visitor, choice: VisitorChoice) -> Result:
        if self._last_specs.get(visitor) != choice.spec:
            self._discard_targets(visitor)
        self._last_specs[visitor] = choice.spec
        chosen = {"targets": (choice.spec, *self._local_specs), "seed": choice.seed, "as_": ()}
        suite = replace(self._suite, typed={**self._suite.typed, **chosen})
        with self._engine.pool.in_browser_of(visitor):
            result = suite.check([self._path], self._inputs)
        return replace(result, versions={**result.versions, "browser": visitor.version})

    def _discard_targets(self, visitor: Visitor) -> None:
        self._last_specs.pop(visitor, None)
        for target in self._engine.pool.targets_of(visitor):
            self._engine.pool.discard(target)


def _real_inputs(suite: Suite, cases: Sequence[Case]) -> list[str]:
    """Return what --image, --audio and --text give to any of the cases."""
    entries: list[str] = []
    for options in map(suite.options_for, cases):
        entries += [*options.image, *options.audio, *options.text]
    return list(dict.fromkeys(entries))


def _send_report(visitor: Visitor, result: Result) -> None:
    report = {"verdict": result.verdict, "body": html.render_body(result), "json": result.to_json()}
    has_made_up_inputs = any(each.source == "made-up" for case in result.cases for each in case.inputs)
    visitor.send(report=report, madeUp=has_made_up_inputs)


def _command_with(command: Sequence[str], targets: Sequence[str], seed: int) -> tuple[str, ...]:
    """Return the command line with these targets and this seed in place of the ones that were typed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-t", "--target")
    parser.add_argument("--seed")
    end_of_flags = command.index("--") if "--" in command else len(command)
    _, words = parser.parse_known_args(command[:end_of_flags])
    for spec in targets:
        words += ["-t", spec]
    words += ["--seed", str(seed)]
    return (*words, *command[end_of_flags:])


def _offered_specs(pool: Pool, options: Options) -> list[str]:
    """Return the web targets that were asked for, and then the other variants of the first one's release."""
    asked = [spec for spec in options.targets if parse_spec(spec).kind == "web"] or ["web"]
    if options.web_build:  # A captured app's own build.
        asked = list(dict.fromkeys(options.web_build if spec == "web" else spec for spec in asked))
    source = parse_spec(asked[0]).source
    asked_variants = {_variant_of(pool, spec) for spec in asked if parse_spec(spec).source == source}
    suffix = f"@{source}" if source else ""
    others = [f"web:{variant}{suffix}" for variant in VARIANTS if variant not in asked_variants]
    return asked + others


def _variant_of(pool: Pool, spec: str) -> str:
    """Return the spec's variant. A bare `web` may stand for the project's own builds, and the first then counts."""
    full_spec = next(iter(pool.builds_meant(spec)), spec)
    return parse_spec(full_spec).variant or "webgpu"
