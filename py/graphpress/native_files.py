"""Finds the binaries and libraries that Bazel built."""

from pathlib import Path

from graphpress.errors import InputError

_PACKAGE = Path(__file__).absolute().parent
_ROOT = _PACKAGE.parent.parent
# In an installed wheel, in Bazel's runfiles, and in a checkout.
_FOLDERS = (_PACKAGE / "native", _ROOT / "tools", _ROOT / "bazel-bin/tools")


def find(name: str) -> Path:
    for folder in _FOLDERS:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{name} is not built: run `bazel build //tools/...`, or `pip install .`")


def op_libraries() -> list[Path]:
    return [find("ops/_quantized_ops.so"), find("ops/_quantized_kernels.so")]
