"""Writes a model as a SavedModel without variables, which TensorFlow 1's loader and 2's read."""

import functools
import logging
import shutil
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import EncodeError
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphpress.base.errors import InputError
from graphpress.base.output_files import writing_folder
from graphpress.freeze.assets import asset_name
from graphpress.graph.carried_state import is_unfrozen
from graphpress.graph.index import Graph, renamed
from graphpress.graph.library import prune_library, with_bodies
from graphpress.graph.nodes import is_int8, make_node, port_name
from graphpress.graph.session import known_specs
from graphpress.models import function_form
from graphpress.models.contents import Contents, Part
from graphpress.models.methods import is_method
from graphpress.models.shared_weights import share_weights
from graphpress.models.signature import Signature
from graphpress.opset import int8
from graphpress.runtime.signatures import ORDER_KEY

_LOG = logging.getLogger("graphpress")
_ASSET_FOLDERS = ("assets", "assets.extra")


def write_saved_model(contents: Contents, path: Path) -> None:
    if contents.folder and not contents.folder.is_dir():
        raise InputError(f"{contents.folder} held the model's assets, and is gone: put it back")
    saved = SavedModel(saved_model_schema_version=1)
    _fill(meta_graph := saved.meta_graphs.add(), contents)
    try:
        data = saved.SerializeToString(deterministic=True)
    except EncodeError:
        raise InputError("the graph is over the 2 GB that protobuf can hold: split it") from None
    with writing_folder(path) as folder:
        (folder / "saved_model.pb").write_bytes(data)
        (folder / "variables").mkdir()
        if meta_graph.HasField("object_graph_def"):
            function_form.write_empty_checkpoint(folder / "variables/variables")
        for name in _ASSET_FOLDERS:
            if contents.folder and (contents.folder / name).is_dir():
                shutil.copytree(contents.folder / name, folder / name)


def _fill(meta_graph: MetaGraphDef, contents: Contents) -> None:
    graph, signatures = _joined(contents)
    for node in filter(is_unfrozen, graph.nodes.values()):
        raise InputError(f"node {node.name!r} is a variable: freeze the graph first")
    specs = known_specs(graph)
    for signature in signatures.values():
        for tensor in {*signature.inputs.values(), *signature.outputs.values()} - specs.keys():
            raise InputError(
                f"node {tensor!r} gives no tensor of a known type, which a signature needs: "
                "name the outputs, and load the library of any custom op"
            )
    served = {name: each for name, each in signatures.items() if not is_method(name)}
    for name, signature in served.items():
        for side, keys in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            order = meta_graph.collection_def[ORDER_KEY.format(side=side, signature=name)]
            order.bytes_list.value.extend(key.encode() for key in keys)
    meta_graph.meta_info_def.tags[:] = contents.tags
    meta_graph.meta_info_def.tensorflow_version = tf.__version__
    if contents.folder:
        _bind_assets(graph, meta_graph, contents.folder)
    objects = contents.objects
    has_functions = objects and objects.kept and not meta_graph.asset_file_def
    if objects and has_functions and function_form.fits(graph, signatures, specs):
        function_form.fill(meta_graph, objects, graph, signatures, specs)
        lost = objects.lost
    else:
        for name, signature in served.items():
            meta_graph.signature_def[name].CopyFrom(signature.to_definition(specs))
        meta_graph.graph_def.CopyFrom(graph.to_graph_def())
        lost = objects.kept + objects.lost if objects else []
    if lost:
        _LOG.warning(f"The SavedModel lacks the functions {lost}: call its signatures instead")
    if any(map(is_int8, with_bodies(graph.nodes.values(), graph.functions))):
        _add_reminder(meta_graph, make_node(int8.REMINDER, graph.free_name("needs_graphpress")))


def _add_reminder(meta_graph: MetaGraphDef, reminder: NodeDef) -> None:
    """Where the loader meets it first: in the last function, or else as the first node."""
    if meta_graph.HasField("object_graph_def"):
        function = meta_graph.graph_def.library.function.add(node_def=[reminder])
        function.signature.name = reminder.name
    else:
        meta_graph.graph_def.node.insert(0, reminder)


def _joined(contents: Contents) -> tuple[Graph, dict[str, Signature]]:
    """Each part's nodes keep their names, unless an earlier part has them."""
    parts = [_needed(part) for part in contents.parts]
    share_weights([graph for graph, _ in parts])
    whole, signatures = parts[0]
    for index, (graph, declared) in enumerate(parts[1:], 1):
        names = {x: whole.free_name(f"part_{index}/{x}") for x in graph.nodes if x in whole.nodes}
        graph.rename(names)
        whole.nodes |= graph.nodes
        whole.functions |= graph.functions
        place_of = functools.partial(renamed, names=names)
        signatures |= {name: each.moved(place_of) for name, each in declared.items()}
    return whole, signatures


def _needed(part: Part) -> tuple[Graph, dict[str, Signature]]:
    part = Part.of(part.graph_def, part.declared())
    graph = Graph(part.graph_def)
    graph.prune([*part.inputs, *part.outputs])
    prune_library(graph)
    return graph, dict(part.signatures)


def _bind_assets(graph: Graph, meta_graph: MetaGraphDef, folder: Path) -> None:
    """Freezing made a constant of each asset's path. It must follow the folder when that moves.

    A loader gives the paths only to the main op, so that op keeps them in variables.
    """
    assignments = []
    for node in list(graph.nodes.values()):
        if (filename := asset_name(node, folder)) is None:
            continue
        path = graph.put_constant(f"{node.name}/filename", filename, tf.string)
        name, text = graph.free_name(f"{node.name}/path"), {"dtype": tf.string}
        graph.put(
            make_node("VarHandleOp", name, shape=tf.TensorShape([]), shared_name=name, **text)
        )
        assign = make_node("AssignVariableOp", graph.free_name(f"{name}/set"), [name, path], **text)
        assignments.append(f"^{graph.put(assign)}")
        graph.put(make_node("ReadVariableOp", node.name, [name, *node.input], **text))
        asset = meta_graph.asset_file_def.add(filename=filename)
        asset.tensor_info.name = port_name(path)
    if assignments:
        main_op = graph.put(make_node("NoOp", graph.free_name("find_assets"), assignments))
        meta_graph.collection_def["saved_model_main_op"].node_list.value.append(main_op)
