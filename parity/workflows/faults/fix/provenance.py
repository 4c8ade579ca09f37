"""What a written model says of itself, in `metadata_props`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from parity.graph import derive
from parity.model.model import Model
from parity.records.fixing import Rewrite
from parity.records.version import VERSION
from parity.targets.base import Target

_REWRITES = "parity.rewrites"
_PROVEN_ON = "parity.proven_on"
_VERSION = "parity.version"


def without_record(model: Model) -> Model:
    """What an earlier run proved is not proven of a changed model."""
    proto = derive.expose(model, ()).proto
    del proto.metadata_props[:]
    earlier = (_REWRITES, _PROVEN_ON, _VERSION)
    proto.metadata_props.extend(each for each in model.proto.metadata_props if each.key not in earlier)
    return Model(proto, model.weight_files)


def append_record(path: Path, old: Model, rewrites: Sequence[Rewrite], proven_on: Iterable[Target]) -> None:
    """Protobuf merges what follows a message into it, so the bytes that were checked stay as they are."""
    made = [{"node": each.node, "op": each.op, "rule": each.rule, "exact": each.exact} for each in rewrites]
    builds = [{"target": each.id, "adapter": each.adapter and each.adapter.description} for each in proven_on]
    record = onnx.ModelProto()
    record.metadata_props.add(key=_REWRITES, value=json.dumps([*_earlier_rewrites(old), *made]))
    record.metadata_props.add(key=_PROVEN_ON, value=json.dumps(builds))
    record.metadata_props.add(key=_VERSION, value=VERSION)
    with path.open("ab") as file:
        file.write(record.SerializeToString())


def _earlier_rewrites(model: Model) -> list[object]:
    text = next((each.value for each in model.proto.metadata_props if each.key == _REWRITES), "[]")
    try:
        earlier = json.loads(text)
    except ValueError:
        return [text]
    return earlier if isinstance(earlier, list) else [earlier]
