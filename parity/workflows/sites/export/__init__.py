"""A static site that checks a model on whatever device opens it."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.checking.assemble import describe_inputs
from parity.checking.case import PreparedCase
from parity.checking.engine import NOTHING_NAMED, Engine
from parity.checking.job import check_target
from parity.locate.outcome import incomplete
from parity.locate.retry import NoAnswerError
from parity.locate.unstable import with_stable_reference
from parity.model.cases import Inputs, find_cases, left_out
from parity.model.traits import node_facts
from parity.records.errors import UnavailableError, UsageError
from parity.records.files import data_folder
from parity.records.graph import Noise
from parity.records.jobs import DataSet, Expected
from parity.records.options import Options
from parity.records.serial import to_plain
from parity.records.site import Export, Plan, RecordedRun, SiteCase, SiteDataSet, SiteTarget
from parity.report import html, wording
from parity.targets import ep_options
from parity.targets.base import Target
from parity.targets.spec import parse_spec
from parity.targets.web import pyodide
from parity.targets.web.runtime import VARIANTS, resolve
from parity.targets.web.target import WebTarget
from parity.workflows.sites.export.folder import SiteFolder, site_folder
from parity.workflows.suites.suite import Suite


def export(suite: Suite, path: str, inputs: Inputs | None, out: Path, *, precompile: bool = False) -> Export:
    engine, cases = suite.engine, find_cases(path)
    if inputs is not None and len(cases) > 1:
        raise UsageError("Inputs can be given for one model only, and this is a folder of cases.")
    options = suite.options_for(cases[0])
    asked = [spec for spec in options.targets if parse_spec(spec).kind == "web"] or ["web"]
    web_specs = engine.pool.with_project_builds(replace(options, targets=tuple(asked))).targets
    with site_folder(out) as site:
        engine.progress("building the Pyodide bundle")
        python = pyodide.bundle(precompiled=precompile)
        shutil.copytree(python, site.place(f"python-{python.name}"))
        _copy_scripts(site)
        builder = _Builder(engine, site, {spec: engine.pool.get(spec, options) for spec in web_specs})
        targets = builder.targets()
        must_fit = replace(Options(), **suite.typed) if len(cases) == 1 else NOTHING_NAMED
        planned = tuple(
            builder.case(engine.prepare(case, suite.options_for(case), inputs, must_fit=must_fit)) for case in cases
        )
        plan = Plan(
            f"python-{python.name}", targets, planned, dict(engine.versions), (*builder.notes(), *left_out(path))
        )
        subject = cases[0].name if len(cases) == 1 else wording.plural(len(cases), "case")
        page = html.page("site.html", plan=to_plain(plan), subject=subject, sizes=site.sizes())
        site.place("index.html").write_text(page, "utf-8", "backslashreplace")
        files, size = site.measure()
    names, ids = tuple(case.name for case in cases), tuple(target.id for target in targets)
    return Export(str(out), names, ids, files, size, precompile, plan.notes)


def _copy_scripts(site: SiteFolder) -> None:
    web = data_folder("web")
    for script in web.rglob("*.js"):
        if "templates" not in script.relative_to(web).parts:
            shutil.copyfile(script, site.place(f"scripts/{script.relative_to(web).as_posix()}"))


def _expected(prepared: PreparedCase, data_set: DataSet) -> Expected:
    """The page cannot hold the reference against its own exposed run, so that is done here."""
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


class _Builder:
    def __init__(self, engine: Engine, site: SiteFolder, web: dict[str, Target]) -> None:
        self._engine, self._site, self._web = engine, site, web
        self._recorded: dict[Target, list[str]] = {}  # What each run of a target that is no browser came to.

    def targets(self) -> tuple[SiteTarget, ...]:
        return tuple(self._target(spec, target) for spec, target in self._web.items())

    def _target(self, spec: str, target: Target) -> SiteTarget:
        assert isinstance(target, WebTarget)
        build = target.build or resolve(target.variant, target.spec.source)  # Asked again for the reason.
        if not build.wasm.is_file():
            raise UsageError(f"{spec} lacks {build.wasm.name}.")
        self._engine.versions |= target.versions
        # Scripts become .js, as some static hosts do not know the type of .mjs.
        beside = {"wasm": (build.wasm, ".wasm"), "mjs": (build.wasm.with_suffix(".mjs"), ".js")}
        paths = {kind: self._site.add_file(*file) for kind, file in beside.items() if file[0].is_file()}
        bundle = self._site.add_file(build.bundle, ".js")
        return SiteTarget(spec, target.id, target.runtime, target.provider, bundle, paths)

    def case(self, prepared: PreparedCase) -> SiteCase:
        name, options = prepared.name, prepared.options
        self._require_judgeable(name, prepared)
        others = (spec for spec in options.targets if parse_spec(spec).kind != "web")
        recorded = [self._record(prepared, self._engine.pool.get(spec, options)) for spec in others]
        prepared.progress("saving")
        data_sets = tuple(
            self._data_set(prepared, data_set, [runs[position] for runs in recorded])
            for position, data_set in enumerate(prepared.data_sets)
        )
        prepared.reference.close()
        self._engine.versions |= prepared.reference.cpu.versions
        return SiteCase(
            name=name,
            load=self._load_job(prepared),
            timeout=options.timeout,
            allow_fallback=options.allow_fallback,
            rtol=dict(options.rtol),
            atol=dict(options.atol),
            forced_to_cpu=tuple(prepared.session.forced_to_cpu),
            traits=prepared.traits,
            nodes=tuple(node_facts(prepared.model).values()),
            data_sets=data_sets,
        )

    def _require_judgeable(self, name: str, prepared: PreparedCase) -> None:
        """A site that could only ever say `untestable` is not made."""
        packed = (f"'{s.name}' is of type {s.dtype}" for s in prepared.model.outputs if s.dtype in ("int4", "uint4"))
        if unfed := prepared.unfed_by(next(iter(self._web.values()))) or next(packed, None):
            raise UsageError(f"{name}: {unfed}, which the page cannot handle. Cast it inside the model.")
        for expected in prepared.all_expected():
            if expected.state in ("useless inputs", "lost"):
                cause = expected.findings[0]
                raise UnavailableError(cause.code, f"{name}: {cause.message}", cause.fix)

    def _load_job(self, prepared: PreparedCase) -> dict[str, object]:
        files, session = prepared.model.files, prepared.session
        wanted = ep_options.as_wanted(session.ep_options, VARIANTS["webgpu"].provider)
        suffix = ".onnx" if prepared.model.has_graph else ".ort"
        add = self._site.add_file
        return {
            "job": "load",
            "session": 0,
            "model": add(files.source, suffix)
            if isinstance(files.source, Path)
            else self._site.add_bytes([files.source], suffix),
            "weights": {location: add(path, ".bin") for location, path in files.weights.items()},
            "options": dataclasses.asdict(replace(session, ep_options=wanted)),
        }

    def _record(self, prepared: PreparedCase, target: Target) -> list[RecordedRun | None]:
        prepared.progress(f"running on {target.id}")
        runs: list[RecordedRun | None] = []
        for outcome in check_target(prepared, target):
            outputs, adapter = outcome.run.sound_outputs, outcome.run.loaded.adapter
            cause = next((finding.code for finding in outcome.findings if finding.severity == "error"), "")
            told = (
                outcome.decision.status
                + f" ({cause})" * bool(cause)
                + f" on {wording.adapter_text(adapter)}" * bool(adapter)
            )
            self._recorded.setdefault(target, []).append(told)
            runs.append(RecordedRun(target.id, outcome.values, self._site.add_tensors(outputs)) if outputs else None)
        self._engine.versions |= target.versions
        return runs

    def _data_set(
        self, prepared: PreparedCase, data_set: DataSet, recorded: Sequence[RecordedRun | None]
    ) -> SiteDataSet:
        reference = _expected(prepared, data_set)
        return SiteDataSet(
            number=data_set.number,
            inputs=describe_inputs(data_set),
            feeds=self._site.add_tensors(data_set.feeds),
            reference=reference.name,
            expected=None if reference.outputs is None else self._site.add_tensors(reference.outputs),
            noise=_noise(prepared, data_set),
            recorded=tuple(filter(None, recorded)),
            findings=reference.findings,
            contradicted=None if reference.contradicted is None else dict(reference.contradicted),
            notes=data_set.notes,
        )

    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"When the site was made, {target.id} gave: {'; '.join(dict.fromkeys(told))}."
            for target, told in self._recorded.items()
        )
