"""Calibration data from TFRecord files of tf.train.Example."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.util import deprecation

from graphpress.base.errors import InputError
from graphpress.data.batching import Item, file_stream
from graphpress.data.image_inputs import ImageInput
from graphpress.data.images import ImageOptions, is_image
from graphpress.data.inputs import GraphInputs, Stream, spelled
from graphpress.graph.index import Graph

_SHARD = r"-\d+-of-\d+"
_NAME = re.compile(rf"(.*\.(tfrecords?|tfrec|records?)(\.gz)?({_SHARD})?|[^.]+{_SHARD})(\.gz)?")
_PARSER = re.compile(r"Parse(Single)?(Sequence)?Example(V2)?")
_IMAGE_KEYS = ("image/encoded", "image")
_FRAME_BYTES = 16  # Around each record: its length, and two checksums.
_TENSOR_START = b"\x08"  # The tag of a TensorProto's dtype. No image format starts so.


def is_record_file(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name.lower()))


def record_stream(
    files: Sequence[Path], inputs: GraphInputs, options: ImageOptions | None
) -> Stream:
    decoder = _Decoder(files[0], inputs, options)
    stream = file_stream(lambda: (decoder.item(*each) for each in _records(files)), inputs)
    return replace(stream, is_scaled=bool(decoder.image_readers))


def _records(files: Sequence[Path]) -> Iterator[tuple[str, bytes]]:
    for path in files:
        is_gzip, end = ".gz" in path.name.lower(), 0
        try:
            with deprecation.silence():  # Its successor, tf.data, cannot be read in graph mode.
                records = tf.compat.v1.io.tf_record_iterator(str(path), "GZIP" if is_gzip else "")
            for index, record in enumerate(records):
                end += len(record) + _FRAME_BYTES
                yield f"{path}, record {index},", record
            # TensorFlow takes a cut in or just before a record's header for the end of the file.
            with gzip.open(path) if is_gzip else path.open("rb") as file:
                if file.seek(0, os.SEEK_END) != end:
                    raise EOFError
        except (tf.errors.DataLossError, EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(
                f"{path} is truncated, corrupt or not a TFRecord file: write it again, "
                "with a name that ends in .gz only if it is compressed with GZIP"
            ) from None
        except tf.errors.OpError as error:
            raise InputError(f"{path} cannot be read: {error.message}") from None


class _Decoder:
    def __init__(self, path: Path, inputs: GraphInputs, options: ImageOptions | None) -> None:
        self.image_readers: dict[str, Callable[[bytes], np.ndarray]] = {}
        self._path, self._inputs, self._options = path, inputs, options
        graph = inputs.graph
        parsers = [node for node in graph.nodes.values() if _parses_examples(graph, [node])]
        parsed = graph.ancestors(edge for node in parsers for edge in node.input)
        self._parsed = [n for n in inputs.placeholders if n in parsed and inputs.is_string(n)]

    def item(self, where: str, record: bytes) -> Item:
        item = dict.fromkeys(self._parsed, np.array(record, object))
        if others := [name for name in self._inputs.placeholders if name not in item]:
            try:
                example = tf.train.Example.FromString(record)
            except DecodeError:
                raise InputError(
                    f"{where} is not a tf.train.Example: write each sample as one"
                ) from None
            features = {self._inputs.named(k): v for k, v in example.features.feature.items()}
            for name in others:
                value = self._value(where, name, self._feature(where, name, features))
                item[name] = self._inputs.to_array(where, name, value)
        return where, item

    def _feature(
        self, where: str, name: str, features: Mapping[str, tf.train.Feature]
    ) -> tf.train.Feature:
        keys = [name]
        if len(self._inputs.placeholders) == 1:
            keys += features if len(features) == 1 else _IMAGE_KEYS
        for key in keys:
            if key in features:
                return features[key]
        raise InputError(
            f"{where} has no feature for the input {name!r}, only {sorted(features)}: "
            "key the features by input name"
        )

    def _value(self, where: str, name: str, feature: tf.train.Feature) -> np.ndarray:
        if numbers := feature.float_list.value:
            return self._shaped(where, name, np.array(numbers, np.float32))
        if numbers := feature.int64_list.value:
            return self._shaped(where, name, np.array(numbers, np.int64))
        strings = list(feature.bytes_list.value)
        if strings and self._inputs.is_string(name):
            if len(strings) == 1 and not self._inputs.shape(name):
                return np.array(strings[0], object)
            return self._shaped(where, name, np.array(strings, object))
        if len(strings) != 1:
            raise InputError(
                f"{where} has {len(strings)} values for {name!r}: "
                "give a list of numbers, or one image or serialized tensor"
            )
        return self._decoded(where, name, strings[0])

    def _shaped(self, where: str, name: str, values: np.ndarray) -> np.ndarray:
        """A flat list is one sample, or else all of an input that has no open size."""
        shape = self._inputs.shape(name)
        if shape is None or shape == (None,):
            return values.reshape(1, -1)
        for sizes in (shape[1:], shape):
            known, open_sizes = math.prod(filter(None, sizes)), sizes.count(None)
            if open_sizes > 1:
                raise InputError(
                    f"{where} has a flat list for {name!r}, whose shape {spelled(shape)} leaves "
                    "several sizes open: store it with tf.io.serialize_tensor"
                )
            if values.size % known == 0 if open_sizes else values.size == known:
                return values.reshape([size or -1 for size in sizes])
            if shape and not shape[0]:
                break
        raise InputError(
            f"{where} has {values.size} values for {name!r}, which takes {spelled(shape)}: "
            "store one sample of that shape in each record"
        )

    def _decoded(self, where: str, name: str, data: bytes) -> np.ndarray:
        refusal = InputError(
            f"{where} has bytes for {name!r} that are neither a tensor nor an image that suits "
            f"{spelled(self._inputs.shape(name))}: use tf.io.serialize_tensor, or a list of numbers"
        )
        if data.startswith(_TENSOR_START):
            try:
                return tf.make_ndarray(TensorProto.FromString(data))
            except (DecodeError, TypeError, ValueError, KeyError):
                raise refusal from None
        if name not in self.image_readers:
            image_input = ImageInput(self._inputs, name)
            if not image_input.layout or not is_image(data):
                raise refusal
            self.image_readers[name] = image_input.reader(self._path, self._options)
        try:
            return self.image_readers[name](data)
        except InputError:
            raise refusal from None


def _parses_examples(graph: Graph, nodes: Iterable[NodeDef], seen: tuple[str, ...] = ()) -> bool:
    """Whether one of the nodes does, itself or in a function that it calls."""
    for node in nodes:
        if _PARSER.fullmatch(node.op):
            return True
        for name in (node.op, *(value.func.name for value in node.attr.values())):
            function = None if name in seen else graph.functions.get(name)
            if function and _parses_examples(graph, function.node_def, (*seen, name)):
                return True
    return False
