"""What the op table states about an op. The build runs this, so it needs no other package."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Role(enum.Enum):
    OPERAND = enum.auto()  # The float equivalent takes it, as real values if it holds codes.
    WEIGHTS = enum.auto()  # It takes these too: int8 values, which have scales.
    QUANTIZATION = enum.auto()  # A [scale, zero_point].
    EPILOGUE = enum.auto()  # It scales or shifts the result, element by element.


class Input(NamedTuple):
    name: str
    type: str  # A type, or the attribute that gives it.
    role: Role = Role.OPERAND
    length: str = ""  # If it is a list, the attribute that gives its length.


class Trait(enum.Flag):
    """What the quantizer may rely on, and cannot tell from an op's inputs and output."""

    NONE = 0
    SAME_SHAPE = enum.auto()  # The output has the shape of the first input.
    ELEMENTWISE = enum.auto()  # It maps elements, and can do so in float too.
    # An output channel comes from that input channel alone, if the channels' count is unchanged
    # and no attribute names their axis.
    BY_CHANNEL = enum.auto()
    SPATIAL = enum.auto()  # It works along the height and width of NHWC images.


@dataclass(frozen=True)
class Op:
    name: str
    inputs: tuple[Input, ...]
    output: Input | None
    attributes: tuple[str, ...]  # In the syntax of TensorFlow's op definitions.
    # Takes a FloatBuilder, then the operands and the weights. See float_equivalents.py.
    float_equivalent: Callable[..., str] | None
    traits: Trait

    def takes(self, name: str) -> bool:
        return any(each.name == name for each in self.inputs)

    @property
    def is_move(self) -> bool:
        """It rearranges codes or floats, and gives the type that it takes."""
        return self.output is not None and self.output.type == "T"

    @property
    def keeps_codes(self) -> bool:
        """The codes that it gives have the quantization of its input's."""
        gives_codes = self.output is not None and self.output.type in ("uint8", "T")
        return gives_codes and not self.takes("output_quantization")

    @property
    def has_only_floats(self) -> bool:
        """It neither takes nor gives codes."""
        gives_floats = self.output is not None and self.output.type == "float"
        return gives_floats and all(each.role is not Role.QUANTIZATION for each in self.inputs)
