"""TensorFlow's matrix products, which name their attributes in two ways."""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute

PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def flips_of(product: NodeDef) -> tuple[bool, bool]:
    """Whether it transposes its first operand, and its second."""
    return (
        bool(attribute(product, "transpose_a") or attribute(product, "adj_x")),
        bool(attribute(product, "transpose_b") or attribute(product, "adj_y")),
    )
