"""Prints the nodes, size, time and error of a model's frozen, optimised, XLA and 8-bit forms.

example: compare_variants --graph=model.keras --calibration_data=samples.npz
"""

import logging

from absl import flags

from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("graph", "", model_flags.ANY_FORM, FLAGS)
model_flags.define(FLAGS)
data_flags.define(FLAGS)
flags.DEFINE_integer("num_threads", 1, "Threads for each call.", 1, 256, flag_values=FLAGS)
flags.DEFINE_integer("rounds", 5, "Turns for each variant.", lower_bound=1, flag_values=FLAGS)


def _main() -> None:
    graph = required_path(FLAGS, "graph")
    load_tensorflow(fastest_float=True)

    import tensorflow as tf

    from graphpress.bench.variants import compare_variants

    tf.config.threading.set_intra_op_parallelism_threads(FLAGS.num_threads)
    logging.getLogger("graphpress").setLevel(logging.WARNING)  # The table tells of each step.
    job, samples = data_flags.read_job(FLAGS, graph)
    print(compare_variants(job, samples, FLAGS.num_threads, FLAGS.rounds))


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
