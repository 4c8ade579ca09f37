"""Writes the runtimes, models and tensors of an exported site, and describes them for the page's plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.assemble import describe_inputs
from parity.checking.case import PreparedCase
from parity.checking.engine import Engine
from parity.checking.job import check_target
from parity.locate.outcome import Outcome, incomplete
from parity.locate.retry import NoAnswerError
from parity.locate.unstable import with_stable_reference
from parity.model.traits import node_facts
from parity.records.errors import UnavailableError, UsageError
from parity.records.graph import Noise
from parity.records.jobs import DataSet, Expected
from parity.records.site import RecordedRun, SiteCase, SiteDataSet, SiteTarget
from parity.report import wording
from parity.targets import ep_options
from parity.targets.base import Target
from parity.targets.spec import parse_spec
from parity.targets.web.runtime import VARIANTS, resolve
from parity.targets.web.target import WebTarget
from parity.workflows.sites.export.folder import SiteFolder


class SiteBuilder:
    """Adds targets and cases to a site.

    The web targets will run in the visitor's browser. The reference and the other targets run now, and their outputs
    are stored.
    """

    def __init__(self, engine: Engine, site: SiteFolder, web_targets: dict[str, Target]) -> None:
        self._engine = engine
        self._site = site
        self._web_targets = web_targets  # By spec.
        self._verdicts: dict[Target, list[str]] = {}  # In words, for each run of a target that ran now.

    def add_targets(self) -> tuple[SiteTarget, ...]:
        return tuple(self._add_target(spec, target) for spec, target in self._web_targets.items())

    def _add_target(self, spec: str, target: Target) -> SiteTarget:
        assert isinstance(target, WebTarget)
        build = target.build or resolve(target.variant, target.spec.source)  # With no build, this raises the reason.
        if not build.wasm.is_file():
            raise UsageError(f"{spec} lacks {build.wasm.name}.")
        self._engine.versions |= target.versions
        wasm_paths = {"wasm": self._site.add_file(build.wasm, ".wasm")}
        # Scripts become .js, as some static hosts do not know the type of .mjs.
        glue = build.wasm.with_suffix(".mjs")
        if glue.is_file():
            wasm_paths["mjs"] = self._site.add_file(glue, ".js")
        bundle = self._site.add_file(build.bundle, ".js")
        return SiteTarget(spec, target.id, target.runtime, target.provider, bundle, wasm_paths)

    def add_case(self, prepared: PreparedCase) -> SiteCase:
        options = prepared.options
        self._require_judgeable(prepared)
        local_specs = [spec for spec in options.targets if parse_spec(spec).kind != "web"]
        runs_by_target = [self._record_runs(prepared, self._engine.pool.get(spec, options)) for spec in local_specs]
        prepared.progress("saving")
        data_sets = []
        for position, data_set in enumerate(prepared.data_sets):
            recorded = [runs[position] for runs in runs_by_target]
            data_sets.append(self._add_data_set(prepared, data_set, recorded))
        prepared.reference.close()
        self._engine.versions |= prepared.reference.cpu.versions
        return SiteCase(
            name=prepared.name,
            load=self._add_model(prepared),
            timeout=options.timeout,
            allow_fallback=options.allow_fallback,
            rtol=dict(options.rtol),
            atol=dict(options.atol),
            forced_to_cpu=tuple(prepared.session.forced_to_cpu),
            traits=prepared.traits,
            nodes=tuple(node_facts(prepared.model).values()),
            data_sets=tuple(data_sets),
        )

    def _require_judgeable(self, prepared: PreparedCase) -> None:
        """Refuse a case for which the page could only ever say `untestable`."""
        first_target = next(iter(self._web_targets.values()))
        unsupported = prepared.unfed_by(first_target) or _four_bit_output(prepared)
        if unsupported:
            raise UsageError(f"{prepared.name}: {unsupported}, which the page cannot handle. Cast it inside the model.")
        for expected in prepared.all_expected():
            if expected.state in ("useless inputs", "lost"):
                cause = expected.findings[0]
                raise UnavailableError(cause.code, f"{prepared.name}: {cause.message}", cause.fix)

    def _add_model(self, prepared: PreparedCase) -> dict[str, object]:
        """Add the model and its weights, and return the header of the job that loads them."""
        files = prepared.model.files
        suffix = ".onnx" if prepared.model.has_graph else ".ort"
        if isinstance(files.source, Path):
            model_url = self._site.add_file(files.source, suffix)
        else:
            model_url = self._site.add_bytes([files.source], suffix)
        provider_options = ep_options.as_wanted(prepared.session.ep_options, VARIANTS["webgpu"].provider)
        return {
            "job": "load",
            "session": 0,
            "model": model_url,
            "weights": {location: self._site.add_file(path, ".bin") for location, path in files.weights.items()},
            "options": dataclasses.asdict(replace(prepared.session, ep_options=provider_options)),
        }

    def _record_runs(self, prepared: PreparedCase, target: Target) -> list[RecordedRun | None]:
        """Check a target now, and store its outputs. Return an entry for each data set: None if it gave no outputs."""
        prepared.progress(f"running on {target.id}")
        runs: list[RecordedRun | None] = []
        for outcome in check_target(prepared, target):
            self._verdicts.setdefault(target, []).append(_verdict_text(outcome))
            outputs = outcome.run.sound_outputs
            if outputs:
                runs.append(RecordedRun(target.id, outcome.values, self._site.add_tensors(outputs)))
            else:
                runs.append(None)
        self._engine.versions |= target.versions
        return runs

    def _add_data_set(
        self, prepared: PreparedCase, data_set: DataSet, recorded: Sequence[RecordedRun | None]
    ) -> SiteDataSet:
        expected = _expected(prepared, data_set)
        return SiteDataSet(
            number=data_set.number,
            inputs=describe_inputs(data_set),
            feeds=self._site.add_tensors(data_set.feeds),
            reference=expected.name,
            expected=None if expected.outputs is None else self._site.add_tensors(expected.outputs),
            noise=_noise(prepared, data_set),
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
    """Return the expected outputs. The page cannot test whether the reference is stable, so that is done here."""
    try:
        return with_stable_reference(prepared.reference, data_set.feeds, prepared.expected(data_set))
    except NoAnswerError as error:
        lost = incomplete("The reference", error)
        raise UnavailableError(lost.code, f"{prepared.name}: {lost.message}", lost.fix) from error


def _noise(prepared: PreparedCase, data_set: DataSet) -> dict[str, Noise] | None:
    try:
        return prepared.reference.noise(data_set.feeds, prepared.expected(data_set).outputs or ())
    except NoAnswerError:
        return None
