"""A run on an adapter that plays a device: whose limit it met, and how much of the device was played."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from parity.diagnose.excess import Excess, excess_in, limit_text
from parity.diagnose.findings import diagnose
from parity.records.jobs import Event, Run
from parity.records.profiles import (
    BINDING_SIZE,
    BUFFER_SIZE,
    FLOAT16,
    INVOCATIONS,
    STORAGE_BUFFERS,
    SUBGROUPS,
    WORKGROUP_STORAGE,
    Profile,
)
from parity.records.results import Adapter, Finding

SHIP_FLOAT32 = "Ship a float32 model too, for such devices. `parity fix` writes one."
# The limits that models meet, in words.
LIMIT_WORDS = {
    BUFFER_SIZE: "buffer size",
    BINDING_SIZE: "binding size",
    STORAGE_BUFFERS: "buffers in a shader",
    WORKGROUP_STORAGE: "workgroup storage",
    INVOCATIONS: "workgroup size",
}


def excess_on_device(profile: Profile, run: Run) -> Excess | None:
    """What the run needed, if that is more than the device allows."""
    excess = excess_in(run.evidence) if run.failure else None
    if excess and excess.at_least > allowance(profile, excess):
        return excess
    return None


def allowance(profile: Profile, excess: Excess) -> int:
    """The device's own figure for a limit. A profile that leaves it out allows all that was needed."""
    limit = profile.limits.get(excess.limit, excess.at_least)
    return min(limit, profile.limits.get(BUFFER_SIZE, limit)) if excess.limit == BINDING_SIZE else limit


def lacks_float16(run: Run) -> bool:
    """Whether the run failed for want of float16 that its profile took away."""
    adapter = run.loaded.adapter
    if not run.failure or adapter is None or FLOAT16 not in adapter.withheld:
        return False
    return any(each.code == FLOAT16 and each.severity == "error" for each in diagnose(run.evidence, adapter))


def fails_on_device(profile: Profile, run: Run) -> bool:
    """Whether the run failed for want of something that the device lacks."""
    return excess_on_device(profile, run) is not None or lacks_float16(run)


def as_devices_failure(profile: Profile, finding: Finding) -> Finding | None:
    """A page's error, with the limit named, if it comes of something that the device lacks."""
    if finding.severity != "error":
        return None
    if finding.code == FLOAT16 and FLOAT16 in profile.without:
        return replace(finding, message=f"The page needs float16; this device lacks {FLOAT16}.", fix=SHIP_FLOAT32)
    excess = excess_in(Event("note", text) for text in finding.evidence)
    if excess is None or excess.at_least <= allowance(profile, excess):
        return None
    return replace(finding, message=excess.sentence("The page", allowance(profile, excess)))


def held_to_device(profile: Profile, run: Run) -> Run:
    """A run that met a limit of this adapter's own, where the device allows more, says nothing of the device."""
    excess = excess_in(run.evidence) if run.failure else None
    adapter = run.loaded.adapter
    if excess is None or adapter is None or excess.limit not in profile.limits or excess_on_device(profile, run):
        return run
    if adapter.limits.get(excess.limit, excess.allowed) > excess.allowed:  # The runtime asked for less, as JSEP does.
        return run
    own = limit_text(excess.limit, excess.allowed)
    devices = limit_text(excess.limit, profile.limits[excess.limit])
    text = f"This adapter's {excess.limit} is {own}, and the model needs more. As {profile.name} it would be {devices}."
    code = "storage-buffers" if excess.limit == STORAGE_BUFFERS else "buffer-limit"
    event = Event("unavailable", text, {"code": code, "fix": "Check it on an adapter with higher limits."})
    return replace(run, outputs=None, events=(event,))


def gaps_in_browser(profile: Profile, adapter: Adapter) -> list[str]:
    """What a browser on this adapter cannot play of the device, since a profile only takes away."""
    gaps = [
        f"{words} past {limit_text(limit, adapter.limits[limit])}"
        for limit, words in LIMIT_WORDS.items()
        if limit in adapter.limits and profile.limits.get(limit, 0) > adapter.limits[limit]
    ]
    if FLOAT16 not in profile.without and FLOAT16 not in adapter.features:
        gaps.append("float16")
    if not has_its_subgroups(profile, adapter):
        gaps.append(f"subgroups of {_width_text(profile.subgroup_sizes)}")
    return gaps


def has_its_subgroups(profile: Profile, adapter: Adapter) -> bool:
    """Whether every width that this adapter's subgroups can have is one that the device's can."""
    if not profile.subgroup_sizes or SUBGROUPS in profile.without:
        return True
    if SUBGROUPS not in adapter.features or not adapter.subgroup_sizes:
        return False
    narrowest, widest = profile.subgroup_sizes
    return all(narrowest <= size <= widest for size in adapter.subgroup_sizes)


def not_played_in_browser(profile: Profile, adapter: Adapter) -> Iterator[Finding]:
    gaps = gaps_in_browser(profile, adapter)
    if not gaps:
        return
    message = f"This adapter cannot play all of {profile.name}. It lacks {', '.join(gaps)}."
    if not has_its_subgroups(profile, adapter):
        own = f"are {_width_text(adapter.subgroup_sizes)} wide" if adapter.subgroup_sizes else "are missing"
        message += f" Its own subgroups {own}, so the device's path through subgroups was not tested."
    yield Finding("not-played", "info", message)


def not_played_natively(profile: Profile, lowered: list[str]) -> Iterator[Finding]:
    """`lowered` has the limits that are at most the device's. No option hides a feature or names a vendor."""
    gaps = [limit for limit in LIMIT_WORDS if limit in profile.limits and limit not in lowered]
    gaps += [f"the lack of {feature}" for feature in profile.without if feature in (FLOAT16, SUBGROUPS)]
    if profile.info:
        gaps.append("the vendor's kernels")
    if gaps:
        message = f"The native provider's options could not play {', '.join(gaps)}."
        yield Finding("not-played", "info", message, "A web target plays these too: -t web")


def _width_text(sizes: tuple[int, ...]) -> str:
    return " to ".join(map(str, dict.fromkeys(sizes)))
