"""Makes one GraphDef, with its weights as constants, of a checkpoint, SavedModel or Keras file.

example: freeze_graph --input_graph=graph.pbtxt --input_checkpoint=model.ckpt-1000 \\
             --output_node_names=logits --output_graph=frozen.pb
         freeze_graph --input_graph=model.keras --output_graph=frozen.pb
"""

import logging
from pathlib import Path

from absl import flags

from graphpress.base import formats
from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.cli import model_flags
from graphpress.cli.command import (
    load_tensorflow,
    optional_path,
    refuse_unused,
    required_path,
    run_command,
    warn_unused,
)

FLAGS = flags.FlagValues()
flags.DEFINE_string("input_graph", "", "A GraphDef, or a Keras .h5 or .keras file.", FLAGS)
flags.DEFINE_string("input_meta_graph", "", "Or a .meta file.", FLAGS)
flags.DEFINE_string("input_saved_model_dir", "", "Or a SavedModel.", FLAGS)
model_flags.define(FLAGS, writes=True)
flags.DEFINE_string("input_checkpoint", "", "The prefix, for a GraphDef or .meta.", FLAGS)
flags.DEFINE_string("input_saver", "", "A SaverDef that restores it.", FLAGS)
flags.DEFINE_string("output_node_names", "", "With commas, if there is no signature.", FLAGS)
flags.DEFINE_string("output_graph", "", "Where to write the result.", FLAGS)
flags.DEFINE_bool("clear_devices", True, "Drop device placement.", FLAGS)
flags.DEFINE_string("initializer_nodes", "", "Ops to run after restoring.", FLAGS)
flags.DEFINE_string("variable_names_whitelist", "", "Freeze only these.", FLAGS)
flags.DEFINE_string("variable_names_denylist", "", "Freeze all but these.", FLAGS)
flags.DEFINE_alias("variable_names_blacklist", "variable_names_denylist", FLAGS)
flags.DEFINE_bool("input_binary", False, "Ignored: both forms are read.", FLAGS)
flags.DEFINE_enum("checkpoint_version", "2", ["1", "2"], "Ignored: both are read.", FLAGS)
flags.DEFINE_string("restore_op_name", "save/restore_all", "Ignored, as in the original.", FLAGS)
flags.DEFINE_string("filename_tensor_name", "save/Const:0", "Ignored, as in the original.", FLAGS)


def _inputs() -> InputFiles:
    names = ("graph", "meta_graph", "saved_model_dir", "checkpoint", "saver")
    return InputFiles().plus(*(FLAGS[f"input_{name}"].value for name in names))


def _whole_model() -> Path | None:
    path = optional_path(FLAGS, "input_saved_model_dir") or optional_path(FLAGS, "input_graph")
    return path if path and formats.is_whole_model(path) else None


def _warn_of_unused_flags() -> None:
    warn_unused(FLAGS, ["restore_op_name", "filename_tensor_name"], "here, as in the original tool")
    if path := _whole_model():
        names = ["input_meta_graph", "input_checkpoint", "input_saver", "initializer_nodes"]
        names += ["input_graph"] if FLAGS.input_saved_model_dir else []
        warn_unused(FLAGS, names, f"beside {path}, which has its own graph and weights")
    elif FLAGS.input_meta_graph:
        warn_unused(FLAGS, ["input_graph"], "beside --input_meta_graph")
    if FLAGS.input_saver and not path:
        warn_unused(FLAGS, ["initializer_nodes"], "beside --input_saver")
    if not FLAGS.input_saved_model_dir and not (path and formats.is_saved_model(path)):
        warn_unused(FLAGS, ["saved_model_tags"], "without a SavedModel")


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
    model_flags.check_target(FLAGS, target := required_path(FLAGS, "output_graph"), _inputs())
    if path := _whole_model():
        need = "does not go with --signature or --output_format: leave out one"
        refuse_unused(FLAGS, ["clear_devices"], need)
    source = path or _freeze_as_the_original(output_graph=None)
    model_flags.read(FLAGS, source, (), FLAGS.output_node_names).save(target, FLAGS.output_format)


def _main() -> None:
    _inputs().check_spared(optional_path(FLAGS, "output_graph"))
    load_tensorflow()
    if FLAGS.signature or model_flags.writes_saved_model(FLAGS):
        _freeze_with_signatures()
    else:
        _freeze_as_the_original()
    _warn_of_unused_flags()
    if not FLAGS.output_graph:
        logging.getLogger("graphpress").warning("Nothing was written: that needs --output_graph")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
