"""What a model needs of a device, held against what WebGPU guarantees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from parity.records.jobs import Event
from parity.records.limits import size_text
from parity.records.lists import first_few
from parity.records.profiles import BINDING_SIZE, BUFFER_SIZE, FLOAT16, MINIMUM, STORAGE_BUFFERS, built_in, guaranteed
from parity.records.results import Finding, Needs, Severity

_SEE_IT = f"See it fail, and at which node, with --as {MINIMUM}"


def needs_in(events: Iterable[Event], *, divides_concat: bool) -> Needs | None:
    """What a page measured in a load and a run. None where nothing did, as natively.

    The C++ provider `divides_concat` to fit any device, so there a wide one needs no more than is guaranteed.
    """
    measured = [event.data for event in events if event.kind == "needs"]
    if not measured:
        return None
    buffers = [(count, shader) for each in measured for shader, count in each["storage_buffers"].items()]
    if divides_concat:
        least = guaranteed()[STORAGE_BUFFERS]
        buffers = [(min(count, least) if shader == "Concat" else count, shader) for count, shader in buffers]
    most_buffers, widest = max(buffers, default=(0, ""))
    return Needs(
        features=tuple(sorted({feature for each in measured for feature in each["features"]})),
        largest_buffer=max(each["largest_buffer"] for each in measured),
        largest_binding=max(each["largest_binding"] for each in measured),
        storage_buffers=most_buffers,
        peak_bytes=max(each["peak_bytes"] for each in measured),
        widest=widest,
    )


def past_the_guarantee(needs: Needs, *, binds_in_parts: bool) -> Iterator[Finding]:
    """For a model that works here. A build that `binds_in_parts` takes a buffer that is larger than a binding."""
    yield from _of_sizes(needs, binds_in_parts=binds_in_parts)
    least = guaranteed()[STORAGE_BUFFERS]
    if needs.storage_buffers > least:
        shader = f"One shader ({needs.widest})" if needs.widest else "One shader"
        need = f"{shader} binds {needs.storage_buffers} storage buffers, and WebGPU guarantees {least}."
        yield _finding("storage-buffers", "warning", need, STORAGE_BUFFERS, needs.storage_buffers)
    if FLOAT16 in needs.features:
        message = "It needs float16 in shaders, which WebGPU does not guarantee."
        yield Finding(FLOAT16, "info", message, _SEE_IT)


def _of_sizes(needs: Needs, *, binds_in_parts: bool) -> Iterator[Finding]:
    buffer = guaranteed()[BUFFER_SIZE]
    binding = guaranteed()[BINDING_SIZE]
    if needs.largest_binding > binding and not binds_in_parts:
        need = f"It binds {size_text(needs.largest_binding)} at once, and WebGPU guarantees {size_text(binding)}."
        yield _finding("buffer-limit", "warning", need, BINDING_SIZE, needs.largest_binding)
    elif needs.largest_buffer > buffer:
        need = f"It needs a buffer of {size_text(needs.largest_buffer)}, and WebGPU guarantees {size_text(buffer)}."
        yield _finding("buffer-limit", "warning", need, BUFFER_SIZE, needs.largest_buffer)
    elif needs.largest_buffer > binding and binds_in_parts:
        message = (
            f"A buffer has {size_text(needs.largest_buffer)}, and WebGPU guarantees bindings of {size_text(binding)}. "
            "This build then binds it in parts, which not every kernel can."
        )
        yield Finding("buffer-limit", "info", message, f"Try that with --as {MINIMUM}")


def _finding(code: str, severity: Severity, need: str, limit: str, amount: int) -> Finding:
    weaker = [name for name, profile in built_in().items() if profile.limits.get(limit, amount) < amount]
    return Finding(code, severity, f"{need} It would fail as {first_few(weaker, len(weaker))}.", _SEE_IT)
