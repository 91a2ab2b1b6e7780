"""What a C++ compiler needs besides XLA's output."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphpress.aot import wrapper
from graphpress.aot.amalgamation import amalgamate
from graphpress.base import native_files
from graphpress.base.errors import InputError

# The wheel has Abseil's headers, but its code only inside TensorFlow's library, which a compiled
# graph must not need. These headers replace the few parts that would have to be linked.
_ABSEIL_STAND_INS = Path(__file__).resolve().parent / "abseil"
_RUNTIME = (
    "tensorflow/compiler/tf2xla/allocator.cc",
    "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc",
    "xla/backends/cpu/runtime/rng_state_lib.cc",
    "xla/executable_run_options.cc",
    "xla/tsl/concurrency/async_value.cc",
    "xla/tsl/concurrency/async_value_ref.cc",
)
# Each graph renames these, so that it shares no symbol with the program's Abseil or TensorFlow.
_NAMESPACES = ("absl", "tensorflow", "tsl", "xla")
_EIGEN = ("Eigen/", "unsupported/Eigen/")
# The source that defines each function that a header may call. One can take minutes to compile.
_KERNELS = {
    "TypedMatMul<float, float, float>": "dot_lib_f32",
    "TypedMatMul<double, double, double>": "dot_lib_f64",
    "TypedMatMul<int32_t, int32_t, int32_t>": "dot_lib_s32",
    "EigenConv2D<float>": "convolution_lib_f32_2d",
    "SortInplace": "sort_lib",
}
_INLINE_KERNELS = {"TopK"}


def kernels_source(cpp_class: str, xla_header: str) -> str:
    """One C++ file with XLA's class, its runtime and its kernels. It needs only Eigen's headers."""
    prefix = wrapper.unique_name(cpp_class)
    source = [
        "// Written by compile_graph: XLA's runtime, and the kernels that the graph calls.",
        wrapper.declaration(cpp_class, xla_header),
        "// The flag 3 turns off warnings, as in a system header.",
        f'# 1 "{prefix}" 3',
        "#define EIGEN_NO_DEBUG 1",
        *(f"#define {name} {prefix}_{name}" for name in _NAMESPACES),
        *(f'#include "{file}"' for file in (*_kernel_files(xla_header), *_RUNTIME)),
        wrapper.definition(cpp_class, xla_header),
    ]
    tensorflow = native_files.tensorflow_folder()
    folders = [_ABSEIL_STAND_INS, tensorflow / "include", tensorflow / "xla_aot_runtime_src"]
    return amalgamate("\n".join(source), folders, kept=_EIGEN)


def _kernel_files(xla_header: str) -> list[str]:
    """The sources of the kernels that the header calls, and no others."""
    called = set(re.findall(r"xla::cpu::internal::([^(]+)\(", xla_header)) - _INLINE_KERNELS
    # As for a product of complex matrices, whose call XLA misspells.
    if unknown := sorted(called.difference(_KERNELS)):
        raise InputError(
            f"the graph needs XLA's {unknown[0]}, which cannot be linked: compute that part in "
            "float32, or cut it off with --inputs or --outputs"
        )
    return [f"xla/backends/cpu/runtime/{_KERNELS[name]}.cc" for name in sorted(called)]


def response_file(files: Iterable[Path], include: Path, target_cpu: str) -> str:
    """Arguments for g++, one on each line. They can be given in any order."""
    tensorflow = native_files.tensorflow_folder()
    arguments = [
        "-std=c++17",
        "-O2",
        f"-march={target_cpu}",
        "-pthread",
        f"-iquote{include}",
        # For Eigen. It is searched last, so it hides none of the program's own headers.
        f"-idirafter{tensorflow / 'include'}",
        *files,
    ]
    return "".join(re.sub(r"""([\s'"\\])""", r"\\\1", str(each)) + "\n" for each in arguments)
