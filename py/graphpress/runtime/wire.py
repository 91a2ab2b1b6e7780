"""Reads protobuf's binary format, so that the runtime needs no protobuf package."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_MAX_FIELDS = 2_000_000  # Twice the nodes that a graph may have.


class DecodeError(Exception):
    """The bytes are truncated, or are not a message."""


class Message:
    """The fields of one message, by number. It copies no bytes, and reads children on demand."""

    def __init__(self, data: memoryview) -> None:
        self._delimited: dict[int, list[memoryview]] = {}
        self._integers: dict[int, int] = {}
        position = 0
        for _ in range(_MAX_FIELDS):
            if position == len(data):
                return
            tag, position = _varint(data, position)
            number, kind = tag >> 3, tag & 7
            if kind == _DELIMITED:
                size, position = _varint(data, position)
                self._delimited.setdefault(number, []).append(data[position : position + size])
                position += size
            elif kind == _VARINT:
                self._integers[number], position = _varint(data, position)
            elif kind in _FIXED_BYTES:
                position += _FIXED_BYTES[kind]
            else:
                break
            if not number or position > len(data):
                break
        raise DecodeError

    def has(self, number: int) -> bool:
        return number in self._delimited

    def integer(self, number: int) -> int:
        """As a signed int64."""
        value = self._integers.get(number, 0)
        return value - (value >> 63 << 64)

    def raw(self, number: int) -> memoryview:
        """A field that comes in several pieces stands for their concatenation."""
        pieces = self._delimited.get(number, [])
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def child(self, number: int) -> "Message":
        return Message(self.raw(number))

    def children(self, number: int) -> list["Message"]:
        return [Message(piece) for piece in self._delimited.get(number, [])]

    def map(self, number: int) -> dict[str, "Message"]:
        return {entry.string(1): entry.child(2) for entry in self.children(number)}

    def strings(self, number: int) -> list[str]:
        try:
            return [str(piece, "utf-8") for piece in self._delimited.get(number, [])]
        except UnicodeDecodeError:
            raise DecodeError from None

    def string(self, number: int) -> str:
        return (self.strings(number) or [""])[-1]

    def packed_integers(self, number: int) -> list[int]:
        data, position, values = self.raw(number), 0, []
        while position < len(data):
            value, position = _varint(data, position)
            values.append(value)
        return values


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """Returns the value, and the position after it."""
    value = shift = 0
    while position < len(data) and shift < 64:
        byte = data[position]
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
        shift += 7
    raise DecodeError
