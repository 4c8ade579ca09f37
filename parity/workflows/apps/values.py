"""Judges whether a page computed the right values, by putting a sample of its runs through the usual check."""

from __future__ import annotations

import filecmp
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from parity.checking.captured import CAPTURED
from parity.checking.engine import NOTHING_NAMED, Engine
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.page_log import CapturedRun, PageLog
from parity.judge.output import hides_errors
from parity.model.cases import one_case
from parity.records.codes import Property, codes_with
from parity.records.errors import UsageError
from parity.records.jobs import Case
from parity.records.limits import size_text
from parity.records.options import Options
from parity.records.profiles import Profile, row_name
from parity.records.results import CaseResult, Culprit, Finding, Result, Severity, WayOut, worst_first
from parity.records.status import Status, passes
from parity.records.watching import JudgedModel, Watched
from parity.targets.web.runtime import whole_build
from parity.workflows.apps.advice import WrongModel, target_of, workaround_finding, wrong_values_finding
from parity.workflows.apps.capture import RanModel, tensors_of, write_case

MAX_JUDGED_BYTES = 2**29  # Of a model and its weights, which must be sent out of the page.


@dataclass(frozen=True)
class _Sample:
    """Some runs of one model, written as a case with a data set for each."""

    ran: RanModel
    runs: Sequence[CapturedRun]
    case: Case


class ValueJudge:
    """Judges the values of one visit. `site` is the folder that was served, if the page was no URL."""

    def __init__(
        self, engine: Engine, page_log: PageLog, blobs: Path, site: Path | None, profile: Profile | None = None
    ) -> None:
        self._engine = engine
        self._page_log = page_log
        self._blobs = blobs
        self._site = site
        self._profile = profile  # The device that the page played, and that its build must play again.
        # After an error on the device, that error is the cause of whatever the values are.
        self._device_failed = bool(page_log.of("gpu-error", "device-lost"))

    def judged(self, watched: Watched, models: Sequence[RanModel]) -> Watched:
        """Return the visit's result, with each model's verdict and the findings about its values added."""
        may_be_one_node = any(
            each.code in codes_with(Property.ONE_NODE) and each.severity == "error" for each in watched.findings
        )
        judged = []
        throwers: list[Culprit] = []
        findings: list[Finding | None] = list(self._unsampled_findings(watched))
        for number, ran in enumerate(models, 1):
            name = self._url_of(ran) or f"model {number}"
            finished, failed = self._split_sampled_runs(ran)
            try:
                if finished:
                    result, finding = self._judge_values(self._write_sample(ran, finished, name))
                    judged.append(JudgedModel(name, tuple(run.number for run in finished), result))
                    findings.append(finding)
                if failed and may_be_one_node and (wrong := self._repeated(self._write_sample(ran, failed[:1], name))):
                    findings.append(workaround_finding(wrong, self._page_log.library))
                    throwers += wrong.culprits
            except UsageError as error:
                findings.append(_not_judged(f"The values of {name}", str(error), "warning"))
        all_findings = (*watched.findings, *filter(None, findings))
        return replace(watched, judged=tuple(judged), throwers=tuple(throwers), findings=worst_first(all_findings))

    def _split_sampled_runs(self, ran: RanModel) -> tuple[list[CapturedRun], list[CapturedRun]]:
        """Return the sampled runs whose outputs can be judged, and those that failed."""
        sampled = [run for run in ran.runs if run.sampled]
        if self._device_failed:
            return [], sampled
        return [run for run in sampled if run.outputs], [run for run in sampled if not run.outputs]

    def _unsampled_findings(self, watched: Watched) -> Iterator[Finding]:
        """Report whatever ran but left no run to judge."""
        if self._device_failed:
            return
        if watched.ran_on_gpu and not self._page_log.of("run-end"):
            yield _not_judged("The page's values", "Only onnxruntime-web's runs can be read.")
        sessions_that_ran = [session for session in self._page_log.sessions if session.runs]
        for number, session in enumerate(sessions_that_ran, 1):
            if session.too_large:
                why = f"Its model is over {size_text(MAX_JUDGED_BYTES)}. With --capture DIR it is judged all the same."
                yield _not_judged(f"The values of session {number}", why)
            elif any(run.sampled for run in session.captured) and not any(run.outputs for run in session.captured):
                yield _not_judged(f"The values of session {number}", "Its tensors could not be read.")

    def _write_sample(self, ran: RanModel, runs: Sequence[CapturedRun], name: str) -> _Sample:
        folder = Path(tempfile.mkdtemp(dir=self._blobs))
        write_case(folder, ran, runs, self._blobs)
        return _Sample(ran, runs, replace(one_case(folder), name=name))

    def _check(self, sample: _Sample, *specs: str, replay: str | None = None) -> Result:
        """Check a sample on these targets. The page's own outputs always count as one more, named CAPTURED."""
        given = self._engine.options
        # The case brings the page's session options.
        options = Options(
            **vars(given.machine),
            targets=specs,
            profiles={self._profile.name: self._profile} if self._profile else {},
            timeout=given.timeout,
            rtol=given.rtol,
            atol=given.atol,
            replay=replay or given.replay,
            allow_fallback="all",  # Placement was judged in the page itself.
        )
        cases = self._engine.check_case(sample.case, options, must_fit=NOTHING_NAMED)
        return self._engine.result(cases[: len(sample.runs)])  # Under graph capture the check adds runs of its own.

    def _judge_values(self, sample: _Sample) -> tuple[Result, Finding | None]:
        # Values that match need no second browser, and no download of the page's build.
        build = None if self._page_matches(sample) else self._build_spec(sample.ran)
        specs = [build, "native"] if build else ["native"]
        result = self._check(sample, *specs)
        wrong_runs = _runs_with_status(sample, result, CAPTURED, "mismatch")
        if wrong_runs:
            wrong = self._wrong_model(sample, wrong_runs, build)
            return result, wrong_values_finding(wrong, self._page_log.library)
        return result, _unjudged_finding(sample, result) or self._nan_output_finding(sample)

    def _page_matches(self, sample: _Sample) -> bool:
        """Return True if the page's outputs match the CPU's, and are of a kind in which an error would show."""
        result = self._check(sample, replay="never")
        pages = [target_of(case, CAPTURED) for case in result.cases]
        return all(page.status == "match" and not any(map(hides_errors, page.outputs)) for page in pages)

    def _nan_output_finding(self, sample: _Sample) -> Finding | None:
        """Warn of an output that is all NaN. It has passed because the CPU agrees, which says nothing."""
        for run in sample.runs:
            for name, array in tensors_of(run.outputs, self._blobs).items():
                is_nan = array != array
                if array.size and is_nan.all():
                    why = f"In run {run.number} it is all NaN, as it is on the CPU."
                    return _not_judged(f"The output '{name}' of {sample.case.name}", why, "warning")
        return None

    def _repeated(self, sample: _Sample) -> WrongModel | None:
        """Repeat a run that failed in the page, to look for the node at fault and for a workaround."""
        build = self._build_spec(sample.ran)
        if build is None:
            return None
        failed_runs = _runs_with_status(sample, self._check(sample, build), build, "error")
        if not failed_runs:
            return None
        return self._wrong_model(sample, failed_runs, build)

    def _wrong_model(
        self, sample: _Sample, wrong_runs: Sequence[tuple[CapturedRun, CaseResult]], build: str | None
    ) -> WrongModel:
        """Describe the fault, with the first workaround that the app can take, or else with whether wasm is right."""
        ran = sample.ran
        path = ran.saved_at or self._served_file_of(ran)
        wrong = WrongModel(sample.case.name, ran, path, wrong_runs, len(sample.runs), build, self._profile)
        unnamed_nodes = self._engine.read(sample.case.model, self._engine.options).unnamed
        for rerun in wrong.reruns:
            if rerun.way_out and self._app_can_take(rerun.way_out, unnamed_nodes):
                return replace(wrong, way_out=rerun.way_out)
        wasm = None if wrong.only_in_page else self._build_spec(ran, "wasm")
        if wasm is None or wasm == build:
            return wrong
        on_wasm = [target_of(case, wasm) for case in self._check(sample, wasm).cases]
        return replace(wrong, right_on_wasm=all(passes(each.status) for each in on_wasm))

    def _app_can_take(self, way_out: WayOut, unnamed_nodes: Collection[str]) -> bool:
        if any(node in unnamed_nodes for node in way_out.cpu_nodes):
            return False  # Those names are parity's own, and the app's file lacks them.
        picks_its_own_build = self._page_log.library == "transformers.js"
        return not (way_out.target and picks_its_own_build)

    def _build_spec(self, ran: RanModel, variant: str | None = None) -> str | None:
        """Return a spec for the page's release of the runtime, in the page's variant unless another is given.

        It is looked for beside the scripts that the page loaded, then in the page's project, and then on npm.
        """
        if ran.runtime is None:
            return None
        page_variant, release = ran.runtime
        variant = variant or page_variant
        script_folders = [str(path.parent) for path in self._served_files() if path.suffix == ".mjs"]
        project = (self._site or Path()).absolute()
        for source in (*script_folders, str(project), release):
            build = whole_build(variant, source)
            if build and build.version == release:
                return row_name(f"web:{variant}@{source}", None if variant == "wasm" else self._profile)
        return None

    def _served_files(self) -> list[Path]:
        if self._site is None:
            return []
        urls = [event.text for event in self._page_log.of("fetched") if event.text.startswith("/")]
        return [self._site / unquote(url).removeprefix("/") for url in urls]

    def _served_file_of(self, ran: RanModel) -> Path | None:
        model = str(ran.session.model)
        return next((path for path in self._served_files() if path.is_file() and filecmp.cmp(path, model)), None)

    def _url_of(self, ran: RanModel) -> str | None:
        """Return the model's URL. The runtime is only given bytes, so it is the one download of that size, if any."""
        assert ran.session.model is not None
        size = str(ran.session.model.stat().st_size)
        urls = {event.text for event in self._page_log.of("fetched") if event.data["size"] == size}
        return unquote(urls.pop()) if len(urls) == 1 else None


def _runs_with_status(
    sample: _Sample, result: Result, spec: str, status: Status
) -> list[tuple[CapturedRun, CaseResult]]:
    runs = zip(sample.runs, result.cases, strict=True)
    return [(run, case) for run, case in runs if target_of(case, spec).status == status]


def _unjudged_finding(sample: _Sample, result: Result) -> Finding | None:
    """Report runs that got no verdict. It is an error if judging broke off or all gave NaN, and else a warning."""
    pages = [target_of(case, CAPTURED) for case in result.cases]
    unjudged = [page for page in pages if not passes(page.status)]
    if not unjudged:
        return None
    what = f"The values of {sample.case.name}"
    findings = [finding for page in unjudged for finding in page.findings]
    broke_off = _with_code(findings, "incomplete")
    if broke_off:
        return _not_judged(what, broke_off[0].message, "error")
    only_nan = _with_code(findings, "needs-inputs")
    if len(only_nan) == len(pages):
        return replace(_not_judged(what, only_nan[0].message, "error"), fix=only_nan[0].fix)
    if len(unjudged) < len(pages):
        what += f", in {len(unjudged)} of {len(pages)} runs,"
    return _not_judged(what, findings[0].message if findings else "", "warning")


def _with_code(findings: Sequence[Finding], code: str) -> list[Finding]:
    return [finding for finding in findings if finding.code == code]


def _not_judged(what: str, why: str, severity: Severity = "info") -> Finding:
    message = f"{what} could not be judged. {why}".strip()
    return replace(CATALOGUE["values-not-judged"].finding(), message=message, severity=severity)
