"""Completes a case's data sets with made-up inputs, in sizes that the reference accepts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from parity.locate.reference import Reference
from parity.locate.unstable import SteadyRuns
from parity.model.decoder import DecoderLayout
from parity.model.decoder_runs import DecoderRun, decoder_of, planned_runs, step_past_long_window
from parity.model.made_up import InputMaker
from parity.model.sizes import LARGE, SMALL, Sizes
from parity.records.jobs import DataSet, Run, Tensors
from parity.records.options import Options
from parity.records.results import InputSource
from parity.targets.ep_options import captures_graph
from parity.targets.spec import parse_spec


class MadeUpRuns:
    """`run` runs a data set on the reference. `runs` keeps what that gave, by data set, so that none is run twice."""

    def __init__(self, reference: Reference, options: Options, run: Callable[[DataSet], Run]) -> None:
        self.runs: dict[int, Run] = {}
        self._reference = reference
        self._model = reference.model
        self._options = options
        self._run = run
        self._maker = InputMaker(self._model, options)
        self._steady = SteadyRuns(reference)
        self._made: list[DataSet] = []

    def completed(self, given: Sequence[DataSet]) -> list[DataSet]:
        """Several data sets are each completed once. A lone one is the start of as many as `--runs` asks for."""
        # Outputs that were stored belong to inputs that are gone.
        blank = [each if self._is_complete(each) else replace(each, expected=None, observed=None) for each in given]
        decoder = None if captures_graph(self._options.ep_options) else decoder_of(self._model)
        if len(blank) > 1:
            sizes = replace(SMALL, past=0) if decoder else SMALL
            return [each if self._is_complete(each) else self._tried(each, each.number, sizes)[0] for each in blank]
        if decoder:
            self._add_decoder_runs(decoder, blank[0])
        else:
            self._add_usual_runs(blank[0])
        return self._made

    def _is_complete(self, data_set: DataSet) -> bool:
        return all(spec.name in data_set.feeds for spec in self._model.inputs)

    def _add_usual_runs(self, given: DataSet) -> None:
        sizes = self._add(given, 0, SMALL)
        grown = sizes if captures_graph(self._options.ep_options) else LARGE
        for number in range(1, 1 if self.runs[0].refused_inputs else self._options.runs):
            self._add(given, number, grown if number % 3 == 2 else sizes)

    def _add_decoder_runs(self, decoder: DecoderLayout, given: DataSet) -> None:
        plan = planned_runs(decoder, self._options.runs, self._fixed_length(decoder, given))
        for number, planned in enumerate(plan):
            self._add_decoder_run(decoder, given, number, planned)
            if self.runs[0].refused_inputs:
                return
        sizes = step_past_long_window(decoder)
        if sizes is None or len(plan) < 2 or not plan[1].continues:
            return
        if any(parse_spec(spec).kind == "genai" for spec in self._options.targets):
            prompt = f"--shape {decoder.main_input}=1x{sizes.past}"
            self._note(f"No run passes the sliding window, as genai takes no made-up cache. {prompt} would.")
        else:
            self._add(given, len(plan), sizes)

    def _add_decoder_run(self, decoder: DecoderLayout, given: DataSet, number: int, planned: DecoderRun) -> None:
        sizes = planned.sizes
        if self._maker.shapes(given, {}, sizes)[decoder.main_input or ""][0] == 1:  # Only a batch is padded.
            sizes = replace(sizes, padded=False)
        cache = self._cache_left(decoder, given, sizes) if planned.continues else {}
        sources: dict[str, InputSource] = {**given.sources, **dict.fromkeys(cache, "made-up")}
        self._add(replace(given, feeds={**given.feeds, **cache}, sources=sources), number, sizes)

    def _fixed_length(self, decoder: DecoderLayout, given: DataSet) -> int | None:
        """The number of new tokens, if the model, the options or the given inputs decide it."""
        shapes = (self._maker.shapes(given, {}, sizes)[decoder.main_input or ""] for sizes in (SMALL, LARGE))
        small, large = (shape[1] if len(shape) > 1 else 1 for shape in shapes)
        return small if small == large else None

    def _cache_left(self, decoder: DecoderLayout, given: DataSet, sizes: Sizes) -> Tensors:
        """The cache that the last run left. Empty if the user has asked for another, or the run failed."""
        last = self._made[-1]
        outputs = self.runs[last.number].sound_outputs
        shapes = self._maker.shapes(given, {}, sizes)
        is_users = any(name in given.feeds or name in self._options.ranges for name in decoder.presents)
        if not outputs or is_users or any(outputs[new].shape != shapes[old] for old, new in decoder.presents.items()):
            return {}
        if self._steady.is_wrong(last.feeds, self.runs[last.number]) or self._reference.exposed_to_be_right:
            outputs = self._steady.run(last.feeds).sound_outputs or outputs
        cache = {past: outputs[present].copy() for past, present in decoder.presents.items()}
        genai = self._model.files.decoder
        if genai and genai.history_of(last.feeds) == () and len(last.feeds[genai.tokens]) == 1:
            genai.remember(cache, (tuple(last.feeds[genai.tokens][0].tolist()),))
        return cache

    def _add(self, given: DataSet, number: int, wanted: Sizes) -> Sizes:
        """Adds a data set, and gives its sizes. A later one that the reference refuses leaves only a note."""
        data_set, sizes = self._tried(given, number, wanted)
        if number and self.runs[number].refused_inputs:
            del self.runs[number]
            self._note(*data_set.notes[len(given.notes) :])
        else:
            self._made.append(data_set)
        return sizes

    def _note(self, *notes: str) -> None:
        self._made[-1] = replace(self._made[-1], notes=(*self._made[-1].notes, *notes))

    def _tried(self, given: DataSet, number: int, wanted: Sizes) -> tuple[DataSet, Sizes]:
        """A data set in the first sizes that the reference takes, or if it takes none, in the first tried."""
        tried: list[tuple[DataSet, Sizes, Run]] = []
        for sizes, data_set in self._maker.attempts(given, number, wanted):
            run = self._run(data_set)
            tried.append((data_set, sizes, run))
            if not run.refused_inputs:
                break
        rejected = [_shapes_text(each) for each, _, run in tried if run.refused_inputs]
        data_set, sizes, run = tried[0 if len(rejected) == len(tried) else -1]
        self.runs[number] = run
        note = [f"The reference rejected these made-up sizes: {'; '.join(rejected)}."] if rejected else []
        return replace(data_set, notes=(*data_set.notes, *note)), sizes


def _shapes_text(data_set: DataSet) -> str:
    made = [name for name, source in data_set.sources.items() if source == "made-up"]
    shown = [f"{name} {list(data_set.feeds[name].shape)}" for name in made[:3]]
    return ", ".join(shown) + (", ..." if len(made) > 3 else "")
