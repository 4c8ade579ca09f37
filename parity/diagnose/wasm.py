"""A reader of wasm modules that goes only as deep as `inspect` needs. Its time is linear in the file's size."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAGIC = b"\0asm"

# Section numbers.
_CUSTOM = 0
_IMPORT = 2
_FUNCTION = 3
_MEMORY = 5
_EXPORT = 7
_CODE = 10
_DATA = 11
_DATA_COUNT = 12
_LAST_SECTION = 13

# Kinds of import. A function is 0.
_TABLE_IMPORT = 1
_MEMORY_IMPORT = 2
_GLOBAL_IMPORT = 3
_TAG_IMPORT = 4

# Flags of a table's or memory's limits.
_HAS_MAXIMUM = 1
_SHARED = 2
_HAS_PAGE_SIZE = 8

# Opcodes.
_BR_TABLE = 0x0E
_TRY_TABLE = 0x1F
_SIMD = 0xFD

_REFERENCE_PREFIXES = (0x63, 0x64)  # Value types that a heap type follows.
_NUMBER = rb"[\x80-\xff]{0,9}+[\x00-\x7f]"  # One LEB128 number, written N in the pattern of instructions.
# Each of Asyncify's control functions sets a global, and then traps if data[0] > data[1]. That shape outlives minified
# names. The loads are 64 bits wide in a 64-bit module.
_ASYNCIFY_CHECK = re.compile(
    rb"\x24%b\x23(%b)[\x28\x29][\x02\x03]\x00\x23\1[\x28\x29][\x02\x03][\x04\x08][\x4b\x56]\x04\x40\x00\x0b"
    % (_NUMBER, _NUMBER)
)
# A run of instructions, by the operands that they take. It stops at SIMD, and at the two that hold a list.
_INSTRUCTIONS = re.compile(
    rb"""(?:
        [\x02-\x04\x06-\x09\x0c\x0d\x10\x12\x14\x15\x18\x20-\x26\x3f-\x42\xd0\xd2\xd5\xd6] N
      | [\x00\x01\x05\x0a\x0b\x0f\x19-\x1b\x45-\xc4\xd1\xd3\xd4]
      | [\x11\x13\x1c\x28-\x3e] N N
      | \x43 .{4} | \x44 .{8}
      | \xfc (?: [\x00-\x07] | [\x08\x0a\x0c\x0e] N N | [\x09\x0b\x0d\x0f-\x11] N )
      | \xfe (?: \x03 . | . N N )
    )*+""".replace(b"N", _NUMBER),
    re.DOTALL | re.VERBOSE,
)


class WasmError(ValueError):
    """A file is no valid wasm module. The message is worded to follow the file's name."""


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
        self._data = data
        self._position = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def take(self, count: int) -> memoryview:
        if count > self.left:
            raise WasmError("is cut short or damaged: a part of it is longer than what is left")
        self._position += count
        return self._data[self._position - count : self._position]

    def skip(self, pattern: re.Pattern[bytes]) -> bool:
        """Moves past what the pattern matches, and returns whether any bytes are left."""
        if match := pattern.match(self._data, self._position):
            self._position = match.end()
        return self.left > 0

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self) -> int:
        """Reads an unsigned LEB128 number."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise WasmError("is damaged: a number in it never ends")

    def sized(self) -> memoryview:
        """Reads a length, and then that many bytes."""
        return self.take(self.number())

    def name(self) -> str:
        return str(self.sized(), "utf-8", "replace")

    def items(self) -> range:
        """Reads the length of a vector. An item takes at least a byte, so a loop over a false one soon fails."""
        return range(self.number() if self.left else 0)

    def value_type(self) -> int:
        kind = self.byte()
        if kind in _REFERENCE_PREFIXES:
            self.number()
        return kind

    def limits_are_shared(self) -> bool:
        """Reads the limits of a table or memory, and returns whether it is shared between threads."""
        flags = self.byte()
        self.number()  # The minimum.
        if flags & _HAS_MAXIMUM:
            self.number()
        if flags & _HAS_PAGE_SIZE:
            self.number()
        return bool(flags & _SHARED)


def read_module(data: bytes) -> Module:
    if not data.startswith(MAGIC):
        is_markup = data[:64].lstrip().startswith(b"<")
        raise WasmError("is not a wasm file: it is an HTML or XML page" if is_markup else "is not a wasm file")
    reader = _Reader(memoryview(data))
    if bytes(reader.take(8)[4:]) != b"\x01\0\0\0":
        raise WasmError("is not a wasm module of version 1")
    sections = dict(_sections(reader))

    def section(number: int) -> _Reader:
        return _Reader(sections.get(number, memoryview(b"")))

    def item_count(number: int) -> int:
        return min(section(number).items().stop, 2**32)

    for declaring, defining in ((_FUNCTION, _CODE), (_DATA_COUNT, _DATA)):
        if declaring in sections and item_count(declaring) != item_count(defining):
            raise WasmError("is cut short or damaged: it announces code or data that is not there")
    imports = list(_imports(section(_IMPORT)))
    exports = tuple(_exports(section(_EXPORT)))
    memories = section(_MEMORY)
    code = sections.get(_CODE, b"")
    shared = [memories.limits_are_shared() for _ in memories.items()] + [is_shared for _, is_shared in imports]
    return Module(
        imports=tuple(name for name, _ in imports),
        exports=exports,
        shared_memory=any(shared),
        asyncify="asyncify_start_unwind" in exports or _ASYNCIFY_CHECK.search(code) is not None,
        simd=_uses_simd(section(_CODE)),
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
    """Each import's name, and whether it is a shared memory."""
    for _ in reader.items():
        reader.name()  # Of the module that it comes from.
        name = reader.name()
        kind = reader.byte()
        if kind > _TAG_IMPORT:
            raise WasmError(f"is damaged: it has an import of the unknown kind {kind}")
        if kind in (_TABLE_IMPORT, _GLOBAL_IMPORT, _TAG_IMPORT):
            reader.value_type()
        if kind in (_TABLE_IMPORT, _MEMORY_IMPORT):
            yield name, reader.limits_are_shared() and kind == _MEMORY_IMPORT
        else:
            reader.number()
            yield name, False


def _exports(reader: _Reader) -> Iterator[str]:
    for _ in reader.items():
        yield reader.name()
        reader.byte()
        reader.number()


def _uses_simd(code: _Reader) -> bool:
    bodies = (code.sized() for _ in code.items())
    return any(_SIMD in bytes(body) and _reaches_simd(_Reader(body)) for body in bodies)


def _reaches_simd(body: _Reader) -> bool:
    """True if a function has a SIMD instruction. Its prefix also occurs in numbers, so each is decoded."""
    for _ in body.items():
        body.number()
        body.value_type()
    while body.skip(_INSTRUCTIONS):
        opcode = body.byte()
        if opcode == _BR_TABLE:
            for _ in range(body.number() + 1):
                body.number()
        elif opcode == _TRY_TABLE:
            body.number()
            for _ in body.items():
                catches_a_tag = body.byte() < 2
                if catches_a_tag:
                    body.number()
                body.number()  # The label.
        else:
            return opcode == _SIMD
    return False
