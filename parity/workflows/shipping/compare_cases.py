"""Prepares the exports for a comparison: it groups them into parts, and finds each part's original and inputs.

A *part* is one model of several that ship together, such as an encoder. Its *original* is the float32 file that its
exports are compared with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from parity.checking.arguments import path_argument
from parity.checking.case import Original, PreparedCase
from parity.checking.engine import NOTHING_NAMED, Engine
from parity.checking.fidelity import on_cpu
from parity.checking.original import require_same_signature, signature_difference
from parity.model.export_names import roles_in
from parity.model.exports import (
    ExportFile,
    find_original,
    into_parts,
    original_among,
    original_beside,
)
from parity.model.fitting import fit_inputs
from parity.model.model import Model
from parity.model.precision import loss_between
from parity.records.errors import UsageError
from parity.records.jobs import Case, DataSet
from parity.records.options import Options
from parity.workflows.pipelines.generate.fidelity import ExportVerdict, Prompts
from parity.workflows.shipping.compare_decoders import DecoderJudge, is_language_model, least_lossy
from parity.workflows.suites.suite import Suite

if TYPE_CHECKING:
    from parity.model.cases import Inputs


@dataclass(frozen=True)
class PreparedExport:
    file: ExportFile
    part: str
    case: PreparedCase | UsageError  # The error, if the export cannot be read or does not fit its original.
    on_prompts: Callable[[], ExportVerdict] | None = None  # Holds a language model against its original.


@dataclass(frozen=True)
class PreparedPart:
    """It has no original if none of its exports can be read."""

    name: str
    original_file: ExportFile | None
    original: PreparedCase | None  # Its data sets are those of all the part's exports.
    exports: list[PreparedExport]
    language_model: bool = False  # Then each export has inputs of its own, and `original` is the first that was read.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _ReadExport:
    case: Case
    model: Model


_Readings = Mapping[ExportFile, _ReadExport | UsageError]


def prepare_parts(
    suite: Suite, exports: Sequence[ExportFile], inputs: Inputs | None, options: Options, prompts: Prompts | None
) -> list[PreparedPart]:
    readings = {file: _read(suite.engine, file, options) for file in exports}
    groups = _group_into_parts(exports, readings)
    parts, notes = _language_parts(suite, groups, readings, inputs, options, prompts)
    others = {name: files for name, files in groups.items() if name not in parts}
    if parts:  # Then --reference names the language model's original.
        options = replace(options, original=None)
    original_files = _find_originals(suite.engine, others, readings, options)
    originals = _prepare_originals(suite, original_files, inputs)
    for name, files in others.items():
        part = PreparedPart(name, original_files.get(name), originals.get(name), [], notes=notes.get(name, ()))
        for file in files:
            part.exports.append(PreparedExport(file, name, _prepare_export(suite, file, readings[file], part)))
        parts[name] = part
    return [parts[name] for name in groups]


def _language_parts(
    suite: Suite,
    groups: Mapping[str, Sequence[ExportFile]],
    readings: _Readings,
    inputs: Inputs | None,
    options: Options,
    prompts: Prompts | None,
) -> tuple[dict[str, PreparedPart], dict[str, tuple[str, ...]]]:
    """Return the parts that are compared on prompts, and notes for the language models that cannot be, by name."""
    parts: dict[str, PreparedPart] = {}
    notes: dict[str, tuple[str, ...]] = {}
    for name, files in groups.items():
        found = _language_part(suite, name, {file: readings[file] for file in files}, inputs, options, prompts)
        if isinstance(found, PreparedPart):
            parts[name] = found
        elif found:
            notes[name] = (f"The logits of {name} were compared on its inputs, and not on prompts. {found}",)
    if not parts and (prompts or suite.typed.get("max_kl") is not None):
        why = next((note for part_notes in notes.values() for note in part_notes), "None of these exports is one.")
        raise UsageError(f"Prompts and --max-kl are for language models. {why}")
    return parts, notes


def _language_part(
    suite: Suite, name: str, readings: _Readings, inputs: Inputs | None, options: Options, prompts: Prompts | None
) -> PreparedPart | str:
    """Prepare a part for prompts, or return why that cannot be done: an empty text if it is no language model."""
    models = {file: reading.model for file, reading in readings.items() if isinstance(reading, _ReadExport)}
    if not models or not all(map(is_language_model, models.values())):
        return ""
    if any((options.min_cosine, options.min_top1, options.rtol, options.atol)):
        # `_language_parts` puts this after a sentence that names the inputs.
        return "Your limits are for its outputs on those inputs."
    named = _named_original(suite.engine, readings, options)
    original = named.among(models) if named else least_lossy(models)
    try:
        judge = DecoderJudge(suite.engine, options, original, prompts or Prompts())
    except UsageError as error:
        return str(error)
    exports = [_language_export(suite, file, name, reading, inputs, judge) for file, reading in readings.items()]
    first = next((export.case for export in exports if isinstance(export.case, PreparedCase)), None)
    return PreparedPart(name, original, first, exports, language_model=True)


def _language_export(
    suite: Suite,
    file: ExportFile,
    part: str,
    reading: _ReadExport | UsageError,
    inputs: Inputs | None,
    judge: DecoderJudge,
) -> PreparedExport:
    if isinstance(reading, UsageError):
        return PreparedExport(file, part, reading)
    try:
        on_prompts = judge.of(file, reading.model)
    except UsageError as error:
        return PreparedExport(file, part, error)
    case = _prepare_original(suite, file, inputs, suite.must_fit(suite.options_at(None)))
    return PreparedExport(file, part, case, on_prompts)


def _read(engine: Engine, file: ExportFile, options: Options) -> _ReadExport | UsageError:
    try:
        case = file.fetch()
        return _ReadExport(case, engine.read(case.model, options))
    except UsageError as error:
        return error


def _group_into_parts(exports: Sequence[ExportFile], readings: _Readings) -> Mapping[str, Sequence[ExportFile]]:
    signatures: dict[ExportFile, object] = {}
    for file, reading in readings.items():
        if isinstance(reading, _ReadExport):
            input_names = {spec.name for spec in reading.model.inputs}
            output_names = {spec.name for spec in reading.model.outputs}
            signatures[file] = "a language model" if is_language_model(reading.model) else (input_names, output_names)
    exports = [replace(file, reduced=_has_reduced_precision(readings[file])) for file in exports]
    return into_parts(exports, signatures)


def _has_reduced_precision(reading: _ReadExport | UsageError) -> bool:
    if isinstance(reading, UsageError) or not reading.model.has_graph:
        return False
    return loss_between(reading.model, None) != "none"


def _find_originals(
    engine: Engine, groups: Mapping[str, Sequence[ExportFile]], readings: _Readings, options: Options
) -> dict[str, ExportFile]:
    """Return the original of each part that has a readable export: the file given by --reference, where it fits."""
    named = _named_original(engine, readings, options)
    originals = {}
    for part, files in groups.items():
        part_readings = [readings[file] for file in files]
        models = [reading.model for reading in part_readings if isinstance(reading, _ReadExport)]
        if not models:
            continue
        if named and named.fits(part, models, is_only_part=len(groups) == 1):
            originals[part] = named.among(files)
        else:
            originals[part] = _float32_file(files)
    if named and originals and all(file.source != named.file.source for file in originals.values()):
        raise UsageError(f"The reference {named.file.name} has other inputs or outputs than each of the exports.")
    return originals


@dataclass(frozen=True)
class _NamedOriginal:
    """The file that --reference gives."""

    file: ExportFile
    model: Model

    def among(self, exports: Iterable[ExportFile]) -> ExportFile:
        """Return the export that is this same file, which has the name that the report uses, or else this file."""
        return next((export for export in exports if export.source == self.file.source), self.file)

    def fits(self, part: str, models: Sequence[Model], *, is_only_part: bool) -> bool:
        """Return True if any of the part's models has this signature. If none has, but it was meant for them, raise."""
        if any(not signature_difference(model, self.model) for model in models):
            return True
        if is_only_part or roles_in(part) == roles_in(self.file.place):
            require_same_signature(models[0], self.model, self.file.name)
        return False


def _named_original(engine: Engine, exports: Iterable[ExportFile], options: Options) -> _NamedOriginal | None:
    if not options.original:
        return None
    file = find_original(options.original)
    if any(export.name == file.name and export.source != file.source for export in exports):
        file = replace(file, name=str(options.original))  # The report must tell the two apart.
    return _NamedOriginal(file, engine.read(file.fetch().model, options))


def _float32_file(files: Sequence[ExportFile]) -> ExportFile:
    original = original_among(files) or original_beside(files[0].source)
    if not original:
        raise UsageError(f"No float32 original lies beside {files[0].name}. Name one with --reference FILE.")
    return original


def _options_for(suite: Suite, case: Case) -> Options:
    """Return the options of one export. Its settings may not change the targets, which all exports share."""
    shared = suite.options_at(None)
    options = replace(suite.options_for(case), targets=shared.targets, as_=shared.as_)
    return suite.engine.pool.with_all_rows(options)


def _prepare_originals(suite: Suite, files: Mapping[str, ExportFile], inputs: Inputs | None) -> dict[str, PreparedCase]:
    """Give each part's original its data sets. Of several parts, each takes the user's inputs only if they fit it."""
    if len(files) > 1:
        originals = {part: _prepare_with_inputs_that_fit(suite, file, inputs) for part, file in files.items()}
        inputs_were_given = inputs is not None or any(suite.typed.get(kind) for kind in ("text", "image", "audio"))
        if not inputs_were_given or any(map(_has_real_inputs, originals.values())):
            return originals
        # No part took the inputs. The strict preparation below raises the reason.
    must_fit = suite.must_fit(suite.options_at(None))
    return {part: _prepare_original(suite, file, inputs, must_fit) for part, file in files.items()}


def _prepare_with_inputs_that_fit(suite: Suite, file: ExportFile, inputs: Inputs | None) -> PreparedCase:
    try:
        return _prepare_original(suite, file, inputs, NOTHING_NAMED)
    except UsageError:
        return _prepare_original(suite, file, None, NOTHING_NAMED)


def _has_real_inputs(case: PreparedCase) -> bool:
    return any(source != "made-up" for source in case.data_sets[0].sources.values())


def _prepare_original(suite: Suite, file: ExportFile, inputs: Inputs | None, must_fit: Options) -> PreparedCase:
    case = file.fetch()
    options = replace(_options_for(suite, case), original=None, min_cosine={}, min_top1={})
    case = replace(case, folder=_folder_of_data_sets(file))
    return suite.engine.prepare(case, options, inputs, label=file.name, must_fit=must_fit)


def _folder_of_data_sets(file: ExportFile) -> Path | None:
    if isinstance(file.source, Path) and (file.source.parent / "test_data_set_0").is_dir():
        return file.source.parent
    return None


def _prepare_export(
    suite: Suite, file: ExportFile, reading: _ReadExport | UsageError, part: PreparedPart
) -> PreparedCase | UsageError:
    """Make an export's case, with its original's inputs, and the original's outputs to compare with."""
    if isinstance(reading, UsageError):
        return reading
    original = part.original
    assert original and part.original_file
    original_data_sets = {data_set.number: data_set for data_set in original.data_sets}
    if file.source == part.original_file.source:
        prepared = original
    else:
        try:
            require_same_signature(reading.model, original.model, part.original_file.name)
            data_sets = [_fit_data_set(data_set, reading.model) for data_set in original_data_sets.values()]
        except UsageError as error:
            return error

        def progress(text: str) -> None:
            suite.engine.progress(f"{file.name}: {text}")

        options = _options_for(suite, reading.case)
        arguments: tuple[str, ...] = ()
        if original.arguments:  # They repeat its check on a command line: its path, and then the flags.
            _, *flags = original.arguments
            arguments = (path_argument(reading.case), *flags)
        prepared = PreparedCase(
            file.name, reading.model, data_sets, options, suite.engine.pool, progress, arguments=arguments
        )
    prepared.original = Original(
        part.original_file.name,
        lambda data_set: on_cpu(original, original_data_sets[data_set.number]),
        original.reference,
    )
    return prepared


def _fit_data_set(data_set: DataSet, model: Model) -> DataSet:
    """Convert the original's inputs to the types that an export takes."""
    feeds, _ = fit_inputs(data_set.feeds, model.inputs)
    return DataSet(data_set.number, feeds, data_set.sources)
