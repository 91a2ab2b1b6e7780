"""Calibration data from a folder: images, files that the graph decodes, arrays, or shards."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from graphpress.errors import InputError
from graphpress.graph.session import Feeds
from graphpress.quantize.batching import Item, file_stream
from graphpress.quantize.images import ImageOptions, files_in, images_among, read_encoded_image
from graphpress.quantize.inputs import GraphInputs, Stream
from graphpress.quantize.records import is_record_file, record_stream
from graphpress.quantize.stacks import stored_arrays

_IMAGE_DECODERS = {"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"}


def folder_stream(folder: Path, inputs: GraphInputs, options: ImageOptions) -> Stream:
    files = files_in(folder)
    images = images_among(files)
    takes_files = len(inputs.placeholders) == 1 and inputs.is_string(inputs.placeholders[0])

    def are_the_data(some: list[Path]) -> bool:
        """Labels may lie beside images, or beside the files of a graph that decodes them."""
        return bool(some) and not images and (len(some) == len(files) or not takes_files)

    if are_the_data(shards := list(filter(is_record_file, files))):
        return record_stream(shards, inputs, options)
    if are_the_data(arrays := [file for file in files if file.suffix.lower() in (".npy", ".npz")]):
        options.refuse_for(folder)
        return file_stream(lambda: (_array_item(file, inputs) for file in arrays), inputs)
    name = inputs.sole(folder)
    shape = inputs.specs[name].shape or ()
    if takes_files:
        readers = {node.op for node in inputs.readers[name]}
        contents: Callable[[Path], bytes] = Path.read_bytes
        if "DecodeWav" in readers:
            files = [file for file in files if file.suffix.lower() == ".wav"]
        elif readers & _IMAGE_DECODERS:
            files, contents = images, read_encoded_image
        one = (1,) * len(shape)
        return _each(files, name, lambda file: np.array([contents(file)], object).reshape(one))
    read_image = inputs.image_reader(name, options)
    if read_image is None:
        raise InputError(
            f"{folder} is a folder of images, but {name!r} has shape {list(shape)}, "
            "not [batch, height, width, 1, 3 or 4]: use a .npz file"
        )
    return _each(images, name, read_image)


def _each(files: list[Path], name: str, load: Callable[[Path], np.ndarray]) -> Stream:
    def read(wanted: Iterable[bool]) -> Iterator[Feeds]:
        return ({name: load(file)} for file in itertools.compress(files, wanted))

    return Stream([name], len(files), read)


def _array_item(path: Path, inputs: GraphInputs) -> Item:
    arrays = stored_arrays(path, inputs)
    return path, {name: inputs.to_array(path, name, arrays[name].whole()) for name in arrays}
