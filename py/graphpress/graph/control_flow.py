"""Which nodes run only in a branch or a loop of TensorFlow 1's control flow."""

from graphpress.base.errors import refusing_malformed_nodes
from graphpress.graph.index import NEXT_ITERATION, Graph

SWITCH = ("Switch", "RefSwitch", "_SwitchN")
MERGE = ("Merge", "RefMerge")
ENTER = ("Enter", "RefEnter")
EXIT = ("Exit", "RefExit")
OPS = (*SWITCH, *MERGE, *ENTER, *EXIT, *NEXT_ITERATION, "LoopCond", "ControlTrigger")


@refusing_malformed_nodes()
def guarded_nodes(graph: Graph) -> set[str]:
    """The nodes that do not run exactly once in every call."""
    if not any(node.op in OPS for node in graph.nodes.values()):
        return set()
    # A guard is a loop's frame, or a predicate and the side of it that a branch is on.
    guards: dict[str, frozenset[tuple[str, str]]] = {}

    def on_edge(edge: str) -> frozenset[tuple[str, str]]:
        source = graph[edge]
        if source.op in SWITCH and graph[source.input[1]].op != "LoopCond":
            side = set() if edge.startswith("^") else {(source.input[1], edge.partition(":")[2])}
            return guards[source.name] | side
        return guards[source.name]

    for node in graph.in_order():
        incoming = [on_edge(edge) for edge in node.input if graph[edge].op not in NEXT_ITERATION]
        if node.op in MERGE and incoming:
            own = frozenset.intersection(*incoming)
        else:
            own = frozenset().union(*incoming)
        if node.op in ENTER:
            own |= {("^frame", node.attr["frame_name"].s.decode())}
        elif node.op in EXIT:  # Exit reads a Switch, which reads a Merge, which reads an Enter.
            merge = graph[graph[node.input[0]].input[0]]
            enters = [graph[edge] for edge in merge.input if graph[edge].op in ENTER]
            own = on_edge(enters[0].input[0]) if enters else own
        guards[node.name] = own
    return {name for name, own in guards.items() if own}
