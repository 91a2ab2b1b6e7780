"""Takes a SavedModel's default signature out as a GraphDef, and puts an edited one back."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.api.boundary import public
from graphpress.base.errors import InputError
from graphpress.base.output_files import writing_folder
from graphpress.freeze.sources import read_saved_model
from graphpress.freeze.updates import Call, find_state
from graphpress.freeze.variables import replace_variables
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.nodes import make_constant, node_name, tensor_name
from graphpress.graph.session import in_one_line, load_needed_ops
from graphpress.models.signature import DEFAULT
from graphpress.rewrite.bypass import remove_nodes
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_without_growth
from graphpress.utility.checks import InputAssertionError, InputKeyError
from graphpress.utility.files import PathLike
from graphpress.utility.functions import (
    Function,
    apply_inlining,
    arguments_of,
    captures_of,
    construct_function_from_graph_def,
)

_LOG = logging.getLogger("graphpress")


def parse_saved_model(
    model: Any,
    freeze: bool = False,
    input_tensor_names: Sequence[str] = (),
    output_tensor_names: Sequence[str] = (),
) -> tuple[GraphDef, Any, Function, Function, list[str], list[str]]:
    """Of a folder or a loaded model: a flat graph, the loaded model, its default signature, a
    function that runs the graph, and the names of its inputs and of its outputs.

    `freeze` makes constants of the variables. Names that are given are returned, and stay in the
    graph.
    """
    loaded = _load(Path(model)) if isinstance(model, str | os.PathLike) else model
    signatures = getattr(loaded, "signatures", {})
    if DEFAULT not in signatures:
        raise InputKeyError(
            f"the model has no signature {DEFAULT!r}, only {list(signatures)}: save it with one, "
            "or read it with graphpress.load"
        )
    func = signatures[DEFAULT]
    graph = Graph(apply_inlining(func), in_place=True)
    _freeze(graph, func, captures_of(func) if freeze else {}, loaded)

    inputs = [tensor_name(each.name) for each in arguments_of(func)]
    outputs = [tensor_name(each.name) for each in func.outputs]
    fed, fetched = (
        [tensor_name(name) for name in names if node_name(name) in graph.nodes]
        for names in (input_tensor_names, output_tensor_names)
    )
    edit = Edit(graph, inputs + fed, outputs + fetched)
    fold_without_growth(edit)
    remove_nodes(edit, ("Identity", "IdentityN"), max_inputs=1)
    prune_library(graph)
    graph_def = graph.to_graph_def()
    frozen_func = construct_function_from_graph_def(func, graph_def)
    inputs, outputs = list(input_tensor_names) or inputs, list(output_tensor_names) or outputs
    return graph_def, loaded, func, frozen_func, inputs, outputs


def _load(path: Path) -> Any:
    meta_graph, folder = read_saved_model(path, ["serve"])
    load_needed_ops(meta_graph.graph_def)
    try:
        return tf.saved_model.load(str(folder), ["serve"])
    except (tf.errors.OpError, AttributeError, LookupError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"tf.saved_model.load cannot read {folder} ({cause}): try get_graph_def, "
            "which does without the model's Python objects"
        ) from error


def _freeze(graph: Graph, func: Function, captures: dict[str, tf.Tensor], loaded: Any) -> None:
    """Tables, assets and carried state stay captured, so that they are saved with the model."""
    tensors = _reference_variables(graph, func)
    variables = {id(each.handle): each for each in func.variables}
    parts = tf.train.TrackableView(loaded).descendants() if captures else []
    assets = {id(each.asset_path) for each in parts if isinstance(each, tf.saved_model.Asset)}
    for name, outer in captures.items():
        if id(outer) in variables:
            tensors[name] = variables[id(outer)]
        elif outer.dtype not in (tf.resource, tf.variant) and id(outer) not in assets:
            graph.replace(make_constant(name, outer.numpy(), outer.dtype))
    values = {name: each.numpy() for name, each in tensors.items()}
    inputs, outputs = (
        [tensor_name(x.name) for x in side] for side in (arguments_of(func), func.outputs)
    )
    captured = {name: value for name, value in values.items() if name in captures}
    for name in find_state(
        Edit(graph, inputs, outputs), captured, (), [Call(outputs, may_learn=True)]
    ):
        del values[name]
    types = {name: each.dtype for name, each in tensors.items()}
    if updates := replace_variables(graph, values, types):
        _LOG.warning(f"These updates of frozen variables now do nothing: {', '.join(updates)}")


def _reference_variables(graph: Graph, func: Function) -> dict[str, tf.Tensor]:
    """TensorFlow 2 cannot save them, so they are frozen in any case."""
    names = [node.name for node in graph.nodes.values() if node.op in ("Variable", "VariableV2")]
    if not names:
        return {}
    with func.graph.as_default():
        reads = {name: tf.identity(func.graph.get_tensor_by_name(f"{name}:0")) for name in names}
    return func.prune([], reads)()


def reconstruct_saved_model(
    graph_def: GraphDef, func: Function, frozen_func: Function, trackable: Any, path: PathLike
) -> None:
    """Saves `trackable` with `graph_def` as its one signature, whole or not at all.

    `func`, `frozen_func` and `trackable` are what `parse_saved_model` returned.
    """
    function = construct_function_from_graph_def(func, graph_def, frozen_func)
    with public():
        (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    with writing_folder(path) as folder:
        try:
            with in_one_line("TensorFlow cannot save the model"):
                tf.saved_model.save(trackable, str(folder), {DEFAULT: function})
        except AssertionError as error:
            raise InputAssertionError(
                "trackable does not hold every variable and table that the graph reads: "
                "give the model that parse_saved_model returned"
            ) from error
