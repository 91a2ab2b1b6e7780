"""Calibration data from a tf.data dataset or any other Python iterable."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.data.batching import Batcher, Item
from graphpress.data.image_inputs import ImageInput
from graphpress.data.images import ImageOptions
from graphpress.data.inputs import GraphInputs, Stream
from graphpress.data.spool import Spool
from graphpress.graph.session import in_one_line

# A source that does not tell its length counts as endless beyond either of these.
MOST_ITEMS = 100_000
MOST_BYTES = 4 * 2**30


def iterable_stream(
    where: str, source: Any, inputs: GraphInputs, options: ImageOptions | None
) -> Stream:
    batcher, spool = Batcher(inputs), Spool()
    image_readers: dict[str, Callable[[Image.Image], np.ndarray]] = {}

    def to_array(place: str, name: str, value: object) -> np.ndarray:
        """Pillow's images are read like those of a folder."""
        if not isinstance(value, Image.Image):
            return inputs.to_array(place, name, value)
        if name not in image_readers:
            if not (image_input := ImageInput(inputs, name)).layout:
                raise InputError(f"{place} is an image, which {name!r} does not take: give arrays")
            image_readers[name] = image_input.reader(where, options)
        return image_readers[name](value)

    for feeds in batcher.calls(_items(where, source, inputs, to_array)):
        spool.append(feeds)
    return Stream(batcher.names, spool.count, spool.read, bool(image_readers), batcher.filler)


def _items(
    where: str, source: Any, inputs: GraphInputs, to_array: Callable[[str, str, object], np.ndarray]
) -> Iterator[Item]:
    elements = _elements(where, source)
    try:
        length = len(source)
    except TypeError:
        length = None
    size = 0
    # Keras's iterators have a length, and then start over.
    for index, element in enumerate(itertools.islice(elements, length)):
        place = f"item {index} of {where}"
        values = _by_name(place, element, inputs)
        if not values.keys() <= inputs.specs.keys():
            inputs.check_names(place, list(values))
        item = {name: to_array(place, name, value) for name, value in values.items()}
        size += sum(
            sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes
            for array in item.values()
        )
        if length is None and (index >= MOST_ITEMS or size > MOST_BYTES):
            raise InputError(
                f"{where} has not ended after {MOST_ITEMS:,} items or {MOST_BYTES / 2**30:g} GiB: "
                "cut it short with itertools.islice or Dataset.take; about 100 samples are enough"
            )
        yield place, item


def _elements(where: str, source: Any) -> Iterator[Any]:
    if isinstance(source, tf.data.Dataset):
        if not tf.executing_eagerly():
            raise InputError(
                f"{where} cannot be read in graph mode: make and pass it with eager execution on, "
                "or give a generator of arrays"
            )
        if source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise InputError(f"{where} is infinite: end it with .take(100)")
        return _dataset_elements(where, source)
    try:
        return iter(source)
    except TypeError:
        raise InputError(
            f"the calibration data is of type {type(source).__name__}: give a path, an array, "
            "a dict of arrays, a dataset, an iterable, or a function that returns one"
        ) from None


def _dataset_elements(where: str, dataset: tf.data.Dataset) -> Iterator[Any]:
    with in_one_line(f"{where} cannot be read"):
        yield from dataset


def _by_name(where: str, element: Any, inputs: GraphInputs) -> dict[str, Any]:
    names = inputs.placeholders
    # Keras's (x, label) and (x, label, weight). The x of several inputs is itself a collection.
    is_tuple = isinstance(element, tuple) and 1 <= len(element) <= 3
    if is_tuple and (len(names) == 1 or isinstance(element[0], Mapping | list | tuple)):
        element = element[0]
    if isinstance(element, Mapping):
        return inputs.by_name(element)
    # For one input, a list that holds no arrays is the value itself, written out.
    if isinstance(element, list | tuple) and (
        len(inputs.required) != 1 or any(hasattr(each, "__array__") for each in element)
    ):
        if len(element) != len(names):
            raise InputError(
                f"{where} has {len(element)} values, but the graph's inputs are {names}: "
                "give one for each, in that order, and any label in a tuple (x, label)"
            )
        return dict(zip(names, element, strict=True))
    return {inputs.sole(where, "give a dict keyed by input name"): element}
