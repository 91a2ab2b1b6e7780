"""Runs a pipeline of transforms on a graph, and checks the result against the original.

example: transform_graph --in_graph=frozen.pb --out_graph=small.pb --inputs=input \\
             --outputs=logits --transforms='strip_unused_nodes fold_constants fold_batch_norms'
"""

from absl import flags

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.cli import model_flags, verify_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command
from graphpress.transform import grammar, table

FLAGS = flags.FlagValues()
flags.DEFINE_string("in_graph", "", model_flags.ANY_FORM, FLAGS)
flags.DEFINE_string("out_graph", "", "Where to write the result.", FLAGS)
model_flags.define(FLAGS, writes=True)
flags.DEFINE_string("inputs", "", "The tensors that are fed, with commas.", FLAGS)
flags.DEFINE_string("outputs", "", "The tensors that are fetched, with commas.", FLAGS)
flags.DEFINE_string("transforms", "", 'Such as: name name(key=value, key="a,b").', FLAGS)
flags.DEFINE_bool("output_as_text", False, "Write the text form.", FLAGS)
flags.DEFINE_bool("list_transforms", False, "Show every transform and its arguments.", FLAGS)
flags.DEFINE_float(
    "max_error",
    None,
    "The largest error of a lossy pipeline's output, over its spread; nodes stay float until it "
    "holds. Default 0.125 (18 dB); inf is no limit.",
    flag_values=FLAGS,
)
verify_flags.define(FLAGS)


def _main() -> None:
    if FLAGS.list_transforms:
        print(table.as_text())
        return
    source, target = required_path(FLAGS, "in_graph"), required_path(FLAGS, "out_graph")
    if not FLAGS.transforms:
        raise InputError("--transforms is required: --list_transforms shows them")
    steps = grammar.parse(FLAGS.transforms)  # A typo is refused before TensorFlow starts.
    load_tensorflow()

    from graphpress.api.parts import files_of_steps

    inputs = files_of_steps(InputFiles.of(source), steps).plus(FLAGS.verify_data)
    model_flags.check_target(
        FLAGS, target, inputs, "--output_as_text" if FLAGS.output_as_text else ""
    )
    checking = verify_flags.read(FLAGS)
    model = model_flags.read(FLAGS, source, FLAGS.inputs, FLAGS.outputs)
    model = model.transform(
        FLAGS.transforms,
        verify=checking.enabled,
        verify_data=checking.data,
        max_error=FLAGS.max_error,
    )
    model.save(target, "text" if FLAGS.output_as_text else FLAGS.output_format)


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
