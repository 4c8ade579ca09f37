"""What makes two failures one fault, and a name for it that another seed or build gives too."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from parity.graph.generate.recipes import Sample
from parity.locate.outcome import Outcome
from parity.records.details import FaultKind

# What comes before the runtime's own words or after their first line, and the names and numbers in them.
_PARTICULARS = re.compile(
    r"(?s:.*)(?:Status Message:|\" failed\.)|\S+\.(?:cc|h):\d+|\[.*?\]|\{.*?\}|'.*?'|[-\d,]+|\n(?s:.*)"
)
# Choices that one fault needs in one graph and not in the next.
_INCIDENTAL = re.compile(r"rank|order|parts|others|source|values|form|(constant|fed) .*")


def symptom_of(outcome: Outcome) -> str:
    if outcome.values == "error":
        words = " ".join(_PARTICULARS.sub("", outcome.run.failure.strip()).split())
        return f"throws-{hashlib.sha256(words.encode()).hexdigest()[:4]}"
    return "shape" if any(output.defect == "shape" for output in outcome.facts.outputs) else "values"


@dataclass(frozen=True)
class Cause:
    operators: tuple[str, ...]
    symptom: str
    conditions: frozenset[str] = frozenset()  # What the smallest graph could not do without. A throw has its message.

    @classmethod
    def of(cls, smallest: Sample, outcome: Outcome) -> Cause:
        symptom = symptom_of(outcome)
        nodes = smallest.graph.nodes
        if len(nodes) > 1:
            return cls._of_several(tuple(node.op_type for node in nodes), symptom, outcome)
        conditions = {
            choice.value if name.endswith("type") else name.partition(".")[0].removeprefix("with ")
            for name, choice in smallest.choices[0].items()
            if choice.kind == "option" and choice.value != choice.simplest and not _INCIDENTAL.fullmatch(name)
        } | ({"later run"} if len(smallest.runs) > 1 else set())
        return cls((nodes[0].op_type,), symptom, frozenset(() if outcome.values == "error" else conditions))

    @classmethod
    def _of_several(cls, operators: tuple[str, ...], symptom: str, outcome: Outcome) -> Cause:
        """One node is named only if it is proven. A fault in a copy shows in whichever nodes stand around it."""
        placement = outcome.facts.placement
        if outcome.culprits:
            return cls((outcome.culprits[0].op,), symptom)
        if outcome.values == "error":
            return cls(operators, symptom)
        mixed = placement and placement.on_provider and placement.beyond_shapes
        return cls(("GPU nodes", "CPU nodes") if mixed else operators, symptom, frozenset(["together"]))

    def covers(self, other: Cause) -> bool:
        """Whether the other may be the same fault, met on a longer way."""
        alike = self.symptom == other.symptom and set(self.operators) <= set(other.operators)
        return alike and (self.conditions == other.conditions or not other.conditions)

    def kind(self) -> FaultKind:
        return FaultKind(self.operators, self.symptom, tuple(sorted(self.conditions)))

    def name(self, spec: str) -> str:
        parts = ("+".join(self.operators), self.symptom, "+".join(sorted(self.conditions)), spec[-40:])
        return "_".join(re.sub(r"[^\w.+]+", "-", part).strip("-.") for part in parts if part)
