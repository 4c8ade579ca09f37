"""A reader of wasm modules that goes only as deep as `inspect` needs. Its time is linear in the file's size."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAGIC = b"\0asm"
_CUSTOM, _IMPORT, _FUNCTION, _MEMORY, _EXPORT, _CODE, _DATA, _DATA_COUNT, _LAST_SECTION = 0, 2, 3, 5, 7, 10, 11, 12, 13
_V128 = 0x7B
_REFERENCE_PREFIXES = (0x63, 0x64)
_INDEX = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# asyncify_start_unwind, which keeps its shape when names are minified: state = 1; data = argument; if data[0] >
# data[1], trap. The loads are 64 bits wide in a 64-bit module.
_START_UNWIND = re.compile(
    rb"\x00\x41\x01\x24%b\x20\x00\x24(%b)\x23\1[\x28\x29][\x02\x03]\x00\x23\1[\x28\x29][\x02\x03][\x04\x08][\x4b\x56]"
    rb"\x04\x40\x00\x0b" % (_INDEX, _INDEX)
)
# v128.load of a local, soon followed by v128.store: how a compiler copies 16 bytes, with no local of that type.
_VECTOR_COPY = re.compile(rb"\x20[\x00-\x7f]\xfd\x00[\x00-\x04]%b\xfd\x0b[\x00-\x04]" % _INDEX)


class WasmError(ValueError):
    """Says what is wrong, in words that follow the file's name."""


@dataclass(frozen=True)
class Module:
    imports: tuple[str, ...]
    exports: tuple[str, ...]
    shared_memory: bool
    asyncify: bool
    simd: bool
    data: bytes  # The data section, where the strings are.


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def take(self, count: int) -> memoryview:
        if count > self.left:
            raise WasmError("is cut short or damaged: a part of it is longer than what is left")
        self._position += count
        return self._data[self._position - count : self._position]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise WasmError("is damaged: a number in it never ends")

    def sized(self) -> memoryview:
        return self.take(self.number())

    def name(self) -> str:
        return str(self.sized(), "utf-8", "replace")

    def items(self) -> range:
        """Each item takes a byte at least, so a loop over a false count soon fails."""
        return range(self.number() if self.left else 0)

    def value_type(self) -> int:
        kind = self.byte()
        if kind in _REFERENCE_PREFIXES:
            self.number()
        return kind

    def limits_are_shared(self) -> bool:
        flags = self.byte()
        for _ in range(1 + (flags & 1) + (flags >> 3 & 1)):
            self.number()
        return bool(flags & 2)


def read_module(data: bytes) -> Module:
    if not data.startswith(MAGIC):
        raise WasmError("is not a wasm file" + ": it is an HTML or XML page" * data[:64].lstrip().startswith(b"<"))
    reader = _Reader(memoryview(data))
    if bytes(reader.take(8)[4:]) != b"\x01\0\0\0":
        raise WasmError("is not a wasm module of version 1")
    sections = dict(_sections(reader))

    def section(number: int) -> _Reader:
        return _Reader(sections.get(number, memoryview(b"")))

    for promise, body in ((_FUNCTION, _CODE), (_DATA_COUNT, _DATA)):
        if promise in sections and len(section(promise).items()[: 2**32]) != len(section(body).items()[: 2**32]):
            raise WasmError("is cut short or damaged: it announces code or data that is not there")
    imports = list(_imports(section(_IMPORT)))
    exports = tuple(_exports(section(_EXPORT)))
    memories, code = section(_MEMORY), sections.get(_CODE, b"")
    shared = [memories.limits_are_shared() for _ in memories.items()] + [is_shared for _, is_shared in imports]
    return Module(
        imports=tuple(name for name, _ in imports),
        exports=exports,
        shared_memory=any(shared),
        asyncify="asyncify_start_unwind" in exports or _START_UNWIND.search(code) is not None,
        simd=_has_vector_local(section(_CODE)) or _VECTOR_COPY.search(code) is not None,
        data=bytes(sections.get(_DATA, b"")),
    )


def _sections(reader: _Reader) -> Iterator[tuple[int, memoryview]]:
    while reader.left:
        number = reader.byte()
        if number > _LAST_SECTION:
            raise WasmError(f"is damaged: it has a section of the unknown kind {number}")
        content = reader.sized()
        if number == _CUSTOM:
            _Reader(content).name()
        else:
            yield number, content


def _imports(reader: _Reader) -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it is a shared memory."""
    for _ in reader.items():
        _module, name, kind = reader.name(), reader.name(), reader.byte()
        if kind > 4:
            raise WasmError(f"is damaged: it has an import of the unknown kind {kind}")
        if kind in (1, 3, 4):  # A table, a global or a tag.
            reader.value_type()
        if kind in (1, 2):
            yield name, reader.limits_are_shared() and kind == 2
        else:
            reader.number()
            yield name, False


def _exports(reader: _Reader) -> Iterator[str]:
    for _ in reader.items():
        yield reader.name()
        reader.byte()
        reader.number()


def _has_vector_local(code: _Reader) -> bool:
    for _ in code.items():
        body = _Reader(code.sized())
        for _ in body.items():
            body.number()
            if body.value_type() == _V128:
                return True
    return False
