"""Rewrites the readers of variables that became constants, in function bodies too."""

import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import NameAttrList
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph import control_flow
from graphpress.graph.index import Graph
from graphpress.graph.library import Body
from graphpress.graph.loops import WHILE
from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    edge_to,
    is_compiled,
    make_constant,
    make_node,
    node_name,
    set_attributes,
)
from graphpress.graph.signatures import REFERENCE, input_types, output_types
from graphpress.rewrite.control_edges import disarm
from graphpress.rewrite.cpu_forms import CALLS
from graphpress.rewrite.functions import inline_calls

FORWARDS = ("Identity", "RefIdentity", "StopGradient", *control_flow.OPS)
UPDATE = re.compile("Assign|Scatter|Apply|CountUpTo|DisableCopyOnRead")
_ARITHMETIC_UPDATES = {"AssignAdd": "AddV2", "AssignSub": "Sub"}
_HANDLE_ANNOTATIONS = (
    "_read_only_resource_inputs",
    "_handle_dtypes",
    "_handle_shapes",
    "_input_shapes",
)


def replace_variables(
    graph: Graph, values: Mapping[str, np.ndarray], types: Mapping[str, tf.DType]
) -> list[str]:
    """Returns the updates, which now do nothing."""
    for name, value in values.items():
        graph.replace(make_constant(name, value, types[name], control_inputs(graph[name])))
    updates: list[str] = []
    _Rewriter(graph, {name: types[name] for name in values}, updates).run()
    return updates


class _Rewriter:
    """Follows each tensor that was a variable's handle or reference, and now is its value."""

    def __init__(self, graph: Graph, values: dict[str, tf.DType], updates: list[str]) -> None:
        self.graph, self.values, self.updates = graph, values, updates

    def run(self) -> None:
        for node in self.graph.in_order():
            if not any(edge in self.values for edge in node.input):
                continue
            types = input_types(node, self.graph.functions)
            handles = {
                index: self.values[edge]
                for index, (edge, dtype) in enumerate(zip(data_inputs(node), types, strict=False))
                if edge in self.values and (dtype == tf.resource or dtype > REFERENCE)
            }
            if handles:
                node.ClearField("experimental_type")
                for name in _HANDLE_ANNOTATIONS:
                    node.attr.pop(name, None)
                self._rewrite(node, handles)

    def _rewrite(self, node: NodeDef, handles: dict[int, tf.DType]) -> None:
        graph, dtype = self.graph, next(iter(handles.values()))
        if node.op in FORWARDS:
            node.op = node.op.removeprefix("Ref")
            set_attributes(node, T=dtype)
            ports = 2 if node.op == "Switch" else 1
            self.values |= {edge_to(node.name, port): dtype for port in range(ports)}
        elif node.op == "IdentityN":
            self._retype(node, "T", handles, are_results=True)
        elif node.op in WHILE:
            self._retype(node, "T", handles, are_results=True)
            for name in ("cond", "body"):
                self._specialize(node, node.attr[name].func, handles)
        elif node.op in ("If", "StatelessIf", "Case", "StatelessCase"):
            arguments = {index - 1: each for index, each in handles.items()}
            self._retype(node, "Tin", arguments, are_results=False)
            branches = [node.attr[n].func for n in ("then_branch", "else_branch") if n in node.attr]
            for branch in branches or node.attr["branches"].list.func:
                self._retype(
                    node, "Tout", self._specialize(node, branch, arguments), are_results=True
                )
        elif node.op in CALLS:  # One that needs XLA, and so was not inlined.
            self._retype(node, "Tin", handles, are_results=False)
            results = self._specialize(node, node.attr["f"].func, handles)
            self._retype(node, "Tout", results, are_results=True)
        elif UPDATE.search(node.op):
            self.updates.append(node.name)
            self._drop_update(node, dtype)
        else:
            graph.replace(self._read(node, dtype))

    def _retype(
        self, node: NodeDef, name: str, types: Mapping[int, tf.DType], are_results: bool
    ) -> None:
        for index, dtype in types.items():
            node.attr[name].list.type[index] = dtype.as_datatype_enum
            if are_results:
                self.values[edge_to(node.name, index)] = dtype
                if "output_shapes" in node.attr and node.attr["output_shapes"].list.shape:
                    node.attr["output_shapes"].list.shape[index].CopyFrom(
                        tf.TensorShape(None).as_proto()
                    )

    def _specialize(
        self, caller: NodeDef, target: NameAttrList, arguments: Mapping[int, tf.DType]
    ) -> dict[int, tf.DType]:
        """Points `target` at a copy that takes values. Returns the results that changed type."""
        functions = self.graph.functions
        original = functions[target.name]
        body = Body.of(original, functions, target.attr)
        if not is_compiled(caller):
            inline_calls(body.graph)
        values = {body.arguments[index]: dtype for index, dtype in arguments.items()}
        updates: list[str] = []
        _Rewriter(body.graph, values, updates).run()
        self.updates += [f"{caller.name}/{name}" for name in updates]
        results = {i: values[edge] for i, edge in enumerate(body.results) if edge in values}
        functions |= body.graph.functions

        function = FunctionDef(signature=original.signature, control_ret=original.control_ret)
        signature = function.signature
        for declared, changed in (
            (signature.input_arg, arguments),
            (signature.output_arg, results),
        ):
            for index, dtype in changed.items():
                name = declared[index].name
                declared[index].Clear()
                declared[index].name, declared[index].type = name, dtype.as_datatype_enum
        for node in body.graph.nodes.values():
            node.attr.pop("_output_shapes", None)
            node.attr.pop("_class", None)
        body.store_in(function)
        target.name = signature.name = f"{signature.name}_frozen_{len(functions)}"
        functions[signature.name] = function
        return results

    def _drop_update(self, node: NodeDef, dtype: tf.DType) -> None:
        """A reference op's result may be read, so it keeps its value as far as one call shows."""
        waits = control_inputs(node)
        if not output_types(node, self.graph.functions):
            disarm(self.graph, node)
            return
        if node.op in _ARITHMETIC_UPDATES:
            result = make_node(_ARITHMETIC_UPDATES[node.op], node.name, node.input, T=dtype)
        else:
            source = node.input[1 if node.op == "Assign" else 0]
            result = make_node("Identity", node.name, [source, *waits], T=dtype)
        self.graph.replace(result)
        self.values[node.name] = dtype

    def _read(self, node: NodeDef, dtype: tf.DType) -> NodeDef:
        name, edges = node.name, list(node.input)
        anchor = [f"^{node_name(edges[0])}"] if self.graph[edges[0]].op in control_flow.OPS else []
        match node.op:
            case "ReadVariableOp":
                return make_node("Identity", name, edges, T=dtype)
            case "VariableShape":
                return make_node(
                    "Shape", name, edges, T=dtype, out_type=attribute(node, "out_type")
                )
            case "VarIsInitializedOp" | "IsVariableInitialized":
                return make_constant(name, True, waits=[*anchor, *control_inputs(node)])
            case "ResourceGatherNd":
                return make_node(
                    "GatherNd", name, edges, Tparams=dtype, Tindices=attribute(node, "Tindices")
                )
            case "ResourceGather":
                batch_dims = attribute(node, "batch_dims")
                edges.insert(
                    2, self.graph.put_constant(f"{name}/axis", batch_dims, tf.int32, anchor)
                )
                types = {
                    "Tparams": dtype,
                    "Tindices": attribute(node, "Tindices"),
                    "Taxis": tf.int32,
                }
                return make_node("GatherV2", name, edges, batch_dims=batch_dims, **types)
        raise InputError(
            f"node {name!r} ({node.op}) needs a real variable: keep that one with "
            "--variable_names_denylist"
        )
