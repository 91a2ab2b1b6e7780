"""Feeding sessions, and gathering their results."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from graphpress.base.errors import InputError, nearest
from graphpress.graph.nodes import node_name, port_name
from graphpress.utility.checks import InputAssertionError, InputIndexError


def get_tensor_by_name(graph: tf.Graph, name: str, try_cnt: int = 3) -> tf.Tensor:
    """Finds "x" or "x:0". Each further try looks one "import/" scope deeper."""
    if not hasattr(graph, "get_tensor_by_name"):
        raise InputError(f"graph is a {type(graph).__name__}: import it into a tf.Graph first")
    for depth in range(try_cnt):
        with contextlib.suppress(KeyError, ValueError):
            return graph.get_tensor_by_name("import/" * depth + port_name(name))
    names = (tensor.name for operation in graph.get_operations() for tensor in operation.outputs)
    raise InputError(
        f"the graph has no tensor {name!r}: the nearest are {nearest(port_name(name), names)}"
    )


def generate_feed_dict(input_tensor: Sequence[tf.Tensor], inputs: Any) -> dict[tf.Tensor, Any]:
    """Pairs a mapping with tensors by name, and a sequence by position or else by shape."""
    if len(input_tensor) != 1 and len(input_tensor) != len(inputs):
        raise InputAssertionError(
            f"there are {len(inputs)} inputs for {len(input_tensor)} tensors: give one for each"
        )
    if isinstance(inputs, Mapping):
        # Of several outputs of one node, its bare name means the first.
        tensors = {node_name(tensor.name): tensor for tensor in reversed(input_tensor)}
        tensors |= {tensor.name: tensor for tensor in input_tensor}
        return {tensors[name]: value for name, value in inputs.items() if name in tensors}
    if len(input_tensor) == 1:
        return {input_tensor[0]: inputs}

    feeds = {x: value for x, value in zip(input_tensor, inputs, strict=True) if _fits(x, value)}
    spare = [value for x, value in zip(input_tensor, inputs, strict=True) if x not in feeds]
    for tensor in (x for x in input_tensor if x not in feeds):
        index = next((i for i, value in enumerate(spare) if _fits(tensor, value)), None)
        if index is not None:
            feeds[tensor] = spare.pop(index)
    # What fits nowhere is fed all the same, so that the session reports its shape.
    return feeds | dict(zip((x for x in input_tensor if x not in feeds), spare, strict=True))


def _fits(tensor: tf.Tensor, value: Any) -> bool:
    return not hasattr(value, "shape") or tensor.shape.is_compatible_with(tuple(value.shape))


def iterator_sess_run(
    sess: tf.compat.v1.Session,
    iter_op: tf.Operation | str,
    feed_dict: Mapping[Any, Any] | None,
    output_tensor: Any,
    iteration: int = -1,
    measurer: Any = None,
) -> Any:
    """Starts an iterator, and collates `iteration - 1` steps or, by default, all of them.

    A `measurer` has its `start()` and `end()` called around each step.
    """
    sess.run(iter_op, feed_dict)
    results = []
    with contextlib.suppress(tf.errors.OutOfRangeError):
        for _ in range(iteration - 1) if iteration > 0 else itertools.count():
            if measurer:
                measurer.start()
            results.append(sess.run(output_tensor))
            if measurer:
                measurer.end()
    return collate_tf_preds(results)


def collate_tf_preds(results: Sequence[Any]) -> Any:
    """Joins the results of several steps along the batch, each output by itself.

    In a list of outputs, a scalar one becomes an item for each step, and an op's None is left out.
    """
    if not len(results):
        raise InputIndexError(
            "there are no results to collate: give some data, and an iteration of -1 or above 1"
        )
    if isinstance(results[0], Mapping):
        return {key: collate_tf_preds([step[key] for step in results]) for key in results[0]}
    if not isinstance(results[0], list | tuple):
        return np.concatenate(results) if np.ndim(results[0]) else np.array(results)
    collated: list[Any] = []
    for output in zip(*results, strict=True):
        if np.isscalar(output[0]):
            collated += output
        elif output[0] is not None:
            collated.append(collate_tf_preds(output))
    return collated
