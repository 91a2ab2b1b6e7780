"""Quantizes a model, and prints float against 8 bits: size, time and agreement.

Without --graph, it first trains a small convolutional net on handwritten digits.

example: ./run demo --graph=float.pb --output_node_names=logits --calibration_data=samples.npz
"""

import sys

from absl import flags

from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import load_tensorflow, optional_path, run_command
from graphpress.output_files import check_writable

FLAGS = flags.FlagValues()
flags.DEFINE_string("graph", "", "Your own float model, in any form.", FLAGS)
model_flags.define(FLAGS)
data_flags.define(FLAGS)
flags.DEFINE_integer("num_threads", 1, "Threads for both graphs.", 1, 256, flag_values=FLAGS)
flags.DEFINE_string("output_dir", "", "A folder to keep float.pb and int8.pb in.", FLAGS)


def _main() -> None:
    graph = data_flags.own_graph(FLAGS)
    load_tensorflow(fastest_float=True)

    import tensorflow as tf

    from graphpress.measure import demo
    from graphpress.measure.trial import Trial

    tf.config.threading.set_intra_op_parallelism_threads(FLAGS.num_threads)
    if output_dir := optional_path(FLAGS, "output_dir"):
        output_dir.mkdir(parents=True, exist_ok=True)
        check_writable(output_dir / "int8.pb")
    if graph:
        trial = Trial.of_job(*data_flags.read_job(FLAGS, graph))
        scores = demo.agreement_rows(trial)
    else:
        print("Training a small convolutional net on handwritten digits...", file=sys.stderr)
        trial, scores = demo.digits_trial(output_dir)
    print(demo.report(trial, scores, FLAGS.num_threads, output_dir))


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
