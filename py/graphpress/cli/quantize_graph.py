"""Quantizes a frozen GraphDef, a SavedModel or a Keras file.

example: quantize_graph --input=model.keras --output=int8.pb --calibration_data=samples.npz
"""

import ctypes
import os
from pathlib import Path

from absl import flags

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable, real_path
from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import (
    load_tensorflow,
    optional_path,
    refuse_unused,
    required_path,
    run_command,
    warn_unused,
)
from graphpress.quantize.plan.options import Options

FLAGS = flags.FlagValues()
flags.DEFINE_string("input", "", "The float model.", FLAGS)
flags.DEFINE_string("output", "", "Where to write the result.", FLAGS)
model_flags.define(FLAGS, writes=True)
flags.DEFINE_string(
    "mode",
    "eightbit",
    "eightbit: small and fast. weights, weights_rounded: only small. "
    "round, quantize: simulate the error.",
    FLAGS,
)
flags.DEFINE_integer(
    "weight_bits",
    8,
    "4 makes dense layers and embeddings smaller still.",
    flag_values=FLAGS,
)
data_flags.define(FLAGS)
flags.DEFINE_multi_string(
    "signature_data", [], "NAME=PATH: samples for another signature. May be repeated.", FLAGS
)
flags.DEFINE_string("calibration", "auto", "Of ranges: auto, minmax, percentile, mse or kl.", FLAGS)
flags.DEFINE_string("effort", "normal", "fast: one pass over at most 64 of the samples.", FLAGS)
flags.DEFINE_float(
    "max_error",
    None,
    "The largest error of an output, over its spread; layers are tuned until it holds. "
    "Default 0.125 (18 dB); inf turns the check off.",
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "max_accuracy_drop",
    None,
    "The largest drop in top-1 accuracy, in percentage points.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "labels", "", "For that, each sample's class: a .npy, or one on each line.", FLAGS
)
flags.DEFINE_string("keep_float", "", "A regular expression for nodes that stay float.", FLAGS)
flags.DEFINE_string("save_plan", "", "Where to write the plan, as JSON.", FLAGS)
flags.DEFINE_string("plan", "", "A saved plan to apply.", FLAGS)
flags.DEFINE_string("report", "", "Where to write an HTML page about the result.", FLAGS)
flags.DEFINE_bool("portable", False, "Simulate the plan with TensorFlow's own ops.", FLAGS)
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
    bounds = ["quantized_input_min", "quantized_input_max"]
    if not FLAGS.quantized_input:
        refuse_unused(FLAGS, bounds, "needs --quantized_input")
    warn_unused(FLAGS, ["print_nodes", "test_input_dims"], "here, as in the original tool")
    input_range = FLAGS.quantized_input_min, FLAGS.quantized_input_max
    return Options(
        FLAGS.mode,
        FLAGS.bitdepth,
        input_range if FLAGS.quantized_input else None,
        None if None in fallback else fallback,
        FLAGS.strip_redundant_quantization,
        FLAGS.regions,
        FLAGS.calibration,
        FLAGS.effort,
        FLAGS.keep_float,
        optional_path(FLAGS, "plan"),
        FLAGS.max_error,
        FLAGS.max_accuracy_drop,
        optional_path(FLAGS, "labels"),
        FLAGS.portable,
        FLAGS.weight_bits,
    )


def _signature_data() -> dict[str, Path]:
    paths = {}
    for text in FLAGS.signature_data:
        name, _, path = text.partition("=")
        if not path or name in paths:
            raise InputError(f"--signature_data={text}: give NAME=PATH, once for each signature")
        paths[name] = Path(path).expanduser()
    return paths


def _keep_freed_memory() -> None:
    """Has malloc keep freed memory for the next sample.

    Fresh pages would cost a sixth of the time.
    """
    # With oneDNN, TensorFlow has a pool of its own, which would keep two copies of the weights.
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
    trim_threshold, top_pad, mmap_threshold, arena_max = -1, -2, -3, -8
    for option, size in (
        (trim_threshold, 256 << 20),
        (top_pad, 64 << 20),
        (mmap_threshold, 32 << 20),
        (arena_max, 1),  # Or each thread would keep memory of its own.
    ):
        ctypes.CDLL(None).mallopt(option, size)


def _main() -> None:
    source, target = required_path(FLAGS, "input"), required_path(FLAGS, "output")
    options, signature_data = _options(), _signature_data()
    plan, report = optional_path(FLAGS, "save_plan"), optional_path(FLAGS, "report")
    if plan and options.mode != "eightbit":
        raise InputError("--save_plan needs --mode=eightbit")
    extras = [path for path in (plan, report) if path]
    if len(set(map(real_path, extras)) - {real_path(source), real_path(target)}) < len(extras):
        raise InputError("--save_plan and --report need files of their own: give other names")
    inputs = InputFiles().plus(
        source, FLAGS.calibration_data, *signature_data.values(), FLAGS.labels, FLAGS.plan
    )
    model_flags.check_target(FLAGS, target, inputs)
    for path in extras:
        inputs.check_spared(path)
        check_writable(path)
    _keep_freed_memory()
    load_tensorflow()

    images = data_flags.image_options(FLAGS)
    model = model_flags.read(FLAGS, source, (), FLAGS.output_node_names, "--output_node_names")
    model = model.quantize(
        optional_path(FLAGS, "calibration_data"),
        signature_data=signature_data,
        **vars(options),
        image_mean=images.mean,
        image_scale=images.scale,
        image_bgr=images.bgr,
    )
    model.save(target, FLAGS.output_format)
    print(f"Wrote {target} with --mode={options.mode}\n{model.result}")
    if plan:
        model.save_plan(plan)
        print(f"Wrote the plan to {plan}")
    if report:
        model.save_report(report)
        print(f"Wrote the report to {report}")
    if options.mode == "eightbit" and not options.portable:
        print("Call graphpress.load_ops() before TensorFlow loads it.")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
