"""Graph utilities under Intel Neural Compressor's names. See docs/migrating.md."""

from graphpress.utility.edits import (
    fix_ref_type_of_graph_def,
    strip_equivalent_nodes,
    strip_unused_nodes,
)
from graphpress.utility.estimators import get_estimator_graph
from graphpress.utility.files import (
    get_graph_def,
    is_ckpt_format,
    is_saved_model_format,
    read_graph,
    write_graph,
)
from graphpress.utility.functions import apply_inlining, construct_function_from_graph_def
from graphpress.utility.queries import (
    get_input_output_node_names,
    get_model_input_shape,
    get_tensor_val_from_graph_node,
    get_weight_from_input_tensor,
    int8_node_name_reverse,
)
from graphpress.utility.saved_models import parse_saved_model, reconstruct_saved_model
from graphpress.utility.sessions import (
    collate_tf_preds,
    generate_feed_dict,
    get_tensor_by_name,
    iterator_sess_run,
)

__all__ = [
    "apply_inlining",
    "collate_tf_preds",
    "construct_function_from_graph_def",
    "fix_ref_type_of_graph_def",
    "generate_feed_dict",
    "get_estimator_graph",
    "get_graph_def",
    "get_input_output_node_names",
    "get_model_input_shape",
    "get_tensor_by_name",
    "get_tensor_val_from_graph_node",
    "get_weight_from_input_tensor",
    "int8_node_name_reverse",
    "is_ckpt_format",
    "is_saved_model_format",
    "iterator_sess_run",
    "parse_saved_model",
    "read_graph",
    "reconstruct_saved_model",
    "strip_equivalent_nodes",
    "strip_unused_nodes",
    "write_graph",
]
