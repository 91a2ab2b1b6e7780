"""Lists a graph's likely inputs and outputs, its ops and its parameters.

example: summarize_graph --in_graph=frozen.pb
"""

import json
import sys

from absl import flags

from graphpress.base.errors import InputError
from graphpress.cli import model_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("in_graph", "", model_flags.ANY_FORM, FLAGS)
model_flags.define(FLAGS)
flags.DEFINE_bool("print_structure", False, "Also list every node, in execution order.", FLAGS)
flags.DEFINE_bool("json", False, "Print JSON, with multiply-adds for each op type.", FLAGS)


def _main() -> None:
    source = required_path(FLAGS, "in_graph")
    if FLAGS.json and FLAGS.print_structure:
        raise InputError("--print_structure is for the text form: leave out it or --json")
    load_tensorflow()

    from graphpress.api import Model
    from graphpress.describe import summary
    from graphpress.graph.engine import unsupported_ops

    contents = model_flags.read_contents(FLAGS, source, only_to_describe=True)
    lacking = unsupported_ops(contents.main.graph_def)
    if FLAGS.json:
        facts = summary.as_json(contents.main.graph())
        return print(json.dumps(facts | {"engine_unsupported_ops": lacking}, indent=2))
    text = Model(contents).summarize(structure=FLAGS.print_structure, path=FLAGS.in_graph)
    print(text, flush=True)
    if lacking:  # Apart from the original's report, which scripts read.
        print("On Android, the engine lacks these ops:", ", ".join(lacking), file=sys.stderr)


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
