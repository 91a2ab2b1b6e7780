"""The bodies of the Open Inference Protocol, with its extension for binary data.

KServe's own decoder would cut 1.5 to 1 for an integer input, and turns binary data into lists.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from kserve.utils.numpy_codec import from_np_dtype
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from graphpress.base.errors import InputError
from graphpress.runtime.arguments import TensorSpec, cast
from graphpress.runtime.serving import json_text
from graphpress.runtime.serving.served import ServedModel, call

HEADER_LENGTH = "inference-header-content-length"  # Of the JSON before the binary data.


class _Parameters(BaseModel):
    """Those of the request, of an input or of an output."""

    binary_data_output: bool = False
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    signature_name: str | None = None
    # These would change what a tensor holds, so they cannot be ignored.
    classification: Any = None
    shared_memory_region: Any = None


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)
    parameters: _Parameters | None = None

    @property
    def options(self) -> _Parameters:
        options = self.parameters or _Parameters()
        if options.classification or options.shared_memory_region:
            raise InputError("this server has no classification or shared memory: send tensors")
        return options


class _Output(_Part):
    name: str


class _Input(_Output):
    datatype: str
    shape: list[NonNegativeInt]
    data: Any = None


class _Request(_Part):
    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Output] | None = None


def infer(
    served: ServedModel, body: bytes, headers: Mapping[str, str]
) -> tuple[bytes, dict[str, str]]:
    """Returns the response's body and headers."""
    length = headers.get(HEADER_LENGTH, str(len(body)))
    if not length.isdecimal() or len(length) > 18 or int(length) > len(body):
        raise InputError(f"the header {HEADER_LENGTH} must be a count of at most {len(body)}")
    request = _parse(body[: int(length)])
    model = served.function(request.options.signature_name)
    wanted = request.outputs or [_Output(name=key) for key in model.outputs]
    for output in wanted:
        if output.name not in model.outputs:
            raise InputError(f"there is no output {output.name!r:.80}: use {list(model.outputs)}")
    results = call(model, _arrays(request, model.inputs, memoryview(body)[int(length) :]))

    entries: list[dict[str, Any]] = []
    binary, listed = [], []
    for output in {output.name: output for output in wanted}.values():
        array = results[output.name]
        entry = {"name": output.name, "datatype": _datatype(array.dtype), "shape": array.shape}
        choice = output.options.binary_data
        if request.options.binary_data_output if choice is None else choice:
            binary.append(array.tobytes())
            entries.append(entry | {"parameters": {"binary_data_size": array.nbytes}})
        else:
            listed.append(array)
            entries.append(entry | {"data": array.ravel()})
    names = {"model_name": served.name, "model_version": served.version, "id": request.id or ""}
    text = json_text.write(names | {"outputs": entries}, listed)
    if not binary:
        return text, {"content-type": "application/json"}
    binary_headers = {"content-type": "application/octet-stream", HEADER_LENGTH: str(len(text))}
    return b"".join([text, *binary]), binary_headers


def _parse(text: bytes) -> _Request:
    try:
        return _Request.model_validate(json_text.read_object(text))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _arrays(
    request: _Request, specs: Mapping[str, TensorSpec], binary: memoryview
) -> dict[str, np.ndarray]:
    names = [given.name for given in request.inputs]
    if sorted(names) != sorted(specs):
        raise InputError(f"give the inputs {list(specs)}, not {names!r:.400}")
    arrays = {}
    for given in request.inputs:
        size = given.options.binary_data_size
        data, binary = (None, binary) if size is None else (binary[:size], binary[size:])
        arrays[given.name] = _array(given, specs[given.name].dtype, data)
    if binary:
        raise InputError(f"{len(binary)} bytes follow the inputs: correct each binary_data_size")
    return arrays


def _array(given: _Input, dtype: np.dtype, binary: memoryview | None) -> np.ndarray:
    subject = f"the input {given.name!r}"
    if given.datatype != (datatype := _datatype(dtype)):
        raise InputError(f"{subject} is {datatype}, not {given.datatype:.40}")
    if (binary is None) == (given.data is None):
        raise InputError(f'{subject} needs either "data" or a binary_data_size')
    if len(given.shape) > 32 or max(given.shape, default=0) >= 2**31:
        raise InputError(f"{subject} has too large a shape: give at most 32 sizes, below 2^31")
    count = math.prod(given.shape)
    if binary is not None:
        if len(binary) != count * dtype.itemsize:
            wanted = f"{count * dtype.itemsize} bytes for shape {given.shape}"
            raise InputError(f"{subject} needs {wanted}, not {len(binary)}")
        is_bool = dtype.kind == "b"  # The engine takes its byte to be 0 or 1.
        array = np.frombuffer(binary, "u1") != 0 if is_bool else np.frombuffer(binary, dtype)
    elif (listed := cast(given.data, dtype)) is None:
        raise InputError(f"the data of {subject} is ragged, or has a value that is not {datatype}")
    elif listed.size != count or (listed.ndim > 1 and list(listed.shape) != given.shape):
        raise InputError(f"{subject} has shape {given.shape}, but its data {list(listed.shape)}")
    else:
        array = listed
    try:
        return array.reshape(given.shape)
    except ValueError:  # It has no values, but its other sizes overflow.
        raise InputError(f"{subject} has too large a shape: give smaller sizes") from None


def _datatype(dtype: np.dtype) -> str:
    if not (name := from_np_dtype(dtype)):
        raise InputError(f"the protocol has no {dtype}: export the real and imaginary parts")
    return str(name)


def metadata(served: ServedModel) -> dict[str, Any]:
    model = served.main
    return {
        "name": served.name,
        "versions": [served.version],
        "platform": "graphpress",
        "inputs": [_tensor_metadata(key, spec) for key, spec in model.inputs.items()],
        "outputs": [_tensor_metadata(x, model.declared_outputs.get(x)) for x in model.outputs],
    }


def _tensor_metadata(key: str, spec: TensorSpec | None) -> dict[str, Any]:
    shape = spec.shape if spec and spec.shape is not None else [None]
    datatype = from_np_dtype(spec.dtype) if spec else None
    sizes = [-1 if size is None else size for size in shape]
    return {"name": key, "datatype": datatype or "", "shape": sizes}
