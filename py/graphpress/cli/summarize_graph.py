"""Lists a graph's likely inputs and outputs, its ops and its parameters.

example: summarize_graph --in_graph=frozen.pb
"""

import json

from absl import flags

from graphpress.cli.command import load_tensorflow, required_path, run_command
from graphpress.errors import InputError

FLAGS = flags.FlagValues()
flags.DEFINE_string("in_graph", "", "The GraphDef, binary or text.", FLAGS)
flags.DEFINE_bool("print_structure", False, "Also list every node, in execution order.", FLAGS)
flags.DEFINE_bool("json", False, "Print JSON, with multiply-adds for each op type.", FLAGS)


def _main() -> None:
    source = required_path(FLAGS, "in_graph")
    if FLAGS.json and FLAGS.print_structure:
        raise InputError("--print_structure is for the text form: leave out it or --json")
    load_tensorflow()

    from graphpress.describe import summary
    from graphpress.graph.files import read_graph
    from graphpress.graph.index import Graph

    graph = Graph(read_graph(source), in_place=True)
    if FLAGS.json:
        print(json.dumps(summary.as_json(graph), indent=2))
    else:
        print(summary.as_text(graph, FLAGS.in_graph, FLAGS.print_structure))


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
