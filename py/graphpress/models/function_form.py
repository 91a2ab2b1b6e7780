"""Lays a model out as TensorFlow 2 does, so that its loader gives back the model's functions.

Each signature calls its wrapper, which calls the user's function, as in the original. That one
calls the graph of its part, which is stored once.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from graphpress.freeze.traces import Trace
from graphpress.graph.carried_state import has_state
from graphpress.graph.index import Graph, renamed
from graphpress.graph.library import Body
from graphpress.graph.nodes import edge_to, is_stateful, make_node, node_name
from graphpress.graph.session import TensorSpec, in_one_line, open_session
from graphpress.graph.signatures import op_definition
from graphpress.models.methods import is_method
from graphpress.models.objects import Objects
from graphpress.models.signature import Signature

_Specs = Mapping[str, TensorSpec]
_CALL = "graphpress_call"


def fits(graph: Graph, signatures: Mapping[str, Signature], specs: _Specs) -> bool:
    """Whether the graph still takes and gives the types that were traced."""
    if not all(op_definition(node, graph.functions) for node in graph.nodes.values()):
        return False
    return all(
        each.definition and _types(each.to_definition(specs)) == _types(each.definition)
        for each in signatures.values()
    )


def _types(definition: SignatureDef) -> list[dict[str, int]]:
    sides = definition.inputs, definition.outputs
    return [{key: info.dtype for key, info in side.items()} for side in sides]


def fill(
    meta_graph: MetaGraphDef,
    objects: Objects,
    graph: Graph,
    signatures: Mapping[str, Signature],
    specs: _Specs,
) -> None:
    top = Graph(graph.to_graph_def([]), in_place=True)
    networks = _networks(graph, signatures, specs)
    for name, signature in signatures.items():
        # The traces know the tensors by the names that the original has.
        original = Signature.of(signature.definition)
        now = {original.inputs[key]: tensor for key, tensor in signature.inputs.items()}
        now |= {original.outputs[key]: tensor for key, tensor in signature.outputs.items()}
        callee, function = networks[name]
        top.functions[callee.function] = function
        for function_name, inputs, outputs in reversed(objects.traces[name]):
            caller = Trace(function_name, [now[x] for x in inputs], [now[x] for x in outputs])
            wrapper = _calling(callee, caller.inputs, specs)
            results = [edge_to(_CALL, callee.outputs.index(tensor)) for tensor in caller.outputs]
            top.functions[function_name] = _function(wrapper, caller, specs, results)
            callee = caller
        if is_method(name):
            continue
        _, inputs, outputs = objects.traces[name][0]
        for tensor in inputs:
            top.put(_placeholder(tensor, specs[now[tensor]]))
        top.put(_call(node_name(outputs[0]), callee, inputs, specs))
        meta_graph.signature_def[name].CopyFrom(signature.definition)
    for name in top.functions.keys() - graph.functions.keys() if has_state(graph) else ():
        _always_run(top.functions[name])
    meta_graph.graph_def.CopyFrom(top.to_graph_def())
    meta_graph.object_graph_def.CopyFrom(objects.graph)


def _networks(
    graph: Graph, signatures: Mapping[str, Signature], specs: _Specs
) -> dict[str, tuple[Trace, FunctionDef]]:
    """One function serves all the signatures that have the same inputs."""
    groups: dict[object, list[str]] = {}
    for name, signature in signatures.items():
        groups.setdefault(frozenset(signature.inputs.values()) or name, []).append(name)
    networks: dict[str, tuple[Trace, FunctionDef]] = {}
    for index, names in enumerate(groups.values()):
        outputs = dict.fromkeys(x for name in names for x in signatures[name].outputs.values())
        trace = Trace(
            f"graphpress_part_{index}", [*signatures[names[0]].inputs.values()], [*outputs]
        )
        needed = graph.ancestors([*trace.inputs, *outputs])
        nodes = (node for node in graph.nodes.values() if node.name in needed)
        body = Graph(graph.to_graph_def(nodes), in_place=True)
        networks |= dict.fromkeys(names, (trace, _function(body, trace, specs, trace.outputs)))
    return networks


def _calling(callee: Trace, inputs: Sequence[str], specs: _Specs) -> Graph:
    graph = Graph(GraphDef())
    for tensor in inputs:
        graph.put(_placeholder(tensor, specs[tensor]))
    graph.put(_call(_CALL, callee, callee.inputs, specs))
    return graph


def _placeholder(name: str, spec: TensorSpec) -> NodeDef:
    return make_node("Placeholder", name, dtype=spec.dtype, shape=tf.TensorShape(spec.shape))


def _call(name: str, callee: Trace, inputs: Sequence[str], specs: _Specs) -> NodeDef:
    types = {"Tin": callee.inputs, "Tout": callee.outputs}
    attributes = {key: [specs[x].dtype for x in tensors] for key, tensors in types.items()}
    function = NameAttrList(name=callee.function)
    return make_node("StatefulPartitionedCall", name, inputs, f=function, **attributes)


def _function(graph: Graph, trace: Trace, specs: _Specs, results: Sequence[str]) -> FunctionDef:
    """The graph's placeholders become the arguments. The graph is changed."""
    function = FunctionDef()
    function.signature.name = trace.function
    function.signature.is_stateful = any(map(is_stateful, graph.nodes.values()))
    names = {tensor: graph.free_name(f"argument_{i}") for i, tensor in enumerate(trace.inputs)}
    graph.rename(names)
    for tensor in trace.inputs:
        dtype, shape = specs[tensor]
        function.signature.input_arg.add(name=names[tensor], type=dtype.as_datatype_enum)
        shapes = function.attr["_input_shapes"].list.shape
        shapes.append(tf.TensorShape(shape).as_proto())
    for index, tensor in enumerate(trace.outputs):
        dtype = specs[tensor].dtype
        function.signature.output_arg.add(name=f"result_{index}", type=dtype.as_datatype_enum)
    Body(graph, [*names.values()], [renamed(x, names) for x in results], []).store_in(function)
    return function


def _always_run(function: FunctionDef) -> None:
    """Makes a function update its state even in a call whose results nothing reads."""
    nodes = {node.name for node in function.node_def}
    ends = nodes.intersection([_CALL, *map(node_name, function.ret.values())])
    for index, name in enumerate(sorted(ends)):
        function.signature.control_output.append(f"effect_{index}")
        function.control_ret[f"effect_{index}"] = name


def write_empty_checkpoint(prefix: Path) -> None:
    """TensorFlow 2's loader wants one, even for a model that has no variables."""
    root = TrackableObjectGraph(nodes=[{}]).SerializeToString()
    with tf.Graph().as_default() as graph:
        keys = ["_CHECKPOINTABLE_OBJECT_GRAPH"]
        save = tf.raw_ops.SaveV2(
            prefix=bytes(prefix), tensor_names=keys, shape_and_slices=[""], tensors=[root]
        )
    session = open_session(graph.as_graph_def(), optimized=False)
    with session, in_one_line(f"cannot write {prefix.name}"):
        session.run(save.name)
