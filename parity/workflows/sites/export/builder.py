"""Writes the runtimes, models and tensors of an exported site, and describes them for the page's plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.checking.job import check_target
from parity.locate.outcome import Outcome, incomplete
from parity.locate.retry import NoAnswerError
from parity.locate.unstable import with_stable_reference
from parity.model import walk
from parity.model.model import Model, external_place
from parity.records.errors import UnavailableError, UsageError
from parity.records.jobs import DataSet, Expected
from parity.records.options import Options
from parity.records.site import RecordedRun, RuntimeFiles, SiteCase, SiteDataSet, SiteModel, SiteTarget
from parity.report import wording
from parity.targets import labels
from parity.targets.base import Target
from parity.targets.spec import parse_spec
from parity.targets.web.runtime import PINNED_VERSION, resolve
from parity.targets.web.target import WebTarget
from parity.workflows.sites.export.folder import SiteFolder

_JUDGING_OPTIONS = ("timeout", "allow_fallback", "rtol", "atol", "replay")
_SESSION_OPTIONS = ("opt_level", "ep_options", "session_config", "io")
_MOST_REPLAY_BYTES = 2**27  # Python and a worker each hold a run's tensors, and a phone has little room.


class SiteBuilder:
    """Adds cases to a site.

    The web targets will run in the visitor's browser. The reference and the other targets run now, and their outputs
    are stored.
    """

    def __init__(self, engine: Engine, site: SiteFolder) -> None:
        self._engine = engine
        self._site = site
        self._runtimes: dict[Target, RuntimeFiles] = {}
        self._verdicts: dict[Target, list[str]] = {}  # In words, for each run of a target that ran now.

    def add_cpu(self) -> SiteTarget:
        """Add the CPU provider that replay holds nodes against. It is the default release's, whatever is tested."""
        spec = f"web:wasm@{PINNED_VERSION}"
        return replace(self._add_runtime(spec, self._engine.pool.get(spec, Options())), id="cpu")

    def _add_runtime(self, spec: str, target: Target) -> SiteTarget:
        assert isinstance(target, WebTarget)
        build = target.build or resolve(target.variant, target.spec.source)  # With no build, this raises the reason.
        if not build.wasm.is_file():
            raise UsageError(f"{spec} lacks {build.wasm.name}.")
        if target not in self._runtimes:
            loader = build.wasm.with_suffix(".mjs")
            self._runtimes[target] = RuntimeFiles(
                bundle=self._site.add_file(build.bundle, ".js"),
                wasm=self._site.add_file(build.wasm, ".wasm"),
                loader=self._site.add_file(loader, ".js") if loader.is_file() else None,
            )
        return replace(_described(spec, target), files=self._runtimes[target])

    def add_case(self, prepared: PreparedCase) -> SiteCase:
        options = prepared.options
        web_targets = []
        runs_by_target = []
        for spec in options.targets:
            target = self._engine.pool.get(spec, options)
            if parse_spec(spec).kind == "web":
                _require_judgeable(prepared, target)
                advice = (*target.advice(prepared.session), *prepared.option_findings)
                web_targets.append(replace(self._add_runtime(spec, target), advice=advice))
            else:
                runs_by_target.append(self._record_runs(prepared, spec, target))
            self._engine.versions |= target.versions
        prepared.progress("saving")
        data_sets = []
        for position, data_set in enumerate(prepared.data_sets):
            recorded = [runs[position] for runs in runs_by_target]
            data_sets.append(self._add_data_set(prepared, data_set, recorded))
        prepared.reference.close()
        self._engine.versions |= prepared.reference.cpu.versions
        page_options = {name: getattr(options, name) for name in _JUDGING_OPTIONS}
        page_options |= {name: getattr(prepared.session, name) for name in _SESSION_OPTIONS}
        page_options["replay_memory"] = min(options.replay_memory, _MOST_REPLAY_BYTES)
        model = self._add_model(prepared.model)
        return SiteCase(prepared.name, model, page_options, tuple(web_targets), tuple(data_sets))

    def _add_model(self, model: Model) -> SiteModel:
        files = model.files
        suffix = ".onnx" if model.has_graph else ".ort"
        if isinstance(files.source, Path):
            file = self._site.add_file(files.source, suffix)
        else:
            file = self._site.add_bytes([files.source], suffix)
        places = filter(None, map(external_place, walk.all_tensors(model.proto)))
        weight_files = {}
        for location in {*files.weights, *(location for location, _, _ in places)}:
            path = model.weight_files[location]
            weight_files[location] = file if path == files.source else self._site.add_file(path, ".bin")
        return SiteModel(
            file=file,
            graph=self._site.add_bytes([model.proto.SerializeToString()], suffix),
            weight_files=weight_files,
            loaded_weights=tuple(files.weights),
            size=files.size,
            unnamed=tuple(sorted(model.unnamed)),
            inputs=model.inputs,
            outputs=model.outputs,
        )

    def _record_runs(self, prepared: PreparedCase, spec: str, target: Target) -> list[RecordedRun | None]:
        """Check a target now, and store its outputs. Return an entry for each data set: None if it gave no outputs."""
        prepared.progress(f"running on {target.id}")
        runs: list[RecordedRun | None] = []
        for outcome in check_target(prepared, target, cure=False):
            self._verdicts.setdefault(target, []).append(_verdict_text(outcome))
            outputs = outcome.run.sound_outputs
            if outputs:
                runs.append(RecordedRun(_described(spec, target), outcome.values, self._site.add_tensors(outputs)))
            else:
                runs.append(None)
        return runs

    def _add_data_set(
        self, prepared: PreparedCase, data_set: DataSet, recorded: Sequence[RecordedRun | None]
    ) -> SiteDataSet:
        expected = _expected(prepared, data_set)
        return SiteDataSet(
            number=data_set.number,
            feeds=self._site.add_tensors(data_set.feeds),
            sources=dict(data_set.sources),
            reference=expected.name,
            expected=None if expected.outputs is None else self._site.add_tensors(expected.outputs),
            recorded=tuple(run for run in recorded if run),
            findings=expected.findings,
            contradicted=None if expected.contradicted is None else dict(expected.contradicted),
            notes=data_set.notes,
        )

    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"When the site was made, {target.id} gave: {'; '.join(dict.fromkeys(verdicts))}."
            for target, verdicts in self._verdicts.items()
        )


def _described(spec: str, target: Target) -> SiteTarget:
    return SiteTarget(
        spec=spec,
        id=target.id,
        runtime=target.runtime,
        runs_on=labels.short_runtime(target),
        provider=target.provider,
        releases=labels.releases_of(target),
        can_force_cpu=target.can_force_cpu,
        divides_concat=target.divides_concat,
        binds_in_parts=target.binds_in_parts,
        through_transformers=target.through_transformers,
        unfed_types=target.unfed_types,
        advice=(),
        files=None,
    )


def _require_judgeable(prepared: PreparedCase, target: Target) -> None:
    """Refuse a case for which the page could only ever say `untestable`."""
    unsupported = prepared.unfed_by(target) or _four_bit_output(prepared)
    if unsupported:
        raise UsageError(f"{prepared.name}: {unsupported}, which the page cannot handle. Cast it inside the model.")
    for expected in prepared.all_expected():
        if expected.state in ("useless inputs", "lost"):
            cause = expected.findings[0]
            raise UnavailableError(cause.code, f"{prepared.name}: {cause.message}", cause.fix)


def _four_bit_output(prepared: PreparedCase) -> str | None:
    for spec in prepared.model.outputs:
        if spec.dtype in ("int4", "uint4"):
            return f"'{spec.name}' is of type {spec.dtype}"
    return None


def _verdict_text(outcome: Outcome) -> str:
    text: str = outcome.decision.status
    errors = [finding for finding in outcome.findings if finding.severity == "error"]
    if errors:
        text += f" ({errors[0].code})"
    adapter = outcome.run.loaded.adapter
    if adapter:
        text += f" on {wording.adapter_text(adapter)}"
    return text


def _expected(prepared: PreparedCase, data_set: DataSet) -> Expected:
    """Return the expected outputs. The page lacks the runtime that made them, so its stability is tested here."""
    try:
        return with_stable_reference(prepared.reference, data_set.feeds, prepared.expected(data_set))
    except NoAnswerError as error:
        lost = incomplete("The reference", error)
        raise UnavailableError(lost.code, f"{prepared.name}: {lost.message}", lost.fix) from error
