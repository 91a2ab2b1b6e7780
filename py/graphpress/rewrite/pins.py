"""Makes constants of the placeholders that only choose between training and inference."""

import re
from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.base.errors import InputError
from graphpress.graph.limits import check_total
from graphpress.graph.nodes import FEEDABLE, attribute, control_inputs, make_constant
from graphpress.rewrite.constants import Constants
from graphpress.rewrite.dropout import find_masks
from graphpress.rewrite.edit import Edit

# They match the last part of a name, in lower case and without punctuation.
_SUFFIX = r"(ph|pl|placeholder|input|tensor)?\d*"
_TRAINING_FLAG = re.compile(
    rf"(.*learningphase|.*istrain(ing)?|(in|bn|phase|mode)?train(ing)?)(phase|mode|flag)?{_SUFFIX}"
)
_KEEP_RATE = re.compile(r".*(keep(prob|rate|ratio)|pkeep).*")
_DROP_RATE = re.compile(rf".*drop(out)?(rate|ratio){_SUFFIX}")


def pin_by_request(edit: Edit, requests: Iterable[str], source: str) -> None:
    """Each request is "name=value"."""
    for request in requests:
        name, _, text = (part.strip() for part in request.rpartition("="))
        if not name:
            raise InputError(f"{source} has {request!r}: write name=value, such as training=false")
        edit.graph.require([name], source)
        node = edit.graph[name]
        if node.op not in FEEDABLE or node.name in edit.fed:
            problem = "listed as an input" if node.op in FEEDABLE else f"of op {node.op}"
            raise InputError(
                f"{source}: {name!r} is {problem}; pin only a placeholder not to be fed"
            )
        dtype = attribute(node, "dtype")
        try:
            number = float({"true": "1", "false": "0"}.get(text.lower(), text))
            value = np.asarray(number, dtype.as_numpy_dtype)
            if dtype == tf.string or (not dtype.is_floating and value != number):
                raise ValueError(text)
        except (ValueError, OverflowError):
            raise InputError(
                f"{source}: {text!r} is no {dtype.name}, which {name!r} takes"
            ) from None
        if not _shape(node).is_compatible_with([]) and not _shape(node).is_fully_defined():
            raise InputError(f"{source}: {name!r} has no fixed shape, so feed it instead")
        _pin(edit, node, value)


def pin_by_convention(edit: Edit) -> None:
    for node in list(edit.graph.nodes.values()):
        if node.op not in FEEDABLE or node.name in edit.named:
            continue
        if _shape(node).rank is not None and _shape(node).num_elements() != 1:
            continue
        word = re.sub(r"[^a-z0-9]", "", node.name.rpartition("/")[2].lower())
        dtype = attribute(node, "dtype")
        value = None
        if (dtype.is_bool or dtype.is_integer) and _TRAINING_FLAG.fullmatch(word):
            value = 0
        elif dtype.is_floating and ("keep" in word or "drop" in word):
            value = _rate_that_drops_nothing(edit, node, word)
        if value is not None:
            _pin(edit, node, np.asarray(value, dtype.as_numpy_dtype))


def _rate_that_drops_nothing(edit: Edit, node: NodeDef, word: str) -> int | None:
    """Decides by how the rate is used, since many graphs call a keep probability a dropout rate."""
    graph = edit.graph
    masks = find_masks(graph, Constants(graph, edit.fed)).values()
    driven = [mask for mask in masks if node.name in graph.ancestors([mask.threshold])]
    if not driven:
        return 1 if _KEEP_RATE.fullmatch(word) else 0 if _DROP_RATE.fullmatch(word) else None
    for value in (1, 0):
        graph.put(make_constant(node.name, value, attribute(node, "dtype")))
        constants = Constants(graph, edit.fed)
        constants.compute(mask.threshold for mask in driven)
        shares = {mask.kept_share(constants) for mask in driven}
        graph.put(node)
        if shares - {None} == {1}:
            return value
    return 1 if _KEEP_RATE.fullmatch(word) else None


def _shape(node: NodeDef) -> tf.TensorShape:
    return tf.TensorShape(attribute(node, "shape"))


def _pin(edit: Edit, node: NodeDef, value: np.ndarray) -> None:
    filled = np.broadcast_to(value, _shape(node).as_list() if _shape(node).rank else ())
    pinned = {name: each.nbytes for name, each in edit.pins.items()} | {node.name: filled.nbytes}
    check_total(pinned, "the pinned values", "feed it instead")
    edit.graph.replace(
        make_constant(node.name, filled, attribute(node, "dtype"), control_inputs(node))
    )
    edit.pins[edit.first_names.get(node.name, node.name)] = filled
    edit.note(f"pinned to {value.item()} (list it as an input to go on feeding it)", node.name)
