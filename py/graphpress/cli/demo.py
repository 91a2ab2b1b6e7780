"""Quantizes a model, and prints float against 8 bits: size, time and agreement.

Without --graph, it first trains a small convolutional net on handwritten digits.

example: ./run demo --graph=float.pb --output_node_names=logits --calibration_data=samples.npz
"""

import sys
from pathlib import Path

from absl import flags

from graphpress.base import manifest
from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable, write_file
from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import load_tensorflow, optional_path, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("graph", "", "Your own float model, in any form.", FLAGS)
model_flags.define(FLAGS)
data_flags.define(FLAGS)
flags.DEFINE_integer("num_threads", 1, "Threads for both graphs.", 1, 256, flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "A folder to keep float.pb and int8.pb in.", FLAGS)


def _check_outputs(folder: Path, names: list[str]) -> None:
    """Protects the user's own files, such as a float.pb, in the output folder."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in names]
    InputFiles().plus(FLAGS.graph, FLAGS.calibration_data).check_spared(*paths)
    if lost := manifest.first_foreign(folder, filter(Path.exists, paths)):
        raise InputError(f"{lost} is not from the demo, and would be lost: change --output_dir")
    for path in paths:
        check_writable(path)


def _main() -> None:
    graph = data_flags.own_graph(FLAGS)
    load_tensorflow(fastest_float=True)

    import tensorflow as tf

    from graphpress.bench import demo
    from graphpress.bench.trial import Trial

    tf.config.threading.set_intra_op_parallelism_threads(FLAGS.num_threads)
    names = ["float.pb", "int8.pb", *([] if graph else ["calibration.npz"])]
    if output_dir := optional_path(FLAGS, "output_dir"):
        _check_outputs(output_dir, names)
    if graph:
        trial = Trial.of_job(*data_flags.read_job(FLAGS, graph))
        scores = demo.agreement_rows(trial)
    else:
        print("Training a small convolutional net on handwritten digits...", file=sys.stderr)
        trial, scores = demo.digits_trial(output_dir)
    print(demo.report(trial, scores, FLAGS.num_threads, output_dir))
    if output_dir:
        listing = manifest.listing(output_dir, (output_dir / name for name in names))
        write_file([listing], output_dir / manifest.NAME)


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
