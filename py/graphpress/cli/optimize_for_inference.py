"""Removes the training parts of a frozen graph, folds what is left, and checks the result.

example: optimize_for_inference --input=frozen.pb --output=optimized.pb \\
             --input_names=input --output_names=logits
"""

from absl import flags

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.cli import model_flags, verify_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("input", "", model_flags.ANY_FORM, FLAGS)
flags.DEFINE_string("output", "", "Where to write the result.", FLAGS)
model_flags.define(FLAGS, writes=True)
flags.DEFINE_string("input_names", "", "The nodes that are fed, with commas.", FLAGS)
flags.DEFINE_string("output_names", "", "The nodes that are fetched, with commas.", FLAGS)
flags.DEFINE_bool("frozen_graph", True, "false writes the text form.", FLAGS)
flags.DEFINE_string(
    "placeholder_type_enum", "1", "The DataType of inputs whose type is unknown.", FLAGS
)
flags.DEFINE_bool("toco_compatible", False, "Fuse no resize or pad into a convolution.", FLAGS)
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

    text_flag = "" if FLAGS.frozen_graph else "--frozen_graph=false"
    model_flags.check_target(FLAGS, target, InputFiles().plus(FLAGS.verify_data), text_flag)
    checking = verify_flags.read(FLAGS)
    model = model_flags.read(FLAGS, source, FLAGS.input_names, FLAGS.output_names, "--output_names")
    model = model.optimize(
        pins=FLAGS.placeholder_to_const_names,
        input_types=types,
        toco_compatible=FLAGS.toco_compatible,
        verify=checking.enabled,
        verify_data=checking.data,
    )
    model.save(target, FLAGS.output_format if FLAGS.frozen_graph else "text")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
