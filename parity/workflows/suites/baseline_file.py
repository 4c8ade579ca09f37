"""The baseline as a file: JSON with a line for each entry. Every release reads the files of all earlier ones."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parity.records.errors import UsageError
from parity.records.serial import field_types, from_plain, to_plain
from parity.records.status import Status

FORMAT = 1  # Goes up only with a change that older releases would misread. `parse` must then go on reading 1.
_OWN_KEYS = ("parity_baseline", "adapters", "known")
_FIELD_ORDER = (
    *("test", "name", "data_set", "spec", "status", "cause", "outputs"),
    *("culprits", "throws", "cpu_nodes", "culprit_kinds", "cpu_kinds"),
    *("case_path", "link"),
)
_WRITTEN_EVEN_IF_EMPTY = ("name", "data_set", "spec", "status", "link")
EntryKey = tuple[str, str, int, str]  # The test, the case's name, the data set and the spec.


@dataclass(frozen=True)
class BaselineEntry:
    """A known failure of one target on one data set."""

    name: str
    spec: str
    status: Status
    data_set: int = 0
    test: str = ""
    cause: str = ""  # The code of the finding behind an `error` or `untestable`.
    outputs: tuple[str, ...] = ()
    culprits: tuple[str, ...] = ()
    throws: tuple[str, ...] = ()  # Those of the culprits that throw.
    cpu_nodes: tuple[str, ...] = ()
    culprit_kinds: dict[str, str] = field(default_factory=dict)  # By node name. See baseline_nodes.py.
    cpu_kinds: dict[str, str] = field(default_factory=dict)
    case_path: str = ""  # From the baseline's folder.
    link: str = ""
    remarks: dict[str, Any] = field(default_factory=dict)  # Any other keys, which people may add.

    @property
    def key(self) -> EntryKey:
        return self.test, self.name, self.data_set, self.spec


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read the baseline {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise UsageError(f"The baseline {path} is not UTF-8. Save it as UTF-8.") from error


def parse(text: str, label: Path | str) -> dict[EntryKey, BaselineEntry]:
    if "\n<<<<<<< " in text:
        raise UsageError(f"The baseline {label} has an unresolved merge conflict.")
    try:
        data = json.loads(text)
    except ValueError as error:
        raise UsageError(f"The baseline {label} is not JSON: {error}.") from error
    if not isinstance(data, dict) or not isinstance(data.get("parity_baseline"), int):
        raise UsageError(f"{label} is not a baseline: it lacks the number `parity_baseline`.")
    if data["parity_baseline"] != FORMAT:
        raise UsageError(f"The baseline {label} has format {data['parity_baseline']!r}, which needs a newer parity.")
    if not isinstance(data.get("known"), list):
        raise UsageError(f"The baseline {label} is damaged: it lacks the list `known`.")
    entries: dict[EntryKey, BaselineEntry] = {}
    for number, item in enumerate(data["known"], 1):
        try:
            entry = _read_entry(item)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Entry {number} of the baseline {label} is damaged: {error}.") from error
        if entries.setdefault(entry.key, entry) != entry:
            raise UsageError(f"The baseline {label} has two entries for {entry.name} on {entry.spec}. Keep one.")
    return entries


def _read_entry(item: Any) -> BaselineEntry:
    if not isinstance(item, dict):
        raise TypeError("it is not an object")
    missing = [key for key in ("name", "spec", "status") if item.get(key) is None]
    if missing:
        raise ValueError(f"it lacks {', '.join(missing)}")
    own = field_types(BaselineEntry).keys() - {"remarks"}
    given = {key: value for key, value in item.items() if key in own and value is not None}
    remarks = {key: value for key, value in item.items() if key not in own}
    return from_plain(BaselineEntry, {**given, "remarks": remarks})


def adapters_in(text: str) -> dict[str, str]:
    """Return each target's adapter, from a text that `parse` has accepted. The files of early releases name none."""
    adapters = json.loads(text.strip() or "{}").get("adapters")
    return adapters if isinstance(adapters, dict) else {}


def render(entries: Iterable[BaselineEntry], adapters: Mapping[str, str], earlier: str = "") -> str:
    """Return the file's text. From its `earlier` text, keep the keys that people added and other targets' adapters."""
    added = {key: value for key, value in json.loads(earlier.strip() or "{}").items() if key not in _OWN_KEYS}
    all_adapters = {**adapters_in(earlier), **adapters}
    if all_adapters:
        added["adapters"] = dict(sorted(all_adapters.items()))
    remarks = "".join(f"\n  {json.dumps({key: value}, ensure_ascii=False)[1:-1]}," for key, value in added.items())
    lines = ",".join(f"\n    {_line(entry)}" for entry in sorted(entries, key=lambda entry: entry.key))
    return f'{{\n  "parity_baseline": {FORMAT},{remarks}\n  "known": [{lines}\n  ]\n}}\n'


def _line(entry: BaselineEntry) -> str:
    plain = to_plain(entry)
    shown = {key: plain[key] for key in _FIELD_ORDER if plain[key] or key in _WRITTEN_EVEN_IF_EMPTY}
    return json.dumps(shown | entry.remarks, ensure_ascii=False)
