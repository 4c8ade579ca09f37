"""The smallest part of a model that still fails as the whole does."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import onnx

from parity.graph.derive import ModelWithFeeds
from parity.judge import limits
from parity.judge.facts import Answer
from parity.locate.oracle import Oracle
from parity.locate.outcome import Outcome
from parity.locate.retry import NoAnswerError

T = TypeVar("T")
_SECONDS = 120


def fewest(items: Sequence[T], fails: Callable[[list[T]], Answer], tries: float = math.inf) -> list[T]:
    """Drops ever smaller runs of the items while the rest still FAILS. The whole is taken to fail."""
    kept = list(items)
    chunk = len(items) // 2
    while chunk:
        start = 0
        before = len(kept)
        while start < len(kept) and tries > 0:
            rest = kept[:start] + kept[start + chunk :]
            tries -= 1
            if rest and fails(rest) is Answer.FAILS:
                kept = rest
            else:
                start += chunk
        # What is dropped may free another that was needed only with it, so single items are tried until none goes.
        if len(kept) <= 1 or (chunk == 1 and len(kept) == before):
            break
        chunk = max(1, min(chunk, len(kept)) // 2)
    return kept


def shrink(oracle: Oracle, whole: Outcome) -> ModelWithFeeds:
    """The smallest part found in two minutes that fails in a fresh worker. `whole` is the model's own failure."""
    reference = oracle.reference
    deadline = time.monotonic() + _SECONDS
    # A fault that only replay shows makes each try slow, so one that the outputs show is followed by them.
    in_outputs = oracle.examiner.outputs_show_a_fault(whole)
    bar = min(_size(whole), 1.0) / limits.FAR_NEARER
    best = ModelWithFeeds(reference.model, whole.feeds)

    def fails(nodes: list[onnx.NodeProto], *, confirm: bool) -> Answer:
        nonlocal best
        try:
            part = reference.cut(nodes, whole.feeds, oracle.target) if confirm or time.monotonic() < deadline else None
        except NoAnswerError:
            part = None
        if part is None:
            return Answer.CANNOT_TELL
        outcome = oracle.judge(part.model, part.feeds, confirm=confirm, replay=not in_outputs)
        # A cut gives away inner tensors, in which a quantiser's flip by one is a failure too, but another one.
        if outcome.wrong and (outcome.values != whole.values or _size(outcome) < bar):
            return Answer.CANNOT_TELL
        if outcome.wrong and confirm:
            best = part
        return outcome.answer

    def in_time(nodes: list[onnx.NodeProto]) -> Answer:
        return fails(nodes, confirm=True) if time.monotonic() < deadline else Answer.CANNOT_TELL

    # First in one worker, which is quick. If its caches misled that search, again with every failure confirmed.
    nodes = fewest(reference.model.nodes, lambda nodes: fails(nodes, confirm=False))
    if len(nodes) < len(reference.model.nodes) and fails(nodes, confirm=True) is not Answer.FAILS:
        fewest(reference.model.nodes, in_time)
    return best


def _size(outcome: Outcome) -> float:
    wrong = (each for each in outcome.decision.outputs if each.status == "mismatch")
    return max((math.inf if each.relative_l2 is None else each.relative_l2 for each in wrong), default=math.inf)
