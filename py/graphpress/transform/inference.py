"""The fixed pipeline of optimize_for_inference."""

from collections.abc import Sequence

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import node_name
from graphpress.rewrite import fusion
from graphpress.rewrite.batch_norms import fold_batch_norms
from graphpress.rewrite.bypass import remove_pass_through_nodes
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_without_growth
from graphpress.rewrite.functions import inline_calls
from graphpress.rewrite.names import merge_duplicate_nodes
from graphpress.rewrite.pins import pin_by_request
from graphpress.rewrite.strip import strip_for_inference
from graphpress.transform.actions import Action
from graphpress.transform.runner import Checking, run_actions


def optimize(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    type_enums: Sequence[int],
    pins: Sequence[str],
    toco_compatible: bool,
    checking: Checking,
) -> Edit:
    inputs, outputs = (
        graph.tensors(inputs, "--input_names"),
        graph.tensors(outputs, "--output_names"),
    )
    if not outputs:
        raise graph.missing_outputs("--output_names")
    types = dict(zip(map(node_name, inputs), _types(type_enums, len(inputs)), strict=True))

    def strip(edit: Edit) -> None:
        pin_by_request(edit, pins, "--placeholder_to_const_names")
        edit.prune()
        inline_calls(edit.graph, edit.graph.nodes.keys() - edit.fed)
        strip_for_inference(edit, types, {})

    actions = [
        Action("strip_unused_nodes", strip),
        Action("remove_nodes", remove_pass_through_nodes),
        Action("fold_constants", fold_without_growth),
        Action("fold_batch_norms", fold_batch_norms),
        # Folding copies weights that layers share.
        Action("merge_duplicate_nodes", merge_duplicate_nodes),
    ]
    if not toco_compatible:
        actions.append(Action("fuse_resize_and_conv", _fuse))
    return run_actions(graph, inputs, outputs, actions, checking)


def _types(enums: Sequence[int], count: int) -> list[tf.DType]:
    if len(enums) not in (1, count):
        raise InputError(
            f"--placeholder_type_enum needs one type, or one for each of {count} inputs"
        )
    try:
        return [tf.as_dtype(enum) for enum in (enums if len(enums) == count else [*enums] * count)]
    except TypeError:
        raise InputError(
            "--placeholder_type_enum takes DataType numbers, such as 1 for float32"
        ) from None


def _fuse(edit: Edit) -> None:
    fusion.fuse_resize_pad_and_conv(edit)
    fusion.fuse_resize_and_conv(edit)
    fusion.fuse_pad_and_conv(edit)
