"""An export's next-token distributions against its original's, position by position."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from parity.records.jobs import Array


@dataclass(frozen=True)
class TokenDistance:
    """At one position, where the original chose its likeliest token."""

    kl: float  # KL(original || export), in nats. Infinite where the export's logits are no distribution.
    same_top: bool
    added_surprise: float  # How much less likely the export finds that token, as a difference of logarithms.
    cosine: float  # Of the logits, once each side's mean is taken off.


def token_distance(export: Array, original: Array) -> TokenDistance:
    """From one row of logits each. A vocabulary may be padded, so only the tokens that both have count."""
    width = min(len(export), len(original))
    ours = _log_softmax(export[:width])
    theirs = _log_softmax(original[:width])
    if np.isnan(ours).any():
        return TokenDistance(np.inf, False, np.inf, 0.0)
    chosen = int(theirs.argmax())
    possible = theirs > -np.inf
    kl = float(np.sum(np.exp(theirs[possible]) * (theirs[possible] - ours[possible])))
    return TokenDistance(
        kl=max(kl, 0.0),
        same_top=int(ours.argmax()) == chosen,
        added_surprise=float(theirs[chosen] - ours[chosen]),
        cosine=_centred_cosine(ours, theirs),
    )


def is_distribution(logits: Array) -> bool:
    return not np.isnan(_log_softmax(logits)).any()


def _log_softmax(logits: Array) -> Array:
    with np.errstate(all="ignore"):
        shifted = logits.astype("f8") - logits.astype("f8").max()
        return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def _centred_cosine(ours: Array, theirs: Array) -> float:
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.any():
        return 0.0
    one, other = (each[finite] - each[finite].mean() for each in (ours, theirs))
    norms = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / norms) if norms else float(np.array_equal(one, other))
