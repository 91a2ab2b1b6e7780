"""Loads the library of tools/runtime/graphpress.h, and declares its tensor."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p

from graphpress.base import native_files
from graphpress.base.errors import InstallationError


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions release the GIL."""
    path = str(native_files.find("runtime/libgraphpress.so"))
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise InstallationError(f"{error}: install graphpress again") from None
    for name in ("last_error", "input_name", "output_name", "op_name"):
        getattr(loaded, f"graphpress_{name}").restype = c_char_p
    # This one keeps the GIL, and so keeps a fork out. The garbage collector may call it anywhere,
    # so it cannot wait for a lock.
    loaded.graphpress_free = ctypes.PyDLL(path).graphpress_free  # type: ignore[attr-defined]
    return loaded


def last_error() -> str:
    return library().graphpress_last_error().decode(errors="replace")
