"""Loads Keras files, and traces a Keras model into a graph with variables, and their values."""

import contextlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.freeze.state import Recipe
from graphpress.graph import forks
from graphpress.graph.index import Graph
from graphpress.graph.nodes import make_constant, make_node, tensor_name
from graphpress.rewrite.cpu_forms import use_channels_last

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


def _packages() -> list[str]:
    """Keras 3, and Keras 2 if it is installed. TF_USE_LEGACY_KERAS says which comes first."""
    names = ["keras", *["tf_keras"] * bool(importlib.util.find_spec("tf_keras"))]
    is_legacy = tf.keras.Model.__module__.startswith("tf_keras")
    return names[::-1] if is_legacy else names


def load(path: Path) -> Any:
    """A file that one Keras cannot read may have been written by the other."""
    forks.require_eager_execution(str(path))
    errors = []
    for keras in map(importlib.import_module, _packages()):
        _require_tensorflow_backend(keras, str(path))
        obsolete = _OBSOLETE if keras.__name__ == "keras" else {}
        layers = {name: _forgiving(getattr(keras.layers, name), x) for name, x in obsolete.items()}
        try:
            with warnings.catch_warnings(action="ignore"):
                return keras.models.load_model(str(path), custom_objects=layers, compile=False)
        except Exception as error:  # Keras and h5py raise many kinds.
            errors.append(str(error).strip())
    cause = " ".join(re.split(r"\n\s*\n|Exception encountered: ", errors[0])[-1].split())
    raise InputError(
        f"Keras cannot load {path} ({cause[:200]}): load it in your own code, write it with "
        "model.export(FOLDER), and freeze that"
    )


def keras_of(source: object) -> Any:
    """The package that this is a model of."""
    packages = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    return next((keras for keras in packages if isinstance(source, keras.Model)), None)


def export(model: Any, folder: str) -> None:
    with _without_cudnn(model):
        if _is_legacy(model):
            tf.saved_model.save(model, folder)
        else:
            model.export(folder, verbose=False, input_signature=_fixed_signature(model))


def _fixed_signature(model: Any) -> list[tf.TensorSpec] | None:
    """Fixes the batch size for stateful layers. Keras would leave it open."""
    shapes = list((model._build_shapes_dict or {}).values())
    if (
        _is_stateful(model)
        and shapes
        and all(type(x) is tuple and type(x[0]) is int for x in shapes)
    ):
        return [tf.TensorSpec(shape, model.input_dtype) for shape in shapes]
    return None


def _is_stateful(model: Any) -> bool:
    return any(getattr(layer, "stateful", False) for layer in model._flatten_layers())


def _is_legacy(model: Any) -> bool:
    return keras_of(model) is sys.modules.get("tf_keras")


def _require_tensorflow_backend(keras: Any, origin: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise InputError(f"{origin} needs Keras on TensorFlow: set KERAS_BACKEND=tensorflow")


@contextlib.contextmanager
def _without_cudnn(model: Any) -> Iterator[None]:
    """Stops Keras from tracing an LSTM or a GRU as a cuDNN op, which has no CPU kernel."""
    layers = [(x, x.use_cudnn) for x in model._flatten_layers() if hasattr(x, "use_cudnn")]
    try:
        for layer, _ in layers:
            layer.use_cudnn = False
        yield
    finally:
        for layer, setting in layers:
            layer.use_cudnn = setting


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
    _require_tensorflow_backend(keras := keras_of(model), origin)
    tree = tf.nest if _is_legacy(model) else keras.tree
    if not declares_its_inputs(model):
        raise InputError(f"{origin} does not say what inputs it takes: save a built model")
    inputs, outputs = model.inputs, model.outputs
    structure = _structure(model, "inputs")

    def forward(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return tree.flatten(model(tree.pack_sequence_as(structure, tensors), training=False))

    specs = {
        x._keras_history[0].name: tf.TensorSpec(_input_shape(model, x), x.dtype) for x in inputs
    }
    names = [each._keras_history[0].name for each in outputs]
    graph, recipe, names = trace_call(model, origin, forward, specs, names)
    sides = (structure, list(specs)), (_structure(model, "outputs"), names)
    return Traced(graph, recipe, *(_by_key(tree, *side) for side in sides))


def trace_call(
    model: Any,
    origin: str,
    call: Callable[..., list[tf.Tensor]],
    inputs: Mapping[str, tf.TensorSpec],
    outputs: Sequence[str],
) -> tuple[Graph, Recipe, list[str]]:
    """The inputs get these names. It returns those of the outputs, which may have to differ."""
    _require_tensorflow_backend(keras_of(model), origin)

    def forward(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.name_scope("model"):
            return call(*tensors)

    with _without_cudnn(model):
        traced = tf.function(forward).get_concrete_function(*inputs.values()).graph
    graph, recipe = Graph(traced.as_graph_def()), Recipe(origin)
    _define_captures(graph, recipe, traced, model)
    use_channels_last(graph, graph.nodes.values())  # Keras counts on a GPU, if there is one.
    graph.rename({x.op.name: name for x, name in zip(traced.inputs, inputs, strict=False)})
    names = [
        graph.put(make_node("Identity", graph.free_name(name), [tensor_name(x.name)], T=x.dtype))
        for name, x in zip(outputs, traced.outputs, strict=True)
    ]
    return graph, recipe, names


def _structure(model: Any, side: str) -> Any:
    """The inputs or the outputs, nested as the model was given them."""
    flat = getattr(model, side)
    name = f"_nested_{side}" if _is_legacy(model) else f"_{side}_struct"
    return getattr(model, name, flat[0] if len(flat) == 1 else flat)


def _input_shape(model: Any, tensor: Any) -> tuple[int | None, ...]:
    """A Sequential without an Input records the size of its first batch, but takes any."""
    if isinstance(model, keras_of(model).Sequential) and tensor.shape and not _is_stateful(model):
        return (None, *tensor.shape[1:])
    return tuple(tensor.shape)


def _by_key(tree: Any, structure: Any, names: list[str]) -> dict[str, str]:
    """Flattening sorts a dict by its keys. This gives its own order back."""
    if isinstance(structure, dict) and len(structure) == len(names):
        named = tree.pack_sequence_as(structure, names)
        return {key: tree.flatten(named[key])[0] for key in structure}
    return {name: name for name in names}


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
