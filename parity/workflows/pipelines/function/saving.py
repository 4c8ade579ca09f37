"""Recorded calls as cases: a folder for each stage, with a data set for each step."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from parity.model.cases import write_data_set, write_model
from parity.records import file_list
from parity.records.errors import UsageError
from parity.report.wording import plural
from parity.workflows.pipelines.function.stages import Stage
from parity.workflows.pipelines.function.trace import Call

_MARK = "stage.json"  # Only a folder that has it is ever replaced.


def save_calls(calls: Sequence[Call], folder: Path) -> str:
    """Gives a note for the report."""
    homes = _homes(list(dict.fromkeys(call.stage for call in calls)), folder)
    for stage, home in homes.items():
        holds_model = isinstance(stage.source, Path) and stage.source.resolve().is_relative_to(home.resolve())
        if holds_model or (home.exists() and not (home / _MARK).is_file()):
            raise UsageError(f"Cannot save to {home}: it holds something else. Pick another folder.")
        file_list.replaces(home, "--save")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stage, home in homes.items():
            with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
                _write(Path(scratch, "new"), stage, [call for call in calls if call.stage is stage])
                if home.exists():
                    home.rename(Path(scratch, "old"))
                Path(scratch, "new").rename(home)
    except OSError as error:
        raise UsageError(f"Cannot save to {folder}: {error.strerror}.") from error
    return (
        f"Saved {plural(len(calls), 'call')} as {plural(len(homes), 'case')}, weights included: "
        f"parity check {shlex.quote(str(folder))}"
    )


def _homes(stages: Sequence[Stage], folder: Path) -> dict[Stage, Path]:
    names: dict[Stage, str] = {}
    for stage in stages:
        name = re.sub(r"[^\w.-]+", "-", re.sub(r"\.(onnx|ort)\b", "", stage.name)).strip(".-") or "stage"
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[stage] = name
    return {stage: folder / name for stage, name in names.items()}


def _write(home: Path, stage: Stage, calls: Sequence[Call]) -> None:
    home.mkdir()
    model = stage.model
    write_model(home, stage.source, model)
    for call in calls:
        feeds = {s.name: call.feeds[s.name] for s in (*model.inputs, *model.overridable) if s.name in call.feeds}
        write_data_set(home, call.step - 1, input=feeds, output=call.run.outputs or {})
    (home / _MARK).write_text(json.dumps({"stage": stage.name, "device": stage.device}) + "\n", "utf-8")
