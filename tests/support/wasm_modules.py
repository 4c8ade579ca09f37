"""Small wasm modules, put together byte by byte."""

HEADER = b"\0asm\x01\0\0\0"
WEBGPU_STRINGS = b"\0core/providers/cpu/math.cc\0core/providers/webgpu/webgpu_context.cc\x001.24.3\0"


def number(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def sized(content):
    return number(len(content)) + content


def section(kind, *items):
    return bytes([kind]) + sized(number(len(items)) + b"".join(items))


def module(strings=WEBGPU_STRINGS, *, shared=False, code=b""):
    """A valid module with one function, and `strings` in its memory."""
    return b"".join(
        [
            HEADER,
            section(1, b"\x60\0\0"),
            section(3, b"\0"),
            section(5, b"\x03\x01\x01" if shared else b"\0\x01"),
            section(7, sized(b"main") + b"\0\0"),
            bytes([12]) + sized(number(1)),
            section(10, sized(b"\0" + code + b"\x0b")),
            section(11, b"\0\x41\0\x0b" + sized(strings)),
        ]
    )
