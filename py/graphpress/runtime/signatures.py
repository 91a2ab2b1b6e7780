"""Reads the graph and the signatures of a model's file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphpress.base.errors import InputError
from graphpress.runtime.arguments import TensorSpec
from graphpress.runtime.graph_def import GraphDef
from graphpress.runtime.tensor_types import STORAGE_TYPES, tensor_spec
from graphpress.runtime.wire import DecodeError, Message

DEFAULT = "serving_default"
# The collections in which our SavedModels list each signature's keys in order.
ORDER_KEY = "graphpress/{side}_order/{signature}"

# Field numbers of SavedModel, MetaGraphDef, CollectionDef, SignatureDef and TensorInfo.
_META_GRAPHS = 2
_GRAPH, _SAVER, _COLLECTIONS, _SIGNATURES = 2, 3, 4, 5
_BYTES_LIST, _VALUES = 2, 1
_SIDES = {"inputs": 1, "outputs": 2}
_NAME, _TYPE, _SHAPE, _SPARSE, _COMPOSITE = 1, 2, 3, 4, 5
_DIMENSIONS, _UNKNOWN_RANK, _SIZE = 2, 3, 1
_SPARSE_PARTS = {"indices": 2, "values": 1, "dense_shape": 3}
_COMPONENTS = 2


class Signature(NamedTuple):
    """Tensors' names by key, in the order of positional arguments."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class SavedModel(NamedTuple):
    graph_def: memoryview
    signatures: dict[str, Signature]  # The main one is first.
    output_specs: dict[str, TensorSpec]  # By the tensors' names.


def read_saved_model(data: memoryview) -> SavedModel:
    meta_graphs = Message(data).children(_META_GRAPHS)
    if not meta_graphs or not meta_graphs[0].has(_GRAPH):
        raise DecodeError
    meta_graph, *others = meta_graphs
    if others or meta_graph.has(_SAVER) or not meta_graph.has(_SIGNATURES):
        raise InputError(
            "graphpress did not write this SavedModel, so its weights are not in its graph: "
            "convert it with graphpress.load(path).save(new_path)"
        )
    definitions, collections = meta_graph.map(_SIGNATURES), meta_graph.map(_COLLECTIONS)

    def tensors(name: str, side: str) -> dict[str, str]:
        found = dict(_tensors(definitions[name].map(_SIDES[side])))
        listed = collections.get(ORDER_KEY.format(side=side, signature=name))
        order = listed.child(_BYTES_LIST).strings(_VALUES) if listed else []
        keys = [*order, *sorted(found, key=by_number)]
        return {key: found[key].removesuffix(":0") for key in keys if key in found}

    names = sorted(definitions, key=lambda name: (name != DEFAULT, name))
    signatures = {x: Signature(tensors(x, "inputs"), tensors(x, "outputs")) for x in names}
    outputs = (x for each in definitions.values() for x in each.map(_SIDES["outputs"]).values())
    specs = {
        info.string(_NAME).removesuffix(":0"): _spec(info)
        for info in outputs
        if info.integer(_TYPE) in STORAGE_TYPES
    }
    return SavedModel(meta_graph.raw(_GRAPH), signatures, specs)


def _spec(info: Message) -> TensorSpec:
    shape = info.child(_SHAPE)
    sizes = [dimension.integer(_SIZE) for dimension in shape.children(_DIMENSIONS)]
    return tensor_spec(info.integer(_TYPE), None if shape.integer(_UNKNOWN_RANK) else sizes)


def by_number(key: str) -> str:
    """Sorts "output_10" after "output_9"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), key)


def _tensors(infos: Mapping[str, Message]) -> Iterator[tuple[str, str]]:
    """A sparse or ragged value is several tensors, with keys such as "words/values"."""
    for key, info in infos.items():
        if info.has(_SPARSE):
            for part, number in _SPARSE_PARTS.items():
                yield f"{key}/{part}", info.child(_SPARSE).string(number)
        elif info.has(_COMPOSITE):
            for index, component in enumerate(info.child(_COMPOSITE).children(_COMPONENTS)):
                yield f"{key}/{index}", component.string(_NAME)
        else:
            yield key, info.string(_NAME)


def choose_tensors(
    graph: GraphDef, declared: Signature, inputs: Sequence[str], outputs: Sequence[str]
) -> Signature:
    """The signature of the tensors that a user names. Others are as declared, or else guessed."""
    fed = _keyed(inputs, declared.inputs)
    fetched = _keyed(outputs, declared.outputs) or {x: x for x in graph.likely_outputs()}
    graph.check_names(fed.values(), "inputs")
    graph.check_names(fetched.values(), "outputs")
    keys = {tensor: key for key, tensor in (declared.inputs | fed).items()}
    needed = graph.needed_inputs(fetched.values(), list(fed.values()))
    # A bare graph takes each input that the user named, even one that nothing reads.
    taken = needed if declared.outputs else [*fed.values(), *needed]
    return Signature({keys.get(tensor, tensor): tensor for tensor in taken}, fetched)


def _keyed(names: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    keys = {tensor: key for key, tensor in known.items()}
    tensors = (known.get(name, name.removesuffix(":0")) for name in names)
    return {keys.get(tensor, tensor): tensor for tensor in tensors} or dict(known)
