"""A way to call a graph: its input and output tensors, by the names that callers know."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from graphpress.graph.nodes import port_name, tensor_name
from graphpress.graph.session import TensorSpec

DEFAULT = "serving_default"
_SPARSE_PARTS = ("indices", "values", "dense_shape")


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, str]  # In the order of positional arguments.
    outputs: dict[str, str]
    definition: SignatureDef | None = None  # As a SavedModel had it.

    @staticmethod
    def of(definition: SignatureDef) -> "Signature":
        inputs, outputs = (
            {key: tensor_name(getattr(owner, field)) for key, owner, field in _tensor_fields(infos)}
            for infos in (definition.inputs, definition.outputs)
        )
        return Signature(inputs, outputs, copy.deepcopy(definition))

    def moved(self, place_of: Callable[[str], str]) -> "Signature":
        inputs, outputs = (
            {key: place_of(tensor) for key, tensor in side.items()}
            for side in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)

    def to_definition(self, specs: Mapping[str, TensorSpec]) -> SignatureDef:
        """What a SavedModel declared stays, but for the tensors' names and types."""
        definition = copy.deepcopy(self.definition) or SignatureDef(
            method_name="tensorflow/serving/predict"
        )
        for infos, tensors in (
            (definition.inputs, self.inputs),
            (definition.outputs, self.outputs),
        ):
            for key, tensor in () if self.definition else tensors.items():
                shape = specs[tensor].shape
                infos[key].tensor_shape.unknown_rank = shape is None
                for size in shape or ():
                    infos[key].tensor_shape.dim.add(size=-1 if size is None else size)
            for key, owner, field in _tensor_fields(infos):
                setattr(owner, field, port_name(tensors[key]))
                if isinstance(owner, TensorInfo):
                    owner.dtype = specs[tensors[key]].dtype.base_dtype.as_datatype_enum
        return definition


def _tensor_fields(infos: Mapping[str, TensorInfo]) -> Iterator[tuple[str, object, str]]:
    """The key of each tensor, and the message and field that hold its name.

    A sparse or ragged value is several tensors, with keys such as "words/values".
    """
    for key, info in sorted(infos.items()):
        match info.WhichOneof("encoding"):
            case "coo_sparse":
                for part in _SPARSE_PARTS:
                    yield f"{key}/{part}", info.coo_sparse, f"{part}_tensor_name"
            case "composite_tensor":
                parts = enumerate(info.composite_tensor.components)
                yield from _tensor_fields({f"{key}/{index}": part for index, part in parts})
            case _:
                yield key, info, "name"
