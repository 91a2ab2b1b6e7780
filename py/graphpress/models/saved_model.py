"""Writes a model as a SavedModel without variables, which TensorFlow 1's loader and 2's read."""

import functools
import shutil
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import EncodeError
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphpress.errors import InputError
from graphpress.graph.index import Graph, renamed
from graphpress.graph.library import prune_library
from graphpress.graph.nodes import VARIABLES, is_int8, make_node, port_name
from graphpress.graph.session import known_specs
from graphpress.models.contents import Contents, Part
from graphpress.models.signature import Signature
from graphpress.output_files import check_replaceable, writing_folder

_ASSET_FOLDERS = ("assets", "assets.extra")
_ENTRIES = (
    *("saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "keras_metadata.pb"),
    *("variables", "debug", *_ASSET_FOLDERS),
)
# TensorFlow's error for an op that it lacks has no room for advice but the op's name.
_REMINDER = "ImportGraphpressAndCallLoadOpsFirst"


def check_saved_model_writable(path: Path) -> None:
    check_replaceable(path, _ENTRIES)


def write_saved_model(contents: Contents, path: Path) -> None:
    if contents.folder and not contents.folder.is_dir():
        raise InputError(f"{contents.folder} held the model's assets, and is gone: put it back")
    saved = SavedModel(saved_model_schema_version=1)
    _fill(saved.meta_graphs.add(), contents)
    try:
        data = saved.SerializeToString(deterministic=True)
    except EncodeError:
        raise InputError("the graph is over the 2 GB that protobuf can hold: split it") from None
    with writing_folder(path, _ENTRIES) as folder:
        (folder / "saved_model.pb").write_bytes(data)
        (folder / "variables").mkdir()
        for name in _ASSET_FOLDERS:
            if contents.folder and (contents.folder / name).is_dir():
                shutil.copytree(contents.folder / name, folder / name)


def _fill(meta_graph: MetaGraphDef, contents: Contents) -> None:
    graph, signatures = _joined(contents)
    for node in (node for node in graph.nodes.values() if node.op in VARIABLES):
        raise InputError(f"node {node.name!r} is a variable: freeze the graph first")
    specs = known_specs(graph)
    for name, signature in signatures.items():
        for tensor in {*signature.inputs.values(), *signature.outputs.values()} - specs.keys():
            raise InputError(
                f"node {tensor!r} gives no tensor of a known type, which a signature needs: "
                "name the outputs, and load the library of any custom op"
            )
        meta_graph.signature_def[name].CopyFrom(signature.to_definition(specs))
    if contents.folder:
        _bind_assets(graph, meta_graph, contents.folder / "assets")
    if any(map(is_int8, graph.nodes.values())):
        reminder = make_node(_REMINDER, graph.free_name("needs_graphpress"))
        graph.nodes = {reminder.name: reminder} | graph.nodes
    meta_graph.graph_def.CopyFrom(graph.to_graph_def())
    meta_graph.meta_info_def.tags[:] = contents.tags
    meta_graph.meta_info_def.tensorflow_version = tf.__version__


def _joined(contents: Contents) -> tuple[Graph, dict[str, Signature]]:
    """Each part's nodes keep their names, unless an earlier part has them."""
    whole, signatures = _needed(contents.main)
    for index, (graph, declared) in enumerate(map(_needed, contents.parts[1:]), 1):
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


def _bind_assets(graph: Graph, meta_graph: MetaGraphDef, assets: Path) -> None:
    """Freezing made a constant of each asset's path. It must follow the folder when that moves.

    A loader gives the paths only to the main op, so that op keeps them in variables.
    """
    prefix, assignments = bytes(assets) + b"/", []
    for node in list(graph.nodes.values()):
        tensor = node.attr["value"].tensor if node.op == "Const" else None
        if not tensor or tensor.tensor_shape.dim or not tensor.string_val:
            continue
        if not tensor.string_val[0].startswith(prefix):
            continue
        filename = tensor.string_val[0].removeprefix(prefix)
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
