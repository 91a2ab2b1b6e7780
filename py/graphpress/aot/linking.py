"""What a C++ compiler needs besides XLA's output."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphpress.base import native_files
from graphpress.base.errors import InputError

_HERE = Path(__file__).resolve().parent
# The source that defines each function that a header may call. One can take minutes to compile.
_KERNELS = {
    "TypedMatMul<float, float, float>": "dot_lib_f32",
    "TypedMatMul<double, double, double>": "dot_lib_f64",
    "TypedMatMul<int32_t, int32_t, int32_t>": "dot_lib_s32",
    "EigenConv2D<float>": "convolution_lib_f32_2d",
    "SortInplace": "sort_lib",
}
_INLINE_KERNELS = {"TopK"}


def kernels_source(header: str) -> str:
    """A C++ file of the kernels that the header calls, and no others."""
    called = set(re.findall(r"xla::cpu::internal::([^(]+)\(", header)) - _INLINE_KERNELS
    # As for a product of complex matrices, whose call XLA misspells.
    if unknown := sorted(called.difference(_KERNELS)):
        raise InputError(
            f"the graph needs XLA's {unknown[0]}, which cannot be linked: compute that part in "
            "float32, or cut it off with --inputs or --outputs"
        )
    lines = (f'#include "xla/backends/cpu/runtime/{_KERNELS[x]}.cc"\n' for x in sorted(called))
    return "// Written by compile_graph: the kernels that the graph calls.\n" + "".join(lines)


def response_file(files: Iterable[Path], include: Path, target_cpu: str) -> str:
    """Arguments for g++, one on each line. They can be given in any order."""
    tensorflow = native_files.tensorflow_folder()
    arguments = [
        "-std=c++17",
        "-O2",
        f"-march={target_cpu}",
        "-pthread",
        "-DEIGEN_NO_DEBUG",
        f"-iquote{include}",
        f"-I{_HERE / 'abseil'}",  # Searched before the wheel's, which -isystem names.
        f"-isystem{tensorflow / 'include'}",
        f"-isystem{tensorflow / 'xla_aot_runtime_src'}",
        _HERE / "runtime.cc",
        *files,
    ]
    return "".join(re.sub(r"""([\s'"\\])""", r"\\\1", str(each)) + "\n" for each in arguments)
