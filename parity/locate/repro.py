"""Reproductions: a case folder, with the target's own script or page that needs nothing of this project."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.graph import derive
from parity.graph.inline import own_name
from parity.locate.oracle import Oracle
from parity.locate.suspect import SuspectNode
from parity.model import dtypes
from parity.model.cases import write_data_set
from parity.model.model import Model
from parity.records.errors import UsageError
from parity.records.files import write_atomically
from parity.records.jobs import Tensors
from parity.records.limits import MAX_MODEL_FILE_BYTES
from parity.records.results import Culprit
from parity.targets.snippets import write_reproduction


def node_alone(oracle: Oracle, model: Model, suspect: SuspectNode) -> derive.ModelWithFeeds:
    """The node as a model whose outputs have their types, as ONNX's checker wants."""
    with oracle.reference.of(model) as reference:
        outputs = suspect.expected or reference.replay([suspect.node], suspect.inputs)
    part = derive.cut_out(model, [suspect.node], {**suspect.inputs, **outputs})
    alone = derive.expose(part.model, ())
    alone.proto.graph.node[0].name = own_name(suspect.node.name)
    return derive.ModelWithFeeds(alone, part.feeds)


def save(oracle: Oracle, into: Path, model: Model, sequence: Sequence[Tensors], culprit: Culprit) -> Path:
    """Saves what the oracle has found to fail, on the last of the inputs. Raises UsageError or NoAnswerError."""
    if model.files.size >= MAX_MODEL_FILE_BYTES:
        raise UsageError("The model is too large to be one file.")
    model = derive.self_contained(model)
    data = model.proto.SerializeToString()
    sequence = [
        {spec.name: feeds[spec.name] for spec in (*model.inputs, *model.overridable) if spec.name in feeds}
        for feeds in sequence
    ]
    with oracle.reference.of(model) as reference:
        runs = [{"input": feeds, "output": reference.run(model, feeds) or {}} for feeds in sequence]
    folder = into / _folder_name(data, sequence, culprit)
    write_atomically(folder / "model.onnx", data)
    for number, run in enumerate(runs):
        write_data_set(folder, number, **run)
    values = {
        "culprit": culprit,
        "runs": [
            {kind: _listed(number, kind, tensors) for kind, tensors in run.items()} for number, run in enumerate(runs)
        ],
        "options": replace(oracle.session, placement=False),
        "node_count": len(model.nodes),
        "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.proto.opset_import},
    }
    write_reproduction(oracle.target, folder, values)
    return folder


def _folder_name(model: bytes, sequence: Sequence[Tensors], culprit: Culprit) -> str:
    """A name that goes by content, so that no earlier reproduction is ever written over by another."""
    digest = hashlib.sha256(model + culprit.target.encode())
    for feeds in sequence:
        for array in feeds.values():
            digest.update(dtypes.to_raw(array))
    label = re.sub(r"[^A-Za-z0-9.]+", "_", f"{culprit.node[-48:]} {culprit.target[:24]}").strip("_.")
    return f"{label}_{digest.hexdigest()[:6]}"


def _listed(number: int, kind: str, tensors: Tensors) -> list[dict[str, object]]:
    """The tensors' files, for the page. It finds the raw data at each file's end."""
    return [
        {
            "name": name,
            "file": f"test_data_set_{number}/{kind}_{index}.pb",
            "type": array.dtype.name,
            "dims": array.shape,
            "bytes": dtypes.to_raw(array).nbytes,
        }
        for index, (name, array) in enumerate(tensors.items())
    ]
