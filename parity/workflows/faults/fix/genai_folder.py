"""A model for onnxruntime-genai is a folder, so `fix` writes a whole one: the new graph, and all that describes it."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from parity.model import hub
from parity.model.descriptions import read_json
from parity.model.export_names import is_model
from parity.model.genai_config import DECODER, GenaiConfig
from parity.model.model import Model
from parity.records import file_list
from parity.records.errors import UsageError
from parity.records.files import same_file
from parity.records.genai import CONFIG
from parity.records.jobs import Case

ONLY_THE_GRAPH = f"Only the graph was written. With a folder as --out, it gets its {CONFIG} and tokenizer too."


@dataclass(frozen=True)
class NewFolder:
    model_file: Path
    copies: dict[Path, Path]  # The source of each other file.

    def complete(self) -> None:
        try:
            for path, source in self.copies.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, path)
        except OSError as error:
            raise UsageError(f"Cannot write {error.filename}: {error.strerror}.") from error


def new_folder(case: Case, model: Model, out: str | os.PathLike[str]) -> NewFolder | None:
    """None unless the model has a config and `out` is no model's file. Raises where another model would be lost."""
    if model.genai is None or is_model(os.fspath(out)):
        return None
    source = model.genai.path.parent
    folder = Path(out)
    if same_file(folder, source):
        raise UsageError(f"{out} is the model's own folder, and fix never changes its input. Give --out another name.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"Cannot write the folder {out}: it is a file.")
    if case.name.startswith(hub.PREFIX) and (name := hub.parse(case.name)):
        hub.descriptions(name)
    copies = {folder / each.name: each for each in _companions(model, model.genai)}
    for path, own in copies.items():
        if path.exists() and not (path.is_file() and filecmp.cmp(path, own, shallow=False)):
            raise UsageError(f"{path} is not this model's, and would be lost. Give --out another folder.")
        file_list.reads(own, "a file that describes the model")
        file_list.writes(path, "--out")
    return NewFolder(folder / model.genai.parts[DECODER], copies)


def _companions(model: Model, config: GenaiConfig) -> list[Path]:
    """Each file beside the decoder but its weights and other exports. The other parts of the model are among them."""
    folder = config.path.parent
    other_parts = tuple(file for part, file in config.parts.items() if part != DECODER)
    graphs = tuple(each.name for each in folder.iterdir() if is_model(each))
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith(".") and path.name not in model.weight_files
        if path.name.startswith(other_parts) or not path.name.startswith(graphs)
    ]


def describe_version(model: Model, path: Path) -> None:
    """Writes a config beside a new version of the model, so that it is checked with the same options and targets."""
    if model.genai:
        config = read_json(model.genai.path)
        config["model"][DECODER]["filename"] = path.name
        path.with_name(CONFIG).write_text(json.dumps(config))
