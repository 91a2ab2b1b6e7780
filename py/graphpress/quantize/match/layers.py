"""A layer of a region, as it is planned: the float nodes that it replaces, and their constants."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphpress.opset import int8
from graphpress.rewrite.affine import Affine

CLAMPS = ("NONE", "RELU", "RELU6")
RECTIFIERS = ("RELU", "RELU6", "SWISH", "HARD_SWISH", "GELU", "GELU_TANH", "MISH")


class GroupedMatrix(NamedTuple):
    """It is read from the graph each time, since a copy of all would be as large as the model."""

    inputs: int
    outputs: int
    read: Callable[[], np.ndarray]


@dataclass
class Layer:
    op: str
    nodes: list[str]  # The last one names its result.
    inputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    filter: np.ndarray | None = None  # In float.
    filter_factor: float = 1.0  # What it has taken in from the nodes that follow.
    grouped: GroupedMatrix | None = None  # In place of a filter or a table.
    bias: np.ndarray | None = None
    residual: str | None = None
    constants: dict[str, np.ndarray] = field(default_factory=dict)  # Other inputs, in order.
    affine: Affine | None = None  # Applied before an Int8Activation's function.
    # Factors applied after a nonlinear activation.
    curve_gains: np.ndarray = field(default_factory=lambda: np.ones(1))
    reads_floats: bool = False  # True if its inputs are floats. A residual is always codes.
    has_wide_input: bool = False  # Its floats are rounded to 16 bits, and it gives floats.
    rectified: str | None = None  # The input of its Relu or similar activation.
    needs_fine_weights: bool = False  # Its weights get the finest scale that the kernels allow.
    stands_alone: bool = False  # It follows float ops, and only fuses several into one.

    @property
    def name(self) -> str:
        return self.nodes[-1]

    @property
    def operands(self) -> list[str]:
        return self.inputs if self.residual is None else [*self.inputs, self.residual]

    @property
    def code_operands(self) -> list[str]:
        return self.operands[len(self.inputs) :] if self.reads_floats else self.operands

    @property
    def has_weights(self) -> bool:
        return self.filter is not None or self.op in (int8.EMBEDDING, *int8.GROUPED)

    @property
    def matrix(self) -> np.ndarray:
        """Of a dense layer, [inputs, outputs]. An embedding's has a column for each id."""
        if self.grouped:
            return self.grouped.read()
        return self.constants["table"].T if self.filter is None else self.filter

    @property
    def weight_count(self) -> int:
        if self.grouped:
            return self.grouped.inputs * self.grouped.outputs
        return self.matrix.size if self.has_weights else 0

    @property
    def is_dense(self) -> bool:
        return self.op in (int8.MATMUL, int8.ROW_MATMUL)

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a convolution that treats each pixel as a dense layer treats a row."""
        if self.op != int8.CONV2D or self.filter is None:
            return False
        steps = (*self.filter.shape[:2], *self.attributes["strides"], self.attributes["groups"])
        return set(steps) == {1} and not any(self.attributes["explicit_paddings"])

    @property
    def is_plain_depthwise(self) -> bool:
        """Whether Int8FloatDepthwise can take its place."""
        if self.op != int8.DEPTHWISE_CONV2D or self.filter is None:
            return False
        is_uniform = len(self.attributes.get("slopes", ())) <= 1 and self.curve_gains.size == 1
        return self.filter.shape[-1] == 1 and is_uniform and not self.residual

    @property
    def addend(self) -> str | None:
        """A residual that the layer adds as floats."""
        may_add = self.op == int8.ROW_MATMUL or self.has_wide_input
        return self.inputs[1] if may_add and len(self.inputs) > 1 else None

    @property
    def ends_in_floats(self) -> bool:
        """Whether it has weights, and adds floats to their product."""
        return self.has_wide_input or self.addend is not None

    @property
    def bias_or_zero(self) -> np.ndarray:
        return np.zeros(1, np.float32) if self.bias is None else self.bias

    @property
    def activation(self) -> str:
        return self.attributes.get("activation", "NONE")

    @property
    def keeps_codes(self) -> bool:
        return self.op in int8.KEEPS_CODES and not self.reads_floats

    @property
    def rounds_floats(self) -> bool:
        """Whether it reads floats, and can give codes."""
        return self.reads_floats and not self.gives_only_floats

    @property
    def gives_only_floats(self) -> bool:
        is_float_move = self.op in int8.MOVES and self.reads_floats
        return self.op in int8.ONLY_FLOATS or is_float_move or self.ends_in_floats

    def grouped_filter(self) -> np.ndarray:
        """The filter as [groups, taps, inputs of a group, outputs of a group]."""
        assert self.filter is not None
        inputs, outputs = self.filter.shape[-2:]
        if self.op == int8.DEPTHWISE_CONV2D:
            return self.filter.reshape(-1, inputs, 1, outputs).swapaxes(0, 1)
        groups = self.attributes.get("groups", 1)
        return self.filter.reshape(-1, inputs, groups, outputs // groups).transpose(2, 0, 1, 3)

    def ungrouped(self, weights: np.ndarray) -> np.ndarray:
        """Undoes `grouped_filter`."""
        assert self.filter is not None
        return weights.transpose(1, 2, 0, 3).reshape(self.filter.shape)


class Unsupported(Exception):
    """Its message says why a node stays float."""
