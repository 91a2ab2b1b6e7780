"""What a graph asks of its calibration data: which inputs, of what type and shape."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.data.decoder_inputs import DecoderInputs
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE, INPUT_KEY, Shape, attribute, tensor_name
from graphpress.graph.session import Feeds, tensor_specs

Where = Path | str  # What a message calls the data, or a part of it.

_Value = TypeVar("_Value")
_INPUT_RANKS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "MatMul": 2}


@dataclass(frozen=True)
class Stream:
    """Calls of the graph. Each `read` starts again, and yields those whose flag is true."""

    inputs: list[str]
    count: int
    read: Callable[[Iterable[bool]], Iterator[Feeds]]
    is_scaled: bool = False  # It decodes images, and has applied the image options.
    filler: int = 0  # How many rows of the last call are repeats, which fill a fixed batch.


class GraphInputs:
    def __init__(self, graph: Graph, outputs: Sequence[str], order: Sequence[str] = ()) -> None:
        """`order` is that of a signature's inputs, which data without names follows."""
        self.graph, self.outputs = graph, outputs
        self.specs = tensor_specs(graph)
        self._sound_names: list[str] | None = None
        self.readers = graph.readers()
        needed = graph.ancestors(outputs)
        self.placeholders = [node.name for node in graph.placeholders() if node.name in needed]
        self.placeholders.sort(key=lambda name: [*order, name].index(name))
        feedable = (node for node in graph.nodes.values() if node.op in FEEDABLE)
        self._by_key = {attribute(node, INPUT_KEY): node.name for node in feedable}
        self._decoder = DecoderInputs.of(graph, self.placeholders, self.specs)

    @property
    def required(self) -> list[str]:
        """A decoder needs only token ids, which then start a text."""
        return [self._decoder.tokens] if self._decoder else self.placeholders

    def completed(self, feeds: Feeds) -> Feeds:
        """Adds empty caches and the position 0 to token ids."""
        if not self._decoder or list(feeds) != self.required:
            return feeds
        return {**self._decoder.prompt(feeds[self._decoder.tokens]), **feeds}

    def named(self, key: object) -> str:
        """The tensor that data means by a key, which may be the one of a signature."""
        name = tensor_name(str(key))
        return name if name in self.placeholders else self._by_key.get(name, name)

    def by_name(self, keyed: Mapping[Any, _Value]) -> dict[str, _Value]:
        """`numpy.savez(path, x, y)` gives them in order. The only array feeds the only input."""
        named = {self.named(key): value for key, value in keyed.items()}
        is_unknown = not named.keys() & self.specs.keys()
        is_in_order = list(named) == [f"arr_{index}" for index in range(len(self.placeholders))]
        if is_unknown and (is_in_order or len(named) == len(self.placeholders) == 1):
            return dict(zip(self.placeholders, named.values(), strict=True))
        return named

    def is_string(self, name: str) -> bool:
        return self.specs[name].dtype == tf.string

    def shape(self, name: str) -> Shape | None:
        """Where the graph declares no shape, a layer that reads the input may give its rank."""
        ranks = (_INPUT_RANKS.get(node.op) for node in self.readers[name])
        shape, rank = self.specs[name].shape, next(filter(None, ranks), None)
        return (None,) * rank if shape is None and rank else shape

    def sole(self, where: Where, cure: str = "use a .npz file keyed by input name") -> str:
        if len(self.required) != 1:
            raise InputError(
                f"{where} can feed one input, but the graph has {self.placeholders}: {cure}"
            )
        return self.required[0]

    def check_names(self, where: Where, names: list[str]) -> None:
        if names == self._sound_names:  # Each file of a folder has them, and the walk is slow.
            return
        known = [name for name in names if name in self.specs and name not in self.outputs]
        needed = self.graph.ancestors(self.outputs, known)
        missing = [node.name for node in self.graph.placeholders() if node.name in needed]
        if unknown := [name for name in names if name not in known]:
            if missing:
                raise InputError(
                    f"{where} has an array {unknown[0]!r}, which is not an input of the graph: "
                    f"key the arrays by input name, {', '.join(map(repr, missing))}"
                )
            raise InputError(f"{where} has an array {unknown[0]!r} that no input takes: remove it")
        read = {edge for name in needed for edge in self.graph[name].input}
        if unread := [name for name in names if name not in read]:
            raise InputError(
                f"{where} has arrays for {unread[0]!r} and for a tensor after it: keep one"
            )
        if missing and not (self._decoder and names == self.required):
            raise InputError(f"{where} has no array for the input {missing[0]!r}: add one")
        self._sound_names = list(names)

    def check_type(self, where: Where, name: str, actual: np.dtype) -> None:
        dtype = self.specs[name].dtype
        kinds = "SUO" if dtype == tf.string else "biuf" if dtype.is_floating else "biu"
        if actual.kind not in kinds:
            raise InputError(f"{where} holds {actual} for {name!r}: save it as {dtype.name}")

    def to_array(self, where: Where, name: str, value: object) -> np.ndarray:
        """A tensor, a nested list or a scalar, as an array that suits the input's type."""
        # As objects, bytes keep the zeros at their end.
        as_objects = self.is_string(name) and not isinstance(value, np.ndarray)
        try:
            array = np.asarray(value, object if as_objects else None)
        except (ValueError, TypeError, NotImplementedError):
            array = np.array(None)
        is_text = (isinstance(each, bytes | str) for each in array.flat)
        if array.dtype.hasobject and not all(is_text):
            raise InputError(
                f"{where} holds a {type(value).__name__} for {name!r} that is no array of "
                f"{self.specs[name].dtype.name}: give a dense array of one shape"
            )
        self.check_type(where, name, array.dtype)
        return array

    def has_batches_of(self, size: int) -> bool:
        """True if an input's fixed first size may be a batch size, because an output has it too."""
        shapes = (self.specs[name].shape for name in self.outputs if name in self.specs)
        return any(shape is None or shape[:1] in ((size,), (None,)) for shape in shapes)


def fits(actual: tuple[int, ...], declared: Shape) -> bool:
    return tf.TensorShape(declared).is_compatible_with(actual)


def spelled(shape: Shape | None) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape or ())}]"
