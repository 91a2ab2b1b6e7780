"""Reads checkpoints, meta graphs and SavedModels as a graph and a recipe for its state."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef, SignatureDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.core.protobuf.saver_pb2 import SaverDef

from graphpress.base.errors import InputError, nearest
from graphpress.freeze.state import Recipe, is_table
from graphpress.freeze.traces import in_order, traces_of
from graphpress.graph.carried_state import is_unfrozen
from graphpress.graph.files import read_message
from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import attribute, tensor_name
from graphpress.graph.session import in_one_line
from graphpress.rewrite.control_edges import TABLE_INITIALIZERS

_INIT_SIGNATURE = "__saved_model_init_op"


def checkpoint_prefix(path: str) -> str:
    """Accepts a prefix, a folder, or one of the checkpoint's files."""
    if not path:
        raise InputError("--input_checkpoint is required: give a prefix such as model.ckpt-1000")
    path = str(Path(path).expanduser())
    _check_restorable(path)
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    if Path(path).is_dir():
        indexes = list(Path(path).glob("*.index"))
        only = str(indexes[0].with_suffix("")) if len(indexes) == 1 else ""
        prefix = _latest(Path(path), only)
    if (
        not Path(f"{prefix}.index").is_file()
        and not Path(prefix).is_file()
        and not tf.io.gfile.glob(prefix)
    ):
        raise InputError(
            f"the checkpoint {path} does not exist: give a prefix such as model.ckpt-1000"
        )
    return prefix


def _latest(folder: Path, only: str) -> str:
    """Finds the newest checkpoint.

    In a copied folder, the "checkpoint" file still names the original.
    """
    state = tf.train.get_checkpoint_state(str(folder))
    named = Path(state.model_checkpoint_path).absolute() if state else Path()
    for start in range(1, len(named.parts)):
        prefix = folder.joinpath(*named.parts[start:])
        if Path(f"{prefix}.index").is_file() or prefix.is_file():
            return str(prefix)
    if only or not state:
        return only
    if others := sorted(folder.glob("*.index")):
        raise InputError(
            f"{folder}/checkpoint names {named.name}, which that folder lacks: "
            f"give a prefix such as {others[-1].with_suffix('')}"
        )
    return str(named)


def _check_restorable(path: str) -> None:
    """TensorFlow takes the path as UTF-8, and as a pattern, as an old checkpoint's name may be."""
    found = re.search(r"\[.*\]|\\|[\udc80-\udcff]", path)
    if found and any(Path(path + suffix).exists() for suffix in ("", ".index")):
        raise InputError(
            f"TensorFlow cannot read variables from {path}, as the path has {found[0]!r}: "
            "rename that folder or file"
        )


def from_saver(graph: Graph, saver: SaverDef, prefix: str) -> Recipe:
    graph.require([saver.restore_op_name, saver.filename_tensor_name], "the saver")
    return Recipe(prefix, steps=[(saver.restore_op_name, {saver.filename_tensor_name: prefix})])


def by_name(graph: Graph, prefix: str, needed: Collection[str], have_other_source: bool) -> Recipe:
    """Without a saver, a variable's name is its key in the checkpoint."""
    recipe = Recipe(prefix)
    with in_one_line(f"{prefix} is damaged or is not a checkpoint"):
        reader = tf.train.load_checkpoint(prefix)
        shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    for node in map(graph.__getitem__, needed):
        if is_table(node) and node.op.startswith("Mutable") and not have_other_source:
            raise InputError(
                f"only a saver can restore the table {node.name!r}: use --input_meta_graph"
            )
        if not is_unfrozen(node):
            continue
        key = next((k for k in (node.name, attribute(node, "shared_name")) if k in shapes), None)
        if key is None and re.search(r"/part_\d+$", node.name):
            raise InputError(f"the variable {node.name!r} is partitioned: use --input_meta_graph")
        if key is None and not have_other_source:
            raise InputError(
                f"{prefix} lacks the variable {node.name!r}; its nearest are "
                f"{nearest(node.name, shapes)}: give this graph's checkpoint, or --input_meta_graph"
            )
        if key is None:
            continue
        shape, dtype = tf.TensorShape(attribute(node, "shape")), attribute(node, "dtype")
        is_legacy = node.op == "Variable" and not shape.rank  # Then [] also meant unknown.
        if dtype != types[key] or not (is_legacy or shape.is_compatible_with(shapes[key])):
            raise InputError(
                f"{prefix} holds {types[key].name}{shapes[key]} for the variable {node.name!r}, "
                f"which is {dtype.name} of shape {shape}: give this graph's checkpoint"
            )
        with in_one_line(f"{prefix} is damaged"):
            recipe.values[node.name] = reader.get_tensor(key)
    return recipe


def table_initializers(graph: Graph, needed: Collection[str]) -> list[str]:
    """Of the tables that no saver holds."""
    return [
        node.name
        for node in graph.nodes.values()
        if node.op.startswith(TABLE_INITIALIZERS)
        and node.input[0] in needed
        and graph[node.input[0]].op.startswith("HashTable")
    ]


def _asset_feeds(meta_graph: MetaGraphDef, folder: Path) -> dict[str, str]:
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    assets = meta_graph.asset_file_def or [AssetFileDef.FromString(each.value) for each in packed]
    return {each.tensor_info.name: str(folder / "assets" / each.filename) for each in assets}


def read_saved_model(folder: Path, tags: Sequence[str]) -> tuple[MetaGraphDef, Path]:
    folder = folder.parent if folder.stem == "saved_model" and folder.is_file() else folder
    files = [
        folder / name
        for name in ("saved_model.pb", "saved_model.pbtxt")
        if (folder / name).is_file()
    ]
    if not files:
        inner = sorted(folder.glob("*/saved_model.pb"))
        cure = f"give {inner[-1].parent}" if inner else "give the folder that holds that file"
        raise FileNotFoundError(f"{folder} has no saved_model.pb: {cure}")
    meta_graphs = read_message(files[0], SavedModel).meta_graphs
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == set(tags):
            within_limits(meta_graph.graph_def)
            return meta_graph, folder
    choices = " or ".join(repr(",".join(each.meta_info_def.tags)) for each in meta_graphs)
    raise InputError(
        f"{folder} has no graph tagged {','.join(tags)!r}: set --saved_model_tags to {choices}"
    )


def from_saved_model(
    graph: Graph, meta_graph: MetaGraphDef, folder: Path, needed: Collection[str]
) -> Recipe:
    recipe = Recipe(str(folder))
    if meta_graph.saver_def.restore_op_name:
        prefix = folder / "variables/variables"
        if prefix.with_suffix(".index").is_file():
            _check_restorable(str(prefix))
            recipe = from_saver(graph, meta_graph.saver_def, str(prefix))
        elif any(is_unfrozen(graph[name]) for name in needed):
            raise InputError(f"{prefix}.index does not exist: copy the SavedModel's whole folder")
    init_ops = [each.name for each in meta_graph.signature_def[_INIT_SIGNATURE].outputs.values()]
    for key in ("saved_model_main_op", "legacy_init_op"):
        init_ops = init_ops or list(meta_graph.collection_def[key].node_list.value)
    feeds = _asset_feeds(meta_graph, folder)
    recipe.steps += [(op, feeds) for op in init_ops or table_initializers(graph, needed)]
    return recipe


def signatures(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """The default one first. Those whose names start with "__" are the loader's own."""
    names = sorted(meta_graph.signature_def, key=lambda name: (name != "serving_default", name))
    return {name: meta_graph.signature_def[name] for name in names if not name.startswith("__")}


def signatures_besides(meta_graph: MetaGraphDef, names: Collection[str]) -> list[str]:
    """Those that compute something else. Keras exports one function under two names."""

    def identity(definition: SignatureDef) -> object:
        inputs, outputs = ([*side.values()] for side in _tensors(definition))
        traces = traces_of(meta_graph, inputs, outputs)
        return traces[-1].function if traces else (sorted(inputs), sorted(outputs))

    identities = {name: identity(each) for name, each in signatures(meta_graph).items()}
    served = [identities[name] for name in names]
    return [name for name, each in identities.items() if each not in served]


def _tensors(definition: SignatureDef) -> list[dict[str, str]]:
    return [
        {key: tensor_name(side[key].name) for key in sorted(side) if side[key].name}
        for side in (definition.inputs, definition.outputs)
    ]


def main_signature(meta_graph: MetaGraphDef) -> list[list[str]]:
    """Its input tensors and its output tensors."""
    name, main = next(iter(signatures(meta_graph).items()), ("", SignatureDef()))
    return [list(side.values()) for side in in_order(meta_graph, name, *_tensors(main))]
