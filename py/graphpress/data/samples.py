"""Calibration data, matched to a graph's inputs and checked."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from graphpress.base.errors import InputError
from graphpress.data.folders import folder_stream
from graphpress.data.images import ImageOptions
from graphpress.data.inputs import GraphInputs, Stream, Where
from graphpress.data.iterables import iterable_stream
from graphpress.data.pixel_arrays import PixelArrays
from graphpress.data.records import is_record_file, record_stream
from graphpress.data.stacks import held_arrays, stack_stream, stored_arrays
from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds, TensorSpec

Source = str | os.PathLike[str] | Iterable[Any] | Callable[[], Iterable[Any]]


class Samples:
    """Gives the same samples on each pass, and holds one at a time."""

    def __init__(
        self,
        source: Source,
        graph: Graph,
        outputs: Sequence[str],
        image_options: ImageOptions | None = None,
        order: Sequence[str] = (),
    ) -> None:
        """Give `image_options` wherever the user could have. `order` is of a signature's inputs."""
        inputs = GraphInputs(graph, outputs, order)
        self._specs, self._completed = inputs.specs, inputs.completed
        self.path, self._stream = _open(source, inputs, image_options)
        if not self._stream.count:
            raise InputError(f"{self.path} holds no samples: add some inputs like the real ones")
        # A decoder's samples may be token ids alone.
        is_enough = self._stream.inputs == inputs.required
        self.inputs = list(inputs.placeholders if is_enough else self._stream.inputs)
        self._pixels = None
        if image_options and image_options.changes_pixels and not self._stream.is_scaled:
            self._pixels = PixelArrays(self.path, inputs, self.inputs, image_options)
        self._wanted = np.broadcast_to(True, self._stream.count)

    @property
    def filler(self) -> int:
        """How many rows of the last call are repeats, which fill a fixed batch."""
        return self._stream.filler if self._wanted[-1] else 0

    def __len__(self) -> int:
        return int(np.count_nonzero(self._wanted))

    def __iter__(self) -> Iterator[Feeds]:
        # Messages count samples as the source does, also in a subset.
        indices = itertools.compress(itertools.count(), self._wanted)
        for index, feeds in zip(indices, self._stream.read(self._wanted), strict=False):
            feeds = self._pixels.scaled(feeds) if self._pixels else feeds
            yield self._completed({n: self._converted(n, x, index) for n, x in feeds.items()})

    def subset(self, keep: Callable[[int], bool]) -> "Samples":
        """A view of the samples whose index passes. It may be empty."""
        view = copy.copy(self)
        view._wanted = self._wanted.copy()
        view._wanted[self._wanted] = np.fromiter(map(keep, range(len(self))), bool)
        return view

    def spread(self, count: int) -> "Samples":
        """Returns at most that many samples, evenly spaced."""
        total = len(self)
        return self.subset(lambda index: index * count % total < count)

    def with_progress(self, task: str) -> Iterable[Feeds]:
        return tqdm(self, task, unit="sample", leave=False, disable=None)

    def first_specs(self) -> Mapping[str, TensorSpec]:
        first: Feeds = next(iter(self), {})
        return {name: TensorSpec(self._specs[name].dtype, first[name].shape) for name in first}

    def _converted(self, name: str, value: np.ndarray, index: int) -> np.ndarray:
        dtype = self._specs[name].dtype
        if value.dtype.kind == "S":
            return np.array([_with_wav_ending(x) for x in value.flat], object).reshape(value.shape)
        if dtype == tf.string:
            return value
        with np.errstate(all="ignore"):
            given, value = value, value.astype(dtype.as_numpy_dtype, copy=False)
        if (dtype.is_integer or dtype.is_bool) and not np.array_equal(given, value):
            raise InputError(
                f"{self.path} gives {given[given != value][0]:g} in sample {index} of {name!r}, "
                f"which {dtype.name} cannot hold: give the values that the graph takes"
            )
        if dtype.is_floating and not np.isfinite(value).all():
            raise InputError(
                f"{self.path} holds NaN or infinity in sample {index} of {name!r}: "
                "remove that sample"
            )
        return value


def _open(
    source: object, inputs: GraphInputs, options: ImageOptions | None
) -> tuple[Where, Stream]:
    if callable(source) and not isinstance(source, Iterable):
        source = source()
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return path, _open_path(path, inputs, options)
    if isinstance(source, Mapping) or hasattr(source, "__array__"):
        where = "the calibration data"
        return where, stack_stream(where, held_arrays(where, source, inputs), inputs)
    where = f"the calibration {'dataset' if isinstance(source, tf.data.Dataset) else 'data'}"
    return where, iterable_stream(where, source, inputs, options)


def _open_path(path: Path, inputs: GraphInputs, options: ImageOptions | None) -> Stream:
    if not path.exists():
        raise InputError(f"{path} does not exist: give a .npz, .npy or TFRecord file, or a folder")
    if path.is_dir():
        return folder_stream(path, inputs, options)
    if is_record_file(path):
        return record_stream([path], inputs, options)
    return stack_stream(path, stored_arrays(path, inputs), inputs)


def _with_wav_ending(text: bytes) -> bytes:
    """Restores the trailing zero bytes that NumPy drops, by the length in the WAV header."""
    if text[:4] != b"RIFF" or len(text) < 8:
        return bytes(text)
    return bytes(text).ljust(min(int.from_bytes(text[4:8], "little") + 8, 2**26), b"\0")
