"""Every transform and its arguments. Parsing, --list_transforms and the manual all come from here.

It imports nothing heavy, so that a mistyped pipeline is refused at once.
"""

import textwrap
from dataclasses import dataclass

from graphpress.transform.arguments import (
    BOOLEAN,
    NAME,
    NUMBER,
    NUMBERS,
    PERCENTAGE,
    SHAPE,
    TEXT,
    TYPE,
    Argument,
    whole_number,
)

IGNORE_ERRORS = Argument("ignore_errors", BOOLEAN, "false")  # Every transform takes it.


@dataclass(frozen=True)
class Transform:
    name: str
    effect: str
    # The graphpress module with a function of its name, or None for TensorFlow's own as it is.
    module: str | None
    arguments: tuple[Argument, ...] = ()
    lossy: bool = False


def _names(name: str, required: bool = False) -> Argument:
    return Argument(name, NAME, required=required, repeated=True)


def _required(*names: str) -> tuple[Argument, ...]:
    return tuple(Argument(name, NAME, required=True) for name in names)


_GUARDED = "transform.native.guards"

_TRANSFORMS = (
    Transform(
        "add_default_attributes", "Writes out the attributes that are left to defaults.", _GUARDED
    ),
    Transform("backport_concatv2", "Replaces ConcatV2 with the older Concat.", _GUARDED),
    Transform("backport_tensor_array_v3", "Replaces TensorArray V3 ops with V2.", _GUARDED),
    Transform(
        "flatten_atrous_conv",
        "Makes one convolution, with an enlarged filter, of SpaceToBatchND, a convolution and "
        "BatchToSpaceND.",
        "rewrite.atrous",
    ),
    Transform(
        "fold_batch_norms",
        "Folds batch norms in any spelling, and other constant scales and shifts of channels, "
        "into the convolution or matrix product before them.",
        "rewrite.batch_norms",
    ),
    Transform(
        "fold_constants",
        "Computes what depends on constants and static shapes alone, resolves branches on "
        "constants, and drops what the outputs do not need. Weights stored in 8 bits stay so.",
        "rewrite.folding",
        (
            Argument("clear_output_shapes", BOOLEAN, "true"),
            _names("exclude_op"),
            _names("exclude_node"),
            Argument("max_constant_size_in_bytes", whole_number(0), str(10 * 2**20)),
        ),
    ),
    Transform("fold_old_batch_norms", "The same as fold_batch_norms.", "rewrite.batch_norms"),
    Transform(
        "freeze_requantization_ranges",
        "Replaces each RequantizationRange with the range in a log from insert_logging, less "
        "the given percentages of extremes.",
        "transform.old_quantizers.requantization",
        (
            *_required("min_max_log_file"),
            Argument("min_percentile", PERCENTAGE, "5"),
            Argument("max_percentile", PERCENTAGE, "5"),
        ),
        lossy=True,
    ),
    Transform("fuse_pad_and_conv", "Fuses MirrorPad into the Conv2D after it.", "rewrite.fusion"),
    Transform(
        "fuse_resize_and_conv", "Fuses ResizeBilinear into the Conv2D after it.", "rewrite.fusion"
    ),
    Transform(
        "fuse_resize_pad_and_conv",
        "Fuses ResizeBilinear and MirrorPad into the Conv2D after them.",
        "rewrite.fusion",
    ),
    Transform(
        "inline_partitionedcall", "Inlines function calls, nested ones too.", "rewrite.functions"
    ),
    Transform(
        "insert_logging",
        "Adds a Print, named NODE__print__, after each node that is read and has one of the ops "
        "and prefixes. With neither, all match.",
        "rewrite.prints",
        (
            _names("op"),
            _names("prefix"),
            Argument("show_op", BOOLEAN, "false"),
            Argument("show_name", BOOLEAN, "false"),
            Argument("message", TEXT, ""),
            Argument("first_n", whole_number(-1), "-1"),
            Argument("summarize", whole_number(-1), "1024"),
        ),
    ),
    Transform(
        "merge_duplicate_nodes", "Merges stateless nodes that compute the same.", "rewrite.names"
    ),
    Transform(
        "obfuscate_names",
        "Gives short names to all but inputs, outputs, placeholders and variables.",
        "rewrite.names",
    ),
    Transform(
        "quantize_int8",
        "Makes the graph small and fast, as quantize_graph --mode=eightbit does. The arguments "
        "are that tool's flags.",
        "transform.int8",
        (
            Argument("calibration_data", NAME),
            Argument("image_mean", NUMBERS),
            Argument("image_scale", NUMBERS),
            Argument("image_bgr", BOOLEAN, "false"),
        ),
        lossy=True,
    ),
    Transform(
        "quantize_nodes",
        "Converts layers to TensorFlow's own Quantized ops, which load anywhere but are slower "
        "than float. input_min and input_max make placeholders quint8; fallback_min and "
        "fallback_max replace ranges found at run time.",
        "transform.old_quantizers.quantize_nodes",
        (
            *(
                Argument(f"{kind}_{end}", NUMBER)
                for kind in ("input", "fallback")
                for end in ("min", "max")
            ),
            _names("ignore_op"),
        ),
        lossy=True,
    ),
    Transform(
        "quantize_weights",
        "Stores float constants of minimum_size elements or more in 8 bits, with a Dequantize.",
        "rewrite.weights",
        (Argument("minimum_size", whole_number(0), "1024"),),
        lossy=True,
    ),
    Transform(
        "remove_attribute",
        "Removes an attribute, from every node or from those whose op is op_name.",
        None,
        (*_required("attribute_name"), Argument("op_name", NAME)),
    ),
    Transform(
        "remove_control_dependencies",
        "Removes control edges, except those that a loop, a branch, a table or carried "
        "state needs.",
        "rewrite.control_edges",
    ),
    Transform("remove_device", "Clears every node's device, in functions too.", _GUARDED),
    Transform(
        "remove_nodes",
        "Removes nodes of these ops, except inputs and outputs. Readers get their first input.",
        "rewrite.bypass",
        (_names("op", required=True), Argument("max_inputs", whole_number(1), "1")),
    ),
    Transform(
        "rename_attribute",
        "Renames an attribute, on every node or on those whose op is op_name.",
        None,
        (*_required("old_attribute_name", "new_attribute_name"), Argument("op_name", NAME)),
    ),
    Transform(
        "rename_node",
        "Renames a node. The inputs and outputs may give either name.",
        "rewrite.names",
        _required("old_node_name", "new_node_name"),
    ),
    Transform(
        "rename_op", "Changes the op of nodes.", None, _required("old_op_name", "new_op_name")
    ),
    Transform(
        "round_weights",
        "Rounds float constants of over 15 elements to evenly spaced levels, so that the file "
        "compresses well.",
        "rewrite.weights",
        (Argument("num_steps", whole_number(1), "256"),),
        lossy=True,
    ),
    Transform(
        "set_device",
        "Places every node on a device, or with if_default only those that have none.",
        None,
        (Argument("device", TEXT, ""), Argument("if_default", BOOLEAN, "false")),
    ),
    Transform("sort_by_execution_order", "Puts each node after its inputs.", "rewrite.names"),
    Transform(
        "sparsify_gather",
        "Replaces a Gather from a one-column float table with a hash table of its non-zero rows.",
        _GUARDED,
        (Argument("input_checkpoint", NAME), Argument("group_init_node", NAME, "group_deps")),
    ),
    Transform(
        "strip_unused_nodes",
        "Makes placeholders of the inputs, and removes what only training or other outputs need. "
        "type and shape describe new placeholders; name, type_for_name and shape_for_name "
        'describe one each. pin="NAME=VALUE" makes a constant of a placeholder.',
        "rewrite.strip",
        (
            Argument("type", TYPE),
            Argument("shape", SHAPE),
            _names("name"),
            Argument("type_for_name", TYPE, repeated=True),
            Argument("shape_for_name", SHAPE, repeated=True),
            _names("pin"),
            Argument("keep_dropout", BOOLEAN),
        ),
    ),
)
TRANSFORMS = {transform.name: transform for transform in _TRANSFORMS}

LEGEND = "* is required, + may be repeated, and = gives the default. All take ignore_errors=false."


def _effect(transform: Transform) -> str:
    return transform.effect + " Lossy." * transform.lossy


def as_text() -> str:
    lines = []
    for transform in _TRANSFORMS:
        arguments = f"({', '.join(map(str, transform.arguments))})" if transform.arguments else ""
        lines += textwrap.wrap(transform.name + arguments, 100, subsequent_indent=" " * 8)
        lines += textwrap.wrap(
            _effect(transform), 100, initial_indent=" " * 4, subsequent_indent=" " * 4
        )
    return "\n".join([*lines, "", LEGEND])


def as_markdown() -> str:
    rows = [
        f"| `{each.name}` | {', '.join(f'`{a}`' for a in each.arguments)} | {_effect(each)} |"
        for each in _TRANSFORMS
    ]
    return "\n".join(["| Transform | Arguments | Effect |", "|-|-|-|", *rows])
