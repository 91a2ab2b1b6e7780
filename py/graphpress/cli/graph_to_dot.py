"""Writes a graph as DOT text with every node, or draws a picture that people can read.

example: graph_to_dot --graph=frozen.pb --picture=frozen.svg
"""

from absl import flags

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable, write_files
from graphpress.cli import model_flags
from graphpress.cli.command import (
    load_tensorflow,
    optional_path,
    refuse_unused,
    required_path,
    run_command,
)

FLAGS = flags.FlagValues()
flags.DEFINE_string("graph", "", model_flags.ANY_FORM, FLAGS)
model_flags.define(FLAGS)
flags.DEFINE_string("dot_output", "", "Where to write the DOT text.", FLAGS)
flags.DEFINE_string("picture", "", "Where to write a picture: a .svg or .png file.", FLAGS)
flags.DEFINE_integer("max_boxes", 80, "It collapses scopes and chains to fit.", flag_values=FLAGS)
flags.DEFINE_string("scope", "", "It shows only the nodes whose names start so.", FLAGS)
flags.DEFINE_bool("input_binary", True, "Ignored: both forms are read.", FLAGS)


def _main() -> None:
    source = required_path(FLAGS, "graph")
    text_path, picture_path = optional_path(FLAGS, "dot_output"), optional_path(FLAGS, "picture")
    if not text_path and not picture_path:
        raise InputError("give --dot_output, --picture or both: see --help")
    if picture_path and picture_path.suffix.lower() not in (".svg", ".png"):
        raise InputError(f"--picture={picture_path} must end in .svg or .png")
    if text_path and text_path.suffix.lower() in (".svg", ".png"):
        raise InputError(f"--dot_output writes DOT text: use --picture={text_path}")
    if not picture_path:
        refuse_unused(FLAGS, ["max_boxes", "scope"], "is for a picture: give --picture")
    for path in filter(None, (text_path, picture_path)):
        InputFiles().plus(source).check_spared(path)
        check_writable(path)
    load_tensorflow()

    from graphpress.api import Model
    from graphpress.describe import dot

    model = Model(model_flags.read_contents(FLAGS, source, only_to_describe=True))
    contents = {text_path: [dot.as_dot(model.graph_def).encode()]} if text_path else {}
    if picture_path:
        from graphpress.describe import picture

        drawing = model.draw(max_boxes=FLAGS.max_boxes, scope=FLAGS.scope)
        contents[picture_path] = [picture.render(drawing, picture_path.suffix[1:].lower())]
    write_files(contents)
    if picture_path:
        print(f"Created picture '{picture_path}'.")
    if text_path:
        print(f"Created DOT file '{FLAGS.dot_output}'.")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
