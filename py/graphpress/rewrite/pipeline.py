"""The rewrites that prepare a frozen graph for quantization, in order."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphpress.graph.index import Graph
from graphpress.graph.session import clear_annotations
from graphpress.rewrite.batch_norms import fold_batch_norms
from graphpress.rewrite.branches import resolve_branches
from graphpress.rewrite.bypass import remove_pass_through_nodes
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_without_growth
from graphpress.rewrite.functions import inline_partitionedcall
from graphpress.rewrite.fusion import unfuse_convolutions
from graphpress.rewrite.old_quantization import restore_float_ops
from graphpress.rewrite.pointwise_order import reorder_pointwise
from graphpress.rewrite.precision import drop_idle_casts, widen_half_precision
from graphpress.rewrite.standard_forms import standardize
from graphpress.rewrite.tied_weights import transpose_tied_weights_in_products
from graphpress.rewrite.unread_pixels import skip_unread_pixels
from graphpress.rewrite.upsampling import merge_upsampling


def simplify(graph: Graph, outputs: Sequence[str], feeds: Sequence[str] = ()) -> Graph:
    """Returns a graph with the same outputs, or more exact ones. `feeds` can still be fed."""
    edit = Edit(graph.light_copy(), list(feeds), list(outputs))
    edit.prune()
    inline_partitionedcall(edit)
    clear_annotations(edit.graph, edit.graph.nodes.values())
    resolve_branches(edit)
    widen_half_precision(edit)
    drop_idle_casts(edit.graph)
    restore_float_ops(edit)
    unfuse_convolutions(edit)
    remove_pass_through_nodes(edit)
    transpose_tied_weights_in_products(edit)
    fold_without_growth(edit, dequantize=True)
    fold_batch_norms(edit)
    return edit.graph


def put_in_standard_form(edit: Edit) -> None:
    if standardize(edit):
        fold_batch_norms(edit)


class SparedPixels(NamedTuple):
    interpolations: Collection[str] = ()  # They would add error if they were rounded.
    has_merged_taps: bool = False


def spare_pixels(edit: Edit, pinned: Collection[str]) -> SparedPixels:
    """Lets convolutions work on fewer pixels. The `pinned` nodes keep their names and values.

    The graph is in standard form.
    """
    if not any(node.op == "Conv2D" for node in edit.graph.nodes.values()):
        return SparedPixels()
    kept = edit.named | (edit.graph.nodes.keys() & set(pinned))
    if has_merged_taps := merge_upsampling(edit, kept):
        put_in_standard_form(edit)
    interpolations = reorder_pointwise(edit, kept)
    skip_unread_pixels(edit, kept)
    return SparedPixels(interpolations, has_merged_taps)
