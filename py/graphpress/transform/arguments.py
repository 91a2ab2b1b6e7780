"""How a transform declares its arguments, and how their text is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

_TYPE_ALIASES = {"float": "float32", "half": "float16", "double": "float64"}
_TYPES = {
    *_TYPE_ALIASES.values(),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bfloat16", "bool", "string", "complex64", "complex128"),
    *("qint8", "quint8", "qint16", "quint16", "qint32"),
}


class Kind(NamedTuple):
    description: str
    read: Callable[[str], Any]  # Raises ValueError or KeyError.


def _checked(read: Callable[[str], Any], test: Callable[[Any], bool]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        if not test(value := read(text)):
            raise ValueError(text)
        return value

    return checked


def _shape(text: str) -> tuple[int | None, ...]:
    sizes = [int(size.replace("?", "-1")) for size in text.split(",")] if text.strip() else []
    if any(not -1 <= size < 2**31 for size in sizes):
        raise ValueError(text)
    return tuple(None if size == -1 else size for size in sizes)


def whole_number(least: int) -> Kind:
    return Kind(f"a whole number from {least} up", _checked(int, lambda n: least <= n < 2**63))


TEXT = Kind("text", str)
NAME = Kind("a name", _checked(str.strip, bool))
NUMBER = Kind("a number", _checked(float, math.isfinite))
NUMBERS = Kind('numbers such as "0.5,0.5,0.5"', lambda t: tuple(map(NUMBER.read, t.split(","))))
PERCENTAGE = Kind("a number from 0 to below 100", _checked(float, lambda share: 0 <= share < 100))
BOOLEAN = Kind(
    "true or false", lambda t: {"true": True, "1": True, "false": False, "0": False}[t.lower()]
)
SHAPE = Kind('sizes such as "1,224,224,3", with -1 for any', _shape)
TYPE = Kind(
    "a type such as float, int32, uint8 or string",
    _checked(lambda text: _TYPE_ALIASES.get(text, text), _TYPES.__contains__),
)


@dataclass(frozen=True)
class Argument:
    name: str
    kind: Kind
    default: str | None = None  # As a user would write it.
    required: bool = False
    repeated: bool = False

    def __str__(self) -> str:
        default = "" if self.default is None else "=" + (self.default or '""')
        return f"{self.name}{'+' * self.repeated}{'*' * self.required}{default}"
