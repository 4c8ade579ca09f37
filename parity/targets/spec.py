"""Target specs, as `-t` takes them: KIND[:VARIANT][@SOURCE]."""

from __future__ import annotations

import pkgutil
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from parity.records.errors import UsageError, unknown_name
from parity.records.profiles import split_row_name


@dataclass(frozen=True)
class Spec:
    kind: str
    variant: str | None = None
    source: str | None = None
    played_as: str | None = None  # In the row that `--as` adds for a device.


@cache
def kinds() -> list[str]:
    """The kinds of target, which are the names of this package's subpackages."""
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]


def parse_spec(text: str) -> Spec:
    target, played_as = split_row_name(text.strip())
    match = re.fullmatch(r"([^:@]+)(?::([^:@]+))?(?:@([^\0]+))?", target)
    if match is None:
        raise UsageError(f"'{text}' is no target. Write KIND[:VARIANT][@SOURCE], such as web:jsep@1.24.3.")
    kind, variant, source = match.groups()
    if kind.lower() not in kinds():
        raise unknown_name("target", kind, kinds())
    return Spec(kind.lower(), variant and variant.lower(), source, played_as)
