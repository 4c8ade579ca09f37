"""Whether a page computed the right values: a sample of its runs, through the one check."""

from __future__ import annotations

import filecmp
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from parity.checking.captured import CAPTURED
from parity.checking.engine import Engine
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.page_log import CapturedRun, PageLog
from parity.judge.output import hides_errors
from parity.model.cases import one_case
from parity.records.errors import UsageError
from parity.records.jobs import Case
from parity.records.limits import size_text
from parity.records.options import Options
from parity.records.results import CaseResult, Finding, Result, Severity, worst_first
from parity.records.status import passes
from parity.records.watching import JudgedModel, Watched
from parity.targets.web.runtime import whole_build
from parity.workflows.apps.advice import WrongModel, target_of, way_around, wrong_values
from parity.workflows.apps.capture import RanModel, tensors_of, write_case

MAX_JUDGED_BYTES = 2**29  # Of a model and its weights, which must be sent out of the page.
_OF_A_NODE = ("kernel-error", "shader-compile", "storage-buffers")


@dataclass(frozen=True)
class _Sample:
    ran: RanModel
    runs: Sequence[CapturedRun]
    case: Case  # With a data set for each run.


class ValueJudge:
    def __init__(self, engine: Engine, story: PageLog, blobs: Path, site: Path | None) -> None:
        """`site` is the folder that was served, if any."""
        self._engine, self._story, self._blobs, self._site = engine, story, blobs, site

    def judged(self, watched: Watched, models: Sequence[RanModel]) -> Watched:
        of_a_node = any(each.code in _OF_A_NODE and each.severity == "error" for each in watched.findings)
        void = bool(self._story.of("gpu-error", "device-lost"))  # That is the cause of whatever the values are.
        judged, findings = [], [] if void else list(self._unsampled(watched))
        for number, ran in enumerate(models, 1):
            name = self._url_of(ran) or f"model {number}"
            sample = [run for run in ran.runs if run.sampled]
            failed = [run for run in sample if void or not run.outputs][:1]
            try:
                if not void and (runs := [run for run in sample if run.outputs]):
                    result, finding = self._judge(self._case(ran, runs, name))
                    judged.append(JudgedModel(name, tuple(run.number for run in runs), result))
                    findings += filter(None, [finding])
                if of_a_node and failed:
                    findings += filter(None, [self._explain(self._case(ran, failed, name))])
            except UsageError as error:
                findings.append(_not_judged(f"The values of {name}", str(error), "warning"))
        return replace(watched, judged=tuple(judged), findings=worst_first((*watched.findings, *findings)))

    def _unsampled(self, watched: Watched) -> Iterator[Finding]:
        """What ran, and left no run to judge."""
        if watched.ran_on_gpu and not self._story.of("run-end"):
            yield _not_judged("The page's values", "Only onnxruntime-web's runs can be read.")
        for number, session in enumerate((each for each in self._story.sessions if each.runs), 1):
            if session.too_large:
                why = f"Its model is over {size_text(MAX_JUDGED_BYTES)}. With --capture DIR it is judged all the same."
                yield _not_judged(f"The values of session {number}", why)
            elif any(run.sampled for run in session.captured) and not any(run.outputs for run in session.captured):
                yield _not_judged(f"The values of session {number}", "Its tensors could not be read.")

    def _case(self, ran: RanModel, runs: Sequence[CapturedRun], name: str) -> _Sample:
        folder = Path(tempfile.mkdtemp(dir=self._blobs))
        write_case(folder, ran, runs, self._blobs)
        return _Sample(ran, runs, replace(one_case(folder), name=name))

    def _check(self, sample: _Sample, *targets: str | None, replay: str | None = None) -> Result:
        """The case brings the page's session options. Placement was judged in the page itself."""
        given = self._engine.options
        options = Options(
            **vars(given.machine),
            targets=tuple(filter(None, targets)),
            timeout=given.timeout,
            rtol=given.rtol,
            atol=given.atol,
            replay=replay or given.replay,
            allow_fallback="all",
        )
        cases = self._engine.check_case(sample.case, options)
        return self._engine.result(cases[: len(sample.runs)])  # Under graph capture the check adds runs of its own.

    def _judge(self, sample: _Sample) -> tuple[Result, Finding | None]:
        # Values that match need no second browser, and no download of the page's build.
        first_look = [target_of(each, CAPTURED) for each in self._check(sample, replay="never").cases]
        right = all(each.status == "match" and not any(map(hides_errors, each.outputs)) for each in first_look)
        build = None if right else self._build(sample.ran)
        result = self._check(sample, build, "native")
        if wrong := self._wrong(sample, result, build, lambda case: target_of(case, CAPTURED).status == "mismatch"):
            return result, wrong_values(wrong, self._story.library)
        return result, _left_open(sample, result) or self._nan_output(sample)

    def _nan_output(self, sample: _Sample) -> Finding | None:
        """Beside sound outputs, one that is all NaN agrees with the CPU, and says nothing."""
        for run in sample.runs:
            for name, array in tensors_of(run.outputs, self._blobs).items():
                if array.size and (array != array).all():
                    why = f"In run {run.number} it is all NaN, as it is on the CPU."
                    return _not_judged(f"The output '{name}' of {sample.case.name}", why, "warning")
        return None

    def _explain(self, sample: _Sample) -> Finding | None:
        """A run that failed in the page may fail for one node, and have a way out."""
        if (build := self._build(sample.ran)) is None:
            return None
        result = self._check(sample, build)
        wrong = self._wrong(sample, result, build, lambda case: target_of(case, build).status == "error")
        return way_around(wrong, self._story.library) if wrong else None

    def _wrong(
        self, sample: _Sample, result: Result, build: str | None, is_wrong: Callable[[CaseResult], bool]
    ) -> WrongModel | None:
        """With the mildest cure that the app can take."""
        wrong = [(run, case) for run, case in zip(sample.runs, result.cases, strict=True) if is_wrong(case)]
        if not wrong:
            return None
        ran = sample.ran
        found = WrongModel(sample.case.name, ran, ran.saved_at or self._file_of(ran), wrong, len(sample.runs), build)
        unnamed = self._engine.read(sample.case.model, self._engine.options).unnamed
        for way in filter(None, (each.way_out for each in found.reruns)):
            # The app's file lacks the names that parity gave, and transformers.js picks its own build.
            if not unnamed.intersection(way.cpu_nodes) and not (
                way.target and self._story.library == "transformers.js"
            ):
                return replace(found, way_out=way)
        wasm = None if found.only_in_page else self._build(ran, "wasm")
        if wasm is None or wasm == build:
            return found
        on_wasm = (target_of(case, wasm) for case in self._check(sample, wasm).cases)
        return replace(found, right_on_wasm=all(passes(each.status) for each in on_wasm))

    def _build(self, ran: RanModel, variant: str | None = None) -> str | None:
        """The page's build as a target: the files that it loaded, or its project's, or else that release from npm."""
        if ran.runtime is None:
            return None
        variant, release = variant or ran.runtime[0], ran.runtime[1]
        served = [path.parent for path in self._served_files() if path.suffix == ".mjs"]
        for source in (*map(str, (*served, (self._site or Path()).absolute())), release):
            if (found := whole_build(variant, source)) and found.version == release:
                return f"web:{variant}@{source}"
        return None

    def _served_files(self) -> list[Path]:
        paths = (unquote(event.text) for event in self._story.of("fetched") if event.text.startswith("/"))
        return [self._site / path[1:] for path in paths] if self._site else []

    def _file_of(self, ran: RanModel) -> Path | None:
        model = str(ran.session.model)
        return next((path for path in self._served_files() if path.is_file() and filecmp.cmp(path, model)), None)

    def _url_of(self, ran: RanModel) -> str | None:
        """The runtime is given bytes, so the download is known only by its size."""
        assert ran.session.model is not None
        size = str(ran.session.model.stat().st_size)
        urls = {event.text for event in self._story.of("fetched") if event.data["size"] == size}
        return unquote(urls.pop()) if len(urls) == 1 else None


def _left_open(sample: _Sample, result: Result) -> Finding | None:
    """An error where judging broke off or the page gave only NaN, and a warning where only a part stays unjudged."""
    pages = [target_of(case, CAPTURED) for case in result.cases]
    unjudged = [page for page in pages if not passes(page.status)]
    if not unjudged:
        return None
    what = f"The values of {sample.case.name}"
    findings = [finding for page in unjudged for finding in page.findings]
    if broke_off := next((each for each in findings if each.code == "incomplete"), None):
        return _not_judged(what, broke_off.message, "error")
    only_nan = [each for each in findings if each.code == "needs-inputs"]
    if len(only_nan) == len(pages):
        return replace(_not_judged(what, only_nan[0].message, "error"), fix=only_nan[0].fix)
    if len(unjudged) < len(pages):
        what += f", in {len(unjudged)} of {len(pages)} runs,"
    return _not_judged(what, findings[0].message if findings else "", "warning")


def _not_judged(what: str, why: str, severity: Severity = "info") -> Finding:
    message = f"{what} could not be judged. {why}".strip()
    return replace(CATALOGUE["values-not-judged"].finding(), message=message, severity=severity)
