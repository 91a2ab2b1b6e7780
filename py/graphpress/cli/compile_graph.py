"""Compiles a float graph with XLA, for a C++ program that links no TensorFlow library.

example: compile_graph --graph=frozen.pb --cpp_class=app::Network --output_prefix=network
         g++ main.cc @network.flags -o main
"""

from pathlib import Path

from absl import flags

from graphpress.aot import files
from graphpress.aot.options import TARGET_CPUS, Options, parse_shapes
from graphpress.base.errors import InputError, refusing_malformed_nodes
from graphpress.cli import model_flags
from graphpress.cli.command import load_tensorflow, required_path, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("graph", "", model_flags.ANY_FORM, FLAGS)
model_flags.define(FLAGS)
flags.DEFINE_string("cpp_class", "", "The class to generate, with any namespaces.", FLAGS)
flags.DEFINE_string(
    "output_prefix",
    "",
    "NAME, for NAME.h, NAME.o, NAME.weights.o, NAME.kernels.cc and NAME.flags.",
    FLAGS,
)
flags.DEFINE_string("inputs", "", "With commas, in place of the model's own.", FLAGS)
flags.DEFINE_string("outputs", "", "With commas, in place of the model's own.", FLAGS)
flags.DEFINE_string(
    "input_shapes", "", "Such as 8,224,224,3:8,10. Without it, an open batch is 1.", FLAGS
)
flags.DEFINE_enum(
    "target_cpu", TARGET_CPUS[0], TARGET_CPUS, "x86-64, or that with -v2, -v3 or -v4.", FLAGS
)


def _check_earlier_files(prefix: Path) -> None:
    """Protects the user's own header or object file that has the same prefix."""
    header = Path(f"{prefix}.h")
    if not header.exists() or b"XlaCompiledCpuFunction" not in header.read_bytes():
        for path in (header, Path(f"{prefix}.o")):
            if path.exists():
                raise InputError(
                    f"{path} is not from compile_graph, and would be lost: "
                    "choose another --output_prefix"
                )


def _main() -> None:
    source, prefix = required_path(FLAGS, "graph"), required_path(FLAGS, "output_prefix")
    if not FLAGS.cpp_class:
        raise InputError("--cpp_class is required: see --help")
    options = Options(FLAGS.cpp_class, parse_shapes(FLAGS.input_shapes), FLAGS.target_cpu)
    files.check_prefix(FLAGS.output_prefix)
    _check_earlier_files(prefix)
    load_tensorflow()

    from graphpress.aot.compiler import check_tensorflow, compile_with_xla
    from graphpress.aot.interface import interface_of

    check_tensorflow()
    contents = model_flags.read_contents(FLAGS, source, FLAGS.inputs, FLAGS.outputs)
    with refusing_malformed_nodes():
        interface = interface_of(contents.main, options.input_shapes)
    compiled = compile_with_xla(interface, options)
    files.write(compiled, prefix, options.target_cpu)
    width = max(map(len, compiled.types))
    for method, type_and_shape in compiled.types.items():
        print(f"{method:{width}}  {type_and_shape}")


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
