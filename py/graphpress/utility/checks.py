"""Checks on arguments. Each error is ours, and also of the type that existing callers catch."""

from collections.abc import Mapping

from google.protobuf import message, text_format
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError, nearest
from graphpress.graph.nodes import node_name


class InputAssertionError(InputError, AssertionError):
    pass


class InputDecodeError(InputError, message.DecodeError, text_format.ParseError):
    pass


class InputIndexError(InputError, IndexError):
    pass


class InputKeyError(InputError, KeyError):
    __str__ = InputError.__str__  # A KeyError would put the message in quotes.


def no_such_node(name: str, nodes: Mapping[str, NodeDef]) -> str:
    return f"the graph has no node {name!r}: the nearest are {nearest(node_name(name), nodes)}"


def find_node(name: str, nodes: Mapping[str, NodeDef]) -> NodeDef:
    if node_name(name) not in nodes:
        raise InputKeyError(no_such_node(name, nodes))
    return nodes[node_name(name)]
