"""Writes the files of a compiled graph: all of them, or none."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from graphpress.aot import linking
from graphpress.base.errors import InputError
from graphpress.base.output_files import check_writable, write_files

if TYPE_CHECKING:
    from graphpress.aot.compiler import Compiled

_SUFFIXES = (".h", ".o", ".weights.o", ".kernels.cc", ".flags")


def check_prefix(prefix: str) -> None:
    if os.path.basename(prefix) in ("", ".", "..") or prefix == "~":
        raise InputError(
            f"--output_prefix={prefix} is a folder: add a name, as in "
            f"{os.path.join(prefix, 'network')}"
        )
    for path in _paths(Path(prefix).expanduser()):
        check_writable(path)


def write(compiled: "Compiled", prefix: Path, target_cpu: str) -> None:
    header, code, weights, kernels, flags = _paths(prefix.absolute())
    arguments = linking.response_file([code, weights, kernels], header.parent, target_cpu)
    write_files(  # Together, because new code with old weights would link.
        {
            header: [compiled.header.encode()],
            code: [compiled.code],
            weights: [compiled.weights],
            kernels: [compiled.kernels.encode()],
            flags: [os.fsencode(arguments)],
        }
    )


def _paths(prefix: Path) -> list[Path]:
    return [prefix.with_name(prefix.name + suffix) for suffix in _SUFFIXES]
