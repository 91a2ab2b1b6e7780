"""Reading and writing GraphDef files."""

import os
import uuid
from pathlib import Path

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.errors import InputError

MAX_GRAPH_BYTES = 2**31 - 1  # Protobuf's limit.


def read_graph(path: Path) -> GraphDef:
    """Reads a binary GraphDef, or a text one if the name ends in .pbtxt."""
    if path.name == "saved_model.pb" or (path / "saved_model.pb").exists():
        raise InputError(f"{path} is a SavedModel, not a GraphDef: freeze it to one .pb file first")
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}: give the path of a frozen GraphDef (.pb)")
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise InputError(f"{path} is over the 2 GB that a GraphDef can hold: split the model")
    try:
        if path.suffix == ".pbtxt":
            graph_def = text_format.Parse(path.read_text("utf-8-sig"), GraphDef())
        else:
            graph_def = GraphDef.FromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
        raise InputError(
            f"{path} is truncated or is not a GraphDef: copy or export the frozen graph again"
        ) from None
    if not graph_def.node:
        raise InputError(f"{path} is empty, it has no nodes: export the frozen graph again")
    return graph_def


def check_writable(path: Path) -> None:
    """Refuses an output path before the work of making its contents."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file: give the name of the file to write")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: create its folder, or choose a writable one")


def write_graph(graph_def: GraphDef, path: Path) -> None:
    """Writes the whole file or, on any failure, leaves what was there."""
    check_writable(path)
    target = path.resolve()
    partial = target.with_name(f".graphpress-{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(graph_def.SerializeToString(deterministic=True))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
