"""Keeps one copy of a matrix that one layer reads as it is, and another transposed."""

from graphpress.graph.nodes import control_inputs, is_large_constant, set_attributes
from graphpress.graph.products import PRODUCTS, flips_of
from graphpress.rewrite.edit import Edit


def transpose_tied_weights_in_products(edit: Edit) -> None:
    """Folding the Transpose would copy a language model's largest matrix."""
    graph, readers = edit.graph, edit.graph.readers()
    for product in (node for node in graph.nodes.values() if node.op in PRODUCTS):
        transpose = graph[product.input[1]]
        if transpose.op != "Transpose" or control_inputs(transpose):
            continue
        weights, order = graph[transpose.input[0]], graph.constant(transpose.input[1])
        is_tied = is_large_constant(weights) and len(readers[weights.name]) > 1
        is_fed = not edit.fed.isdisjoint([transpose.name, *transpose.input])
        if is_tied and not is_fed and order is not None and order.tolist() == [1, 0]:
            flag = "transpose_b" if product.op == "MatMul" else "adj_y"
            set_attributes(product, **{flag: not flips_of(product)[1]})
            product.input[1] = weights.name
