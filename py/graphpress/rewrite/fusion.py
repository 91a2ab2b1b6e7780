"""Fuses MirrorPad or ResizeBilinear into the Conv2D after it, and takes such ops apart again."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from graphpress.graph.nodes import attribute, constant_value, control_inputs, make_node, node_name
from graphpress.graph.session import TensorSpec, known_specs
from graphpress.rewrite.edit import Edit

_FUSED_PAD = "FusedPadConv2D"
_FUSED_RESIZE = "FusedResizeAndPadConv2D"
_MAX_PATCH_ELEMENTS = 2**21  # What the fused kernels' buffer holds.


def fuse_pad_and_conv(edit: Edit) -> None:
    _fuse(edit, ["MirrorPad"])


def fuse_resize_and_conv(edit: Edit) -> None:
    _fuse(edit, ["ResizeBilinear"])


def fuse_resize_pad_and_conv(edit: Edit) -> None:
    _fuse(edit, ["MirrorPad", "ResizeBilinear"])


def _fuse(edit: Edit, ops: list[str]) -> None:
    """`ops` come before the convolution, the nearest first."""
    graph = edit.graph
    matches = []
    for conv in graph.nodes.values():
        chain = [conv]
        while chain[0].op == "Conv2D" and len(chain) <= len(ops) and chain[-1].input:
            chain.append(graph[chain[-1].input[0]])
        if [node.op for node in chain[1:]] == ops:
            matches.append({node.op: node for node in chain})
    if not matches:
        return
    specs, readers, named = known_specs(graph), graph.readers(), edit.named
    with edit.dropping_orphans():
        for match in matches:
            is_shared = any(
                len(readers[match[op].name]) > 1 or match[op].name in named for op in ops
            )
            reason = "its input is used elsewhere" if is_shared else _obstacle(edit, match, specs)
            if reason:
                edit.note(f"not fused, {reason}", match["Conv2D"].name)
            else:
                graph.replace(_fused(edit, match))


def _obstacle(edit: Edit, match: dict[str, NodeDef], specs: dict[str, TensorSpec]) -> str | None:
    conv, resize, pad = match["Conv2D"], match.get("ResizeBilinear"), match.get("MirrorPad")
    if attribute(conv, "data_format") != "NHWC" or attribute(conv, "padding") == "EXPLICIT":
        return "the fused ops lack NCHW and explicit padding"
    if attribute(conv, "dilations") != [1] * 4:
        return "the fused ops lack dilation"
    if any(attribute(node, "T") != tf.float32 for node in match.values()):
        return "its type is not float32"
    if resize and attribute(resize, "half_pixel_centers"):
        return "the fused op lacks half_pixel_centers"
    image, filter = (specs[edge].shape or (None,) * 4 for edge in conv.input[:2])
    if image[0] != 1:
        return "the fused ops are wrong for every image after the first, so the batch must be 1"
    sizes = [size for size in filter[:3] if size]
    if len(sizes) < 3 or image[3] not in (None, sizes[2]) or np.prod(sizes) > _MAX_PATCH_ELEMENTS:
        return "its filter is grouped, huge or of unknown shape"
    if pad:
        edges = edit.graph.constant(pad.input[1])
        if edges is None or edges.dtype != np.int32 or edges[[0, 3]].any():
            return "its paddings are not int32 constants for height and width alone"
    return None


def _fused(edit: Edit, match: dict[str, NodeDef]) -> NodeDef:
    conv, resize, pad = match["Conv2D"], match.get("ResizeBilinear"), match.get("MirrorPad")
    source = (resize or pad or conv).input[0]
    if pad:
        paddings, mode = pad.input[1], attribute(pad, "mode")
    else:
        name, waits = f"{conv.name}_dummy_paddings", [f"^{node_name(source)}"]
        paddings, mode = edit.graph.put_constant(name, np.zeros((4, 2)), tf.int32, waits), "REFLECT"
    window = {name: attribute(conv, name) for name in ("T", "strides", "padding")}
    waits = [edge for node in match.values() for edge in control_inputs(node)]
    if not resize:
        inputs = [source, paddings, conv.input[1], *waits]
        return make_node(_FUSED_PAD, conv.name, inputs, mode=mode, **window)
    inputs = [source, resize.input[1], paddings, conv.input[1], *waits]
    aligns = attribute(resize, "align_corners")
    return make_node(
        _FUSED_RESIZE, conv.name, inputs, mode=mode, resize_align_corners=aligns, **window
    )


def unfuse_convolutions(edit: Edit) -> None:
    """Splits fused convolutions, since only a plain Conv2D can become 8-bit."""
    graph = edit.graph
    for node in list(graph.nodes.values()):
        if node.op not in (_FUSED_PAD, _FUSED_RESIZE) or attribute(node, "T") != tf.float32:
            continue
        source, *rest = node.input
        if node.op == _FUSED_RESIZE:
            name, aligns = (
                graph.free_name(f"{node.name}_resize"),
                attribute(node, "resize_align_corners"),
            )
            inputs = [source, rest.pop(0)]
            source = graph.put(
                make_node("ResizeBilinear", name, inputs, T=tf.float32, align_corners=aligns)
            )
        paddings, *rest = rest
        if graph[paddings].op != "Const" or constant_value(graph[paddings]).any():
            name, mode = graph.free_name(f"{node.name}_pad"), attribute(node, "mode")
            source = graph.put(
                make_node("MirrorPad", name, [source, paddings], T=tf.float32, mode=mode)
            )
        window = {name: attribute(node, name) for name in ("T", "strides", "padding")}
        graph.replace(make_node("Conv2D", node.name, [source, *rest], **window))
