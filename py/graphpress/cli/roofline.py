"""Measures this CPU's peak 8-bit multiply-adds, and each layer's time and share of that peak.

example: roofline --network=ResNet50 --threads=2
"""

from absl import flags

from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import load_tensorflow, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("network", "ResNet50", "A Keras application.", FLAGS)
flags.DEFINE_string(
    "graph", "", "Your own model, in its place. A float one is quantized first.", FLAGS
)
model_flags.define(FLAGS)
data_flags.define(FLAGS)
flags.DEFINE_integer("threads", 1, "Threads for each call.", 1, 256, flag_values=FLAGS)
flags.DEFINE_float("seconds", 3, "How long to measure.", 0, 3600, flag_values=FLAGS)


def _main() -> None:
    graph = data_flags.own_graph(FLAGS)
    load_tensorflow(fastest_float=True)

    from graphpress.bench.networks import untrained
    from graphpress.bench.roofline import roofline
    from graphpress.bench.trial import Trial, timing_samples
    from graphpress.graph.nodes import is_int8

    if not graph:
        trial = Trial.of_model(untrained(FLAGS.network, "--network"))
    else:
        job, samples = data_flags.read_job(FLAGS, graph, may_be_8_bit=True)
        if any(map(is_int8, job.graph.nodes.values())):
            graph_def, feeds = job.graph.to_graph_def(), timing_samples(job, samples)[0]
            return print(roofline(graph_def, feeds, job.outputs, FLAGS.threads, FLAGS.seconds))
        trial = Trial.of_job(job, samples)
    print(roofline(trial.int8_graph, trial.samples[0], trial.outputs, FLAGS.threads, FLAGS.seconds))


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
