"""Writes a recurrent layer in 8 bits: as one op, or else as a loop with 8-bit products."""

from collections.abc import Mapping

import tensorflow as tf

from graphpress.graph import op_libraries
from graphpress.graph.index import Graph
from graphpress.graph.loops import Loop
from graphpress.graph.nodes import control_inputs, make_node, set_attributes, write_out_defaults
from graphpress.graph.session import TensorSpec
from graphpress.opset import int8
from graphpress.quantize.match.cells import Cell
from graphpress.quantize.plan.plan import RowScaling, Weights
from graphpress.rewrite.builder import Builder
from graphpress.rewrite.edit import Edit


def put_recurrent_layer(
    graph: Graph, name: str, cell: Cell, weights: Weights, specs: Mapping[str, TensorSpec]
) -> None:
    """Nothing reads the While node afterwards."""
    add, scan, count = Builder(graph, name), cell.scan, len(cell.states)

    def steps_of(step: str) -> str:
        """Those that the loop goes through."""
        dtype, shape = specs[sequence := scan.sequences[step]]
        if shape and shape[0] == scan.length:
            return sequence
        length = scan.length if isinstance(scan.length, str) else add.ints(scan.length)
        end = add.op("Pack", length, N=1, T=tf.int32)
        bounds = add.ints([0]), end, add.ints([1])
        return add.op("StridedSlice", sequence, *bounds, T=dtype, Index=tf.int32)

    inputs = [
        steps_of(cell.step),
        graph.put_constant(f"{name}_eightbit_filter", weights.filter, tf.int8),
        *map(add.floats, (weights.scales, weights.bias + cell.bias)),
        *(scan.starts[state] for state in cell.states),
        *([steps_of(cell.mask)] if cell.mask else []),
    ]
    result = add.op(
        int8.RECURRENT,
        *inputs,
        T=None,
        cell=cell.kind,
        states=count,
        masks=int(bool(cell.mask)),
        gives_all_steps=scan.gives_all_steps,
        zeroes_masked=not cell.last_result,
    )
    # The op cannot infer its shape.
    rows = (scan.length if isinstance(scan.length, int) else None) if scan.gives_all_steps else 1
    samples = (specs[scan.starts[cell.states[0]]].shape or (None,))[0]
    shape = tf.TensorShape([None if rows is None else rows + count, samples, len(weights.filter)])
    set_attributes(graph[result], _output_shapes=[shape])
    ends = {
        scan.ends[state]: add.slice(result, [i - count], [0], shrink_axis_mask=1)
        for i, state in enumerate(cell.states)
        if state in scan.ends
    }
    Edit(graph, [], []).rewire(ends | {f"^{name}": f"^{result}"})
    for stack in scan.stacks:
        builder = Builder(graph, stack)
        builder.finish(builder.slice(result, [0], [-count]))


def put_recurrent_products(graph: Graph, name: str, products: Mapping[str, Weights]) -> None:
    """Each step's state gets a scale of its own, and is itself kept in float."""
    op_libraries.load_all()  # A function names its nodes' outputs as their ops do.
    loop = Loop(graph, graph[name])
    body = loop.body.graph
    for product, weights in products.items():
        constants = {
            "unit": ([1, RowScaling().zero_point], tf.float32),
            "quantization": ([1, 0], tf.float32),
            "filter": (weights.filter, tf.int8),
            "scales": (weights.scales, tf.float32),
            "bias": (weights.bias, tf.float32),
        }
        inputs = [
            body[product].input[0],
            *(body.put_constant(f"{product}_eightbit_{x}", *each) for x, each in constants.items()),
            *control_inputs(body[product]),
        ]
        body.put(make_node(int8.ROW_MATMUL, product, inputs, residuals=0, out_type=tf.float32))
        write_out_defaults(body[product])
    loop.store()
