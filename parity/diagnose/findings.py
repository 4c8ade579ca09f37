"""From evidence to findings. It sees evidence alone."""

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
# The runtime's chatter quotes the user's node names, and must never be taken for an error.
_CHATTER = re.compile(r"\[[VIW]:onnxruntime|^\[[VI],")
_DEVICE_ERROR = "WebGPU device error("  # How the native provider logs an error that nothing caught.
_DROPPED = CATALOGUE["provider-dropped"]
_MAX_TEXT, _MAX_EVIDENCE, _MAX_ECHOES = 4000, 4, 20


@dataclass
class _Cause:
    known: KnownFailure
    seen: list[Event]
    likely: bool = False
    echoes: list[Event] = field(default_factory=list)


def diagnose(events: Iterable[Event], adapter: Adapter | None, *, half_precision: bool = False) -> list[Finding]:
    """The root cause first. Any finding of severity `error` means that the run does not count."""
    lacks_f16 = half_precision and adapter is not None and "shader-f16" not in adapter.features
    events = list(events)
    if not any(event.kind in FAULTS or _DEVICE_ERROR in event.text for event in events):
        # Libraries also print what they tried and got over, which must not fail a run that came back.
        events = [
            event for event in events if event.kind not in ("log", "caught") or _DROPPED.shows("sign", event.text)
        ]
    findings = explain(events, lacks_f16=lacks_f16)
    if adapter and adapter.software:
        message = f"{adapter.description} is a software adapter: shaders ran on the CPU, and a GPU may differ."
        findings.append(replace(CATALOGUE["software-adapter"].finding(), message=message))
    return findings


def explain(events: Iterable[Event], *, lacks_f16: bool = False, idle: bool = False) -> list[Finding]:
    """Errors, then warnings. `idle`: nothing ran, which wants a cause even where nothing was thrown."""
    evidence = _readable(events)
    for event in evidence:
        if event.kind == "unavailable":
            return [Finding(event.data["code"], "error", event.text, event.data["fix"])]
    causes = _proved(evidence)
    faults = [event for event in evidence if event.kind in FAULTS]
    aborts = [event for event in faults if "Aborted()" in event.text]
    if lacks_f16 and aborts and not causes:  # Some releases lose the text.
        causes = [_Cause(CATALOGUE["shader-f16"], aborts, likely=True)]
    if causes or faults or idle:
        causes = _with_hints(causes, evidence)
    causes = sorted(_folded(causes), key=lambda cause: (cause.known.consequence, evidence.index(cause.seen[0])))
    told = {id(event) for cause in causes for event in (*cause.seen, *cause.echoes)}
    unexplained = _fold_later(causes, [event for event in faults if id(event) not in told], evidence)
    errors = [*map(_finding, causes), *_unrecognised(unexplained)]
    covered = {code for cause in causes for code in (cause.known.code, *cause.known.explains)}
    return errors + [each for each in _warnings(evidence) if each.code not in covered]


def _readable(events: Iterable[Event]) -> list[Event]:
    """Each text once for each kind, without colour codes."""
    distinct: dict[tuple[str, str], Event] = {}
    for event in events:
        if (event.text or event.kind in FAULTS) and (event.kind in FAULTS or not _CHATTER.search(event.text[:80])):
            text = _COLOUR.sub("", event.text[:_MAX_TEXT]).strip()
            distinct.setdefault((event.kind, text), replace(event, text=text))
    return list(distinct.values())


def _proved(evidence: Sequence[Event]) -> list[_Cause]:
    """Each event speaks for the most specific entry that it matches, and for any consequence that it names."""
    seen: dict[str, list[Event]] = {code: [] for code in CATALOGUE}
    for event in evidence:
        matching = [known for known in CATALOGUE.values() if known.shows("sign", event.text)]
        for known in {
            *[each for each in matching if not each.consequence][:1],
            *(k for k in matching if k.consequence),
        }:
            seen[known.code].append(event)
    return [_Cause(CATALOGUE[code], events) for code, events in seen.items() if events]


def _with_hints(causes: list[_Cause], evidence: Sequence[Event]) -> list[_Cause]:
    """A hint backs a proved cause. It stands alone only where there is none, or where it explains one."""
    proved = {cause.known.code: cause for cause in causes}
    for known in CATALOGUE.values():
        hints = [event for event in evidence if known.shows("hint", event.text)]
        if known.code in proved:
            proved[known.code].seen += hints
        elif hints and (not proved or proved.keys() & set(known.explains)):
            proved[known.code] = _Cause(known, hints, likely=True)
    return [proved[code] for code in CATALOGUE if code in proved]


def _folded(causes: list[_Cause]) -> list[_Cause]:
    """`causes` is in the catalogue's order, so of two that explain each other the more specific stays."""
    roots = list(causes)
    for cause in reversed(causes):
        above = [each for each in roots[: roots.index(cause)] if not each.known.consequence]
        explaining = [each for each in roots if cause.known.code in each.known.explains]
        if root := next(iter(explaining or (above if cause.known.vague else ())), None):
            root.echoes += [*cause.seen, *cause.echoes]
            roots.remove(cause)
    return roots


def _fold_later(causes: Sequence[_Cause], faults: Sequence[Event], evidence: Sequence[Event]) -> list[Event]:
    """What fails after a known cause is its echo. Returns the faults that came before any."""
    if not causes:
        return list(faults)
    root = causes[0]
    start = 0 if root.likely else min(map(evidence.index, (*root.seen, *root.echoes)))
    earlier = {id(event) for event in evidence[:start]}
    root.echoes += [event for event in faults if id(event) not in earlier]
    return [event for event in faults if id(event) in earlier]


def _finding(cause: _Cause) -> Finding:
    """What the user was thrown comes first, since that is what they recognise, and then the URL at fault."""
    rank = {"thrown": 0, "uncaught": 0, "download": 1}
    shown = _texts(sorted(cause.seen, key=lambda event: rank.get(event.kind, 2)))
    if cause.likely:
        shown += _texts(event for event in cause.echoes if event.kind in FAULTS)[:1]
    finding = cause.known.finding(*shown[:_MAX_EVIDENCE], severity="error", likely=cause.likely)
    echoes = [text for text in _texts(cause.echoes) if not any(text in each for each in shown)]
    return replace(finding, echoes=tuple(echoes[:_MAX_ECHOES]))


def _texts(events: Iterable[Event]) -> list[str]:
    """One error often arrives by several ways, each with a prefix of its own."""
    texts: list[str] = []
    for event in events:
        if len(texts) < _MAX_ECHOES and not any(event.text in text or text in event.text for text in texts):
            texts.append(event.text)
    return texts


def _unrecognised(faults: Sequence[Event]) -> list[Finding]:
    ended = next((event for event in faults if event.kind in ("timeout", "crash")), None)
    texts = _texts(event for event in faults if event is not ended)
    if ended:
        return [replace(CATALOGUE[ended.kind].finding(*texts[:_MAX_EVIDENCE]), message=ended.text)]
    claiming = (known for text in texts for known in CATALOGUE.values() if known.shows("last resort", text))
    return (
        [replace(next(claiming, CATALOGUE["unknown"]).finding(*texts[:2]), echoes=tuple(texts[2:]))] if faults else []
    )


def _warnings(evidence: Sequence[Event]) -> list[Finding]:
    seen = {known: _texts(e for e in evidence if known.shows("warning", e.text)) for known in CATALOGUE.values()}
    return [known.finding(*texts[:2], severity="warning") for known, texts in seen.items() if texts]
