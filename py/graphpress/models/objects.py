"""The functions that `tf.saved_model.load` gives a model, such as `serve` and `__call__`.

Each is written as a call of the rewritten graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObject, SavedObjectGraph

from graphpress.freeze.traces import Trace
from graphpress.models.methods import public_traces


@dataclass(frozen=True)
class Objects:
    graph: SavedObjectGraph  # The root, its signatures, and the functions that are kept.
    traces: Mapping[str, list[Trace]]  # By signature.
    kept: list[str]  # The functions' names.
    lost: list[str]


def read_objects(meta_graph: MetaGraphDef, traces: Mapping[str, list[Trace]]) -> Objects | None:
    """None for a SavedModel of TensorFlow 1."""
    source, graph = meta_graph.object_graph_def, SavedObjectGraph()
    if not traces or not all(traces.values()):
        return None
    known = {trace.function for each in traces.values() for trace in each}
    for name in known:
        graph.concrete_functions[name].CopyFrom(source.concrete_functions[name])
        graph.concrete_functions[name].ClearField("bound_inputs")  # They are in the graph now.

    def add(parent: SavedObject | None, name: str, node: SavedObject) -> SavedObject:
        if parent is not None:
            parent.children.add(node_id=len(graph.nodes), local_name=name)
        graph.nodes.append(node)
        return graph.nodes[-1]

    root = add(None, "", _user_object("_generic_user_object"))
    for child in source.nodes[0].children:
        name, node = child.local_name, source.nodes[child.node_id]
        if name == "signatures":
            served = add(root, name, _user_object("signature_map"))
            for each in (each for each in node.children if each.local_name in traces):
                function = source.nodes[each.node_id].bare_concrete_function
                add(served, each.local_name, SavedObject(bare_concrete_function=function))
        elif names := [x for x in node.function.concrete_functions if x in known]:
            function = add(root, name, SavedObject(function=node.function)).function
            function.concrete_functions[:] = names
        elif node.bare_concrete_function.concrete_function_name in known:
            add(root, name, SavedObject(bare_concrete_function=node.bare_concrete_function))
    kept, wanted = ({name for name, _ in public_traces(each)} for each in (graph, source))
    return Objects(graph, traces, sorted(kept), sorted(wanted - kept))


def _user_object(identifier: str) -> SavedObject:
    version = {"producer": 1, "min_consumer": 1}
    return SavedObject(user_object={"identifier": identifier, "version": version})
