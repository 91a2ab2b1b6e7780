"""The whole job: find what the outputs need, restore it, and make it constant."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saver_pb2 import SaverDef

from graphpress.base.errors import InputError, nearest, refusing_malformed_nodes
from graphpress.freeze import keras_files, sources
from graphpress.freeze.assets import embed_assets
from graphpress.freeze.cudnn import replace_cudnn
from graphpress.freeze.state import Recipe, embed_table, fills_itself, is_table, restore
from graphpress.freeze.updates import Call, find_state
from graphpress.freeze.variables import replace_variables
from graphpress.graph.carried_state import carry, is_unfrozen
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import FEEDABLE, VARIABLES, attribute, node_name
from graphpress.graph.order import arrange
from graphpress.graph.session import clear_devices, clear_saved_shapes, load_needed_ops
from graphpress.rewrite.control_edges import drop_idle_control_edges
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.functions import inline_calls

_LOG = logging.getLogger("graphpress")


@dataclass(frozen=True)
class Request:
    outputs: Sequence[str]
    clear_devices: bool = True
    initializers: Sequence[str] = ()
    allowed: Collection[str] = ()  # Empty allows every variable.
    denied: Collection[str] = ()
    inputs: Sequence[str] = ()  # They stay, even if no output needs them.
    calls: Sequence[Call] = ()  # Those of the signatures. Otherwise the outputs make one.
    log_level: int = logging.INFO  # Of the line that says what was frozen.


def freeze_checkpoint(
    graph_def: GraphDef, saver: SaverDef | None, checkpoint: str, request: Request
) -> GraphDef:
    prefix, graph = sources.checkpoint_prefix(checkpoint), Graph(within_limits(graph_def))
    if not any(is_unfrozen(node) or is_table(node) for node in graph.nodes.values()):
        raise InputError("the graph has no variables: it is frozen already, so use it as it is")
    graph.require(request.initializers, "--initializer_nodes")

    def recipe_for(needed: set[str]) -> Recipe:
        if saver and saver.restore_op_name:
            recipe = sources.from_saver(graph, saver, prefix)
        else:
            read = needed | graph.ancestors(request.initializers)
            recipe = sources.by_name(graph, prefix, sorted(read), bool(request.initializers))
        steps = [*request.initializers, *sources.table_initializers(graph, needed)]
        recipe.steps += [(op, {}) for op in steps]
        return recipe

    return _freeze(graph, recipe_for, request)


def freeze_saved_model(path: Path, tags: Sequence[str], request: Request) -> GraphDef:
    meta_graph, folder = sources.read_saved_model(path, tags)
    inputs, outputs = sources.main_signature(meta_graph)
    if not request.outputs:
        request = replace(request, outputs=outputs, calls=[Call(outputs, may_learn=True)])
        if lost := sources.signatures_besides(meta_graph, [*sources.signatures(meta_graph)][:1]):
            _LOG.warning(f"A GraphDef lacks the signatures {lost}: a SavedModel keeps them")
    return arrange(freeze_meta_graph(meta_graph, folder, request), inputs, request.outputs)


def freeze_meta_graph(meta_graph: MetaGraphDef, folder: Path, request: Request) -> GraphDef:
    """Freezes a meta graph of the SavedModel in `folder`."""
    graph = Graph(meta_graph.graph_def)
    return _freeze(
        graph,
        lambda needed: sources.from_saved_model(graph, meta_graph, folder, needed),
        request,
        folder,
    )


def freeze_keras(path: Path, request: Request) -> GraphDef:
    return freeze_traced(keras_files.trace(keras_files.load(path), str(path)), request)


def freeze_traced(traced: keras_files.Traced, request: Request) -> GraphDef:
    outputs = request.outputs or list(traced.outputs.values())
    request = replace(request, outputs=outputs, clear_devices=True, initializers=())
    frozen = _freeze(traced.graph, lambda _: traced.recipe, request)
    return arrange(frozen, traced.inputs.values(), outputs)


@refusing_malformed_nodes()
def _freeze(
    graph: Graph,
    recipe_for: Callable[[set[str]], Recipe],
    request: Request,
    folder: Path | None = None,
) -> GraphDef:
    """`folder` is that of a SavedModel."""
    outputs = graph.tensors(request.outputs, "--output_node_names")
    if not outputs:
        raise graph.missing_outputs("--output_node_names")
    allowed, denied = set(map(node_name, request.allowed)), set(map(node_name, request.denied))
    variables = [node.name for node in graph.nodes.values() if node.op in VARIABLES]
    for name in sorted((allowed | denied).difference(variables)):
        _LOG.warning(
            f"The listed {name!r} is no variable; the nearest are {nearest(name, variables)}"
        )
    inputs = graph.tensors(request.inputs, "the signature or --inputs")
    needed = graph.ancestors([*outputs, *inputs])
    nodes = [node for node in graph.nodes.values() if node.name in needed]
    types = {
        node.name: attribute(node, "dtype")
        for node in nodes
        if is_unfrozen(node) and node.name not in denied and (not allowed or node.name in allowed)
    }
    devices = {name: node.device for name, node in graph.nodes.items() if name in needed}
    for node in graph.nodes.values():
        node.device = ""
        clear_saved_shapes(graph, node)
    if request.clear_devices:
        clear_devices(graph)
    tables = [
        node.name for node in nodes if is_table(node) and not fills_itself(graph, node, nodes)
    ]
    state = restore(graph, recipe_for({*types, *tables}), types.keys(), tables)

    # Callers may still feed a placeholder that only a dropped update read.
    edit = Edit(graph, [*inputs, *(n.name for n in nodes if n.op in FEEDABLE)], outputs)
    edit.prune()
    for name, device in () if request.clear_devices else devices.items():
        graph[name].device = device
    prune_library(graph)
    load_needed_ops(graph.to_graph_def([]))
    inline_calls(graph)
    replace_cudnn(graph)
    inline_calls(graph)
    # A variable that the user lists to be frozen is frozen.
    candidates = {name: value for name, value in state.values.items() if name not in allowed}
    calls = request.calls or [Call(outputs)]
    carried = find_state(Edit(graph, inputs, outputs), candidates, state.tables, calls)
    frozen = {name: value for name, value in state.values.items() if name not in carried}
    if updates := replace_variables(graph, frozen, types):
        edit.note(
            "These updates now do nothing, so their variables keep their saved values", *updates
        )
    for name, (keys, values) in state.tables.items():
        embed_table(graph, name, keys, values, once=name in carried)
    for name in sorted(carried & state.values.keys()):
        carry(graph, name, state.values[name])
    if folder:
        embed_assets(graph, folder)
    drop_idle_control_edges(graph)
    edit.prune()
    prune_library(graph)
    for node in graph.nodes.values():
        clear_saved_shapes(graph, node)
    _report(edit, len(frozen), len(state.tables), request.log_level)
    if carried:
        _LOG.log(request.log_level, f"These carry state between calls: {','.join(sorted(carried))}")
    return graph.to_graph_def()


def _report(edit: Edit, variables: int, tables: int, level: int) -> None:
    inputs = ",".join(node.name for node in edit.graph.placeholders()) or "none"
    _LOG.log(
        level,
        f"Froze {variables} variables and {tables} tables into {len(edit.graph.nodes):,} nodes; "
        f"inputs: {inputs}; outputs: {','.join(edit.outputs)}",
    )
    for note in edit.take_notes():
        _LOG.warning(note)
