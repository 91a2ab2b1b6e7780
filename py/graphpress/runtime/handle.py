"""One model of the C API, with as little work in each call as ctypes allows."""

import ctypes
import functools
import itertools
import mmap
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, byref, c_char, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from graphpress.base.errors import InputError
from graphpress.runtime import bfloat16, forks
from graphpress.runtime.arguments import TensorSpec
from graphpress.runtime.c_api import Tensor, last_error, library
from graphpress.runtime.signatures import Signature
from graphpress.runtime.tensor_types import STORAGE_TYPES, tensor_spec

# One type serves for memory of any size, since ctypes is slow to make a type.
_memory_at: Callable[[int], Any] = (c_char * sys.maxsize).from_address
_first_byte: Callable[[Any], c_char] = c_char.from_buffer


def _check(status: int) -> None:
    if status:
        raise InputError(last_error())


def _names(signature: Signature) -> list[bytes]:
    return [",".join(side.values()).encode(errors="replace") for side in signature]


class _Output:
    """Copies one result out of the engine's memory.

    Making a view of that memory takes longer than a small copy. So the view is kept for as long as
    the engine gives the same address, type and shape.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._fields = tensor, memoryview(tensor).cast("B")
        self._seen_fields = bytearray()

    def copy(self) -> Any:
        # The sizes' memory is valid only if the fields still point to it.
        if self._seen_fields != self._fields or self._seen_sizes != self._sizes:
            self._make_view()
        values = bfloat16.to_floats(self._view) if self._is_bfloat16 else self._view.copy()
        # As from TensorFlow, a tensor without axes gives a NumPy scalar.
        return values if values.ndim else values[()]

    def _make_view(self) -> None:
        self._seen_fields = bytearray()  # In case Ctrl-C interrupts the next lines.
        tensor = self._tensor
        data = _memory_at(tensor.data) if tensor.bytes else None
        self._view: np.ndarray = np.ndarray(
            tensor.shape[: tensor.rank], STORAGE_TYPES[tensor.type], data
        )
        self._is_bfloat16: bool = tensor.type == bfloat16.TYPE_NUMBER
        sizes = _memory_at(addressof(tensor.shape.contents)) if tensor.rank else b""
        self._sizes: memoryview = memoryview(sizes)[: tensor.rank * ctypes.sizeof(c_int64)]
        self._seen_sizes: bytearray = bytearray(self._sizes)
        self._seen_fields = bytearray(self._fields)


class Handle:
    """A graphpress_model. Its calls take turns."""

    def __init__(
        self,
        create: Callable[[Any], int],
        signature: Signature,
        lock: "threading.RLock | None" = None,
        fed_back: Mapping[str, str] = {},
    ) -> None:
        """`create` fills in the pointer that it is given, and returns a status.

        `fed_back` has the keys of inputs, and of the outputs that are their next values.
        """
        self._signature, self._pointer = signature, c_void_p()
        self._lock = lock or forks.new_lock()
        # At exit, a daemon thread may still be in a call.
        weakref.finalize(self, library().graphpress_free, self._pointer).atexit = False
        with self._lock:
            _check(create(byref(self._pointer)))
        counts = self._count("input"), self._count("output")
        if counts != (len(signature.inputs), len(signature.outputs)):
            raise InputError("the signature does not match the graph: export the model again")
        self._fed_back = {
            key: (list(signature.inputs).index(key), list(signature.outputs).index(output))
            for key, output in fed_back.items()
        }
        for key, (input, output) in self._fed_back.items():
            _check(library().graphpress_feed_back(self._pointer, output, input, key.encode()))
        self.has_state = bool(library().graphpress_has_state(self._pointer))

        inputs, outputs = ((Tensor * count)() for count in counts)
        self._inputs = list(inputs)
        pairs = zip(signature.outputs, outputs, strict=True)
        self._outputs = [_Output(tensor) for key, tensor in pairs if key not in fed_back.values()]
        self.input_specs = [self._read_spec(i, tensor) for i, tensor in enumerate(self._inputs)]
        self._takes_bfloat16 = [tensor.type == bfloat16.TYPE_NUMBER for tensor in self._inputs]
        self._shapes: list[tuple[int, ...] | None] = [None] * len(inputs)
        self._call = functools.partial(
            library().graphpress_call, self._pointer, byref(inputs), byref(outputs)
        )

    @staticmethod
    def load(graph_def: memoryview, signature: Signature, threads: int) -> "Handle":
        """`graph_def` must stay for as long as `share` may be given a signature."""
        data = c_void_p(np.frombuffer(graph_def, np.uint8).ctypes.data), c_size_t(len(graph_def))
        arguments = *data, isinstance(graph_def.obj, mmap.mmap), *_names(signature), threads
        create = functools.partial(library().graphpress_load_in_place, *arguments)
        return Handle(create, signature)

    def share(
        self,
        signature: Signature | None = None,
        state: "State | None" = None,
        fed_back: Mapping[str, str] = {},
    ) -> "Handle":
        """Another handle to the same weights. Its calls must be given the same `state`."""
        names = _names(signature) if signature else (None, None)
        create = functools.partial(library().graphpress_share, self._pointer, *names)
        return Handle(create, signature or self._signature, state.lock if state else None, fed_back)

    def _count(self, side: str) -> int:
        name_at = getattr(library(), f"graphpress_{side}_name")
        return next(i for i in itertools.count() if name_at(self._pointer, i) is None)

    def _read_spec(self, index: int, tensor: Tensor) -> TensorSpec:
        """It also leaves the input's type in `tensor`."""
        _check(library().graphpress_input_spec(self._pointer, index, byref(tensor)))
        return tensor_spec(tensor.type, None if tensor.rank < 0 else tensor.shape[: tensor.rank])

    def call(self, arrays: Sequence[Any], state: "State | None" = None) -> list[np.ndarray]:
        """The arrays must be dense, aligned and of the inputs' types. The results are copies.

        An input that is fed back may be None.
        """
        if True in self._takes_bfloat16:
            pairs = zip(arrays, self._takes_bfloat16, strict=True)
            arrays = [
                x if x is None or not rounds else bfloat16.of_floats(x) for x, rounds in pairs
            ]
        if forks.is_pending:
            forks.wait()
        with self._lock:
            if state and state.holder is not self:
                self._take(state)
            for index, array in enumerate(arrays):
                if array is None:
                    continue
                tensor = self._inputs[index]
                if array.shape != self._shapes[index]:
                    self._shapes[index] = None  # In case Ctrl-C interrupts the next lines.
                    tensor.rank, tensor.bytes = array.ndim, array.nbytes
                    tensor.shape = (c_int64 * array.ndim)(*array.shape)
                    self._shapes[index] = array.shape
                try:
                    tensor.data = addressof(_first_byte(array))
                except (TypeError, ValueError):  # It is read-only or empty. This way is slower.
                    tensor.data = array.ctypes.data
            for index, _ in self._fed_back.values():
                if arrays[index] is not None:
                    tensor = self._inputs[index]
                    _check(library().graphpress_set_input(self._pointer, index, byref(tensor)))
            if self._call():
                shapes = ", ".join(str(list(x.shape)) for x in arrays if x is not None)
                raise InputError(
                    f"the graph does not run on inputs of shape {shapes}: {last_error()}"
                )
            return [*map(_Output.copy, self._outputs)]

    def fed_back_values(self, state: "State") -> dict[str, np.ndarray]:
        """Copies of those that have a value, by the input's key."""
        if forks.is_pending:
            forks.wait()
        with self._lock:
            if state.holder is not self:
                self._take(state)
            values, get = {}, library().graphpress_get_output
            for key, (_, output) in self._fed_back.items():
                if not get(self._pointer, output, byref(tensor := Tensor())):
                    values[key] = _Output(tensor).copy()
            return values

    def _take(self, state: "State") -> None:
        _check(library().graphpress_copy_state(state.holder._pointer, self._pointer))
        state.holder = self


class State:
    """The variables that a model's signatures share. They are in the handle that ran last."""

    def __init__(self, unused: Handle) -> None:
        """`unused` never runs, so it has the state of the file."""
        self.holder = self._unused = unused
        self.lock = forks.new_lock()

    def reset(self) -> None:
        with self.lock:
            self.holder = self._unused
