"""Calibration data, matched to a graph's inputs and checked."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import Shape, tensor_name
from graphpress.graph.session import Feeds, TensorSpec, tensor_specs
from graphpress.quantize import images
from graphpress.quantize.arrays import StoredArray, archive_arrays

_IMAGE_DECODERS = {"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"}


@dataclass(frozen=True)
class _Source:
    """The values of one input, one for each call of the graph."""

    count: int | None  # None: the same value for every call.
    values: Callable[[], Iterable[np.ndarray]]


class Samples:
    """Reads its file again on each pass, and holds one sample at a time."""

    def __init__(
        self,
        path: Path,
        graph: Graph,
        outputs: Sequence[str],
        image_options: images.ImageOptions | None = None,
    ) -> None:
        self.path = path
        self._specs = tensor_specs(graph)
        if not path.exists():
            raise InputError(f"{path} does not exist: give a .npz or .npy file, or a folder")
        if path.suffix.lower() == ".npz" and path.is_file():
            arrays = {tensor_name(key): array for key, array in archive_arrays(path).items()}
            self._check_names(graph, outputs, list(arrays))
            self._sources = {name: self._from_array(name, arrays[name]) for name in arrays}
        else:
            name = self._sole_input(graph, outputs)
            if path.is_dir():
                source = self._from_folder(graph, name, image_options or images.ImageOptions())
            else:
                source = self._from_array(name, StoredArray(path))
            self._sources = {name: source}
        counts = {name: s.count for name, s in self._sources.items() if s.count is not None}
        if len(set(counts.values())) > 1:
            raise InputError(f"{path} must have as many samples for each input, but has {counts}")
        self._count = next(iter(counts.values()), 1)
        if not self._count:
            raise InputError(f"{path} holds no samples: add some inputs like the real ones")

    @property
    def inputs(self) -> list[str]:
        return list(self._sources)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Feeds]:
        streams = [source.values() for source in self._sources.values()]
        for index, values in zip(range(self._count), zip(*streams, strict=False), strict=False):
            named = zip(self._sources, values, strict=True)
            yield {name: self._converted(name, value, index) for name, value in named}

    def with_progress(self, task: str) -> Iterable[Feeds]:
        return tqdm(self, task, unit="sample", leave=False, disable=None)

    def first_specs(self) -> Mapping[str, TensorSpec]:
        first = next(iter(self))
        return {name: TensorSpec(self._specs[name].dtype, first[name].shape) for name in first}

    def _sole_input(self, graph: Graph, outputs: Sequence[str]) -> str:
        needed = graph.ancestors(outputs)
        names = [node.name for node in graph.placeholders() if node.name in needed]
        if len(names) != 1:
            raise InputError(
                f"{self.path} can feed one input, but the graph has {names}: "
                "use a .npz file keyed by input name"
            )
        return names[0]

    def _check_names(self, graph: Graph, outputs: Sequence[str], names: list[str]) -> None:
        known = [name for name in names if name in self._specs and name not in outputs]
        needed = graph.ancestors(outputs, known)
        missing = [node.name for node in graph.placeholders() if node.name in needed]
        if unknown := [name for name in names if name not in known]:
            if missing:
                raise InputError(
                    f"{self.path} has an array {unknown[0]!r}, which is not an input of the graph: "
                    f"key the arrays by input name, {', '.join(map(repr, missing))}"
                )
            raise InputError(
                f"{self.path} has an array {unknown[0]!r} that no input takes: remove it"
            )
        read = {edge for name in needed for edge in graph[name].input}
        if unread := [name for name in names if name not in read]:
            raise InputError(
                f"{self.path} has arrays for {unread[0]!r} and for a tensor after it: keep one"
            )
        if missing:
            raise InputError(f"{self.path} has no array for the input {missing[0]!r}: add one")

    def _from_array(self, name: str, array: StoredArray) -> _Source:
        dtype, shape = self._specs[name]
        kinds = "SU" if dtype == tf.string else "biuf" if dtype.is_floating else "biu"
        if array.dtype.kind not in kinds:
            raise InputError(
                f"{self.path} holds {array.dtype} for {name!r}: save it as {dtype.name}"
            )
        if not array.shape and not shape:
            return _Source(None, lambda: itertools.repeat(array.whole()))
        if shape is None and dtype == tf.string:
            shape = array.shape[1:]  # Decoders take one file's bytes, not a batch.
        if shape is not None and _fits(array.shape[1:], shape) and array.shape:
            return _Source(array.shape[0], lambda: (rows[0, ...] for rows in array.batches(1)))
        if shape is None or (array.shape and shape and _fits(array.shape[1:], shape[1:])):
            batch = (shape[0] if shape else None) or 1
            if array.shape[0] >= batch or not array.shape[0]:
                return _Source(array.shape[0] // batch, lambda: array.batches(batch))
        sizes = ["?" if size is None else str(size) for size in shape or ()]
        raise InputError(
            f"{self.path} has shape {list(array.shape)} for {name!r}, which takes "
            f"[{', '.join(sizes)}]: stack inputs of that shape along the first axis"
        )

    def _from_folder(self, graph: Graph, name: str, options: images.ImageOptions) -> _Source:
        dtype, shape = self._specs[name]
        readers = {node.op: node for node in graph.readers()[name]}
        if dtype == tf.string:  # The graph decodes its input itself.
            files = images.files_in(self.path)
            if "DecodeWav" in readers:
                files = [file for file in files if file.suffix.lower() == ".wav"]
            elif readers.keys() & _IMAGE_DECODERS:
                files = images.image_files(self.path)
            one = (1,) * len(shape or ())
            return _Source(
                len(files),
                lambda: (np.array([file.read_bytes()], object).reshape(one) for file in files),
            )
        shape = (None,) * 4 if shape is None else shape
        # Where the input's shape does not give the channels, the first filter may.
        filter = self._specs[readers["Conv2D"].input[1]].shape if "Conv2D" in readers else None
        channels = (shape[-1] or (filter and filter[2]) or 3) if len(shape) in (3, 4) else 0
        if channels not in (1, 3, 4):
            raise InputError(
                f"{self.path} is a folder of images, but {name!r} has shape {list(shape)}, "
                "not [batch, height, width, 1, 3 or 4]: use a .npz file"
            )
        files, size = images.image_files(self.path), (shape[-3], shape[-2], channels)
        batch = [shape[0] or 1] if len(shape) == 4 else []

        def values() -> Iterator[np.ndarray]:
            for file in files:
                image = images.read_image(file, *size, options)
                yield np.broadcast_to(image, (*batch, *image.shape))

        return _Source(len(files), values)

    def _converted(self, name: str, value: np.ndarray, index: int) -> np.ndarray:
        dtype = self._specs[name].dtype
        if value.dtype.kind == "S":
            return np.array([_with_wav_ending(x) for x in value.flat], object).reshape(value.shape)
        if dtype == tf.string:
            return value
        with np.errstate(all="ignore"):
            value = value.astype(dtype.as_numpy_dtype, copy=False)
        if dtype.is_floating and not np.isfinite(value).all():
            raise InputError(
                f"{self.path} holds NaN or infinity in sample {index} of {name!r}: "
                "remove that sample"
            )
        return value


def _fits(actual: tuple[int, ...], declared: Shape) -> bool:
    return tf.TensorShape(declared).is_compatible_with(actual)


def _with_wav_ending(text: bytes) -> bytes:
    """NumPy drops the zero bytes at the end of a string; a WAV file's header says how many."""
    if text[:4] != b"RIFF" or len(text) < 8:
        return bytes(text)
    return bytes(text).ljust(min(int.from_bytes(text[4:8], "little") + 8, 2**26), b"\0")
