"""Which nodes run only in a branch or a loop of TensorFlow 1's control flow."""

from graphpress.graph.index import NEXT_ITERATION, Graph

SWITCH = ("Switch", "RefSwitch", "_SwitchN")
_MERGE = ("Merge", "RefMerge")
_ENTER = ("Enter", "RefEnter")
_EXIT = ("Exit", "RefExit")
OPS = (*SWITCH, *_MERGE, *_ENTER, *_EXIT, *NEXT_ITERATION, "LoopCond", "ControlTrigger")


def guarded_nodes(graph: Graph) -> set[str]:
    """The nodes that do not run exactly once in every call."""
    # A guard is a loop's frame, or a predicate and the side of it that a branch is on.
    guards: dict[str, frozenset[tuple[str, str]]] = {}

    def on_edge(edge: str) -> frozenset[tuple[str, str]]:
        source = graph[edge]
        if source.op in SWITCH and graph[source.input[1]].op != "LoopCond":
            return guards[source.name] | {(source.input[1], edge.partition(":")[2])}
        return guards[source.name]

    for node in graph.in_order():
        incoming = [on_edge(edge) for edge in node.input if graph[edge].op not in NEXT_ITERATION]
        if node.op in _MERGE and incoming:
            own = frozenset.intersection(*incoming)
        else:
            own = frozenset().union(*incoming)
        if node.op in _ENTER:
            own |= {("^frame", node.attr["frame_name"].s.decode())}
        elif node.op in _EXIT:  # Exit reads a Switch, which reads a Merge, which reads an Enter.
            merge = graph[graph[node.input[0]].input[0]]
            enters = [graph[edge] for edge in merge.input if graph[edge].op in _ENTER]
            own = on_edge(enters[0].input[0]) if enters else own
        guards[node.name] = own
    return {name for name, own in guards.items() if own}
