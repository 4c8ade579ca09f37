"""Matches events against the catalogue, and reports each root cause once, with its follow-on errors as `echoes`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from parity.diagnose.catalogue import CATALOGUE
from parity.diagnose.known_failure import KnownFailure
from parity.records.jobs import Event
from parity.records.results import Adapter, Finding

FAULTS = ("thrown", "gpu-error", "device-lost", "uncaught", "timeout", "crash")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The runtime's verbose, info and warning log quotes the user's node names, and must never be taken for an error.
_ROUTINE_LOG = re.compile(r"\[[VIW]:onnxruntime|^\[[VI],")
_DEVICE_ERROR = "WebGPU device error("  # How the native provider logs an error that nothing caught.
_DROPPED = CATALOGUE["provider-dropped"]
_MAX_TEXT = 4000
_MAX_EVIDENCE = 4
_MAX_ECHOES = 20


@dataclass
class _Cause:
    known: KnownFailure
    seen: list[Event]  # The events that matched its patterns.
    likely: bool = False  # Suggested by a hint, and not proved by a sign.
    echoes: list[Event] = field(default_factory=list)  # Errors that followed from it.


def diagnose(events: Iterable[Event], adapter: Adapter | None, *, half_precision: bool = False) -> list[Finding]:
    """The findings of one run, the root cause first. Any of severity `error` means that the run does not count."""
    lacks_f16 = half_precision and adapter is not None and "shader-f16" not in adapter.features
    events = list(events)
    failed = any(event.kind in FAULTS or _DEVICE_ERROR in event.text for event in events)
    if not failed:
        events = [event for event in events if not _was_recovered_from(event)]
    findings = explain(events, lacks_f16=lacks_f16)
    if adapter and adapter.software:
        name = "lavapipe" if adapter.description.startswith("llvmpipe") else adapter.description  # As in the tables.
        message = f"{name} is a software adapter: shaders ran on the CPU, and a GPU may differ."
        findings.append(replace(CATALOGUE["software-adapter"].finding(), message=message))
    return findings


def _was_recovered_from(event: Event) -> bool:
    """True for what a library printed or caught during a run that succeeded, unless it dropped the provider."""
    return event.kind in ("log", "caught") and not _DROPPED.shows("sign", event.text)


def explain(events: Iterable[Event], *, lacks_f16: bool = False, idle: bool = False) -> list[Finding]:
    """The errors and then the warnings that the events show.

    `idle` says that nothing ran. A cause is then looked for even if nothing was thrown.
    """
    evidence = _distinct_evidence(events)
    for event in evidence:
        if event.kind == "unavailable":
            return [Finding(event.data["code"], "error", event.text, event.data["fix"])]

    faults = [event for event in evidence if event.kind in FAULTS]
    causes = _proved_causes(evidence)
    if lacks_f16 and not causes:
        causes = _f16_aborts(faults)
    if causes or faults or idle:
        causes = _with_hints(causes, evidence)
    causes = _root_causes(causes)
    causes.sort(key=lambda cause: (cause.known.consequence, evidence.index(cause.seen[0])))
    unexplained = _attach_later_faults(causes, faults, evidence)

    errors = [*map(_finding, causes), *_unrecognised(unexplained)]
    return errors + _warnings(evidence, causes)


def _distinct_evidence(events: Iterable[Event]) -> list[Event]:
    """The events that can be evidence, without repeats and without colour codes."""
    distinct: dict[tuple[str, str], Event] = {}
    for event in events:
        is_routine = not event.text or _ROUTINE_LOG.search(event.text[:80])
        if is_routine and event.kind not in FAULTS:
            continue
        text = _COLOUR.sub("", event.text[:_MAX_TEXT]).strip()
        distinct.setdefault((event.kind, text), replace(event, text=text))
    return list(distinct.values())


def _proved_causes(evidence: Sequence[Event]) -> list[_Cause]:
    """The entries whose signs match. An event counts for its most specific entry, and for every `consequence`."""
    seen: dict[str, list[Event]] = {code: [] for code in CATALOGUE}
    for event in evidence:
        matching = [known for known in CATALOGUE.values() if known.shows("sign", event.text)]
        causes = [known for known in matching if not known.consequence]
        consequences = [known for known in matching if known.consequence]
        for known in causes[:1] + consequences:
            seen[known.code].append(event)
    return [_Cause(CATALOGUE[code], events) for code, events in seen.items() if events]


def _f16_aborts(faults: Sequence[Event]) -> list[_Cause]:
    """Blames a bare abort on the lack of shader-f16, since some releases lose the error's text."""
    aborts = [event for event in faults if "Aborted()" in event.text]
    return [_Cause(CATALOGUE["shader-f16"], aborts, likely=True)] if aborts else []


def _with_hints(causes: list[_Cause], evidence: Sequence[Event]) -> list[_Cause]:
    """Adds hints to the causes that they support.

    A hint becomes a likely cause of its own only if there is no other cause, or if it explains one.
    """
    by_code = {cause.known.code: cause for cause in causes}
    for known in CATALOGUE.values():
        hints = [event for event in evidence if known.shows("hint", event.text)]
        if known.code in by_code:
            by_code[known.code].seen += hints
        elif hints and (not by_code or by_code.keys() & set(known.explains)):
            by_code[known.code] = _Cause(known, hints, likely=True)
    return [by_code[code] for code in CATALOGUE if code in by_code]


def _root_causes(causes: list[_Cause]) -> list[_Cause]:
    """Merges each cause that follows from another into that one's echoes.

    `causes` is in the catalogue's order, so of two that explain each other the more specific stays.
    """
    roots = list(causes)
    for cause in reversed(causes):
        explaining = [each for each in roots if cause.known.code in each.known.explains]
        if not explaining and cause.known.vague:
            more_specific = roots[: roots.index(cause)]
            explaining = [each for each in more_specific if not each.known.consequence]
        if explaining:
            explaining[0].echoes += [*cause.seen, *cause.echoes]
            roots.remove(cause)
    return roots


def _attach_later_faults(causes: Sequence[_Cause], faults: Sequence[Event], evidence: Sequence[Event]) -> list[Event]:
    """Adds the unmatched faults that came after the first cause to its echoes, and returns those that came before."""
    if not causes:
        return list(faults)
    matched = {id(event) for cause in causes for event in (*cause.seen, *cause.echoes)}
    unmatched = [event for event in faults if id(event) not in matched]
    root = causes[0]
    start = 0 if root.likely else min(map(evidence.index, (*root.seen, *root.echoes)))
    earlier = {id(event) for event in evidence[:start]}
    root.echoes += [event for event in unmatched if id(event) not in earlier]
    return [event for event in unmatched if id(event) in earlier]


def _finding(cause: _Cause) -> Finding:
    # The exception comes first, since that is what the user recognises, and then the URL at fault.
    rank = {"thrown": 0, "uncaught": 0, "download": 1}
    shown = _distinct_texts(sorted(cause.seen, key=lambda event: rank.get(event.kind, 2)))
    if cause.likely:
        shown += _distinct_texts(event for event in cause.echoes if event.kind in FAULTS)[:1]
    finding = cause.known.finding(*shown[:_MAX_EVIDENCE], severity="error", likely=cause.likely)
    echoes = [text for text in _distinct_texts(cause.echoes) if not any(text in each for each in shown)]
    return replace(finding, echoes=tuple(echoes[:_MAX_ECHOES]))


def _distinct_texts(events: Iterable[Event]) -> list[str]:
    """The events' texts, of which none contains another: one error often arrives twice, with different prefixes."""
    texts: list[str] = []
    for event in events:
        if len(texts) < _MAX_ECHOES and not any(event.text in text or text in event.text for text in texts):
            texts.append(event.text)
    return texts


def _unrecognised(faults: Sequence[Event]) -> list[Finding]:
    """One finding for all the faults that no sign or hint explains."""
    if not faults:
        return []
    fatal = next((event for event in faults if event.kind in ("timeout", "crash")), None)
    texts = _distinct_texts(event for event in faults if event is not fatal)
    if fatal:
        return [replace(CATALOGUE[fatal.kind].finding(*texts[:_MAX_EVIDENCE]), message=fatal.text)]
    finding = _last_resort(texts).finding(*texts[:2])
    return [replace(finding, echoes=tuple(texts[2:]))]


def _last_resort(texts: Iterable[str]) -> KnownFailure:
    for text in texts:
        for known in CATALOGUE.values():
            if known.shows("last resort", text):
                return known
    return CATALOGUE["unknown"]


def _warnings(evidence: Sequence[Event], causes: Sequence[_Cause]) -> list[Finding]:
    """The warnings that none of the causes already covers."""
    covered = {code for cause in causes for code in (cause.known.code, *cause.known.explains)}
    warnings = []
    for known in CATALOGUE.values():
        texts = _distinct_texts(event for event in evidence if known.shows("warning", event.text))
        if texts and known.code not in covered:
            warnings.append(known.finding(*texts[:2], severity="warning"))
    return warnings
