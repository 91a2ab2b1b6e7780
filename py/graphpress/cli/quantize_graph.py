"""Quantizes a frozen TensorFlow graph.

example: quantize_graph --input=float.pb --output=int8.pb --output_node_names=logits \\
             --mode=eightbit --calibration_data=samples.npz
"""

from absl import flags

from graphpress.cli import data_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command
from graphpress.errors import InputError
from graphpress.quantize.options import Options

FLAGS = flags.FlagValues()
flags.DEFINE_string("input", "", "The frozen float GraphDef.", FLAGS)
flags.DEFINE_string("output", "", "Where to write the result.", FLAGS)
flags.DEFINE_string(
    "mode",
    "round",
    "eightbit: small and fast. weights, weights_rounded: only small. "
    "round, quantize: simulate the error.",
    FLAGS,
)
data_flags.define(FLAGS)
flags.DEFINE_bool("regions", True, "false leaves a node per layer, for debugging.", FLAGS)
flags.DEFINE_integer("bitdepth", 8, "For round and weights_rounded.", flag_values=FLAGS)
flags.DEFINE_bool("quantized_input", False, "Make the float inputs quint8.", FLAGS)
flags.DEFINE_float("quantized_input_min", 0, "The value of input code 0.", flag_values=FLAGS)
flags.DEFINE_float("quantized_input_max", 1, "The value of input code 255.", flag_values=FLAGS)
flags.DEFINE_float(
    "quantized_fallback_min",
    None,
    "With the next, one range for all uncalibrated layers.",
    flag_values=FLAGS,
)
flags.DEFINE_float("quantized_fallback_max", None, "The top of that range.", flag_values=FLAGS)
flags.DEFINE_bool("strip_redundant_quantization", True, "Stay 8-bit between layers.", FLAGS)
flags.DEFINE_bool("print_nodes", False, "Ignored, as in the original.", FLAGS)
flags.DEFINE_string("test_input_dims", "1,224,224,3", "Ignored, as in the original.", FLAGS)


def _options() -> Options:
    fallback = FLAGS.quantized_fallback_min, FLAGS.quantized_fallback_max
    if fallback.count(None) == 1:
        raise InputError("give both --quantized_fallback_min and --quantized_fallback_max")
    input_range = FLAGS.quantized_input_min, FLAGS.quantized_input_max
    return Options(
        FLAGS.mode,
        FLAGS.bitdepth,
        input_range if FLAGS.quantized_input else None,
        None if None in fallback else fallback,
        FLAGS.strip_redundant_quantization,
        FLAGS.regions,
    )


def _main() -> None:
    source, target = required_path(FLAGS, "input"), required_path(FLAGS, "output")
    options = _options()
    load_tensorflow()

    from graphpress.graph.files import check_writable, write_graph

    check_writable(target)
    job, samples = data_flags.read_job(FLAGS, source)
    result, summary = job.run(options, samples)
    write_graph(result, target)
    print(f"Wrote {target} with --mode={options.mode}\n{summary}")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
