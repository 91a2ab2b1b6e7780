"""Loads Keras files, and traces a Keras model into a graph with variables, and their values."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from graphpress.errors import InputError
from graphpress.freeze.state import Recipe
from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_constant, make_node, tensor_name

# Keras 2 saved these arguments, which Keras 3 refuses. At these values they meant nothing.
_KERNEL = {"kernel_initializer": ..., "kernel_regularizer": ..., "kernel_constraint": ...}
_OBSOLETE: dict[str, dict[str, object]] = {
    **{
        f"{kind}Conv{n}D": {"groups": 1, **_KERNEL}
        for kind in ("Depthwise", "Separable")
        for n in "12"
    },
    **{f"Conv{n}DTranspose": {"groups": 1} for n in "123"},
    **{name: {"time_major": False} for name in ("LSTM", "GRU", "SimpleRNN")},
}


def _forgiving(layer: type, obsolete: dict[str, object]) -> type:
    def from_config(cls: type, config: dict[str, Any]) -> Any:
        kept = {k: v for k, v in config.items() if k not in obsolete or obsolete[k] not in (..., v)}
        return layer.from_config(kept)  # type: ignore[attr-defined]

    return type(layer.__name__, (layer,), {"from_config": classmethod(from_config)})


def load(path: Path) -> Any:
    _require_tensorflow_backend(str(path))
    layers = {
        name: _forgiving(getattr(tf.keras.layers, name), each) for name, each in _OBSOLETE.items()
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            return tf.keras.models.load_model(path, custom_objects=layers, compile=False)
    except Exception as error:  # Keras and h5py raise many kinds.
        cause = " ".join(
            re.split(r"\n\s*\n|Exception encountered: ", str(error).strip())[-1].split()
        )
        raise InputError(
            f"Keras cannot load {path} ({cause[:200]}): load it in your own code, write it with "
            "model.export(FOLDER), and freeze that"
        ) from None


def _require_tensorflow_backend(origin: str) -> None:
    if tf.keras.backend.backend() != "tensorflow":
        raise InputError(f"{origin} needs Keras on TensorFlow: set KERAS_BACKEND=tensorflow")


class Traced(NamedTuple):
    graph: Graph
    recipe: Recipe
    inputs: dict[str, str]  # Nodes, by the keys of the model's dict, or else by their own names.
    outputs: dict[str, str]


def declares_its_inputs(model: Any) -> bool:
    try:
        return bool(model.inputs)
    except (AttributeError, ValueError):
        return False


def trace(model: Any, origin: str) -> Traced:
    """Inputs and outputs get the names of their layers."""
    _require_tensorflow_backend(origin)
    if not declares_its_inputs(model):
        raise InputError(f"{origin} does not say what inputs it takes: save a built model")
    inputs, outputs = model.inputs, model.outputs
    structure = getattr(model, "_inputs_struct", inputs[0] if len(inputs) == 1 else inputs)

    def forward(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.name_scope("model"):
            arguments = tf.keras.tree.pack_sequence_as(structure, tensors)
            return tf.keras.tree.flatten(model(arguments, training=False))

    specs = (tf.TensorSpec(_input_shape(model, each), each.dtype) for each in inputs)
    traced = tf.function(forward).get_concrete_function(*specs).graph
    graph, recipe = Graph(traced.as_graph_def()), Recipe(origin)
    _define_captures(graph, recipe, traced, model)

    input_names = [each._keras_history.operation.name for each in inputs]
    graph.rename(
        {tensor.op.name: name for tensor, name in zip(traced.inputs, input_names, strict=False)}
    )
    output_names = []
    for result, tensor in zip(outputs, traced.outputs, strict=True):
        name = graph.free_name(result._keras_history.operation.name)
        output_names.append(
            graph.put(make_node("Identity", name, [tensor_name(tensor.name)], T=tensor.dtype))
        )
    results = getattr(model, "_outputs_struct", None)
    return Traced(graph, recipe, _by_key(structure, input_names), _by_key(results, output_names))


def _input_shape(model: Any, tensor: Any) -> tuple[int | None, ...]:
    """A Sequential without an Input records the size of its first batch, but takes any."""
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    if isinstance(model, tf.keras.Sequential) and tensor.shape and not is_stateful:
        return (None, *tensor.shape[1:])
    return tuple(tensor.shape)


def _by_key(structure: object, names: list[str]) -> dict[str, str]:
    is_flat_dict = isinstance(structure, dict) and len(structure) == len(names)
    keys = tf.keras.tree.flatten_with_path(structure) if is_flat_dict else ()
    return dict(zip([path[0] for path, _ in keys] or names, names, strict=True))


def _define_captures(graph: Graph, recipe: Recipe, traced: Any, model: Any) -> None:
    """In a traced function, variables, tables and large constants are placeholders."""
    variables = {id(variable.handle): variable for variable in traced.variables}
    tables = [
        each.lookup_table for each in model._flatten_layers() if hasattr(each, "lookup_table")
    ]
    tables_by_handle = {id(t.resource_handle): t for t in tables if hasattr(t, "resource_handle")}
    for outer, inner in traced.captures:
        name = inner.op.name
        if (variable := variables.get(id(outer))) is not None:
            graph.put(
                make_node(
                    "VarHandleOp",
                    name,
                    dtype=variable.dtype,
                    shape=variable.shape,
                    shared_name=name,
                )
            )
            recipe.values[name] = variable.numpy()
        elif (table := tables_by_handle.get(id(outer))) is not None:
            types = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
            graph.put(make_node("HashTableV2", name, **types))
            recipe.tables[name] = tuple(each.numpy() for each in table.export())
        elif outer.dtype != tf.resource:
            graph.put(make_constant(name, outer.numpy(), outer.dtype))
        else:
            raise InputError(
                f"{recipe.origin} holds a resource {name!r}: freeze its model.export() instead"
            )
