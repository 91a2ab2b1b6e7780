"""JSON as TensorFlow Serving has it: with NaN, Infinity and -Infinity among the numbers."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson

from graphpress.base.errors import InputError


def read_object(body: bytes) -> dict[str, Any]:
    try:
        try:
            value = orjson.loads(body)
        except orjson.JSONDecodeError:  # It is several times as fast, but lacks those three words.
            value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError("the body must be a JSON object")
    return value


def write(value: dict[str, Any], arrays: Iterable[np.ndarray]) -> bytes:
    """`arrays` are all that `value` has parts of. orjson would write their NaN as null."""
    arrays = list(arrays)
    if any(array.dtype.kind == "c" for array in arrays):
        raise InputError("an output is complex, which JSON cannot hold: export its two parts")
    if all(np.isfinite(array).all() for array in arrays):
        return orjson.dumps(value, _to_list, orjson.OPT_SERIALIZE_NUMPY)
    return json.dumps(value, default=_to_list).encode()


def _to_list(array: np.ndarray) -> Any:
    return array.tolist()
