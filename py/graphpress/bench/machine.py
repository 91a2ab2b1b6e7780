"""What every timing should come with: the CPU, the kernel path, its peak, and the memory used."""

import ctypes
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from graphpress.base import native_files
from graphpress.base.errors import InputError
from graphpress.graph import op_libraries


def kernel_library() -> ctypes.CDLL:
    """tools/ops/observer.h declares its functions."""
    op_libraries.load_all()
    return ctypes.CDLL(str(native_files.op_libraries()[1]))


def kernel_path() -> str:
    function = kernel_library().GraphpressKernelPath
    function.restype = ctypes.c_char_p
    error = ctypes.create_string_buffer(256)
    if name := function(error, len(error)):
        return name.decode()
    raise InputError(error.value.decode())


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"CPU: {model[1] if model else platform.machine()}; kernel path: {kernel_path()}"


class Peak:
    """Under a millisecond of one core's fastest 8-bit multiply-add, on registers alone."""

    _ROUNDS = 20_000

    def __init__(self) -> None:
        kernel_path()
        self._function = kernel_library().GraphpressRunAtPeak
        self._function.restype = ctypes.c_int64
        self.multiply_adds = self.run()

    def run(self) -> int:
        return self._function(self._ROUNDS)


class Bandwidth:
    """So many threads reading so many bytes, as fast as they can."""

    STREAMS = (2, 6)  # Places that a thread reads at once. Which is faster depends on the CPU.

    def __init__(self, size: int, threads: int) -> None:
        self._function = kernel_library().GraphpressReadMemory
        self._parts = np.array_split(np.ones(size, np.uint8), threads)  # On huge pages.
        self._pool = ThreadPoolExecutor(threads)

    def run(self, streams: int) -> None:
        def read(part: np.ndarray) -> None:
            self._function(ctypes.c_void_p(part.ctypes.data), ctypes.c_int64(part.size), streams)

        list(self._pool.map(read, self._parts))


class MemoryGrowth:
    """How far the process's resident memory rose, at most, within a `with` block."""

    def __enter__(self) -> "MemoryGrowth":
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        self._start = self._status("VmRSS")
        return self

    def __exit__(self, *_: object) -> None:
        self.bytes = self._status("VmHWM") - self._start

    @staticmethod
    def _status(field: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])
