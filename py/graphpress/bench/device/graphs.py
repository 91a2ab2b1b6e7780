"""Checks a graph on the host, and gives it the binary form that a device reads."""

from collections.abc import Callable
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphpress.base.errors import InputError

_GRAPH_NODE, _NODE_NAME, _NODE_OP = 1, 1, 2  # Field numbers.


def binary_graph(path: Path, spare_path: Path, load_tensorflow: Callable[[], None]) -> Path:
    """Returns `path`, or `spare_path` after converting a text graph or a whole model to it."""
    if not path.exists():
        raise InputError(f"{path} does not exist: give the path of a GraphDef on this computer")
    if path.is_file() and _has_nodes(path.read_bytes()):
        return path
    load_tensorflow()
    from graphpress.graph.files import write_graph
    from graphpress.models.reading import read_main_part

    write_graph(read_main_part(path).graph_def, spare_path)
    return spare_path


def _has_nodes(graph: bytes) -> bool:
    try:
        node = _nested_fields(graph).get(_GRAPH_NODE, b"")
        return {_NODE_NAME, _NODE_OP} <= _nested_fields(node).keys()
    except DecodeError:
        return False


def _nested_fields(message: bytes) -> dict[int, bytes]:
    """Reads without a schema. Of a repeated field, it keeps the last."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return {field.field_number: field.data for field in fields if isinstance(field.data, bytes)}
