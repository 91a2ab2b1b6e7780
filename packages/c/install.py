"""Installs the C library, its header, and the files by which pkg-config and CMake find them."""

import sys
import tomllib
from pathlib import Path

from graphpress.base.output_files import write_files
from graphpress.cli.command import reporting_errors

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def install(library: Path, prefix: Path) -> None:
    """The files name no absolute path, so the prefix may be moved."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    pkg_config = (HERE / "graphpress.pc").read_text().replace("@VERSION@", version)
    cmake = "graphpress-config.cmake"
    files = {
        prefix / "lib/libgraphpress.so": library.read_bytes(),
        prefix / "include/graphpress.h": (ROOT / "tools/runtime/graphpress.h").read_bytes(),
        prefix / "lib/pkgconfig/graphpress.pc": pkg_config.encode(),
        prefix / "lib/cmake/graphpress" / cmake: (HERE / cmake).read_bytes(),
    }
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_files({path: [data] for path, data in files.items()})
    print("Installed", *files, sep="\n  ")


if __name__ == "__main__":
    with reporting_errors():
        install(Path(sys.argv[1]), Path(sys.argv[2]).expanduser())
