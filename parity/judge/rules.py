"""The status of one output. Of the RULES, at the end of this file, the first that applies decides.

docs/reference/verdict.md has them in the same order, and reasons.py puts each reason into words.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from parity.judge import limits
from parity.judge.facts import CANNOT_TELL
from parity.judge.output import OutputFacts
from parity.records.status import Status


class Reason(Enum):
    USERS_LIMIT = auto()
    CULPRIT = auto()
    WRONG_AMONG_OTHER_NODES = auto()
    RIGHT_WHEN_EXPOSED = auto()
    STORED_OUTPUT = auto()
    OVERFLOW = auto()
    NAN = auto()
    STEP = auto()
    UNEXPLAINED = auto()
    STEP_DID_NOT_RUN = auto()
    STORED_OUTPUT_UNCHECKED = auto()
    NO_REPLAY = auto()
    NODE_SKIPPED = auto()
    RANDOM = auto()
    AMPLIFIED = auto()
    WITHIN_BUDGET = auto()


@dataclass(frozen=True)
class Ruling:
    status: Status
    reason: Reason


def users_limit(output: OutputFacts) -> Ruling | None:
    """With --rtol or --atol, replay only names the node."""
    return Ruling(output.diff.status, Reason.USERS_LIMIT) if output.has_users_limit else None


def confirmed_node(output: OutputFacts) -> Ruling | None:
    """A node that also fails alone has an effect on the output."""
    return Ruling("mismatch", Reason.CULPRIT) if confirmed_nodes_affect(output) else None


def confirmed_nodes_affect(output: OutputFacts) -> bool:
    """The one place that decides this. Outside half precision and small elements, the effect is FULL_EFFECT."""
    effect = output.replay.confirmed.effects.get(output.name)
    if effect is None:
        return False
    if effect.explains_an_element:
        return True
    # Where other errors lie on top of the fault's, no element is mostly its own. Then its size decides.
    if output.beyond_rounding:
        return effect.error >= limits.FAINT_EFFECT
    narrow = limits.narrow_budget(output.traits, output.name)
    is_large = effect.error > narrow.error or effect.relative_l2 > narrow.relative_l2
    # In a sensitive output any change grows that large, so there the node's own error must be large too.
    return is_large and not output.fits_narrow_budget and (output.replay.confirmed.far_off or not output.sensitive)


def wrong_among_other_nodes(output: OutputFacts) -> Ruling | None:
    """A node that is wrong in replay and right alone explains the error. It is not named."""
    if output.random or not _suspects_right_alone_explain(output):
        return None
    return Ruling("mismatch", Reason.WRONG_AMONG_OTHER_NODES)


def _suspects_right_alone_explain(output: OutputFacts) -> bool:
    effect = output.replay.right_alone.effects.get(output.name)
    if effect is None or not output.in_doubt:
        return False
    if output.beyond_rounding:
        return True
    exposed = output.replay.exposed.get(output.name)
    if exposed and output.relative_l2 * limits.FAR_NEARER < exposed.worst_relative_l2:
        return False  # The fault is only in the exposed run.
    # Exposing tensors can move such a fault to other elements, so one of the error's size explains it too.
    return effect.explains_an_element or effect.relative_l2 * limits.NEARER >= output.relative_l2


def right_when_exposed(output: OutputFacts) -> Ruling | None:
    """The target's error goes when its tensors are exposed, so a fusion, a copy or a reused buffer makes it."""
    exposed = output.replay.exposed.get(output.name)
    if exposed is None or not output.needs_explaining:
        return None
    if output.replay.step and not output.fits_wide_budget:
        return None  # The step explains it, and the exposed run follows the reference's branches.
    # A large error need only shrink tenfold. A small one must go steadily, which takes more runs to show.
    far_nearer = output.beyond_rounding and exposed.least_error * limits.FAR_NEARER < output.error
    if far_nearer or output.name in output.replay.steadily_cured:
        return Ruling("mismatch", Reason.RIGHT_WHEN_EXPOSED)
    return None


def past_wide_budget(output: OutputFacts) -> Ruling | None:
    """It is past the wide budget, or a sensitive output's measured one. No node is to blame, so a cause is given."""
    if not output.beyond_rounding or _right_nodes_take_it_there(output):
        return None
    if output.sensitive and output.cpu_from_stored is not None:  # Any step or noise in it is beside the point.
        return Ruling("mismatch", Reason.STORED_OUTPUT)
    if output.replay.untried.nodes:
        return Ruling("mismatch", Reason.UNEXPLAINED)
    return Ruling("mismatch", _cause_inside_the_model(output) or Reason.UNEXPLAINED)


def _right_nodes_take_it_there(output: OutputFacts) -> bool:
    """In two places rounding takes a lone token far, and so seldom that nudging misses it.

    One is a half-precision cache, whose logits show what comes of that. The other is a near tie between experts.
    """
    exposed = output.replay.exposed.get(output.name)
    is_half_cache = output.half and output.name in output.traits.caches
    if exposed is None or not (is_half_cache or output.name in output.replay.routers):
        return False
    all_right = not output.replay.untried.nodes and output.name not in output.replay.skipped
    # The nodes were judged in the exposed run, so they vouch only for an error of that run's size.
    as_in_replay = output.relative_l2 <= min(exposed.worst_relative_l2 * limits.NEARER, limits.LARGEST_ENVELOPE)
    only_drifts = not (output.diff.defect or _cause_inside_the_model(output))
    return all_right and as_in_replay and only_drifts


def _cause_inside_the_model(output: OutputFacts) -> Reason | None:
    if output.replay.overflow:
        return Reason.OVERFLOW
    if output.name in output.replay.nan_sources:
        return Reason.NAN
    return Reason.STEP if output.replay.step else None


def stored_output_contradicted(output: OutputFacts) -> Ruling | None:
    """Neither the CPU nor the target gives the stored output. Right nodes cannot make up for that."""
    if output.cpu_from_stored is None or output.random or output.fits_narrow_budget:
        return None
    return Ruling("mismatch", Reason.STORED_OUTPUT)


def evidence_missing(output: OutputFacts) -> Ruling | None:
    """A step that could not run never becomes a pass."""
    facts = output.facts
    lost = Ruling("untestable", Reason.STEP_DID_NOT_RUN)
    if facts.replay is CANNOT_TELL or output.name in output.replay.untried.effects:
        return lost
    if output.random and _suspects_right_alone_explain(output):
        return lost  # Random values cannot show whether that fault is in the user's own graph.
    if facts.noise is CANNOT_TELL and not output.matches and not output.fits_wide_budget:
        return lost
    if facts.contradicted is CANNOT_TELL and output.needs_explaining and output.needs_replay_to_pass:
        return Ruling("untestable", Reason.STORED_OUTPUT_UNCHECKED)
    return None


def within_narrow_budget(output: OutputFacts) -> Ruling | None:
    """So small an error passes with no replay. For a sensitive output, the narrow budget is nothing but a match."""
    if output.matches:
        return Ruling("match", Reason.WITHIN_BUDGET)
    if output.random or output.needs_replay_to_pass:
        return None
    return Ruling("rounding", Reason.WITHIN_BUDGET)


def not_wholly_replayed(output: OutputFacts) -> Ruling | None:
    """A wrong kernel would fit in the wide budget too, so every node that reaches the output must have been judged."""
    if not output.was_replayed:
        return Ruling("untestable", Reason.RANDOM if output.random else Reason.NO_REPLAY)
    if output.name in output.replay.skipped:
        return Ruling("untestable", Reason.NODE_SKIPPED)
    return None


def sensitive_output_jumps(output: OutputFacts) -> Ruling | None:
    """A sensitive output may drift. A jump at a step, or an overflow, is more than drift."""
    if output.random or not output.sensitive:
        return None
    cause = _cause_inside_the_model(output)
    return Ruling("mismatch", cause) if cause else None


def every_node_is_right(output: OutputFacts) -> Ruling:
    if output.random:
        return Ruling("rounding", Reason.RANDOM)
    amplified = output.sensitive or not output.fits_wide_budget
    return Ruling("rounding", Reason.AMPLIFIED if amplified else Reason.WITHIN_BUDGET)


RULES: tuple[Callable[[OutputFacts], Ruling | None], ...] = (
    users_limit,
    confirmed_node,
    wrong_among_other_nodes,
    right_when_exposed,
    past_wide_budget,
    stored_output_contradicted,
    evidence_missing,
    within_narrow_budget,
    not_wholly_replayed,
    sensitive_output_jumps,
    every_node_is_right,
)


def ruling_on(output: OutputFacts) -> Ruling:
    return next(ruling for rule in RULES if (ruling := rule(output)))
