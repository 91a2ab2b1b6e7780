"""Removes the training parts of a frozen graph, folds what is left, and checks the result.

example: optimize_for_inference --input=frozen.pb --output=optimized.pb \\
             --input_names=input --output_names=logits
"""

from absl import flags

from graphpress.cli import verify_flags
from graphpress.cli.command import define_loose_bool, load_tensorflow, required_path, run_command
from graphpress.errors import InputError

FLAGS = flags.FlagValues()
flags.DEFINE_string("input", "", "The GraphDef, binary or text.", FLAGS)
flags.DEFINE_string("output", "", "Where to write the result.", FLAGS)
flags.DEFINE_string("input_names", "", "The nodes that are fed, with commas.", FLAGS)
flags.DEFINE_string("output_names", "", "The nodes that are fetched, with commas.", FLAGS)
define_loose_bool("frozen_graph", True, "false writes the text form.", FLAGS)
flags.DEFINE_string(
    "placeholder_type_enum", "1", "The DataType of inputs whose type is unknown.", FLAGS
)
define_loose_bool("toco_compatible", False, "Fuse no resize or pad into a convolution.", FLAGS)
flags.DEFINE_list("placeholder_to_const_names", [], "Pins, such as training=false,keep=1.", FLAGS)
verify_flags.define(FLAGS)


def _main() -> None:
    source, target = required_path(FLAGS, "input"), required_path(FLAGS, "output")
    try:
        types = [int(each) for each in FLAGS.placeholder_type_enum.split(",")]
    except ValueError:
        raise InputError(
            "--placeholder_type_enum takes DataType numbers, such as 1 for float32"
        ) from None
    load_tensorflow()

    from graphpress.graph.files import read_graph, write_graph
    from graphpress.graph.index import Graph
    from graphpress.output_files import check_writable
    from graphpress.transform.inference import optimize

    check_writable(target)
    result = optimize(
        Graph(read_graph(source), in_place=True),
        FLAGS.input_names.split(","),
        FLAGS.output_names.split(","),
        types,
        FLAGS.placeholder_to_const_names,
        FLAGS.toco_compatible,
        verify_flags.read(FLAGS),
    )
    write_graph(result.graph.to_graph_def(), target, as_text=not FLAGS.frozen_graph)


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
