"""Calibration data as one array for each input, with the samples along the first axis."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.arrays import HeldArray, StoredArray, archive_arrays, filled
from graphpress.data.inputs import GraphInputs, Stream, Where, fits, spelled
from graphpress.graph.session import Feeds

Stack = StoredArray | HeldArray


class _Column(NamedTuple):
    """The values of one input, one for each call of the graph."""

    length: int | None  # None: the same value for every call.
    values: Callable[[], Iterable[np.ndarray]]
    filler: int = 0


def stored_arrays(path: Path, inputs: GraphInputs) -> dict[str, StoredArray]:
    """The arrays of a .npz or .npy file, by input name."""
    if path.suffix.lower() != ".npz":
        return {inputs.sole(path): StoredArray(path)}
    arrays = inputs.by_name(archive_arrays(path))
    inputs.check_names(path, list(arrays))
    return arrays


def held_arrays(where: str, source: object, inputs: GraphInputs) -> dict[str, HeldArray]:
    """A dict of arrays, or a lone array, by input name."""
    if isinstance(source, Mapping):
        values = inputs.by_name(source)
        inputs.check_names(where, list(values))
    else:
        values = {inputs.sole(where, "give a dict keyed by input name"): source}
    return {name: HeldArray(inputs.to_array(where, name, values[name])) for name in values}


def stack_stream(where: Where, stacks: Mapping[str, Stack], inputs: GraphInputs) -> Stream:
    columns = {name: _column(where, name, stack, inputs) for name, stack in stacks.items()}
    counts = {name: each.length for name, each in columns.items() if each.length is not None}
    fillers = {columns[name].filler for name in counts}
    if len(set(counts.values())) > 1 or len(fillers) > 1:
        sizes = {name: stacks[name].shape[0] for name in counts}
        raise InputError(f"{where} must have as many samples for each input, but has {sizes}")

    def read(wanted: Iterable[bool]) -> Iterator[Feeds]:
        streams = [column.values() for column in columns.values()]
        for values in itertools.compress(zip(*streams, strict=False), wanted):
            yield dict(zip(columns, values, strict=True))

    return Stream(list(columns), next(iter(counts.values()), 1), read, filler=sum(fillers))


def _column(where: Where, name: str, array: Stack, inputs: GraphInputs) -> _Column:
    inputs.check_type(where, name, array.dtype)
    shape = inputs.specs[name].shape
    if not array.shape and not shape:
        return _Column(None, lambda: itertools.repeat(array.whole()))
    if shape is None and inputs.is_string(name):
        shape = array.shape[1:]  # Decoders take one file's bytes, not a batch.
    if shape is not None and fits(array.shape[1:], shape) and array.shape:
        return _Column(array.shape[0], lambda: (rows[0, ...] for rows in array.batches(1)))
    if shape is None or (array.shape and shape and fits(array.shape[1:], shape[1:])):
        batch = (shape[0] if shape else None) or 1
        if not 0 < array.shape[0] < batch or inputs.has_batches_of(batch):
            return _Column(
                math.ceil(array.shape[0] / batch),
                lambda: (filled(rows, batch) for rows in array.batches(batch)),
                -array.shape[0] % batch,
            )
    raise InputError(
        f"{where} has shape {list(array.shape)} for {name!r}, which takes {spelled(shape)}: "
        "stack inputs of that shape along the first axis"
    )
