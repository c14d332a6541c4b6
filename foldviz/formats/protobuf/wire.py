"""Walking protobuf's wire format, to find large payloads without parsing or copying them."""

from collections.abc import Iterator
from mmap import mmap

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
Buffer = bytes | mmap


class WireError(ValueError):
    """The bytes are no protobuf message, or end in the middle of one."""


def fields(buffer: Buffer, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Yield each field's number and wire type, and where it starts, where its value starts, and where it ends."""
    try:
        while start < end:
            key, value = varint(buffer, start)
            kind = key & 7
            if kind == BYTES:
                length, value = varint(buffer, value)
                stop = value + length
            elif kind == VARINT:
                stop = varint(buffer, value)[1]
            elif kind in (FIXED32, FIXED64):
                stop = value + (4 if kind == FIXED32 else 8)
            else:
                raise WireError(f"it is damaged at byte {start:,}")
            if stop > end:
                raise WireError(f"it ends {stop - end:,} bytes too soon")
            yield key >> 3, kind, start, value, stop
            start = stop
    except IndexError as error:
        raise WireError("it ends too soon") from error


def varint(buffer: Buffer, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = buffer[position]
    if value < 0x80:
        return value, position + 1
    value = 0
    for index in range(10):
        byte = buffer[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise WireError(f"it is damaged at byte {position:,}")


def prefix(number: int, length: int) -> bytes:
    """What goes ahead of a field that holds `length` bytes."""
    encoded = bytearray()
    for value in (number << 3 | BYTES, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
