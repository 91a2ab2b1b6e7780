"""The bodies of TensorFlow Serving's REST API."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphpress.base.errors import InputError
from graphpress.runtime.arguments import TensorSpec
from graphpress.runtime.model import Model
from graphpress.runtime.serving import json_text
from graphpress.runtime.serving.served import ServedModel, call

_IRREGULAR_TYPES = {"float16": "half", "float32": "float", "float64": "double"}


def predict(served: ServedModel, body: bytes) -> bytes:
    request = json_text.read_object(body)
    if ("instances" in request) == ("inputs" in request):
        raise InputError('give either "instances", a list of rows, or "inputs", whole tensors')
    model = served.function(request.get("signature_name"))
    if "instances" in request:
        results = call(model, _columns(model, request["instances"]))
        return json_text.write({"predictions": _rows(results)}, results.values())
    inputs = request["inputs"]
    results = call(model, inputs if isinstance(inputs, dict) else {_only_input(model): inputs})
    outputs = results[model.outputs[0]] if len(results) == 1 else results
    return json_text.write({"outputs": outputs}, results.values())


def _only_input(model: Model) -> str:
    if len(model.inputs) != 1:
        raise InputError(f"give an object with the inputs {list(model.inputs)}")
    return next(iter(model.inputs))


def _columns(model: Model, rows: Any) -> dict[str, list[Any]]:
    if not isinstance(rows, list) or not rows:
        raise InputError('"instances" must be a list, with at least one row')
    if not isinstance(rows[0], dict):
        return {_only_input(model): rows}
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise InputError(f"instance {index} must be an object with the same keys as the first")
    return {key: [row[key] for row in rows] for key in rows[0]}


def _rows(results: Mapping[str, np.ndarray]) -> Any:
    counts = {result.shape[:1] for result in results.values()}
    if len(counts) > 1 or () in counts:
        shapes = {key: list(result.shape) for key, result in results.items()}
        raise InputError(f'the outputs {shapes} do not split into rows: send "inputs" instead')
    if len(results) == 1:
        return next(iter(results.values()))
    return [dict(zip(results, row, strict=True)) for row in zip(*results.values(), strict=True)]


def status(served: ServedModel) -> dict[str, Any]:
    fine = {"error_code": "OK", "error_message": ""}
    version = {"version": served.version, "state": "AVAILABLE", "status": fine}
    # KServe's clients read the last two.
    return {"model_version_status": [version], "name": served.name, "ready": True}


def metadata(served: ServedModel) -> dict[str, Any]:
    signatures = {
        name: {
            "inputs": {key: _tensor_info(key, spec) for key, spec in model.inputs.items()},
            "outputs": {
                key: _tensor_info(key, model.declared_outputs.get(key)) for key in model.outputs
            },
            "method_name": "tensorflow/serving/predict",
        }
        for name, model in served.runnable().items()
    }
    return {
        "model_spec": {"name": served.name, "signature_name": "", "version": served.version},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _tensor_info(key: str, spec: TensorSpec | None) -> dict[str, Any]:
    dtype, shape = (spec.dtype.name, spec.shape) if spec else ("invalid", None)
    sizes = [{"size": str(-1 if size is None else size), "name": ""} for size in shape or ()]
    return {
        "dtype": f"DT_{_IRREGULAR_TYPES.get(dtype, dtype).upper()}",
        "tensor_shape": {"dim": sizes, "unknown_rank": shape is None},
        "name": key,
    }
