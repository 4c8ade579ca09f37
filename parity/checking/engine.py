"""What a Checker is made of: warm workers, and the way of cases through them."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from parity.model.session_file import as_in_app
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.jobs import Case
from parity.records.options import Options
from parity.records.results import INCOMPLETE, CaseResult, Interrupted, Result
from parity.records.version import VERSION
from parity.targets.base import Target
from parity.targets.lanes import Lanes
from parity.targets.pool import Pool

if TYPE_CHECKING:
    from parity.checking.case import PreparedCase
    from parity.model.cases import Inputs, ModelLike
    from parity.model.model import Model

T = TypeVar("T")
NOTHING_NAMED = Options()  # As `must_fit`, for a model among others: the options may name what it lacks.


class Engine:
    """What reads models is imported late, so that workers start meanwhile."""

    def __init__(self, options: Options, progress: Callable[[str], None] | None = None) -> None:
        self.options = options
        self.progress = progress or (lambda text: None)
        self.pool = Pool()
        self.versions = {"parity": VERSION}
        self._models: dict[Path, tuple[list[str], Model]] = {}
        self._one_at_a_time = threading.RLock()
        atexit.register(self.close)

    def start(self, options: Options) -> list[Target]:
        """Sets the workers on their way, also those of each build and device that the options stand for."""
        with self._one_at_a_time:
            return self._started(self.pool.with_all_rows(options))

    def _started(self, options: Options) -> list[Target]:
        with self._one_at_a_time:  # The options set each target's time limit, also under another thread's check.
            targets = [self.pool.get(spec, options) for spec in options.targets]
            if options.fault and not any(target.spec.kind == "web" for target in targets):
                raise UsageError("--fault breaks the browser, so it needs a web target.")
            for target in (*targets, self.pool.cpu_reference(options)):
                if target.starts_early:
                    target.warm_up()
            self.pool.make_room(2 * len(targets))  # Each may have another build beside it, for its way out.
            return targets

    @contextmanager
    def working(self, options: Options) -> Iterator[list[Target]]:
        """The targets, for this thread alone. An interruption ends their workers."""
        with self._one_at_a_time:
            targets = self._started(options)
            try:
                yield targets
            except (KeyboardInterrupt, SystemExit):
                self.pool.abandon()
                raise
            self._note_versions(options, targets)

    def _note_versions(self, options: Options, targets: Sequence[Target]) -> None:
        for target in (self.pool.cpu_reference(options), *targets):
            self.versions |= target.versions

    def check(
        self,
        models: Sequence[ModelLike],
        inputs: Inputs | None,
        options: Options,
        *,
        choose: Callable[[list[Case]], Sequence[Case]] = list,
        options_for: Callable[[Case], Options] | None = None,
        expected: Inputs | None = None,
        save: str | os.PathLike[str] | None = None,
    ) -> Result:
        """`choose` picks from the cases found, and `options_for` adds what a project sets for each."""
        self.start(options)
        from parity.checking.saving import require_empty, save_case
        from parity.model.cases import find_all_cases, left_out

        if save is not None:
            require_empty(Path(save))
        found = find_all_cases(models)
        for_one_model = {"Inputs": inputs, "Expected outputs": expected, "--save": save}
        is_suite = _is_suite(models, found, options, for_one_model)
        cases = choose(found)
        options_for = options_for or (lambda case: options)
        notes = [note for each in models for note in left_out(each)]
        if is_suite or not cases:
            return self.result(self.check_suite(cases, options_for), notes)
        case = cases[0]
        checking = partial(self.check_case, case, options_for(case), inputs, must_fit=options, expected=expected)
        if save is None:
            return self.result(checking(), notes)
        results = checking(finished=lambda prepared: notes.append(save_case(case, prepared, Path(save))))
        unsaved = tuple(note for note in notes if note.startswith(INCOMPLETE))
        return replace(self.result(results, notes), missing=unsaved)

    def check_case(
        self,
        case: Case,
        options: Options,
        inputs: Inputs | None = None,
        *,
        label: str | None = None,
        must_fit: Options | None = None,
        expected: Inputs | None = None,
        finished: Callable[[PreparedCase], None] = lambda prepared: None,
    ) -> list[CaseResult]:
        """A result for each data set. `finished` gets the case once it was checked."""
        options = self._options_of(case, options)
        with self.working(options) as targets, Lanes() as lanes:
            prepared = self.prepare(case, options, inputs, label=label, must_fit=must_fit, expected=expected)
            prepared.progress("running")
            results = self._handed_out(prepared, targets, lanes)()
            finished(prepared)
            return results

    def _options_of(self, case: Case, options: Options) -> Options:
        """A captured case knows its app's build, so only other cases take the project's."""
        with self._one_at_a_time:  # The pool makes each target, to ask whether it can play a device.
            return self.pool.with_all_rows(as_in_app(case.folder, options))

    def check_suite(
        self,
        cases: Sequence[Case],
        options_for: Callable[[Case], Options],
        *,
        ahead: int = 0,
        explain_refusals: bool = True,
        finished: Callable[[Case, list[CaseResult]], None] = lambda case, results: None,
    ) -> list[CaseResult]:
        """A case that cannot be read is an `error`, and the rest go on. `finished` is told of each, in order.

        A target may get so many cases `ahead` of the slowest. Their tensors are all held, so they must be small.
        Without `explain_refusals`, a model that does not load is only counted.
        """
        from parity.checking.assemble import not_run

        results: list[CaseResult] = []
        labelled = [(f"[{number}/{len(cases)}] {case.name}", case) for number, case in enumerate(cases, 1)]
        done = 0
        try:
            for options, alike in groupby(labelled, lambda pair: self._options_of(pair[1], options_for(pair[1]))):
                with self.working(options) as targets, Lanes() as lanes:
                    begin = partial(self._begin, options, targets, lanes, explain_refusals=explain_refusals)
                    begun = ((label, case, begin(label, case)) for label, case in alike)
                    for label, case, await_results in _drawn_ahead(begun, ahead):
                        self.progress(f"{label}: running")
                        try:
                            own = await_results()
                        except (UsageError, OSError) as error:
                            own = not_run(case.name, options.targets, targets, error)
                        del await_results  # It holds the case's tensors, and the next case is read now.
                        self._note_versions(options, targets)
                        finished(case, own)
                        results += own
                        done += 1
        except (KeyboardInterrupt, SystemExit) as stop:
            gap = f"{INCOMPLETE}the run was interrupted, and {len(cases) - done} of {len(cases)} cases did not finish."
            code = stop.code if isinstance(stop, SystemExit) and isinstance(stop.code, int) else 130
            raise Interrupted(replace(self.result(results, [gap]), missing=(gap,)), code) from stop
        return results

    def _begin(
        self,
        options: Options,
        targets: Sequence[Target],
        lanes: Lanes,
        label: str,
        case: Case,
        *,
        explain_refusals: bool,
    ) -> Callable[[], list[CaseResult]]:
        """Gives what waits for the results."""
        from parity.checking.assemble import not_run

        try:
            prepared = self.prepare(case, options, label=label, must_fit=NOTHING_NAMED)
        except file_list.FileClashError:
            raise
        except (UsageError, OSError) as error:
            return partial(not_run, case.name, options.targets, targets, error)
        return self._handed_out(prepared, targets, lanes, explain_refusals=explain_refusals)

    def _handed_out(
        self, case: PreparedCase, targets: Sequence[Target], lanes: Lanes, *, explain_refusals: bool = True
    ) -> Callable[[], list[CaseResult]]:
        from parity.checking.explore import Exploration
        from parity.checking.job import begin

        own = begin(case, targets, lanes, explain_refusals=explain_refusals)
        seconds = case.options.explore
        return (lambda: Exploration(case, self.pool, targets, own(), seconds).results()) if seconds else own

    def add_what_exploring_finds(self, case: PreparedCase, targets: Sequence[Target], seconds: float) -> None:
        """Searches as `check --explore` does, and makes the inputs that fail further data sets of the case."""
        from parity.checking.explore import Exploration
        from parity.checking.job import begin

        with Lanes() as lanes:
            own = begin(case, targets, lanes)()
        exploration = Exploration(case, self.pool, targets, own, seconds)
        exploration.results()
        case.add(exploration.found)

    def prepare(
        self,
        case: Case,
        options: Options,
        inputs: Inputs | None = None,
        *,
        label: str | None = None,
        must_fit: Options | None = None,
        expected: Inputs | None = None,
    ) -> PreparedCase:
        """The case read, and held against the options.

        The model must have every input and output that they name; or that `must_fit` names, which is the part of
        them that was given for this model alone.
        """
        from parity.checking.arguments import arguments_of
        from parity.checking.case import PreparedCase
        from parity.checking.original import find_original_of
        from parity.model.cases import read_data_sets
        from parity.model.fitting import require_fit
        from parity.model.given import given_data_sets, has_inputs_too, with_expected
        from parity.model.real_inputs import with_real_inputs

        model = self.read(case.model, options)
        must_fit = must_fit or options
        require_fit(model, options, must_fit)
        if inputs is None and expected is not None and has_inputs_too(expected):
            inputs = None if _has_real_inputs(must_fit) else expected
        given = given_data_sets(inputs, model) if inputs is not None else case.data_sets
        if inputs is None and case.folder:
            given = read_data_sets(case.folder, model)
        given = with_real_inputs(given, case, model, options, must_fit)
        if expected is not None:
            if options.reference:
                raise UsageError(f"--expected contradicts --reference {options.reference}: each says what is right.")
            given = with_expected(given, expected, model)
        cpu = self.pool.cpu_reference(options)
        original, given = find_original_of(case, model, given, options, must_fit, self.read, cpu)
        name = label or case.name
        return PreparedCase(
            case.name,
            model,
            given,
            options,
            self.pool,
            lambda text: self.progress(f"{name}: {text}"),
            original,
            arguments_of(case, inputs, options, model, given),
        )

    def read(self, source: Path | bytes, options: Options) -> Model:
        """A model that was read before is read again only if its files have changed."""
        from parity.locate.reference import UNOPTIMISED
        from parity.model.reading import read_model, stamps
        from parity.records.jobs import Run

        if isinstance(source, bytes):
            return read_model(source)
        known = self._models.pop(source.absolute(), None)
        model = known[1] if known and known[0] == stamps(source, known[1]) else read_model(source)
        if not model.has_graph and not model.outputs:
            loaded = self.pool.cpu_reference(options).load(model.files, UNOPTIMISED)
            if not loaded.ok:
                raise UsageError(f"{source} is no .ort model that this runtime reads: {Run(loaded).failure}")
            model.inputs = loaded.inputs
            model.outputs = loaded.outputs
        self._models = dict([*self._models.items(), (source.absolute(), (stamps(source, model), model))][-8:])
        return model

    def result(self, cases: Sequence[CaseResult], notes: Sequence[str] = ()) -> Result:
        return Result(tuple(cases), dict(self.versions), notes=tuple(notes))

    def close(self) -> None:
        atexit.unregister(self.close)
        self.pool.close()


def _has_real_inputs(options: Options) -> bool:
    return bool(options.text or options.image or options.audio)


def _is_suite(
    models: Sequence[ModelLike], found: Sequence[Case], options: Options, for_one_model: Mapping[str, object]
) -> bool:
    """Whether the cases were found by searching a folder. Then one that cannot be read does not end the run."""
    given = [what for what, value in for_one_model.items() if value is not None]
    if given and len(found) > 1:
        raise UsageError(f"{given[0]} can be given for one model only, and this is a folder of cases.")
    if len(found) != 1:
        return True
    named_itself = found[0].folder in (None, Path(str(models[0])))
    return not (named_itself or given or _has_real_inputs(options))


def _drawn_ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """Gives each item once `count` more have been drawn."""
    drawn = deque(islice(items, count + 1))
    while drawn:
        yield drawn.popleft()
        drawn.extend(islice(items, 1))
