"""Finds the inputs and outputs of a GraphDef, by the rules that `graphpress.load` has."""

from collections.abc import Collection, Iterable

from graphpress.base.errors import InputError, nearest
from graphpress.runtime.wire import DecodeError, Message

# An attribute of a node that gives several outputs, where their order is not 0, 1, 2...
PORT_ORDER = "_output_order"

# Field numbers of GraphDef, VersionDef, NodeDef, AttrValue and its ListValue.
_NODES, _VERSIONS = 1, 4
_PRODUCER = 1
_NAME, _OP, _INPUTS, _ATTRIBUTES = 1, 2, 3, 5
_LIST = 1
_INTEGERS, _TYPES = 3, 6

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NOT_OUTPUTS = (
    *("Const", "Assign", "NoOp", "Placeholder"),
    # These give no tensor.
    *("Assert", "PrintV2", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"),
)
# Each port of these ops is an output. The attribute lists the ports' types.
_PORT_TYPES = {"IdentityN": "T", "PartitionedCall": "Tout", "StatefulPartitionedCall": "Tout"}


class GraphDef:
    def __init__(self, data: memoryview) -> None:
        self._nodes = {node.string(_NAME): node for node in Message(data).children(_NODES)}
        self._edges = {name: node.strings(_INPUTS) for name, node in self._nodes.items()}
        if not self._nodes:
            raise DecodeError

    def likely_outputs(self) -> list[str]:
        """The tensors of the nodes that nothing reads."""
        read = {_node_name(edge) for edges in self._edges.values() for edge in edges}
        return [
            f"{name}:{port}" if port else name
            for name, node in self._nodes.items()
            if name not in read and node.string(_OP) not in _NOT_OUTPUTS
            for port in _ports(node)
        ]

    def check_names(self, tensors: Iterable[str], argument: str) -> None:
        for tensor in tensors:
            if _node_name(tensor) not in self._nodes:
                raise InputError(
                    f"{argument} names {tensor!r}, which is not a node of the graph: "
                    f"the nearest are {nearest(tensor, self._nodes)}"
                )

    def needed_inputs(self, outputs: Iterable[str], fed: Collection[str]) -> list[str]:
        """Those of `fed` that the outputs need, then the other Placeholders that they need."""
        reached: set[str] = set()
        stack = list(outputs)
        while stack:
            tensor = stack.pop().removesuffix(":0")
            name = tensor if tensor in fed else _node_name(tensor)
            if name not in reached:
                reached.add(name)
                stack += () if name in fed else self._edges.get(name, ())
        placeholders = (x for x, node in self._nodes.items() if node.string(_OP) in _PLACEHOLDERS)
        return [name for name in dict.fromkeys([*fed, *placeholders]) if name in reached]


def can_declare_scalars(data: memoryview) -> bool:
    """Before version 22, a Placeholder's shape [] stood for any shape."""
    return Message(data).child(_VERSIONS).integer(_PRODUCER) >= 22


def _node_name(edge: str) -> str:
    return edge.removeprefix("^").partition(":")[0]


def _ports(node: Message) -> list[int]:
    if (types := _PORT_TYPES.get(node.string(_OP))) is None:
        return [0]
    lists = {name: value.child(_LIST) for name, value in node.map(_ATTRIBUTES).items()}
    ports = list(range(len(lists[types].packed_integers(_TYPES)))) if types in lists else []
    order = lists[PORT_ORDER].packed_integers(_INTEGERS) if PORT_ORDER in lists else []
    return order if sorted(order) == ports else ports
