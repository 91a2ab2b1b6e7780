"""Finds the binaries and libraries that Bazel built."""

import importlib.util
import os
from pathlib import Path

from graphpress.base.errors import InstallationError

_PACKAGE = Path(__file__).absolute().parents[1]
_ROOT = _PACKAGE.parent.parent
# In an installed wheel, in Bazel's runfiles, and in a checkout.
_FOLDERS = (_PACKAGE / "native", _ROOT / "tools", _ROOT / "bazel-bin/tools")


def find(name: str) -> Path:
    for folder in _FOLDERS:
        if (folder / name).is_file():
            return folder / name
    raise InstallationError(
        f"{name} is not built: run `bazel build //tools/...`, or `pip install .`"
    )


def checkout() -> Path | None:
    """The workspace that holds this source, to which Bazel's runfiles link. A wheel has none."""
    root = Path(__file__).resolve().parents[3]
    return root if (root / "WORKSPACE").is_file() else None


def tensorflow_folder() -> Path:
    """Finds TensorFlow's package without importing it."""
    tensorflow = importlib.util.find_spec("tensorflow")
    if tensorflow is None or not tensorflow.submodule_search_locations:
        raise InstallationError("TensorFlow is not installed: run `pip install tensorflow`")
    return Path(tensorflow.submodule_search_locations[0])


def op_libraries() -> list[Path]:
    return [find("ops/_quantized_ops.so"), find("ops/_quantized_kernels.so")]


def tensorflow_environment() -> dict[str, str]:
    """The environment in which our binaries find TensorFlow's libraries."""
    folders = [str(tensorflow_folder()), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
