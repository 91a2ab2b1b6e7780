"""Turns the arguments of a call into one checked array for each input."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphpress.base.errors import InputError


class TensorSpec(NamedTuple):
    dtype: np.dtype
    shape: tuple[int | None, ...] | None  # None stands for any size, or for any rank.

    def fits(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True))
        )


def in_order(
    keys: Collection[str], arrays: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """One value for each key. As with Keras, several inputs may also come in one dict or list."""
    if len(arrays) == 1 and type(only := arrays[0]) is not np.ndarray:
        if type(only) is dict or isinstance(only, Mapping):  # The first test is the quick one.
            arrays, named = (), {**only, **named}
        elif not named and len(keys) != 1 and isinstance(only, list | tuple):
            arrays = tuple(only)
    if len(arrays) + len(named) == len(keys):
        if not named:
            return arrays
        try:
            return (*arrays, *map(named.__getitem__, list(keys)[len(arrays) :]))
        except KeyError:
            pass
    given = f"{len(arrays)} by position and {list(named)} by name"
    raise InputError(f"give one array for each of {list(keys)}, not {given}")


def cast(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """None if the type cannot hold the values. A float type holds any real number, rounded."""
    try:
        array = np.asarray(value)
        is_float = dtype.kind == "f" or dtype.type.__name__ == "bfloat16"
        if dtype.kind == "c" or (is_float and array.dtype.kind not in "cOSU"):
            return array.astype(dtype)
        with np.errstate(invalid="ignore"):
            result = array.astype(dtype)
        if np.array_equal(result, array):
            return result
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        pass
    return None


class Input:
    """Checks what is given for one input, and lays it out as the engine reads it."""

    def __init__(self, key: str, spec: TensorSpec) -> None:
        self._key, self._spec, self._dtype = key, spec, spec.dtype
        self._checked_shape: tuple[int, ...] | None = None

    def convert(self, value: Any) -> np.ndarray:
        if type(value) is not np.ndarray or value.dtype != self._dtype:
            value = cast(value, self._dtype)
            if value is None:
                raise InputError(
                    f"the input {self._key!r} is {self._dtype}, which cannot hold what was given: "
                    "give an array of that type"
                )
        if value.shape != self._checked_shape:
            if not self._spec.fits(value.shape):
                raise InputError(
                    f"the input {self._key!r} has shape {self._spec.shape}, not {value.shape}: "
                    "reshape it, and include the batch axis"
                )
            self._checked_shape = value.shape
        flags = value.flags
        return value if flags.c_contiguous and flags.aligned else value.copy()
