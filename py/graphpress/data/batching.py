"""Cuts and joins items, each a sample or a batch of them, into calls of the graph."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.arrays import filled
from graphpress.data.inputs import GraphInputs, Stream, Where, fits, spelled
from graphpress.graph.session import Feeds

Item = tuple[Where, Feeds]


class Batcher:
    """One pass over the items."""

    def __init__(self, inputs: GraphInputs, one_sample_each: bool = False) -> None:
        self.names: list[str] = []
        self.filler = 0
        self._inputs = inputs
        self._batch_sizes: dict[str, int] = {}
        self._waiting: dict[str, list[np.ndarray]] = defaultdict(list)  # For a fixed batch size.
        # An input such as [?, ?, 3] may be a batch of sequences or a lone image. If each output
        # has one row whatever the input, the graph adds the batch axis itself.
        shapes = [inputs.specs[name].shape for name in inputs.outputs if name in inputs.specs]
        self._is_unbatched = one_sample_each or {shape[0] for shape in shapes if shape} == {1}

    def calls(self, items: Iterable[Item]) -> Iterator[Feeds]:
        """Samples that do not fill the last batch are repeated until they do."""
        count = 0
        where: Where = ""
        item: Feeds = {}
        for where, item in items:
            self._check_names(where, list(item))
            for feeds in self._calls_of(where, item):
                count += 1
                yield feeds
        if any(self._waiting.values()):
            yield self._last_call(where, item, is_only=not count)

    def _last_call(self, where: Where, item: Feeds, is_only: bool) -> Feeds:
        """Scalars come from the last item."""
        rest = {name: np.stack(rows) for name, rows in self._waiting.items() if rows}
        is_even = len({len(self._waiting[name]) for name in item if item[name].shape}) <= 1
        batches = dict(item)
        for name, rows in rest.items():
            size = self._batch_sizes[name]
            if not is_even or (is_only and not self._inputs.has_batches_of(size)):
                raise InputError(
                    f"{where} is the last, and leaves {len(rows)} samples for {name!r}, which "
                    f"takes {spelled(self._inputs.shape(name))}: give full batches"
                )
            batches[name], self.filler = filled(rows, size), size - len(rows)
        return batches

    def _check_names(self, where: Where, names: list[str]) -> None:
        if not self.names:
            self._inputs.check_names(where, names)
            self.names = names
        elif set(names) != set(self.names):
            raise InputError(
                f"{where} has arrays for {names}, but the first has {self.names}: "
                "give the same inputs each time"
            )

    def _calls_of(self, where: Where, item: Feeds) -> Iterator[Feeds]:
        shapes = {name: self._inputs.shape(name) for name in self.names}
        # A scalar goes with every sample of its item.
        columns = {
            name: self._values(where, name, item[name])
            for name in self.names
            if item[name].shape or shapes[name]
        }
        counts = {name: len(values) for name, values in columns.items()}
        if len(set(counts.values())) <= 1:
            for index in range(next(iter(counts.values()), 1)):
                yield {n: columns[n][index] if n in columns else item[n] for n in self.names}
        elif all(shape is None or fits(item[n].shape, shape) for n, shape in shapes.items()):
            yield {name: item[name] for name in self.names}  # The first axes are not one batch.
        else:
            raise InputError(f"{where} must have as many samples for each input, but has {counts}")

    def _values(self, where: Where, name: str, value: np.ndarray) -> list[np.ndarray]:
        """One for each call that the value completes."""
        shape = self._inputs.shape(name)
        if shape is None:  # As in a .npz file. Decoders take one file's bytes, not a batch.
            shape = value.shape[1:] if self._inputs.is_string(name) else (None,) * value.ndim
        if value.shape and fits(value.shape[1:], shape):
            return [value[index, ...] for index in range(len(value))]
        if self._is_unbatched and len(shape) <= 3 and fits(value.shape, shape):
            return [value]
        rows = value[None] if value.ndim < len(shape) else value
        if not shape or not fits(rows.shape[1:], shape[1:]):
            raise InputError(
                f"{where} has shape {list(value.shape)} for {name!r}, which takes "
                f"{spelled(shape)}: give that shape, with or without the batch axis"
            )
        size, waiting, batches = shape[0] or 1, self._waiting[name], []
        self._batch_sizes[name] = size
        for index in range(len(rows)):
            if waiting and waiting[0].shape != rows.shape[1:]:
                raise InputError(
                    f"{where} differs in shape from the sample before it, but {name!r} takes "
                    f"batches of {size}: give each batch one shape"
                )
            waiting.append(rows[index, ...].copy())  # A generator may fill one buffer each time.
            if len(waiting) == size:
                batches.append(np.stack(waiting))
                waiting.clear()
        return batches


def file_stream(items: Callable[[], Iterable[Item]], inputs: GraphInputs) -> Stream:
    """For items in files, which can be read again. A first pass counts and checks them."""
    first = Batcher(inputs, one_sample_each=True)
    count = sum(1 for _ in first.calls(items()))

    def read(wanted: Iterable[bool]) -> Iterator[Feeds]:
        return itertools.compress(Batcher(inputs, one_sample_each=True).calls(items()), wanted)

    return Stream(first.names, count, read, filler=first.filler)
