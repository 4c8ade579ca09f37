"""Saves recorded calls as cases: a folder for each stage, with a data set for each step."""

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
from parity.workflows.pipelines.function.trace import Call, stages_of

_MARKER_FILE = "stage.json"  # Only a folder that has it is ever replaced.


def save_calls(calls: Sequence[Call], folder: Path) -> str:
    """Save the calls below `folder`, and return a note for the report."""
    case_folders = folders_of(stages_of(calls), folder)
    for stage, case_folder in case_folders.items():
        _require_replaceable(case_folder, stage)
        file_list.replaces(case_folder, "--save")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stage, case_folder in case_folders.items():
            _replace_case(case_folder, stage, [call for call in calls if call.stage is stage])
    except OSError as error:
        raise UsageError(f"Cannot save to {folder}: {error.strerror}.") from error
    return (
        f"Saved {plural(len(calls), 'call')} as {plural(len(case_folders), 'case')}, weights included: "
        f"parity check {shlex.quote(str(folder))}"
    )


def folders_of(stages: Sequence[Stage], folder: Path) -> dict[Stage, Path]:
    """Give each stage a folder whose name is safe, and unique even on a disk that ignores case."""
    case_folders = {}
    taken = set()
    for stage in stages:
        without_suffix = re.sub(r"\.(onnx|ort)\b", "", stage.name)
        name = re.sub(r"[^\w.-]+", "-", without_suffix).strip(".-") or "stage"
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        case_folders[stage] = folder / name
    return case_folders


def _require_replaceable(case_folder: Path, stage: Stage) -> None:
    holds_the_model = isinstance(stage.source, Path) and stage.source.resolve().is_relative_to(case_folder.resolve())
    is_foreign = case_folder.exists() and not (case_folder / _MARKER_FILE).is_file()
    if holds_the_model or is_foreign:
        raise UsageError(f"Cannot save to {case_folder}: it holds something else. Pick another folder.")


def _replace_case(case_folder: Path, stage: Stage, calls: Sequence[Call]) -> None:
    """Write the case beside its place and then move it in, so that a failed write leaves the earlier one whole."""
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=case_folder.parent) as scratch:
        draft = Path(scratch, "new")
        _write_case(draft, stage, calls)
        if case_folder.exists():
            case_folder.rename(Path(scratch, "old"))
        draft.rename(case_folder)


def _write_case(case_folder: Path, stage: Stage, calls: Sequence[Call]) -> None:
    case_folder.mkdir()
    model = stage.model
    write_model(case_folder, stage.source, model)
    input_names = [spec.name for spec in (*model.inputs, *model.overridable)]
    for call in calls:
        feeds = {name: call.feeds[name] for name in input_names if name in call.feeds}
        write_data_set(case_folder, call.step - 1, input=feeds, output=call.run.outputs or {})
    marker = {"stage": stage.name, "device": stage.device}
    (case_folder / _MARKER_FILE).write_text(json.dumps(marker) + "\n", "utf-8")
