"""Reading and writing GraphDef files."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base import formats
from graphpress.base.errors import InputError
from graphpress.base.output_files import write_file

MAX_GRAPH_BYTES = 2**31 - 1  # Protobuf's limit.
TOO_DEEP = "nests messages over the 100 deep that protobuf can read: export the graph again"

Message = TypeVar("Message", bound=message.Message)


def read_graph(path: Path) -> GraphDef:
    if formats.is_saved_model(path):
        raise InputError(
            f"{path} is a SavedModel, not a GraphDef: "
            "run freeze_graph --input_saved_model_dir on its folder first"
        )
    if formats.is_keras(path) and path.is_file():
        raise InputError(f"{path} is a Keras model: run freeze_graph --input_graph on it first")
    if path.suffix == ".meta" and path.is_file():
        raise InputError(f"{path} is a meta graph: give it to freeze_graph as --input_meta_graph")
    graph_def = read_message(path, GraphDef)
    if not graph_def.node:
        raise InputError(f"{path} is empty, it has no nodes: export the graph again")
    return graph_def


def read_message(path: Path, kind: type[Message]) -> Message:
    """Reads the binary or the text form, whatever the file's name."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}: give the path of a {kind.__name__} file")
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise InputError(f"{path} is over the 2 GB that protobuf can hold: split the model")
    data = path.read_bytes()
    try:
        if (binary := kind.FromString(data)).ListFields():
            return binary
    except message.DecodeError as error:
        if "MaxDepth" in str(error):
            raise InputError(f"{path} {TOO_DEEP}") from None
    try:
        parsed = text_format.Parse(data.decode(json.detect_encoding(data)), kind())
        return kind.FromString(parsed.SerializeToString())  # Only this parser limits the depth.
    except (message.DecodeError, RecursionError):
        raise InputError(f"{path} {TOO_DEEP}") from None
    except (text_format.ParseError, ValueError) as error:
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        where = f" (as text, see line {line})" if line and line > 2 else ""
        raise InputError(
            f"{path} is truncated or is not a {kind.__name__}{where}: copy or export it again"
        ) from None


def serialize(graph_def: GraphDef) -> Iterator[bytes]:
    """In pieces: protobuf would need three times the file's size to encode it at once."""
    rest = GraphDef(**{f.name: value for f, value in graph_def.ListFields() if f.name != "node"})
    size = 0
    for part in itertools.chain((GraphDef(node=[node]) for node in graph_def.node), [rest]):
        with contextlib.suppress(message.EncodeError):
            size += len(piece := part.SerializeToString(deterministic=True))
            if size <= MAX_GRAPH_BYTES:
                yield piece
                continue
        raise InputError("the graph is over the 2 GB that a GraphDef can hold: split the model")


def byte_size(graph_def: GraphDef) -> int:
    """`ByteSize` would encode it all at once."""
    return sum(map(len, serialize(graph_def)))


def write_graph(graph_def: GraphDef, path: Path, as_text: bool = False) -> None:
    write_file([text_format.MessageToBytes(graph_def)] if as_text else serialize(graph_def), path)
