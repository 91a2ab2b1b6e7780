"""The Python interface of TensorFlow's freeze_graph tool."""

from collections.abc import Sequence
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saver_pb2 import SaverDef

from graphpress.base import formats
from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable
from graphpress.freeze import freezing
from graphpress.graph import files

__all__ = ["freeze_graph", "freeze_graph_with_def_protos"]


def freeze_graph(
    input_graph: str | None,
    input_saver: str | None,
    input_binary: bool,
    input_checkpoint: str | None,
    output_node_names: str,
    restore_op_name: str | None,
    filename_tensor_name: str | None,
    output_graph: str | None,
    clear_devices: bool,
    initializer_nodes: str | None,
    variable_names_whitelist: str = "",
    variable_names_denylist: str = "",
    input_meta_graph: str | None = None,
    input_saved_model_dir: str | None = None,
    saved_model_tags: str = "serve",
    checkpoint_version: int = SaverDef.V2,
) -> GraphDef:
    """Freezes a model from its files. A missing file raises OSError, other bad input ValueError."""
    files_read = input_graph, input_saver, input_meta_graph, input_checkpoint, input_saved_model_dir
    target = Path(output_graph).expanduser() if output_graph else None
    InputFiles().plus(*files_read).check_spared(target)
    graph_def = saver_def = meta_graph_def = None
    if input_graph and not input_saved_model_dir and formats.is_keras(Path(input_graph)):
        input_saved_model_dir = input_graph
    if not input_saved_model_dir:
        if input_meta_graph:
            meta_graph_def = files.read_message(_existing(input_meta_graph), MetaGraphDef)
        elif input_graph:
            graph_def = files.read_graph(_existing(input_graph))
        if input_saver:
            saver_def = files.read_message(_existing(input_saver), SaverDef)
    return freeze_graph_with_def_protos(
        graph_def,
        saver_def,
        input_checkpoint,
        output_node_names,
        restore_op_name,
        filename_tensor_name,
        output_graph,
        clear_devices,
        initializer_nodes,
        variable_names_whitelist,
        variable_names_denylist,
        meta_graph_def,
        input_saved_model_dir,
        _names(saved_model_tags),
        checkpoint_version,
    )


def freeze_graph_with_def_protos(
    input_graph_def: GraphDef | None,
    input_saver_def: SaverDef | None,
    input_checkpoint: str | None,
    output_node_names: str,
    restore_op_name: str | None,
    filename_tensor_name: str | None,
    output_graph: str | None,
    clear_devices: bool,
    initializer_nodes: str | None,
    variable_names_whitelist: str = "",
    variable_names_denylist: str = "",
    input_meta_graph_def: MetaGraphDef | None = None,
    input_saved_model_dir: str | None = None,
    saved_model_tags: Sequence[str] | None = None,
    checkpoint_version: int = SaverDef.V2,
) -> GraphDef:
    """Like `freeze_graph`, for a graph, saver or meta graph that is in memory."""
    target = Path(output_graph).expanduser() if output_graph else None
    if target:
        check_writable(target)
    request = freezing.Request(
        _names(output_node_names),
        clear_devices,
        () if input_saver_def else _names(initializer_nodes),
        _names(variable_names_whitelist),
        _names(variable_names_denylist),
    )
    if input_saved_model_dir and formats.is_keras(Path(input_saved_model_dir)):
        result = freezing.freeze_keras(_existing(input_saved_model_dir), request)
    elif input_saved_model_dir:
        tags = ["serve"] if saved_model_tags is None else saved_model_tags
        result = freezing.freeze_saved_model(_existing(input_saved_model_dir), tags, request)
    elif input_meta_graph_def or input_graph_def:
        if input_meta_graph_def:
            input_graph_def = input_meta_graph_def.graph_def
            input_saver_def = input_saver_def or input_meta_graph_def.saver_def
        checkpoint = str(input_checkpoint or "")
        result = freezing.freeze_checkpoint(input_graph_def, input_saver_def, checkpoint, request)
    else:
        raise InputError("give --input_graph, --input_meta_graph or --input_saved_model_dir")
    if target:
        files.write_graph(result, target)
    return result


def _names(text: str | None) -> list[str]:
    return [name for name in "".join((text or "").split()).split(",") if name]


def _existing(name: str) -> Path:
    if not (path := Path(name).expanduser()).exists():
        raise FileNotFoundError(f"{path} does not exist: check the path")
    return path
