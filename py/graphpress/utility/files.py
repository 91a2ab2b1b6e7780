"""Recognizing, reading and writing models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.api.loading import load
from graphpress.base.errors import InputError
from graphpress.graph import files
from graphpress.utility.checks import InputAssertionError, InputDecodeError

PathLike = str | os.PathLike[str]


def read_graph(in_graph: PathLike, in_graph_is_binary: bool = True) -> GraphDef:
    """Reads the binary or the text form, whichever the file holds."""
    if not Path(in_graph).exists():
        raise InputAssertionError(f"{in_graph} does not exist: give the path of a GraphDef file")
    try:
        return files.read_graph(Path(in_graph))
    except InputError as error:
        raise InputDecodeError(str(error)) from None


def write_graph(out_graph_def: GraphDef, out_graph_file: PathLike) -> None:
    """Writes the binary form, whole or not at all."""
    if not isinstance(out_graph_def, GraphDef):
        raise InputAssertionError(
            f"out_graph_def is a {type(out_graph_def).__name__}: "
            "give a GraphDef, such as a graph's as_graph_def()"
        )
    if not out_graph_file or not Path(out_graph_file).parent.is_dir():
        raise InputAssertionError(
            f"cannot write {str(out_graph_file)!r}: name a file in a folder that exists"
        )
    files.write_graph(out_graph_def, Path(out_graph_file))


def is_ckpt_format(model_path: PathLike) -> str | None:
    """The absolute prefix of the folder's one checkpoint with a .meta file, or None."""
    folder = Path(model_path).absolute()
    metas, indexes = list(folder.glob("*.meta")), list(folder.glob("*.index"))
    return str(indexes[0].with_suffix("")) if len(metas) == len(indexes) == 1 else None


def is_saved_model_format(model_path: PathLike) -> bool:
    """Whether the folder holds `variables` and one to three .pb files."""
    folder = Path(model_path)
    return (folder / "variables").exists() and 1 <= len(list(folder.glob("*.pb"))) <= 3


def get_graph_def(
    model: Any, outputs: Sequence[str] = (), auto_input_output: bool = False
) -> GraphDef:
    """A model's `graph_def`, or the graph of anything that `graphpress.load` reads.

    Only a checkpoint needs `outputs`. `auto_input_output` has no effect.
    """
    if isinstance(graph_def := getattr(model, "graph_def", None), GraphDef):
        return graph_def
    if isinstance(model, str) and not os.path.exists(model) and os.path.isfile(f"{model}.pb"):
        model += ".pb"
    return load(model, outputs=outputs or ()).graph_def
