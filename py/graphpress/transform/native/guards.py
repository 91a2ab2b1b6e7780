"""TensorFlow's own transforms, kept away from the nodes that they get wrong."""

import tensorflow as tf

from graphpress.graph.nodes import (
    attribute,
    control_inputs,
    is_int8,
    node_name,
    set_inputs,
)
from graphpress.graph.session import clear_devices
from graphpress.graph.signatures import op_definition
from graphpress.rewrite.control_edges import TABLE_INITIALIZERS
from graphpress.rewrite.edit import Edit
from graphpress.transform.native.process import run_native

_LAST_VERSION_WITH_TENSOR_ARRAY_V2 = 25


def add_default_attributes(edit: Edit) -> None:
    """Hides unknown ops, at which TensorFlow's transform would stop."""
    graph = edit.graph
    foreign = (
        n for n in graph.nodes.values() if is_int8(n) or not op_definition(n, graph.functions)
    )
    run_native(edit, "add_default_attributes", hidden={node.name for node in foreign})


def backport_concatv2(edit: Edit) -> None:
    concats = [node for node in edit.graph.nodes.values() if node.op == "ConcatV2"]
    hidden = {node.name for node in concats if attribute(node, "Tidx") != tf.int32}
    if hidden:
        edit.note("kept, since Concat takes no int64 axis", *sorted(hidden))
    # The original takes the last input for the axis, even if that is a control edge.
    waits = {node.name: control_inputs(node) for node in concats}
    for node in concats:
        del node.input[len(node.input) - len(waits[node.name]) :]
    run_native(edit, "backport_concatv2", hidden=hidden)
    for name, edges in waits.items():
        edit.graph[name].input.extend(edges)


def backport_tensor_array_v3(edit: Edit) -> None:
    arrays = {n.name: n for n in edit.graph.nodes.values() if n.op == "TensorArrayV3"}
    if not arrays:
        return
    waits = {n.name: control_inputs(n) for n in edit.graph.nodes.values()}
    run_native(edit, "backport_tensor_array_v3")
    graph = edit.graph
    handles = set(arrays)
    for node in graph.in_order():
        set_inputs(node, [*node.input, *waits.get(node.name, [])])
        if node.name in arrays:
            node.attr.pop("identical_element_shapes", None)
            node.attr.pop("_output_shapes", None)
            # The original makes the array's flow a Const, which must join the array's frame.
            for name in graph.nodes:
                if name.startswith(f"{node.name}/replacement_flow"):
                    set_inputs(graph[name], [f"^{node.name}"])
        elif attribute(node, "T") is tf.resource and node_name(node.input[0]) in handles:
            node.attr["T"].type = tf.string.as_datatype_enum  # What a V2 handle is.
            handles.add(node.name)
    versions = graph.versions
    versions.producer = min(versions.producer, _LAST_VERSION_WITH_TENSOR_ARRAY_V2)
    versions.ClearField("min_consumer")


def remove_device(edit: Edit) -> None:
    """Unlike TensorFlow's transform, this also clears the devices in function bodies."""
    clear_devices(edit.graph)


def sparsify_gather(edit: Edit, input_checkpoint: str | None, group_init_node: str) -> None:
    """The original's tables answer only after an init step. Here their readers fill them."""
    before = set(edit.graph.nodes)
    arguments = {"input_checkpoint": input_checkpoint, "group_init_node": group_init_node}
    run_native(edit, "sparsify_gather", arguments)
    graph = edit.graph
    readers = graph.readers()
    for fill in [n for name, n in graph.nodes.items() if name not in before]:
        if fill.op.startswith(TABLE_INITIALIZERS):
            for reader in readers[node_name(fill.input[0])]:
                if reader is not fill:
                    reader.input.append(f"^{fill.name}")
