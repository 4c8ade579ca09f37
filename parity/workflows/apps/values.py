"""Whether a page computed the right values: a sample of its runs, through the one check."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from parity.checking.engine import Engine
from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.story import CapturedRun, Story
from parity.diagnose.watched import in_order
from parity.records.errors import UnavailableError, UsageError
from parity.records.limits import size_text
from parity.records.results import CaseResult, Finding, Result
from parity.records.status import passes
from parity.records.watching import JudgedModel, Watched
from parity.report.wording import cause_of
from parity.targets.web.runtime import resolve
from parity.workflows.apps.advice import CAPTURED, WrongModel, target_of, wrong_values
from parity.workflows.apps.capture import RanModel, write_case

MAX_JUDGED_BYTES = 2**29  # Of a model and its weights, which must be sent out of the page.


class ValueJudge:
    def __init__(self, engine: Engine, story: Story, blobs: Path, site: Path | None) -> None:
        """`site` is the folder that was served, if any."""
        self._engine, self._story, self._blobs, self._site = engine, story, blobs, site

    def judged(self, watched: Watched, models: Sequence[RanModel]) -> Watched:
        if self._story.of("gpu-error", "device-lost"):  # That is the cause of whatever the values are.
            return watched
        judged, findings = [], list(self._unsampled(watched))
        for number, ran in enumerate(models, 1):
            name = self._url_of(ran) or f"model {number}"
            runs = [run for run in ran.runs if run.sampled and run.outputs]
            if not runs:
                continue
            try:
                result, finding = self._judge(ran, runs, name, self._blobs / f"model {number}")
            except UsageError as error:
                findings.append(_not_judged(f"The values of {name}", str(error)))
                continue
            named = replace(result, cases=tuple(replace(case, name=name) for case in result.cases))
            judged.append(JudgedModel(name, tuple(run.number for run in runs), named))
            findings += filter(None, [finding])
        return replace(watched, judged=tuple(judged), findings=in_order((*findings, *watched.findings)))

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

    def _judge(
        self, ran: RanModel, runs: Sequence[CapturedRun], name: str, case: Path
    ) -> tuple[Result, Finding | None]:
        write_case(case, ran, runs, self._blobs)
        # Placement was judged in the page itself, and nothing but the page sets a session's options.
        own = {key: getattr(ran.session.options, key) for key in ("opt_level", "ep_options", "session_config", "io")}
        options = replace(self._engine.options, **own, allow_fallback="all", reference=None)

        def check(*targets: str, replay: str = options.replay) -> Result:
            return self._engine.check([case], None, replace(options, targets=targets, replay=replay))

        # Values that match need no second browser, and no download of the page's build.
        right = all(target_of(each, CAPTURED).status == "match" for each in check(replay="never").cases)
        build = None if right else self._build(ran)
        result = check(*filter(None, [build]), "native")
        wrong = [(run, each) for run, each in zip(runs, result.cases, strict=True) if _is_wrong(each, build)]
        if not wrong:
            unsure = [each for case in result.cases if not passes((each := target_of(case, CAPTURED)).status)]
            cause = unsure and cause_of(unsure[0])
            return result, _not_judged(f"The values of {name}", cause.message if cause else "") if unsure else None
        rerun = [target_of(each, build) for _, each in wrong if build]
        way_out = next((each.way_out for each in rerun if each.way_out), None)
        wasm = None if way_out and not way_out.target else self._build(ran, "wasm")
        found = WrongModel(
            name=name,
            ran=ran,
            path=ran.saved_at or self._file_of(ran),
            wrong=wrong,
            sampled=len(runs),
            build=build,
            way_out=way_out,
            right_on_wasm=bool(wasm and wasm != build)
            and all(passes(target_of(each, str(wasm)).status) for each in check(str(wasm)).cases),
        )
        return result, wrong_values(found, self._story.library)

    def _build(self, ran: RanModel, variant: str | None = None) -> str | None:
        """The page's build as a target: the files that it loaded, or its project's, or else that release from npm."""
        if ran.runtime is None:
            return None
        variant, release = variant or ran.runtime[0], ran.runtime[1]
        served = [path.parent for path in self._served_files() if path.suffix == ".mjs"]
        for source in (*map(str, (*served, (self._site or Path()).absolute())), release):
            try:
                found = resolve(variant, source)
            except (UsageError, UnavailableError):
                continue
            if found.version == release and found.wasm.is_file():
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


def _is_wrong(case: CaseResult, build: str | None) -> bool:
    """The page's inner tensors are gone, so a node that is proven wrong on its build counts if both got the same."""
    page = target_of(case, CAPTURED)
    if build is None or page.status in ("match", "mismatch"):
        return page.status == "mismatch"
    rerun = target_of(case, build)
    alike = any({pair.a, pair.b} == {page.id, rerun.id} and pair.status == "match" for pair in case.pairs)
    return alike and rerun.status == "mismatch"


def _not_judged(what: str, why: str) -> Finding:
    return replace(CATALOGUE["values-not-judged"].finding(), message=f"{what} could not be judged. {why}".strip())
