"""The two limits that the native provider's options can lower, for playing another device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from parity.records.limits import GIB
from parity.records.profiles import BINDING_SIZE, STORAGE_BUFFERS, Profile
from parity.records.results import Adapter
from parity.targets.ep_options import Support

# Each option is named as its limit is. Where an adapter does not tell its own, this much is taken for it: the provider
# does not hold a binding's size against the adapter's, and Dawn allows no shader more buffers.
_TAKEN_FOR_GRANTED = {BINDING_SIZE: GIB, STORAGE_BUFFERS: 16}


def options_for(profile: Profile, adapters: Sequence[Adapter]) -> dict[str, str]:
    """For the limits that the device has less of than any adapter that the provider may take."""
    options = {}
    for limit, granted in _TAKEN_FOR_GRANTED.items():
        own = min((adapter.limits.get(limit, granted) for adapter in adapters), default=granted)
        if profile.limits.get(limit, own) < own:
            options[limit] = str(profile.limits[limit])
    return options


def under_options(adapter: Adapter, options: Mapping[str, str], support: Support) -> Adapter:
    """The adapter, with the limits of the options that this release heeds."""
    heeded = (limit for limit in _TAKEN_FOR_GRANTED if options.get(limit, "").isdecimal() and not support.lacks(limit))
    return replace(adapter, limits=adapter.limits | {limit: int(options[limit]) for limit in heeded})


def held_to(profile: Profile, limits: Mapping[str, int]) -> list[str]:
    """Those of the profile's limits that an adapter with these is known not to exceed."""
    known = {STORAGE_BUFFERS: _TAKEN_FOR_GRANTED[STORAGE_BUFFERS], **limits}
    return [limit for limit, value in profile.limits.items() if limit in known and known[limit] <= value]
