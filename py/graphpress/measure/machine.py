"""Names the CPU and the kernel path, which every timing should come with."""

import ctypes
import platform
import re
from pathlib import Path

import graphpress
from graphpress import native_files
from graphpress.errors import InputError


def kernel_path() -> str:
    graphpress.load_ops()
    function = ctypes.CDLL(str(native_files.op_libraries()[1])).GraphpressKernelPath
    function.restype = ctypes.c_char_p
    error = ctypes.create_string_buffer(256)
    if name := function(error, len(error)):
        return name.decode()
    raise InputError(error.value.decode())


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"CPU: {model[1] if model else platform.machine()}; kernel path: {kernel_path()}"
