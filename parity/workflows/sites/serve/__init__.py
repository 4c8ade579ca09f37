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
from parity.records.errors import ParityError, UnavailableError
from parity.records.options import Options
from parity.records.results import Result
from parity.report import html, wording
from parity.targets.pool import Pool
from parity.targets.spec import parse_spec
from parity.targets.web.loop import Loop
from parity.targets.web.runtime import VARIANTS
from parity.targets.web.server import Server
from parity.targets.web.target import WebTarget
from parity.workflows.sites.serve.files import Watcher
from parity.workflows.sites.serve.visitor import Choice, Visitor
from parity.workflows.suites.shards import incomplete
from parity.workflows.suites.suite import Suite

_POLL_SECONDS = 0.3


class Live:
    """Checks run on the thread that calls `run`, one at a time. Visitors come and go on the server's."""

    def __init__(self, suite: Suite, path: str, inputs: list[str] | None, port: int = 0) -> None:
        self._suite, self._path, self._inputs = suite, path, inputs
        self._engine, cases = suite.engine, find_cases(path)
        self._options = options = self._engine.pool.with_project_builds(suite.options_for(cases[0]))
        if len(cases) == 1:  # What is wrong with the call is said now, and not to the first visitor.
            self._engine.prepare(cases[0], options, inputs, must_fit=replace(Options(), **suite.typed))
        self._specs = _web_specs(self._engine.pool, options)
        self._others = tuple(spec for spec in options.targets if parse_spec(spec).kind != "web")
        shared = self._engine.pool.shared
        server = shared.get(Server, lambda: Server(shared.get(Loop, Loop), port))
        for spec in (*options.targets, self._specs[0]):
            target = self._engine.pool.get(spec, options)
            if spec in self._others:
                target.warm_up()
        self._visitors: set[Visitor] = set()
        self._targets: dict[Visitor, WebTarget] = {}
        self._due: queue.SimpleQueue[Visitor] = queue.SimpleQueue()
        self._watcher = Watcher(path, inputs or [], options.repro)
        page = html.page(
            "live.html",
            web=server.web,
            socket=server.add_handler(self._welcome),
            subject=cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case"),
            variants={spec: VARIANTS[_variant_of(self._engine.pool, spec)].import_name for spec in self._specs},
            seed=options.seed,
        )
        self.url = server.origin + server.add_html(page)

    def run(self, command: tuple[str, ...], tell: Callable[[str, Result], None]) -> NoReturn:
        """`tell` gets the browser's name, and its result. Where there is none, `missing` says why."""
        while True:
            if self._watcher.changed():
                for visitor in list(self._visitors):
                    self._ask_again(visitor)
            with contextlib.suppress(queue.Empty):
                visitor = self._due.get(timeout=_POLL_SECONDS)
                if visitor.gone:
                    self._dismiss(visitor)
                elif visitor.stale and (outcome := self._attend(visitor, command)):
                    tell(visitor.version, outcome)

    async def _welcome(self, request: web.Request, rest: str) -> web.StreamResponse:
        visitor = Visitor(self._specs, self._ask_again)
        self._visitors.add(visitor)
        try:
            return await visitor.converse(request)
        finally:
            self._visitors.discard(visitor)
            self._due.put(visitor)
            if target := self._targets.get(visitor):
                target.close()  # Ends its check, which would otherwise look for the cause of a crash.

    def _ask_again(self, visitor: Visitor) -> None:
        if visitor.choice:
            visitor.stale = True
            visitor.send(progress="Waiting for its turn")
            self._due.put(visitor)

    def _attend(self, visitor: Visitor, command: tuple[str, ...]) -> Result | None:
        """None where the answer is no longer wanted."""
        visitor.stale, choice = False, visitor.choice
        assert choice is not None
        self._engine.progress = lambda text: visitor.send(progress=text)
        problem, result = "", Result(())
        try:
            result = self._check(visitor, choice)
        except UnavailableError as error:
            problem = f"{error.message} {error.fix}"
        except ParityError as error:
            problem = str(error)
        except Exception:
            # Files that are rewritten under a check, or a page that leaves it, can break it in any way.
            if not (visitor.gone or self._watcher.changing()):
                raise
            return None
        if visitor.stale or visitor.gone or self._watcher.changing():
            return None
        result = replace(result, command=_repeating(command, (choice.spec, *self._others), choice.seed))
        if problem:
            visitor.send(problem=problem)
            return incomplete(result, [problem])
        report = {"verdict": result.verdict, "body": html.render_body(result), "json": result.to_json()}
        made_up = any(each.source == "made-up" for case in result.cases for each in case.inputs)
        visitor.send(report=report, madeUp=made_up)
        return result

    def _check(self, visitor: Visitor, choice: Choice) -> Result:
        spec, pool = parse_spec(choice.spec), self._engine.pool
        if visitor not in self._targets or self._targets[visitor].spec != spec:
            self._dismiss(visitor)
            # As headed, the page shows the runtime's log in its console.
            self._targets[visitor] = WebTarget(spec, replace(self._options.machine, headed=True), pool.shared, visitor)
        pool.adopt(choice.spec, self._options, self._targets[visitor])
        # With one machine for all models, no setting can swap the visitor for a browser that we launch.
        fixed = {**vars(self._options.machine), "targets": (choice.spec, *self._others), "seed": choice.seed}
        result = replace(self._suite, typed={**self._suite.typed, **fixed}).check([self._path], self._inputs)
        return replace(result, versions={**result.versions, "browser": visitor.version})

    def _dismiss(self, visitor: Visitor) -> None:
        if target := self._targets.pop(visitor, None):
            self._engine.pool.discard(target)


def _repeating(command: Sequence[str], targets: Sequence[str], seed: int) -> tuple[str, ...]:
    """The command, with what the visitor chose in place of what was typed."""
    typed = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    typed.add_argument("-t", "--target")
    typed.add_argument("--seed")
    end = command.index("--") if "--" in command else len(command)
    chosen = (*(word for spec in targets for word in ("-t", spec)), "--seed", str(seed))
    return (*typed.parse_known_args(command[:end])[1], *chosen, *command[end:])


def _web_specs(pool: Pool, options: Options) -> list[str]:
    """Those that were asked for, and then the other variants of the first one's release."""
    asked = [spec for spec in options.targets if parse_spec(spec).kind == "web"] or ["web"]
    source = parse_spec(asked[0]).source
    taken = {_variant_of(pool, spec) for spec in asked if parse_spec(spec).source == source}
    return [*asked, *(f"web:{variant}" + f"@{source}" * bool(source) for variant in VARIANTS if variant not in taken)]


def _variant_of(pool: Pool, spec: str) -> str:
    full = next(iter(pool.builds_meant(spec)), spec)
    return parse_spec(full).variant or "webgpu"
