"""Runs a GraphDef in the engine alone, as a phone does: a binding of tools/runtime/graphpress.h."""

import ctypes
import itertools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int64, c_size_t, c_void_p

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base.errors import InputError
from graphpress.graph.files import serialize
from graphpress.runtime.c_api import Tensor, last_error, library

INVALID, UNSUPPORTED = 1, 2


class Failure(InputError):
    status: int


def call(name: str, *arguments: object) -> None:
    if status := getattr(library(), f"graphpress_{name}")(*arguments):
        failure = Failure(last_error())
        failure.status = status
        raise failure


class Model:
    def __init__(
        self,
        graph_def: GraphDef | bytes,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        threads: int = 2,
    ) -> None:
        data = graph_def if isinstance(graph_def, bytes) else b"".join(serialize(graph_def))
        names = (",".join(each).encode() if each else None for each in (inputs, outputs))
        self._handle = c_void_p()
        call("load", data, c_size_t(len(data)), *names, threads, byref(self._handle))
        weakref.finalize(self, library().graphpress_free, self._handle)
        self._output_count = len(self.names("output"))

    def names(self, kind: str) -> list[str]:
        """Of each "input", or each "output"."""
        name_at = getattr(library(), f"graphpress_{kind}_name")
        names = (name_at(self._handle, index) for index in itertools.count())
        return [name.decode(errors="replace") for name in itertools.takewhile(bool, names)]

    def set_input(self, index: int, array: np.ndarray) -> None:
        array = np.asarray(array, order="C")
        number, shape = tf.as_dtype(array.dtype).as_datatype_enum, array.ctypes.shape_as(c_int64)
        tensor = Tensor(number, array.ndim, shape, array.ctypes.data, array.nbytes)
        call("set_input", self._handle, index, byref(tensor))

    def output(self, index: int) -> np.ndarray:
        call("get_output", self._handle, index, byref(tensor := Tensor()))
        data = ctypes.string_at(tensor.data, tensor.bytes)
        values = np.frombuffer(data, tf.as_dtype(tensor.type).as_numpy_dtype)
        return values.reshape(tensor.shape[: tensor.rank])

    def feed_back(self, output: int, input: int) -> None:
        call("feed_back", self._handle, output, input, str(input).encode())

    def run(self) -> None:
        call("run", self._handle)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        for index, array in enumerate(arrays):
            self.set_input(index, array)
        self.run()
        return [self.output(index) for index in range(self._output_count)]


def op_names() -> list[str]:
    names = map(library().graphpress_op_name, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def unsupported_ops(graph_def: GraphDef, outputs: Sequence[str] | None = None) -> list[str] | None:
    """Among those that the outputs, or the likely ones, need. None if it cannot read the graph."""
    data = b"".join(serialize(graph_def))
    try:
        call(
            "check",
            data,
            c_size_t(len(data)),
            None,
            ",".join(outputs).encode() if outputs else None,
        )
    except Failure as failure:
        if failure.status != UNSUPPORTED:
            return None
        return str(failure).partition(": ")[2].partition("; ")[0].split(", ")
    return []
