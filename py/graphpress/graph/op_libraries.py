"""Loads our op libraries into TensorFlow."""

import functools
import threading
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from graphpress.base import native_files
from graphpress.base.errors import InstallationError

OPS_FILE, KERNELS_FILE = "_quantized_ops.so", "_quantized_kernels.so"

_lock = threading.Lock()
_loaded: dict[str, ModuleType] = {}


def load(file: str, folder: str = "") -> ModuleType:
    """Loads each library once, since TensorFlow refuses the same ops from a second copy."""
    with _lock:
        if file not in _loaded:
            _loaded[file] = _open(
                Path(folder, file) if folder else native_files.find(f"ops/{file}")
            )
        return _loaded[file]


@functools.cache  # Later calls take no lock, which a fork could leave held.
def load_all() -> ModuleType:
    """Loads the ops and their kernels. Returns TensorFlow's generated function for each op."""
    functions = load(OPS_FILE)
    load(KERNELS_FILE)
    return functions


def _open(path: Path) -> ModuleType:
    if not path.is_file():
        raise InstallationError(f"{path} does not exist: give no folder, to load the installed one")
    try:
        return tf.load_op_library(str(path.absolute()))
    except tf.errors.OpError as error:
        cause = " ".join(error.message.replace(f"{path.absolute()}:", "").split())[:200]
        raise InstallationError(
            f"TensorFlow {tf.__version__} cannot load {path} ({cause}): run `pip check`, and "
            "reinstall graphpress from its source to build it for this machine; or use a model "
            "that was quantized with --portable"
        ) from None
