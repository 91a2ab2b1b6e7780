"""Calibration data from a folder: images, files that the graph decodes, arrays, or shards."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphpress.base.errors import InputError
from graphpress.base.input_files import files_below
from graphpress.data.batching import Item, file_stream
from graphpress.data.image_inputs import ImageInput
from graphpress.data.images import ImageOptions, images_among, read_encoded_image
from graphpress.data.inputs import GraphInputs, Stream, spelled
from graphpress.data.records import is_record_file, record_stream
from graphpress.data.stacks import stored_arrays
from graphpress.graph.session import Feeds

_IMAGE_DECODERS = {"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"}
_OTHER_PHOTOS = (".heic", ".heif", ".avif", ".jxl", ".exr", ".dcm", ".dng", ".cr2", ".nef", ".arw")
_OTHER_SOUNDS = (".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff")
_MAJORITY = 5  # Files of one kind are ignored if another kind has this many times their samples.


@dataclass(frozen=True)
class _Kind:
    """Files of one kind that can feed the graph. They are opened late: images may need a scale."""

    files: list[Path]
    count: int
    open: Callable[[], Stream]


def folder_stream(folder: Path, inputs: GraphInputs, options: ImageOptions | None) -> Stream:
    files = list(files_below(folder))
    for file in (file for file in files if not file.exists()):
        raise InputError(f"{file} is a broken link: fix or remove it")
    files = [file for file in files if file.is_file()]
    shards = list(filter(is_record_file, files))
    arrays = [file for file in files if file.suffix.lower() in (".npy", ".npz")]
    rest = sorted(set(files).difference(shards, arrays))
    kinds = [_opened(shards, record_stream(shards, inputs, options))] if shards else []
    if not (shards or arrays) or len(inputs.placeholders) == 1:
        kinds += _loose_files(folder, rest, inputs, options, is_alone=not (shards or arrays))
    try:
        stream = file_stream(lambda: (_array_item(file, inputs) for file in arrays), inputs)
        kinds.append(_opened(arrays, stream))
    except InputError:
        # Arrays that do not fit are labels or masks, unless they outnumber the other samples.
        if max(len(arrays), 2) > max((kind.count for kind in kinds), default=0):
            raise
    chosen, *others = sorted(kinds, key=lambda kind: -kind.count)
    for other in (other for other in others if other.count * _MAJORITY > chosen.count):
        raise InputError(
            f"{folder} holds samples of two kinds, such as {chosen.files[0].name} and "
            f"{other.files[0].name}: keep one kind in it"
        )
    stream = chosen.open()
    if stream.count and (strays := sorted(set(files).difference(chosen.files))):
        logging.getLogger("graphpress").warning(
            f"Took {len(chosen.files)} of the {len(files)} files in {folder} as samples, and "
            f"passed over {strays[0].relative_to(folder)}{' and others' * (len(strays) > 1)}"
        )
    return stream


def _opened(files: list[Path], stream: Stream) -> _Kind:
    return _Kind(files, stream.count, lambda: stream)


def _loose_files(
    folder: Path,
    files: list[Path],
    inputs: GraphInputs,
    options: ImageOptions | None,
    is_alone: bool,
) -> list[_Kind]:
    """Those that are one sample each, if the graph's input takes any."""
    name = inputs.sole(folder)
    if inputs.is_string(name):
        return [_encoded_files(files, name, inputs)]
    image_input = ImageInput(inputs, name)
    if not image_input.layout and not is_alone:
        return []
    if not image_input.layout:
        raise InputError(
            f"{folder} holds no arrays, and {name!r} takes {spelled(inputs.shape(name))}, which "
            "is not the shape of images with 1, 3 or 4 channels: use a .npz file"
        )
    if not (images := _images(files)):
        return []

    def open_images() -> Stream:
        return _each(images, name, image_input.reader(folder, options), is_scaled=True)

    return [_Kind(images, len(images), open_images)]


def _encoded_files(files: list[Path], name: str, inputs: GraphInputs) -> _Kind:
    """For a string input. Labels may lie beside the files of a graph that decodes them."""
    graph = inputs.graph
    bodies = (node for function in graph.functions.values() for node in function.node_def)
    ops = {node.op for node in (*graph.nodes.values(), *bodies)}
    contents: Callable[[Path], bytes] = Path.read_bytes
    if any(op.startswith("Parse") for op in ops):
        ops = set()  # What it decodes lies inside the files.
    if "DecodeWav" in ops:
        _refuse_any(files, _OTHER_SOUNDS, "WAV")
        files = [file for file in files if file.suffix.lower() == ".wav"]
    elif ops & _IMAGE_DECODERS:
        files, contents = _images(files), read_encoded_image
    if any(node.op == "ReadFile" for node in inputs.readers[name]):
        contents = os.fsencode
    shape = [size or 1 for size in inputs.specs[name].shape or ()]

    def load(file: Path) -> np.ndarray:
        return np.broadcast_to(np.array(contents(file), object), shape)

    return _Kind(files, len(files), lambda: _each(files, name, load))


def _images(files: list[Path]) -> list[Path]:
    images = images_among(files)
    _refuse_any(sorted(set(files).difference(images)), _OTHER_PHOTOS, "JPEG or PNG")
    return images


def _refuse_any(files: list[Path], suffixes: tuple[str, ...], known: str) -> None:
    for file in (file for file in files if file.suffix.lower() in suffixes):
        raise InputError(
            f"{file} is in a format that is not read: save it as {known}, or remove it"
        )


def _each(
    files: list[Path], name: str, load: Callable[[Path], np.ndarray], is_scaled: bool = False
) -> Stream:
    def read(wanted: Iterable[bool]) -> Iterator[Feeds]:
        return ({name: load(file)} for file in itertools.compress(files, wanted))

    return Stream([name], len(files), read, is_scaled)


def _array_item(path: Path, inputs: GraphInputs) -> Item:
    arrays = stored_arrays(path, inputs)
    return path, {name: inputs.to_array(path, name, arrays[name].whole()) for name in arrays}
