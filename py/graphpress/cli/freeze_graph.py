"""Makes one GraphDef, with its weights as constants, of a checkpoint, SavedModel or Keras file.

example: freeze_graph --input_graph=graph.pbtxt --input_checkpoint=model.ckpt-1000 \\
             --output_node_names=logits --output_graph=frozen.pb
         freeze_graph --input_graph=model.keras --output_graph=frozen.pb
"""

import logging

from absl import flags

from graphpress import formats
from graphpress.cli import model_flags
from graphpress.cli.command import (
    define_loose_bool,
    load_tensorflow,
    optional_path,
    required_path,
    run_command,
)
from graphpress.errors import InputError

FLAGS = flags.FlagValues()
flags.DEFINE_string("input_graph", "", "A GraphDef, or a Keras .h5 or .keras file.", FLAGS)
flags.DEFINE_string("input_meta_graph", "", "Or a .meta file.", FLAGS)
flags.DEFINE_string("input_saved_model_dir", "", "Or a SavedModel.", FLAGS)
model_flags.define(FLAGS, writes=True)
flags.DEFINE_string("input_checkpoint", "", "The prefix, for a GraphDef or .meta.", FLAGS)
flags.DEFINE_string("input_saver", "", "A SaverDef that restores it.", FLAGS)
flags.DEFINE_string("output_node_names", "", "With commas, if there is no signature.", FLAGS)
flags.DEFINE_string("output_graph", "", "Where to write the result.", FLAGS)
define_loose_bool("clear_devices", True, "Drop device placement.", FLAGS)
flags.DEFINE_string("initializer_nodes", "", "Ops to run after restoring.", FLAGS)
flags.DEFINE_string("variable_names_whitelist", "", "Freeze only these.", FLAGS)
flags.DEFINE_string("variable_names_denylist", "", "Freeze all but these.", FLAGS)
flags.DEFINE_alias("variable_names_blacklist", "variable_names_denylist", FLAGS)
define_loose_bool("input_binary", False, "Ignored: both forms are read.", FLAGS)
flags.DEFINE_enum("checkpoint_version", "2", ["1", "2"], "Ignored: both are read.", FLAGS)
flags.DEFINE_string("restore_op_name", "save/restore_all", "Ignored, as in the original.", FLAGS)
flags.DEFINE_string("filename_tensor_name", "save/Const:0", "Ignored, as in the original.", FLAGS)


def _freeze_as_the_original(**changes: object) -> object:
    from graphpress.freeze_graph import freeze_graph

    values = FLAGS.flag_values_dict() | changes
    for name in ("variable_names_blacklist", "signature", "output_format"):
        del values[name]
    return freeze_graph(**values)


def _freeze_with_signatures() -> None:
    for name in ("variable_names_whitelist", "variable_names_denylist"):
        if FLAGS[name].value:
            raise InputError(f"--{name} keeps variables: leave out --signature and --output_format")
    model_flags.check_target(FLAGS, target := required_path(FLAGS, "output_graph"))
    path = optional_path(FLAGS, "input_saved_model_dir") or optional_path(FLAGS, "input_graph")
    is_whole = path and formats.is_whole_model(path)
    source = path if is_whole else _freeze_as_the_original(output_graph=None)
    model_flags.read(FLAGS, source, (), FLAGS.output_node_names).save(target, FLAGS.output_format)


def _main() -> None:
    load_tensorflow()
    if FLAGS.signature or model_flags.writes_saved_model(FLAGS):
        return _freeze_with_signatures()
    _freeze_as_the_original()
    if not FLAGS.output_graph:
        logging.getLogger("graphpress").warning("Nothing was written: that needs --output_graph")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
