"""A worker's answers, as records."""

from __future__ import annotations

from parity.records.jobs import Event, Loaded, PlacedNode, Run, Tensors, TensorSpec
from parity.targets.frames import wire


def as_loaded(reply: wire.Frame) -> Loaded:
    nodes = reply.header.get("nodes")
    return Loaded(
        events=_events(reply),
        ok=reply.header["ok"],
        inputs=_signature(reply, "inputs"),
        outputs=_signature(reply, "outputs"),
        nodes=None if nodes is None else tuple(PlacedNode(*node) for node in nodes),
        ms=reply.header.get("ms", 0.0),
        extra=reply.header.get("extra", {}),
    )


def as_run(reply: wire.Frame, loaded: Loaded, outputs: Tensors | None) -> Run:
    return Run(loaded, outputs, _events(reply), reply.header.get("ms"), reply.header.get("extra", {}))


def _events(reply: wire.Frame) -> tuple[Event, ...]:
    return tuple(Event(**event) for event in reply.header.get("events", ()))


def _signature(reply: wire.Frame, side: str) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(each["name"], each["dtype"], None if each["shape"] is None else tuple(each["shape"]))
        for each in reply.header.get(side, ())
    )
